"""Rules side by side on a function of two variables."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from io import BytesIO
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from downslope.lessons.runners import Runner, run
from downslope.lessons.surfaces import SURFACES, Bounds, Point, Surface
from downslope.rules import Rule, named
from downslope.settings import Count, require
from downslope.storage import StrPath

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_STEPS, MOST_RUNNERS = 1_000_000, 24

_CLASSICS = ("sgd", "momentum", "nesterov", "adagrad", "rmsprop", "adam")
_RATES = [float(f"{digit}e{power}") for power in range(-6, 1) for digit in (1, 3)]
_GOAL_SHARE = 0.999  # with no goal given, a runner must make this much of the best descent


class OpenRate(NamedTuple):
    """A rule that leaves its rate to the race, with the settings that it insists on. A bare name means this."""

    rule: Rule
    settings: Mapping[str, Any]


Entry = str | Rule | OpenRate


@dataclass(frozen=True, repr=False)
class Race:
    """The result of `race`. In a notebook it shows as a picture.

    Attributes:
        surface: the function, start, goal and bounds that were used.
        runners: by label, each with its `rule`, `path`, `values`, and `steps` to the goal (None if it never
            got there).
    """

    surface: Surface
    runners: dict[str, Runner]

    def figure(self) -> "Figure":
        """Return the still picture, as a matplotlib figure."""
        from downslope.lessons.race_pictures import still

        return still(self.surface, self.runners)

    def save(self, path: StrPath) -> None:
        """Write a still picture (.png, .svg or .pdf) or an animation (.gif)."""
        from downslope.lessons.race_pictures import save

        save(self.surface, self.runners, path)

    def _repr_png_(self) -> bytes:
        self.figure().savefig(picture := BytesIO(), format="png")
        return picture.getvalue()

    def __repr__(self) -> str:
        return "\n".join(f"{label}, {r.rate}: {r.outcome}" for label, r in self.runners.items())


def race(
    surface: str | Callable[[float, float], float],
    optimizers: Iterable[Entry] | Mapping[str, Entry] | None = None,
    *,
    start: Point | None = None,
    steps: int | None = None,
    goal: float | None = None,
    bounds: Bounds | None = None,
    tune: bool = False,
) -> Race:
    """Run optimizers from one point, and count the steps that each needs to reach a goal.

    Args:
        surface: "ravine", "saddle", "plateau", "local-minimum" or "rosenbrock", or any function `f(x, y)` of two
            numbers. Its gradient is taken by central differences.
        optimizers: names or rules, or a dict of them by label; the six classics by default. A rule runs as it
            is. A name runs at the rate that a built-in surface stages for it, or else at the fastest from 1e-6 to 3.
        start: `(x, y)`, which your own function needs.
        steps: the most that each may take.
        goal: the value to get down to. For your own function it defaults to 99.9% of the best descent made.
        bounds: `((left, right), (bottom, top))` of the picture. By default it fits the paths.
        tune: search the rate of every optimizer given by name, on built-in surfaces too. The staged rate is among
            those tried, so no runner gets slower.
    """
    ground = _surface(surface, start, steps, goal, bounds)
    runners = {label: _runner(ground, entry, tune) for label, entry in _labelled(optimizers).items()}
    if ground.goal is None:
        ground = replace(ground, goal=_goal(runners.values()))
        runners = {label: runner.until(ground.goal) for label, runner in runners.items()}
    if tune or any(change is not None for change in (optimizers, start, steps, goal)):
        ground = replace(ground, lesson="")  # it describes the race as it is set by default
    return Race(replace(ground, bounds=ground.bounds or _bounds(runners.values())), runners)


def _surface(surface: Any, start: Any, steps: int | None, goal: float | None, bounds: Any) -> Surface:
    if callable(surface):
        if start is None:
            raise ValueError("A race over your own function needs a place to begin: pass start=(x, y).")
        name = getattr(surface, "__name__", "")
        ground = Surface(surface, start, title=name if name.isidentifier() else "")
    elif (key := str(surface).lower().replace("_", "-").replace(" ", "-")) in SURFACES:
        ground = SURFACES[key]
    else:
        raise ValueError(f"There is no surface {surface!r}. Choose from: {', '.join(SURFACES)}.")

    require(Count | None, steps=steps)
    if steps and steps > MOST_STEPS:
        raise ValueError(f"A race takes at most {MOST_STEPS:,} steps, got {steps:,}.")
    ground = replace(ground, steps=steps or ground.steps)
    if start is not None:
        ground = replace(ground, start=tuple(_numbers("start", start, (2,), "(x, y)")), bounds=None)
    if goal is not None:
        ground = replace(ground, goal=_numbers("goal", goal, (), "a number"))
    if bounds is not None:
        sides = _numbers("bounds", bounds, (2, 2), "((left, right), (bottom, top))")
        if any(low >= high for low, high in sides):
            raise ValueError(f"bounds must go from low to high, got {bounds!r}.")
        ground = replace(ground, bounds=sides)
    _numbers("The function's value at the start", ground.function(*ground.start), (), "one number")
    return ground


def _numbers(name: str, value: Any, shape: tuple[int, ...], form: str) -> Any:
    array = np.asarray(value)
    if array.shape != shape or array.dtype.kind not in "fiu" or not np.isfinite(array).all():
        raise ValueError(f"{name} must be {form}, real and finite, got {value!r}.")
    return array.astype(float).tolist()


def _labelled(optimizers: Iterable[Entry] | Mapping[str, Entry] | None) -> dict[str, Rule | OpenRate]:
    if isinstance(optimizers, Mapping):
        entries = {str(label): _resolved(entry) for label, entry in optimizers.items()}
    else:
        entries = {}
        listed = [optimizers] if isinstance(optimizers, Entry) else optimizers
        for entry in map(_resolved, _CLASSICS if listed is None else listed):
            name = type(entry.rule if isinstance(entry, OpenRate) else entry).__name__
            entries[f"{name} ({len(entries) + 1})" if name in entries else name] = entry
    if not 0 < len(entries) <= MOST_RUNNERS:
        raise ValueError(f"A race takes from 1 to {MOST_RUNNERS} optimizers, got {len(entries)}.")
    return entries


def _resolved(entry: Entry) -> Rule | OpenRate:
    return OpenRate(named(entry), {}) if isinstance(entry, str) else entry


def _runner(surface: Surface, entry: Rule | OpenRate, tune: bool) -> Runner:
    if not isinstance(entry, OpenRate):
        return run(surface, entry)
    staged = next((rule for rule in surface.rules if type(rule) is type(entry.rule)), None)
    rule = (staged or entry.rule).replace(**entry.settings)
    if staged and not tune:
        return replace(run(surface, rule), chosen="staged")
    rates = [staged.lr, *_RATES] if staged else _RATES
    fastest = min((run(surface, rule.replace(lr=lr)) for lr in rates), key=_slowness)
    return replace(fastest, chosen="tuned")


def _slowness(runner: Runner) -> tuple[bool, float, float]:
    """Short of a goal, the mean value along the way favours getting low early and staying there."""
    return runner.diverged, math.inf if runner.steps is None else runner.steps, runner.values.mean()


def _goal(runners: Iterable[Runner]) -> float:
    descents = [runner.values[:1] if runner.diverged else runner.values for runner in runners]
    first, lowest = descents[0][0], min(values.min() for values in descents)
    return float(first - _GOAL_SHARE * (first - lowest)) if lowest < first else np.nextafter(first, -np.inf)


def _bounds(runners: Iterable[Runner]) -> Bounds:
    points = np.concatenate([runner.path[:1] if runner.diverged else runner.path for runner in runners])
    low, high = points.min(axis=0), points.max(axis=0)
    span = np.maximum(high - low, (high - low).max() / 2 or 5 * max(1, abs(low).max()))
    (left, bottom), (right, top) = (low + high) / 2 - 0.7 * span, (low + high) / 2 + 0.7 * span
    return (left, right), (bottom, top)
