"""How every command names an optimizer, or anything else in the user's code.

adam                        a built-in rule
adamw(betas=(0.9, 0.95))    with settings
adam=0.1                    short for adam(lr=0.1)
my_rules.py:SignMomentum    from a file
package.module:Name         from an installed module, as is torch.optim.Rprop
"""

import ast
import pkgutil
import re
import runpy
import sys
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import click

from downslope.rules import Rule, named

_MENTION = re.compile(
    r"""
    (?P<path> (?: .+? : )? [\w.]+ ) \s*
    (?P<arguments> \( .* \) )? \s*
    (?: = (?P<rate> .* ) )?
    """,
    re.VERBOSE,
)
_ITEM = re.compile(
    r"""
    (?: \( (?: [^()] | \( [^()]* \) )* \)   # round brackets, two deep at most
      | \[ [^]]* \]                         # square brackets
      | [^,]
    )+
    """,
    re.VERBOSE,
)


class Mention(NamedTuple):
    """What a piece of text names, and the settings that it gives."""

    path: str
    found: Any
    settings: dict[str, Any]
    written_settings: str

    @property
    def label(self) -> str:
        """The name without its file or module, and the settings as they were written."""
        return re.split("[:.]", self.path)[-1].lower() + self.written_settings

    @property
    def is_rule(self) -> bool:
        """Whether it names a rule, or a class of rules."""
        return issubclass(self.found if isinstance(self.found, type) else type(self.found), Rule)

    @property
    def gives_rate(self) -> bool:
        """Whether the rate is the user's: written here, or in a rule that their own code has made."""
        is_ready_made = ":" in self.path and isinstance(self.found, Rule)
        return is_ready_made or "lr" in self.settings

    def rule(self) -> Rule:
        """Return the rule that was named, with its settings."""
        if not self.is_rule:
            raise ValueError(f"{self.path} is not a rule. A rule is a subclass of downslope.Rule.")
        rule = self.found() if isinstance(self.found, type) else self.found
        return rule.replace(**self.settings)


def items(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    """Split an option's values at the commas that are outside brackets."""
    return [item.strip() for value in values for item in _ITEM.findall(value)] if values else None


def read(text: str) -> Mention:
    """Find what the text names, and read its settings."""
    parts = _MENTION.fullmatch(text.strip())
    if parts is None:
        raise ValueError(f"Cannot read {text!r}. Write 'adam', 'adam=0.1', 'adam(eps=1e-6)' or 'my_rules.py:MyRule'.")
    settings = _settings(parts["arguments"] or "()", text)
    if parts["rate"] is not None:
        if "lr" in settings:
            raise ValueError(f"{text!r} gives the rate twice.")
        settings["lr"] = click.FLOAT(parts["rate"])
    path = parts["path"]
    found = load(path) if ":" in path or "." in path else named(path)
    return Mention(path, found, settings, written_settings=parts.string[parts.end("path") :])


def load(path: str) -> Any:
    """Return the object at `file.py:name`, `module:name` or `module.name`."""
    if path.endswith(".py"):
        raise ValueError(f"Say what to take from {path}, as in {path}:Name.")
    source, _, name = path.rpartition(":" if ":" in path else ".")
    try:
        names = _run(Path(source).expanduser().resolve()) if source.endswith(".py") else _imported(source)
    except Exception as error:  # the user's code may raise anything
        raise ValueError(f"Cannot load {source}: {type(error).__name__}: {error}") from error
    if name not in names:
        raise ValueError(f"{source} has nothing named {name}.")
    return names[name]


@cache
def _run(file: Path) -> dict[str, Any]:
    """Run a file once. As under `python file.py`, it can import the files beside it."""
    sys.path.insert(0, str(file.parent))
    return runpy.run_path(str(file))


def _imported(module: str) -> dict[str, Any]:
    return vars(pkgutil.resolve_name(f"{module}:"))


def _settings(arguments: str, text: str) -> dict[str, Any]:
    try:
        call: Any = ast.parse(f"rule{arguments}", mode="eval").body
        if call.args or not all(keyword.arg for keyword in call.keywords):
            raise ValueError
        return {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError, AttributeError):
        raise ValueError(f"Cannot read the settings in {text!r}. Write them as in 'adam(eps=1e-6)'.") from None
