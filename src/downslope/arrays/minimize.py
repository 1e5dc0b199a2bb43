"""The loop around an `Optimizer`, for a function whose gradient you can compute."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from numbers import Number
from typing import Any, Literal

import numpy as np

from downslope.arrays.batches import Batches
from downslope.arrays.checks import checked_gradient
from downslope.arrays.optimizer import Optimizer
from downslope.arrays.trees import gradient_reader, named_leaves, rebuild
from downslope.rules import Rule
from downslope.schedules import with_epoch_length
from downslope.settings import NonNegative, Whole, require
from downslope.stepping.guard import NonFiniteError
from downslope.stepping.options import Groups, asks_to_stop
from downslope.stepping.stepper import require_rule

Status = Literal["converged", "out of steps", "diverged", "stopped"]

_BLOW_UP = 1e4  # a gradient that ends this many times larger than it began has diverged, even while finite


@dataclass(frozen=True, eq=False)
class Result:
    """How `minimize` ended.

    Attributes:
        x: the last point, in the structure of `x0`. If the rule or `average` keeps an average, it is that.
        status: "converged", "out of steps", "diverged", or "stopped" by the callback.
        message: the same in a sentence, with what to try next.
        nit: the number of steps taken.
        gradient: at `x`, over all the data.
        gradient_norm: its Euclidean norm.
        path: with `record_path`, `x0` and the point after each step, stacked along a new first axis.
    """

    x: Any
    status: Status
    message: str
    nit: int
    gradient: Any = field(repr=False)
    gradient_norm: float
    path: Any = field(repr=False)

    @property
    def success(self) -> bool:
        """Whether the gradient at `x` is within the tolerance."""
        return self.status == "converged"


def minimize(
    grad: Callable[..., Any],
    x0: Any,
    rule: Rule,
    max_steps: int = 1000,
    *,
    tol: float = 1e-5,
    callback: Callable[[Any, int], bool | None] | None = None,
    record_path: bool = False,
    data: Any = None,
    batch_size: int | None = None,
    seed: int | None = 0,
    groups: Groups | None = None,
    clip_norm: float | None = None,
    clip_value: float | None = None,
    average: float | None = None,
    threads: int | None = None,
) -> Result:
    """Step downhill from `x0` until the gradient is small. Small steps alone never count as success.

    Args:
        grad: takes a copy of the point, and returns the gradient in the same structure.
        x0: an array or list of numbers, or nested dicts, lists and tuples of arrays. It is copied. float32
            stays float32, and all else becomes float64.
        tol: succeed once the Euclidean norm of the gradient is at most this.
        callback: called with the point and the number of steps after each step. Return True to stop.
        record_path: keep every point, in `Result.path`.
        data: an array, or a tuple of arrays with the same number of rows. `grad` is then called as
            `grad(x, *batch)`, and should return the mean over the batch's rows.
        batch_size: None for all the rows. Rows are shuffled each epoch by `seed`, and a short last batch is kept.
        groups: as for `Optimizer`, as are `clip_norm`, `clip_value`, `average` and `threads`.
    """
    require_rule(rule)
    require(Whole, max_steps=max_steps)
    require(NonNegative, tol=tol)
    x, batches = _floating_copy(x0), Batches(data, batch_size, seed)
    rule = _by_epoch(rule, batches.per_epoch)
    if isinstance(groups, Mapping):
        groups = {pattern: _by_epoch(change, batches.per_epoch) for pattern, change in groups.items()}
    optimizer = Optimizer(
        x, rule, groups=groups, clip_norm=clip_norm, clip_value=clip_value, average=average, threads=threads
    )
    descent = _Descent(grad, optimizer, batches, tol)
    points = [optimizer.evaluation_weights()] if record_path else []
    status: Status = "out of steps"
    try:
        for steps in descent.steps(max_steps):
            if record_path:
                points.append(optimizer.evaluation_weights())
            if callback is not None and asks_to_stop(callback(optimizer.evaluation_weights(), steps)):
                status = "stopped"
                break
    except _Overflow:
        status = "diverged"

    x, gradient, norm = descent.verdict or descent.judge()
    if math.isnan(norm) or (status != "stopped" and norm > _BLOW_UP * (1 + descent.first_norm)):
        status = "diverged"
    elif status == "out of steps" and norm <= tol:
        status = "converged"
    path = rebuild(x, map(np.stack, zip(*map(_leaves, points), strict=True))) if record_path else None
    return Result(x, status, _message(status, optimizer, norm, tol), optimizer.steps, gradient, norm, path)


class _Overflow(Exception):
    """The next step cannot be taken in floating point."""


class _Descent:
    """Takes the steps, and judges the point that would be handed back only when that may end them."""

    def __init__(self, grad: Callable[..., Any], optimizer: Optimizer, batches: Batches, tol: float) -> None:
        self._grad, self._optimizer, self._batches, self._tol = grad, optimizer, batches, tol
        self._arrays = dict(named_leaves(optimizer.params))
        self._read = gradient_reader(optimizer.params)
        self.first_norm = math.inf
        self.verdict: tuple[Any, Any, float] | None = None  # what `judge` found, if that ended the steps

    def steps(self, limit: int) -> Iterator[int]:
        """Yield the count after each step, until the gradient is small or the limit is reached."""
        grad, read, step, tol = self._grad, self._read, self._optimizer.step, self._tol
        x, per_epoch = self._optimizer.params, self._batches.per_epoch
        copy = x.copy if isinstance(x, np.ndarray) else lambda: _copied(x)
        due = per_epoch
        for done, batch in zip(range(limit), self._batches.shuffled(), strict=False):
            try:
                gradient = grad(copy(), *batch)
                if not done:
                    self.first_norm = _norm(self._checked(gradient))
                # One batch says little about the rest, and a pass over them all costs an epoch: space those out.
                worth_judging = done == due if per_epoch > 1 else _is_small(read(gradient), tol)
                if worth_judging:
                    due += per_epoch * (1 + done // per_epoch // 4)
                    gradient = rebuild(x, iter(self._checked(gradient)))  # `grad` may reuse its buffer
                    if (verdict := self.judge())[2] <= tol:
                        self.verdict = verdict
                        return
                step(gradient)
            except (NonFiniteError, OverflowError) as error:
                raise _Overflow from error
            yield done + 1

    def judge(self) -> tuple[Any, Any, float]:
        """Return the evaluation weights, their gradient over all the data, and its norm or else NaN."""
        x = self._optimizer.evaluation_weights()
        means = [np.zeros(array.shape) for array in self._arrays.values()]
        for share, batch in self._batches.in_order():
            try:
                parts = self._checked(self._grad(_copied(x), *batch))
            except OverflowError:
                parts = [np.array(np.inf)] * len(means)
            with np.errstate(all="ignore"):
                for mean, part in zip(means, parts, strict=True):
                    mean += share * part
        finite = all(np.isfinite(array).all() for array in (*_leaves(x), *means))
        return x, rebuild(x, iter(means)), _norm(means) if finite else math.nan

    def _checked(self, gradient: Any) -> list[Any]:
        """Return a copy of each part of a gradient. `Optimizer` would skip a None, and leave it unjudged."""
        return [
            checked_gradient(name, part, array).copy()
            for (name, array), part in zip(self._arrays.items(), self._read(gradient), strict=True)
        ]


def _by_epoch(rule: Any, updates: int) -> Any:
    """Tell the schedule of a rule, or of a group's settings, how long an epoch is."""
    if isinstance(rule, Rule):
        return rule.replace(lr=with_epoch_length(rule.lr, updates))
    return {name: with_epoch_length(value, updates) for name, value in dict(rule).items()}


