"""Times the compiled turns, to choose the length of the next and its number of threads.

What a thread more is worth cannot be worked out beforehand. It depends on whether the cores share a cache, and on
who else is using them, and both change during a run. Results do not depend on the number, so it may change too.
"""

from collections.abc import Sequence
from typing import NamedTuple

_TURN = 0.02  # seconds of compiled code between Python's chances to see Ctrl-C
_TRIALS_IN_A_TURN = 10  # a turn that tries another number of threads is this many times shorter
_TRIAL_BUDGET = 0.025  # the share of the time that trials may lose
_CHANGING = 0.0003  # seconds lost in any trial, to waking threads and moving their memory
_WARMING = 0.005  # seconds that a core which has been idle may take to reach its speed
_COLD = 1.6  # and how many times slower a step may be meanwhile
_MOST_SLICES = 1 << 14  # in one turn, which bounds the table of rates


class Turn(NamedTuple):
    threads: int
    slices: int


class Pacer:
    """Keeps to the fastest of some numbers of threads, and now and then tries the one above or below it.

    Attributes:
        turn: the one to take next.
    """

    def __init__(self, choices: Sequence[int], first: Turn) -> None:
        self.choices, self.turn = choices, first
        self._best = first.threads
        self._slice_seconds = 0.0  # with the best, lately
        self._slices = first.slices  # in a turn with the best
        self._direction = -1
        self._savings = 0.0  # the seconds that trials may still lose
        self._tried = 0.0  # the seconds that the trial in hand has lasted

    def record(self, slices: int, seconds: float) -> None:
        """Note how far the turn got and how long it took, and plan the next."""
        slice_seconds, was_trial = max(seconds, 1e-6) / slices, self.turn.threads != self._best
        if not was_trial:
            self._slice_seconds, self._tried = slice_seconds, 0.0
            self._savings += _TRIAL_BUDGET * seconds
        else:
            lost = min(max(seconds - slices * self._slice_seconds, 0), seconds / 2)
            self._savings = min(self._savings, 0) - lost - (0 if self._tried else _CHANGING)
            self._tried += seconds
            if slice_seconds < self._slice_seconds:
                self._best, self._slice_seconds = self.turn.threads, slice_seconds
            elif self._may_be_cold(slice_seconds):
                return  # the same turn again
            else:
                self._direction = -self._direction

        self._slices = max(1, min(int(_TURN / self._slice_seconds), 8 * self._slices, _MOST_SLICES))
        if not was_trial and self._savings > 0 and len(self.choices) > 1:
            self.turn = Turn(self._neighbour(), -(-self._slices // _TRIALS_IN_A_TURN))
        else:
            self.turn = Turn(self._best, self._slices)

    def _may_be_cold(self, slice_seconds: float) -> bool:
        """Whether a trial that has lost so far could yet win."""
        woke_cores = self.turn.threads > self._best
        return woke_cores and self._tried < _WARMING and slice_seconds < _COLD * self._slice_seconds

    def _neighbour(self) -> int:
        position = self.choices.index(self._best)
        if not 0 <= position + self._direction < len(self.choices):
            self._direction = -self._direction
        return self.choices[position + self._direction]
