"""Every rule as a `torch.optim.Optimizer`, under torch's name for it where it has one."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if find_spec("torch") is None:
    raise ModuleNotFoundError('downslope.torch needs PyTorch: pip install "downslope[torch]"', name="torch")

from downslope.rules import RULES
from downslope.torch.classes import optimizer_class
from downslope.torch.optimizer import Optimizer

_CLASSES = {rule.__name__: optimizer_class(rule) for rule in RULES.values()}  # RMSProp is RMSprop here too
_CLASSES |= {kind.__name__: kind for kind in _CLASSES.values()}
globals().update(_CLASSES)

__all__ = ["Optimizer", *_CLASSES]

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
