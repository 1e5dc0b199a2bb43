"""Prints the API reference, from the docstrings."""

import inspect
import re
from functools import cached_property

import downslope as ds
from downslope.arrays.minimize import Result
from downslope.lessons import Race
from downslope.tables import Corrections


def public(*names):
    return [getattr(ds, name) for name in names]


SECTIONS = {
    "Rules": [*ds.rules.RULES.values(), *public("Rule", "MatrixRule", "total", "noise", "RuleError")],
    "Schedules": [*(getattr(ds.schedules, name) for name in ds.schedules.__all__), ds.Plateau],
    "Your own arrays": [*public("Optimizer", "NonFiniteError", "minimize"), Result, ds.scipy_method, ds.race, Race],
    "Networks": public("Network", "train", "History", "Diverged"),
    "Tables": [ds.read_table, Corrections, *public("MLPClassifier", "MLPRegressor", "load")],
    "Comparing": public("compare", "Trial", "Study"),
}


def call(name, thing):
    """The name and arguments, without annotations."""
    if isinstance(thing, property | cached_property) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return name
    arguments = [p.replace(annotation=p.empty) for p in inspect.signature(thing).parameters.values()]
    return name + str(inspect.Signature([p for p in arguments if p.name != "self"]))


def markdown(docstring):
    """Turn sections such as `Args:` into lists. Other indented blocks are code in Markdown already."""

    def listed(section):
        items = re.sub(r"\n {8}\s*", " ", section[2])
        return f"**{section[1]}**\n" + re.sub(r"\n {4}([^:\n]+):", r"\n- `\1`:", items)

    return re.sub(r"(?m)^([A-Z][a-z]+(?: [a-z]+)?):((?:\n {4}\S[^:\n]*:.*(?:\n {8}.*)*)+)", listed, docstring)


def members(thing):
    if not inspect.isclass(thing) or (issubclass(thing, ds.Rule) and thing is not ds.Rule):
        return {}
    ours = [base for base in reversed(thing.__mro__) if base.__module__.startswith("downslope")]
    found = {name: getattr(thing, name) for base in ours for name in vars(base) if not name.startswith("_")}
    if thing is not ds.Rule:  # the settings' own methods are listed once, there
        found = {name: member for name, member in found.items() if name not in ("settings", "replace")}
    return {
        name: member
        for name, member in found.items()
        if (inspect.isroutine(member) or isinstance(member, property))
        and inspect.getdoc(member)
        and not name.endswith("_request")
    }


def entry(thing):
    yield f"### {thing.__name__}\n\n`{call(thing.__name__, thing)}`\n\n{markdown(inspect.getdoc(thing))}\n"
    described = {call(name, member): inspect.getdoc(member) for name, member in members(thing).items()}
    if brief := {name: text for name, text in described.items() if "\n\n" not in text}:
        yield "| Member | Does |\n| --- | --- |"
        yield from (f"| `{name}` | {' '.join(text.split())} |" for name, text in brief.items())
        yield ""
    yield from (f"#### `{name}`\n\n{markdown(text)}\n" for name, text in described.items() if name not in brief)


print("# API reference\n\nMade from the docstrings by `make docs`. The torch classes are under [PyTorch](torch.md).")
for title, things in SECTIONS.items():
    print(f"\n## {title}\n")
    print("\n".join(line for thing in things for line in entry(thing)).rstrip())
