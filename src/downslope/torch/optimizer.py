"""A rule behind torch's `Optimizer` interface."""

import copy
import threading
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import ParamsT

from downslope.rules import Rule
from downslope.stepping.interrupts import signals_held
from downslope.stepping.options import Options
from downslope.stepping.stepper import require_rule
from downslope.torch import private
from downslope.torch.averages import TensorModes
from downslope.torch.checkpoints import Loaded, checked_checkpoint, completed_checkpoint
from downslope.torch.running import scaling
from downslope.torch.running.checks import is_dummy_step, whole_or_not_at_all
from downslope.torch.running.plan import StepPlan
from downslope.torch.settings.groups import Group, completed_group, with_names
from downslope.torch.settings.keys import group_defaults, holds_tensor, plain
from downslope.torch.settings.layers import group_of
from downslope.torch.settings.rates import Schedules


class Optimizer(TensorModes, private.TakesScaling, torch.optim.Optimizer):
    """Updates torch's parameters with any rule, your own included.

    Args:
        params: a module; or tensors, named tensors or parameter groups, as in torch. Given a module, a rule for
            matrices leaves its embeddings, head and vectors to AdamW. A group may change any of the rule's settings,
            or name another "rule".
        rule: such as `Adam(lr=1e-3)`. If its `lr` is a schedule, groups with no `lr` of their own follow it.
        lr: a rate or a schedule, in place of the rule's.
        clip_norm: scale all gradients together, so that their norm is at most this.
        clip_value: then limit each element to this size.
        average: keep a moving average of the weights with this decay, for `eval`.
        seed: for a rule that draws noise. None gives new noise each time.
        maximize: climb instead of descending.
        foreach, fused: hints, which change nothing: the fastest way is always taken.
        capturable, differentiable: refused if true.
        error_if_nonfinite: raise `NonFiniteError`, with nothing changed, rather than leave NaN or infinity.
    """

    _options = Options()
    _as_given: Mapping[str, Any] = {}  # settings that are tensors stay so, since their owner may change them in place

    def __init__(
        self,
        params: ParamsT | nn.Module,
        rule: Rule,
        *,
        lr: float | Tensor | Callable[[int], float] | None = None,
        clip_norm: float | None = None,
        clip_value: float | None = None,
        average: float | None = None,
        seed: int | None = 0,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        error_if_nonfinite: bool = False,
    ) -> None:
        require_rule(rule)
        self.rule = rule if lr is None else rule.replace(lr=plain(lr))
        self.error_if_nonfinite = error_if_nonfinite
        self._options = Options(clip_norm=clip_norm, clip_value=clip_value, average=average, seed=seed)
        self._turn = threading.RLock()  # a step releases the GIL while kernels hold the gradients' addresses
        self._start_afresh()
        hints = {"foreach": foreach, "fused": fused, "capturable": capturable, "differentiable": differentiable}
        defaults = group_defaults(self.rule, {"maximize": maximize, **hints})
        defaults |= {"lr": lr} if holds_tensor(lr) else self._as_given
        if isinstance(params, nn.Module) and not isinstance(params, nn.ParameterList):  # which torch takes as a list
            params = [group_of(params, rule)]
        super().__init__(params, defaults)

    def _start_afresh(self) -> None:
        self._plan: StepPlan | None = None
        self._schedules = Schedules(self.rule)
        self._queued: scaling.QueuedStep | None = None
        self._stepped_by: int | None = None  # the thread

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add a group of parameters, with any settings that differ from the defaults."""
        if not isinstance(param_group, dict):
            raise TypeError(f"A parameter group must be a dict, got {type(param_group).__name__}.")
        completed = completed_group(param_group, self.rule, self.defaults)
        Group(self.rule, self._options, completed)
        if self.param_groups and "param_names" in self.param_groups[0] and "param_names" not in completed:
            completed["params"] = with_names(completed["params"], len(self.param_groups))
        with self._turn:
            self._settle()
            param_group.update(completed)
            super().add_param_group(param_group)
            for key in self.defaults.keys() - completed.keys():  # torch has added those of the optimizer's own rule
                del param_group[key]
            self._schedules.take_up(self.param_groups)

    @property
    def state_bytes(self) -> int:
        """The memory that the state's arrays take, over all processes. They are made at the first step."""
        values = (value for state in self.state.values() for value in state.values())
        arrays = (value for value in values if torch.is_tensor(value) and value.ndim)
        return sum(array.numel() * array.element_size() for array in arrays)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. Return the loss that `closure`, if given, works out first."""
        # torch's wrapper for hooks and the profiler costs more than a small step, so it is entered only when needed.
        # A subclass that overrides this method has been wrapped by torch already.
        if torch.compiler.is_compiling() or (private.is_watched(self) and type(self).step is Optimizer.step):
            return self._hooked_step() if closure is None else self._hooked_step(closure)
        return self._step(closure)

    step.hooked = True  # type: ignore[attr-defined]

    def _step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        with self._turn:
            self._settle()
            groups, schedules, first = self.param_groups, self._schedules, not self.state
            if self._plan is None or not self._plan.follows(groups, self.state):
                self._plan = StepPlan(self.rule, self._options, groups, self.state)
            if first and is_dummy_step(groups):
                return loss
            if self._evaluating:
                self._require_training_weights()
            rates, self._stepped_by = schedules.rates(groups), threading.get_ident()
            if schedules.due:
                schedules.expect(groups, self._plan)
            scaled = "found_inf" in self.__dict__
            if not (scaled or self.error_if_nonfinite):
                self._plan.run(rates)
            elif scaled or not self._plan.run_if_finite(rates):
                self._run_with_care(self._plan, rates)
            schedules.settle()
        return loss

    _hooked_step = private.with_hooks(_step)

    def _run_with_care(self, plan: StepPlan, rates: list[float]) -> None:
        """Make a step that `GradScaler` may want skipped, or that must leave nothing that is not finite."""
        skip, loss_scale = getattr(self, "found_inf", None), getattr(self, "grad_scale", None)
        scale = None if loss_scale is None else 1 / loss_scale.reshape(())
        restore_clocks = plan.clock_restorer()

        def take_back() -> None:
            restore_clocks()
            self._schedules.settle()
            self._schedules.take_up(self.param_groups, shift=-1)

        with signals_held():
            if torch.is_tensor(skip) and scaling.is_queued(skip) and not self.error_if_nonfinite:
                plan.run(rates, scale, skip.reshape(()))
                self._queued = scaling.QueuedStep(skip, take_back)
            elif torch.is_tensor(skip) and skip.numpy(force=True):
                pass
            elif self.error_if_nonfinite:
                with whole_or_not_at_all(self.param_groups, self.state, take_back):
                    plan.run(rates, scale)
            else:
                plan.run(rates, scale)
            if scale is not None:
                scaling.unscale(self.param_groups, scale)

    def _settle(self) -> None:
        """Bring the counts up to date with the last step."""
        self._schedules.settle()
        if self._queued:
            queued, self._queued = self._queued, None
            queued.resolve()

    def _averages(self) -> dict[Tensor, Tensor]:
        self._settle()
        return super()._averages()

    def state_dict(self) -> dict[str, Any]:
        """Return the state as torch does: its own tensors, or copies of them if another thread makes the steps."""
        with self._turn:
            self._settle()
            set_aside = self._training_weights()

            def complete(_: Any, packed: dict[str, Any]) -> dict[str, Any]:
                return completed_checkpoint(self.rule, self._options, self.param_groups, packed, set_aside)

            with self.register_state_dict_post_hook(complete, prepend=True):
                checkpoint = super().state_dict()
            return checkpoint if self._stepped_by in (None, threading.get_ident()) else copy.deepcopy(checkpoint)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from a checkpoint of this optimizer or of torch's of the same name, or raise and change nothing."""
        loaded: list[Loaded] = []

        # torch would round the state to each parameter's dtype, so it is lifted out and put back around torch's load.
        def lift_out(_: Any, checkpoint: dict[str, Any]) -> dict[str, Any]:
            loaded.append(checked_checkpoint(self.rule, self._options, self.param_groups, checkpoint))
            return {"state": {}, "param_groups": loaded[0].groups}

        def put_back(_: Any) -> None:
            self.state.update(loaded[0].states)
            self._enter(bool(loaded[0].set_aside), {}, loaded[0].set_aside)

        with (
            self._turn,
            signals_held(),
            self.register_load_state_dict_pre_hook(lift_out),
            self.register_load_state_dict_post_hook(put_back, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def __getstate__(self) -> dict[str, Any]:
        with self._turn:
            self._settle()
            own = {name: getattr(self, name) for name in ("rule", "error_if_nonfinite", "_options", "_evaluating")}
            return super().__getstate__() | own | {"_set_aside": dict(self._set_aside)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.__dict__.setdefault("_turn", threading.RLock())
        self._start_afresh()
        self._schedules.take_up(self.param_groups)
