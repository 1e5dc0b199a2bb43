"""What an experiment is handed."""

import math
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from downslope.arrays.optimizer import Optimizer
from downslope.rules import Rule
from downslope.workloads.experiment.torch_class import TorchClass
from downslope.workloads.experiment.watch import ArrayWatch, Divergence, LoopError, TorchWatch, Watch


class Unseeded(BaseException):
    """The experiment imported torch itself, after the seeding, so the run must start again."""


class Observed(NamedTuple):
    """What a trial sees of the loop: a watch on each optimizer, and each loss reported, with its step."""

    watches: list[Watch]
    reports: list[tuple[int, float]]

    @property
    def stepped(self) -> list[Watch]:
        return [watch for watch in self.watches if watch.steps]


class Trial:
    """One run of an experiment. Python, NumPy and torch have been seeded from `seed`.

    Attributes:
        steps: How many steps the optimizer must take. Some trials are shorter than the comparison's `steps`.
        seed: The same for every contender's run, for any generator of your own.
    """

    def __init__(self, rule: Rule, steps: int, seed: int, observed: Observed) -> None:
        self.steps, self.seed = steps, seed
        self._rule, self._torch_is_seeded = rule, "torch" in sys.modules
        self._watches, self._reports = observed

    def optimizer(self, params: Any, **options: Any) -> Any:
        """Return this trial's optimizer, with its rate and schedule inside it.

        After its last step, the parameters hold the weights to be judged: the averaged ones, if the rule averages.

        Args:
            params: A torch module, its parameters or groups of them, for a torch optimizer; or NumPy arrays, for an
                `Optimizer`. Given a module, rules for matrices leave its embeddings and head to AdamW.
            options: For that optimizer, such as `clip_norm`.
        """
        if "torch" in sys.modules and not self._torch_is_seeded:
            raise Unseeded
        params = list(params) if isinstance(params, Iterator) else params
        groups = [group for group in params if isinstance(group, Mapping)] if isinstance(params, list) else []
        if "lr" in options or any({"params", "lr"} <= group.keys() for group in groups):
            raise LoopError("The comparison chooses the rate. Pass no lr to trial.optimizer, in a group or beside it.")
        own_decay = bool(groups) and all("weight_decay" in group for group in groups)
        watch: Watch
        if _is_torch(params):
            watch = TorchWatch(self._torch_optimizer(params, options), self.steps, params, options)
        elif isinstance(self._rule, TorchClass):
            raise LoopError(f"{self._rule.name} takes torch parameters, and the experiment's are not.")
        else:
            usual: dict[str, Any] = {"threads": 1, "seed": self.seed}
            watch = ArrayWatch(Optimizer(params, self._rule, **usual | options), self.steps, params, options)
        watch.own_decay = own_decay
        self._watches.append(watch)
        return watch.optimizer

    def report(self, loss: Any) -> None:
        """Add a point to the learning curve, at any time. NaN or infinity ends the run as diverged."""
        value = as_number(loss, "trial.report takes")
        if not math.isfinite(value):
            raise Divergence
        self._reports.append((self._watches[-1].steps if self._watches else 0, value))

    def _torch_optimizer(self, params: Any, options: dict[str, Any]) -> Any:
        import downslope.torch

        if isinstance(params, Mapping):
            params = list(params.items())
        if not isinstance(self._rule, TorchClass):
            usual: dict[str, Any] = {"seed": self.seed}
            return downslope.torch.Optimizer(params, self._rule, **usual | options)
        if options:
            raise LoopError(f"{self._rule.name} cannot be given {min(options)}. Do that in the loop, for all alike.")
        return self._rule(params)


def as_number(value: Any, context: str) -> float:
    """Return a number, or an array or tensor that holds just one, as a float."""
    try:
        number = value.item() if hasattr(value, "item") else value
        if isinstance(number, str | bool):
            raise TypeError
        return float(number)
    except (TypeError, ValueError, RuntimeError):
        kind = "None" if value is None else f"a {type(value).__name__}"
        shape = f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
        raise LoopError(f"{context} one number, but it was {kind}{shape}.") from None


def _is_torch(params: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch is None or isinstance(params, torch.nn.Module | torch.Tensor):
        return torch is not None
    if not isinstance(params, Mapping | list | tuple):
        return False
    items = params.values() if isinstance(params, Mapping) else params
    # A generator in a group must not be used up, and only torch has any.
    return any(isinstance(item, Iterator) or _is_torch(item) for item in items)