def _is_small(parts: list[Any], tol: float) -> bool:
    first = parts[0]
    if isinstance(first, np.ndarray) and first.size and abs(first.item(0)) > tol:
        return False  # one element usually settles it, which saves a pass over them all
    return _norm(parts) <= tol


def _norm(parts: list[Any]) -> float:
    squares = 0.0
    for part in parts:
        squares += 0.0 if part is None else float(np.vdot(part, part))
    return math.sqrt(abs(squares))  # integers may have wrapped around


def _leaves(tree: Any) -> list[Any]:
    return [leaf for _, leaf in named_leaves(tree)]


def _copied(tree: Any) -> Any:
    return rebuild(tree, (leaf.copy() for leaf in _leaves(tree)))


def _floating_copy(x0: Any) -> Any:
    tree = _lists_as_arrays(x0)
    arrays = []
    for name, leaf in named_leaves(tree):
        array = np.asarray(leaf)
        if array.dtype.kind not in "fiu" or not np.isfinite(array).all():
            where = "x0" if leaf is tree else f"x0's {name!r}"
            raise ValueError(f"{where} must hold finite real numbers, got {np.array2string(array, threshold=6)}.")
        arrays.append(np.array(array, "float32" if array.dtype.name == "float32" else "float64", order="C"))
    return rebuild(tree, iter(arrays))


def _lists_as_arrays(tree: Any) -> Any:
    """A list of numbers is one vector, not a tree of scalars."""
    if isinstance(tree, dict):
        return {key: _lists_as_arrays(child) for key, child in tree.items()}
    if type(tree) not in (list, tuple):
        return tree
    if tree and all(isinstance(leaf, Number) for leaf in _leaves(tree)) and not isinstance(tree[0], dict):
        return np.array(tree)
    return type(tree)(map(_lists_as_arrays, tree))


def _message(status: Status, optimizer: Optimizer, norm: float, tol: float) -> str:
    after = f"after {optimizer.steps} step{'s' * (optimizer.steps != 1)}"
    if status == "converged":
        return f"Converged {after}: the gradient's norm is {norm:.3g}, within tol={tol:g}."
    if status == "stopped":
        return f"Stopped by the callback {after}, with a gradient norm of {norm:.3g}."
    if status == "out of steps":
        return (
            f"Ran out of steps {after}: the gradient's norm is {norm:.3g}, above tol={tol:g}. "
            "Raise max_steps, or try another rate or a schedule that lowers it."
        )
    sign = "the point or its gradient is not finite" if math.isnan(norm) else f"the gradient's norm is {norm:.3g}"
    if not optimizer.steps and math.isnan(norm):
        return f"Diverged at x0: {sign}. Check grad, or start elsewhere."
    return f"Diverged {after}, at a rate of {optimizer.lr:g}: {sign}. Try a lower rate, or clip_norm."
