"""Anyone's torch optimizer as a contender."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any, Self

from downslope.comparison.contenders import rule_from
from downslope.comparison.report.source import keywords, source_of
from downslope.rules import RULES, Muon, Rule
from downslope.settings import Rate


class TorchClass(Rule):
    """A torch optimizer class with some of its arguments, dressed as a rule so that the search can change them.

    Call it with a module or parameters for an optimizer that follows `lr`, even if that is a schedule.
    """

    lr: Rate = 1e-3
    make: Any = None
    arguments: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def of(cls, make: Callable[..., Any]) -> Self:
        """Adopt a class, a `functools.partial` of one, or a function of the parameters and `lr`."""
        accepted = inspect.signature(make).parameters
        if "lr" not in accepted and not any(each.kind is each.VAR_KEYWORD for each in accepted.values()):
            raise ValueError(f"{make!r} takes no lr, so its rate cannot be searched.")
        lr = getattr(accepted.get("lr"), "default", None)
        lr = lr if isinstance(lr, float | int) and lr else cls.lr
        if isinstance(make, partial) and not make.args:
            return cls(lr, make.func, tuple(item for item in make.keywords.items() if item[0] != "lr"))
        return cls(lr, make)

    @property
    def name(self) -> str:
        package = getattr(self.make, "__module__", "").partition(".")[0]
        name = getattr(self.make, "__name__", "optimizer")
        return f"{package}.{name}" if package.isidentifier() and package != "__main__" else name

    @property
    def typical_lr(self) -> float:
        namesake = self._namesake()
        return namesake.typical_lr if namesake else super().typical_lr

    @property
    def decoupled(self) -> bool:
        namesake, settings = self._namesake(), self.settings()
        flagged = any(value is True for name, value in settings.items() if "decouple" in name)
        return flagged or (namesake.decoupled if namesake else self.name.endswith("W"))

    @property
    def scheduled(self) -> bool:  # type: ignore[override]
        """Schedule-free optimizers are the ones with an `eval` method; those of `downslope.torch` all have one."""
        namesake = self._namesake()
        return namesake.scheduled if namesake else not hasattr(self.make, "eval")

    def settings(self) -> dict[str, Any]:
        accepted = list(inspect.signature(self.make).parameters.values())[1:]
        defaults = {each.name: each.default for each in accepted if each.default is not each.empty}
        return defaults | dict(self.arguments) | {"lr": self.lr}

    def replace(self, **changes: Any) -> Self:
        present, lr = self.settings(), changes.pop("lr", self.lr)
        changed = {name: value for name, value in changes.items() if name not in present or present[name] != value}
        return type(self)(lr, self.make, tuple((dict(self.arguments) | changed).items()))

    def __call__(self, params: Any) -> Any:
        rest: list[Any] = []
        if self._takes_only_matrices and hasattr(params, "parameters"):
            params, rest = _hidden_and_the_rest(params, most_axes=2)
        elif self._takes_flagged_groups and hasattr(params, "parameters"):
            hidden, others = _hidden_and_the_rest(params)
            adamw_lr = dict(self.arguments).get("adamw_lr", self._peak())
            params = [{"params": hidden, "use_muon": True}, {"params": others, "use_muon": False, "lr": adamw_lr}]
        params = params.parameters() if hasattr(params, "parameters") else params
        optimizer = self.make(params, lr=self._peak(), **dict(self.arguments))
        if hasattr(optimizer, "train"):
            optimizer.train()
        if callable(self.lr):
            _follow(optimizer, self.lr, self._peak())
        if rest:
            _with_adamw_for(rest, optimizer)
        return optimizer

    @property
    def _takes_only_matrices(self) -> bool:
        return self.name == "torch.Muon"

    @property
    def _takes_flagged_groups(self) -> bool:
        """Muon and its kin in pytorch_optimizer have an AdamW inside, and must be told which group is for which."""
        return "adamw_lr" in self.settings()

    def source(self, params: str) -> str:
        """Return the code that makes this optimizer for the parameters of this name."""
        module = getattr(self.make, "__module__", "")
        module = "torch.optim" if module.startswith("torch.optim") else module
        known = all(part.isidentifier() for part in module.split(".")) and module != "__main__"
        maker = f"{module}.{source_of(self.make)}" if known else source_of(self.make)
        lines = sorted({"import downslope as ds", "import torch", *[f"import {module}"] * known})
        lines += ["", f"optimizer = {maker}({params}, {keywords({'lr': self._peak(), **dict(self.arguments)})})"]
        if callable(self.lr):
            lines += [
                f"rate = {source_of(self.lr)}",
                f"scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate(step) / {self._peak()})",
                "# Call scheduler.step() after each optimizer.step().",
            ]
        if not self.scheduled:
            lines.append("# Call optimizer.train() before the first step, and optimizer.eval() after the last.")
        if self._takes_only_matrices:
            lines.append(
                "# Give it only the hidden matrices, and the rest to torch.optim.AdamW at the same rates and decay."
            )
        if self._takes_flagged_groups:
            lines.append("# Give it the hidden layers with use_muon=True, and the rest with False, at the same rate.")
        return "\n".join(lines)

    def _peak(self) -> float:
        """A class is given its rate as a number, which only our own schedules have replaced since."""
        schedule: Any = self.lr
        return schedule.lr if callable(schedule) else schedule

    def _namesake(self) -> Rule | None:
        """Our rule of the same name starts its search at a better rate than a library's default."""
        kind = RULES.get(self.name.rpartition(".")[2].lower())
        return kind() if kind else None


def rule_or_class(item: object) -> Rule:
    """Return a contender as a rule, whether it is a name, a rule or a maker of torch optimizers."""
    is_rule = isinstance(item, Rule) or (isinstance(item, type) and issubclass(item, Rule))
    return TorchClass.of(item) if callable(item) and not is_rule else rule_from(item)


def _hidden_and_the_rest(model: Any, most_axes: float = math.inf) -> tuple[list[Any], list[Any]]:
    from downslope.torch.settings.layers import group_of

    outer = group_of(model, Muon())["auxiliary"]
    inner = [p for position, p in enumerate(model.parameters()) if position not in outer]
    hidden = dict.fromkeys(p for p in inner if 2 <= p.ndim <= most_axes)
    return list(hidden), [p for p in model.parameters() if p not in hidden]


def _with_adamw_for(rest: list[Any], optimizer: Any) -> None:
    """Have an optimizer bring along an AdamW, at its own rate and decay, for the parameters that it cannot take."""
    import torch

    leader, zero_grad = optimizer.param_groups[0], optimizer.zero_grad
    adamw = torch.optim.AdamW(rest, weight_decay=leader["weight_decay"])

    def step(*_: Any) -> None:
        adamw.param_groups[0]["lr"] = leader["lr"]
        adamw.step()

    def zero_both(set_to_none: bool = True) -> None:
        zero_grad(set_to_none)
        adamw.zero_grad(set_to_none)

    optimizer.register_step_post_hook(step)
    optimizer.zero_grad = zero_both


def _follow(optimizer: Any, schedule: Callable[[int], float], peak: float) -> None:
    """Set the groups' rates before each step. Some optimizers give their groups different ones, which stay so."""
    shares, steps = [group["lr"] / peak for group in optimizer.param_groups], 0

    def set_rates(*_: Any) -> None:
        for group, share in zip(optimizer.param_groups, shares, strict=False):
            group["lr"] = share * schedule(steps)

    def count(*_: Any) -> None:
        nonlocal steps
        steps += 1

    optimizer.register_step_pre_hook(set_rates)
    optimizer.register_step_post_hook(count)
