"""Keeps the "lr" of each group that follows a schedule at the rate of its next update."""

from typing import Any, Protocol

from downslope.rules import Rule
from downslope.stepping.stepper import require_rate
from downslope.torch.settings.groups import Groups, rule_of


class Counter(Protocol):
    @property
    def steps(self) -> int: ...


class Schedules:
    """The schedules of one optimizer. A group's place in its schedule is its count of "updates"."""

    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self.due: dict[int, float] = {}  # the next rate of each group that has a schedule
        self._expected: tuple[Counter, int, list[Any]] | None = None

    def take_up(self, groups: Groups, shift: int = 0) -> None:
        """Go on from where the groups are, or from so many updates further."""
        self._expected = None
        self._move(self._places(groups, shift))

    def rates(self, groups: Groups) -> list[float]:
        """Return each group's rate, or refuse one that something else has set as well as its schedule."""
        rates = [float(group["lr"]) for group in groups]
        for index, due in self.due.items():
            group = groups[index]
            require_rate(due, group["updates"])
            # A scheduler that holds the rate constant, as transformers' Trainer must be given, asks for nothing.
            if rates[index] != due and rates[index] != group.get("initial_lr"):
                raise ValueError(
                    f"Group {index} follows its rule's schedule, but a torch scheduler or an edit has also set its lr, "
                    f"to {rates[index]:g}. Keep one: give the rule a number as its lr, or drop the scheduler (under "
                    'transformers\' Trainer, pass lr_scheduler_type="constant").'
                )
            rates[index] = due
        return rates

    def expect(self, groups: Groups, counter: Counter) -> None:
        """Get ready to move on, once this counter has. An interrupt may come between that and `settle`."""
        self._expected = counter, counter.steps, self._places(groups, 1)

    def settle(self) -> None:
        if self._expected:
            counter, steps, places = self._expected
            if counter.steps != steps:
                self._move(places)
                self._expected = None

    def _places(self, groups: Groups, shift: int) -> list[Any]:
        places = []
        for index, group in enumerate(groups):
            if "updates" in group and callable(schedule := rule_of(group, self._rule).lr):
                updates = group["updates"] + shift
                places.append((index, group, updates, float(schedule(updates))))
        return places

    def _move(self, places: list[Any]) -> None:
        for _, group, updates, rate in places:
            group["updates"], group["lr"] = updates, rate
        self.due = {index: rate for index, _, _, rate in places}
