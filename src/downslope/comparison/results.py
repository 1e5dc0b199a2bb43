"""What a comparison found, as typed values that are also the layout of `results.json`.

A field with a default is one that format 1 lacks.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from types import UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

FORMAT = 2

Reason = Literal["only", "won", "cheapest", "forgiving", "steadiest", "lowest"]
T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Tried:
    """A run that the search made along the rate. `loss` is `None` if it diverged."""

    lr: float
    weight_decay: float
    decay_level: float
    loss: float | None
    short: bool = False


@dataclass(frozen=True, kw_only=True)
class Standing:
    """One contender's line in the ranking. docs/comparing.md explains the columns.

    Attributes:
        ratios: To the leader, in each rerun.
        curve: The lowest tenth, the median and the highest tenth of the reruns' learning curves.
        curve_at: The steps or epochs at which those were taken.
        settings: What the search chose on the axes that the user opened.
    """

    label: str
    loss: float
    low: float
    high: float
    lr: float
    weight_decay: float
    seconds: float
    seconds_to_goal: float | None
    untuned: float | None
    ratio: float
    ratio_low: float
    ratio_high: float
    tied: bool
    diverged: int
    at_edge: bool
    ratios: list[float]
    curve: list[list[float]]
    search: list[Tried]
    curve_at: list[float] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)
    equal: bool = False
    lr_low: float | None = None
    lr_high: float | None = None
    step_seconds: float | None = None
    update_seconds: float | None = None
    state_bytes: int | None = None

    @property
    def reruns(self) -> int:
        return len(self.ratios)

    @property
    def failed(self) -> bool:
        """Whether every rerun diverged, so that `loss` only stands in for one."""
        return self.diverged == self.reruns

    @property
    def positions(self) -> list[float]:
        return self.curve_at or [float(epoch + 1) for epoch in range(len(self.curve[1]))]


@dataclass(frozen=True, kw_only=True)
class Saving:
    """The shortest run of the choice that matched tuned AdamW, which is `over`, beside AdamW's own."""

    over: str
    steps: int
    seconds: float
    full_steps: int
    full_seconds: float


@dataclass(frozen=True, kw_only=True)
class Unsettled:
    """What would settle the ties that rest on too little evidence.

    Attributes:
        label: The one among them in the middle by that measure.
        runs: How many times as many runs it needs, or `None` if no number would do.
        rows: In that case, how many times as many rows.
    """

    label: str
    runs: float | None
    rows: float | None


@dataclass(frozen=True, kw_only=True)
class Decision:
    """What to use, and why."""

    choice: str
    reason: Reason
    doubt: Unsettled | None = None
    saving: Saving | None = None


@dataclass(frozen=True, kw_only=True)
class Method:
    """How the comparison was made. `tuning` is each search's budget in full runs, and `length` that of one."""

    seed: int
    schedule: str
    repeats: int
    margin: float
    runs: int
    diverged: int
    tuning: float | None = None
    length: int | None = None


@dataclass(frozen=True, kw_only=True)
class Results:
    """The part that every workload has. Each adds its own in a subclass.

    Attributes:
        loss: "log_loss", "rmse", "loss" or "score".
        unit: If losses were compared by differences, the one that a ratio of 2 stands for.
        goal: The point on the learning curves that `seconds_to_goal` races to.
    """

    format: int
    downslope: str
    loss: str
    best: str
    tied: list[str]
    goal: float | None
    ranking: list[Standing]
    method: Method
    unit: float | None = None
    decision: Decision | None = None

    @property
    def decided(self) -> Decision:
        return self.decision or Decision(choice=self.best, reason="won" if len(self.tied) == 1 else "lowest")

    def row(self, label: str) -> Standing:
        return next(row for row in self.ranking if row.label == label)


def values_of(value: Any, **changes: Any) -> dict[str, Any]:
    """Return a record's fields by name, for a subclass to be made from."""
    return {item.name: getattr(value, item.name) for item in fields(value)} | changes


def typed(kind: type[T], value: Any) -> T:
    """Return JSON values as the record, or the list of records, that they were made from."""
    if isinstance(kind, UnionType) and value is not None:
        return typed(get_args(kind)[0], value)
    if get_origin(kind) is list:
        return [typed(get_args(kind)[0], item) for item in value]  # type: ignore[return-value]
    if is_dataclass(kind) and isinstance(value, Mapping):
        hints = get_type_hints(kind)
        return kind(**{name: typed(hints[name], item) for name, item in value.items() if name in hints})
    return value
