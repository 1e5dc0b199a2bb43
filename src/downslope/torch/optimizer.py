"""A rule behind torch's `Optimizer` interface."""

import math
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch.optim import optimizer as hooks
from torch.optim.optimizer import ParamsT

from downslope.rules import Rule
from downslope.settings import NonNegative, require
from downslope.stepping.guard import NonFiniteError
from downslope.stepping.stepper import require_rate, require_rule
from downslope.torch.groups import Group, group_settings, plain
from downslope.torch.plan import Plan, named_parameters
from downslope.torch.state import checked_checkpoint, evaluation_weights


class Optimizer(torch.optim.Optimizer):
    """Updates torch's parameters with any rule, your own included.

    Args:
        params: tensors, named tensors or parameter groups, as in torch. A group may change any of the rule's settings.
        rule: such as `Adam(lr=1e-3)`. If its `lr` is a schedule, groups with no `lr` of their own follow it.
        maximize: climb instead of descending.
        foreach, fused: hints, which change nothing: the fastest way is always taken.
        capturable, differentiable: refused if true.
        error_if_nonfinite: raise `NonFiniteError`, with nothing changed, if a gradient holds NaN or infinity.
    """

    _plan: Plan | None = None
    _evaluating = False
    _as_given: Mapping[str, Any] = {}  # settings that are tensors stay so, since their owner may change them in place

    def __init__(
        self,
        params: ParamsT,
        rule: Rule,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        error_if_nonfinite: bool = False,
    ) -> None:
        require_rule(rule)
        self.rule, self.error_if_nonfinite = rule, error_if_nonfinite
        self._turn = threading.Lock()  # a step releases the GIL while kernels hold the gradients' addresses
        defaults = {
            **group_settings(rule),
            "lr": float(rule.lr(0)) if callable(rule.lr) else rule.lr,
            **self._as_given,
            "maximize": maximize,
            "foreach": foreach,
            "fused": fused,
            "capturable": capturable,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add a group of parameters, with any settings that differ from the defaults."""
        if isinstance(param_group, dict):  # torch reports anything else
            Group(self.rule, self.defaults | param_group)
            if "lr" in param_group:
                require(NonNegative, lr=plain(param_group["lr"]))
            elif callable(self.rule.lr):
                param_group["updates"] = 0
        super().add_param_group(param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. Return the loss that `closure`, if given, works out first."""
        # torch's wrapper for hooks and the profiler costs more than a small step, so it is entered only when needed.
        # A subclass that overrides this method has been wrapped by torch already.
        if torch.compiler.is_compiling() or (self._is_watched() and type(self).step is Optimizer.step):
            return self._hooked_step() if closure is None else self._hooked_step(closure)
        return self._step(closure)

    step.hooked = True  # type: ignore[attr-defined]

    def _is_watched(self) -> bool:
        own = self._optimizer_step_pre_hooks or self._optimizer_step_post_hooks
        shared = hooks._global_optimizer_pre_hooks or hooks._global_optimizer_post_hooks
        return bool(own or shared) or torch.autograd._profiler_enabled()

    def _step(self, closure: Callable[[], Any] | None = None) -> Any:
        if self._evaluating:
            raise RuntimeError("The parameters hold the evaluation weights: leave `evaluating()` before stepping.")
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        if self.error_if_nonfinite:
            self._require_finite_gradients()
        with self._turn:
            if self._plan is None or not self._plan.follows(self.param_groups, self.state):
                self._plan = Plan(self.rule, self.param_groups, self.state)
            rates = [float(group["lr"]) for group in self.param_groups]
            if callable(self.rule.lr):
                self._run_on_schedule(self._plan, rates, self.rule.lr)
            else:
                self._plan.run(rates)
        return loss

    _hooked_step = torch._disable_dynamo(torch.optim.Optimizer.profile_hook_step(_step))

    def _run_on_schedule(self, plan: Plan, rates: list[float], schedule: Callable[[int], float]) -> None:
        """As under torch's schedulers, a group's "lr" is always the rate of its next update."""
        scheduled = [group for group in self.param_groups if "updates" in group]
        for group in scheduled:
            require_rate(group["lr"], group["updates"])
        plan.run(rates)
        for group in scheduled:
            group["updates"] += 1
            group["lr"] = float(schedule(group["updates"]))

    def _require_finite_gradients(self) -> None:
        gradients = {
            name: p.grad.coalesce().values() if p.grad.is_sparse else p.grad
            for name, p in named_parameters(self.param_groups)
            if p.grad is not None and p.numel()
        }
        if not torch.nn.utils.get_total_norm(gradients.values(), math.inf).isfinite():
            name = next(name for name, gradient in gradients.items() if not gradient.abs().isfinite().all())
            raise NonFiniteError(f"The gradient of parameter {name} holds NaN or infinity. Nothing was changed.")

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Put the weights to predict with in the parameters, for the length of a `with` block.

        They differ only under a rule that averages, such as `ScheduleFreeAdamW`.
        """
        averages = {} if self._evaluating else evaluation_weights(self.rule, self.param_groups, self.state)
        before, nested = {p: p.detach().clone() for p in averages}, self._evaluating
        try:
            self._evaluating = True
            _assign(averages)
            yield
        finally:
            _assign(before)
            self._evaluating = nested

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from a checkpoint of this optimizer or of torch's of the same name, or raise and change nothing."""
        state: dict[Any, Any] = {}

        # torch would round the state to each parameter's dtype, so it is lifted out and put back around torch's load.
        def lift_out(_: Any, checkpoint: dict[str, Any]) -> dict[str, Any]:
            groups, loaded = checked_checkpoint(self.rule, self.param_groups, checkpoint)
            state.update(loaded)
            return {"state": {}, "param_groups": groups}

        with (
            self.register_load_state_dict_pre_hook(lift_out),
            self.register_load_state_dict_post_hook(lambda _: self.state.update(state), prepend=True),
        ):
            super().load_state_dict(state_dict)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"rule": self.rule, "error_if_nonfinite": self.error_if_nonfinite}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._plan, self._turn = None, threading.Lock()


def _assign(values: dict[torch.Tensor, torch.Tensor]) -> None:
    for parameter, value in values.items():
        parameter.detach().copy_(value)
