"""A class for each rule, which takes its name, its arguments and their order from `torch.optim`."""

import inspect
from inspect import Parameter, Signature
from typing import Any

from downslope.rules import Rule
from downslope.torch.optimizer import Optimizer
from downslope.torch.settings.keys import holds_tensor, peer_of, plain

_OPTIONS = {name: p for name, p in inspect.signature(Optimizer).parameters.items() if p.kind is p.KEYWORD_ONLY}


def optimizer_class(kind: type[Rule]) -> type[Optimizer]:
    """Return the torch optimizer of a class of rule."""
    peer = peer_of(kind)
    name, signature = (peer or kind).__name__, _signature(kind, peer)
    settings = inspect.signature(kind).parameters

    def __init__(*args: Any, **named: Any) -> None:
        try:
            given = signature.bind(*args, **named).arguments
        except TypeError as error:
            raise TypeError(f"{name}() {error}") from None
        self, params = given.pop("self"), given.pop("params")
        options = {key: given.pop(key) for key in _OPTIONS if key in given and key not in settings}
        self._as_given = {key: value for key, value in given.items() if holds_tensor(value)}
        Optimizer.__init__(self, params, kind(**{key: plain(value) for key, value in given.items()}), **options)

    __init__.__signature__ = signature  # type: ignore[attr-defined]
    return type(name, (Optimizer,), {"__init__": __init__, "__doc__": kind.__doc__, "__module__": __package__})


def _signature(kind: type[Rule], peer: type | None) -> Signature:
    """The peer's arguments, or else the rule's; then, by keyword, whatever more we offer."""
    settings = inspect.signature(kind).parameters
    ours = settings | _OPTIONS | settings
    theirs = inspect.signature(peer or kind).parameters
    arguments = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in ("self", "params")]
    arguments += [Parameter(name, p.kind, default=ours[name].default) for name, p in theirs.items() if name in ours]
    arguments += [Parameter(name, p.KEYWORD_ONLY, default=p.default) for name, p in ours.items() if name not in theirs]
    return Signature(arguments)
