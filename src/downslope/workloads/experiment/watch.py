"""Keeping an eye on an optimizer inside the user's loop: its count of steps, their cost, and divergence."""

import math
from collections.abc import Callable
from time import perf_counter
from traceback import walk_stack
from types import MethodType
from typing import Any

import numpy as np

from downslope.arrays.trees import named_leaves

_BLOWN_UP = 1e15
_SCALER_SKIPS = 20  # GradScaler leaves out steps while it finds its scale, and now and then after that
_PATIENCE = 100  # looking at the weights takes at most one part in this many of the time


class LoopError(ValueError):
    """The experiment does not use its trial as it must."""


class Divergence(BaseException):
    """Ends a run at once, even from inside a loop that catches its own errors."""


class Watch:
    """Stands in for an optimizer's `step`. Now and then it times a step, and looks at the weights after it.

    Attributes:
        steps: The number taken.
        given: The name of what the optimizer was made for, and `options` its other arguments.
        updates: The seconds that the optimizer took in each timed step.
        pace: The seconds from one step to the next, once under way.
        overruled: Whether the loop tried to change the rate.
        excused: How many steps it may fall short by.
        own_decay: Whether each of the loop's groups sets its own weight decay.
    """

    library: str
    overruled, own_decay, excused = False, False, 0

    def __init__(self, optimizer: Any, wanted: int, params: Any, options: dict[str, Any]) -> None:
        self.optimizer, self._wanted, self.options = optimizer, wanted, options
        self.given = "model" if hasattr(params, "parameters") else "params"
        self.steps, self.updates, self.pace = 0, list[float](), 0.0
        self._step, self._due, self._looking, self._first_step_done = optimizer.step, 0.0, math.inf, 0.0

        def step(_: Any, *arguments: Any, **named: Any) -> Any:
            if self.steps + 1 < wanted and perf_counter() < self._due:
                self.steps += 1
                return self._step(*arguments, **named)
            return self._step_and_look(arguments, named)

        optimizer.step = MethodType(step, optimizer)  # torch's schedulers need a bound method

    def release(self) -> None:
        """Break the cycle that would keep the optimizer's memory until the next collection."""
        vars(self.optimizer).pop("step", None)

    def has_diverged(self) -> bool:
        return not self._largest_weight() < _BLOWN_UP

    def _step_and_look(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if self.steps == self._wanted:
            raise LoopError(f"The loop takes more than trial.steps steps, which is {self._wanted} in this trial.")
        self.steps += 1
        excluded = 0.0

        def timed(closure: Callable[[], Any]) -> Callable[[], Any]:
            def call() -> Any:
                nonlocal excluded
                start, loss = self._now(), closure()
                excluded += self._now() - start
                return loss

            return call

        arguments = tuple(timed(item) if callable(item) else item for item in arguments)
        named = {name: timed(item) if callable(item) else item for name, item in named.items()}
        start, result, stop = self._now(), self._step(*arguments, **named), self._now()
        self.updates.append(stop - start - excluded)
        if self.steps == 1:  # which may have waited for the compiler
            self._first_step_done = stop
        else:
            self.pace = (stop - self._first_step_done) / (self.steps - 1)
        if self.has_diverged():
            raise Divergence
        self._looking = min(self._looking, perf_counter() - stop)
        self._due = stop + _PATIENCE * self._looking * (self.steps > 2)
        if self.steps == self._wanted and hasattr(self.optimizer, "eval"):
            self.optimizer.eval()
        return result

    def _now(self) -> float:
        return perf_counter()

    def _largest_weight(self) -> float:
        raise NotImplementedError

    def state_bytes(self) -> int:
        return self.optimizer.state_bytes

    def device(self) -> str:
        return "cpu"


class ArrayWatch(Watch):
    """Watches an `Optimizer`."""

    library = "numpy"

    def _largest_weight(self) -> float:
        return max(np.abs(array).max(initial=0) for _, array in named_leaves(self.optimizer.params))


class TorchWatch(Watch):
    """Watches a torch optimizer, ours or anyone's."""

    library = "torch"

    def __init__(self, optimizer: Any, wanted: int, params: Any, options: dict[str, Any]) -> None:
        super().__init__(optimizer, wanted, params, options)
        self._own_step, self._step = self._step, self._step_at_own_rates
        self._rates = [group["lr"] for group in optimizer.param_groups]

    def _step_at_own_rates(self, *arguments: Any, **named: Any) -> Any:
        """Undo what the loop's own scheduler did, such as the one that transformers' Trainer always makes."""
        if self.steps == 1 and any("grad_scaler" in frame.f_code.co_filename for frame, _ in walk_stack(None)):
            self.excused = _SCALER_SKIPS + self._wanted // 100
        groups = self.optimizer.param_groups
        for group, rate in zip(groups, self._rates, strict=False):
            if group["lr"] != rate:
                # A constant one only ever puts back the first rate, and can stay in the loop.
                self.overruled = self.overruled or group["lr"] != group.get("initial_lr")
                group["lr"] = rate
        result = self._own_step(*arguments, **named)
        self._rates = [group["lr"] for group in groups]
        return result

    def release(self) -> None:
        super().release()
        self._step = self._own_step

    def _parameters(self) -> list[Any]:
        return [p for group in self.optimizer.param_groups for p in group["params"] if p.requires_grad and p.numel()]

    def _now(self) -> float:
        import torch

        if self.device() != "cpu" and torch.accelerator.is_available():
            torch.accelerator.synchronize()
        return perf_counter()

    def _largest_weight(self) -> float:
        import torch

        return float(torch.nn.utils.get_total_norm(self._parameters(), math.inf))

    def state_bytes(self) -> int:
        if hasattr(self.optimizer, "state_bytes"):
            return super().state_bytes()
        return _bytes_in(self.optimizer.state)

    def device(self) -> str:
        return self.optimizer.param_groups[0]["params"][0].device.type


def _bytes_in(state: Any) -> int:
    if isinstance(state, dict | list | tuple):
        return sum(map(_bytes_in, state.values() if isinstance(state, dict) else state))
    is_array = hasattr(state, "numel") and state.ndim > 0
    return state.numel() * state.element_size() if is_array else 0
