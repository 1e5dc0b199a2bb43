"""Sets up the tables and the memory for an update of many arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from downslope.formula.tracing import Formula, RuleError
from downslope.kernels.runtime.compiling import entry_point, machine_code
from downslope.kernels.runtime.pointers import ALIGNMENT, address_of, aligned_zeros
from downslope.kernels.runtime.threads import Team, team_for
from downslope.kernels.updates.code.memory import NUMBER_BYTES, precision_of
from downslope.kernels.updates.code.rule_code import RuleCode, measuring_code, rule_code
from downslope.kernels.updates.job import COST_PER_THREAD, SLOTS, TOGETHER, Entry, Update, borrowed_shares
from downslope.kernels.updates.norms import NORM_BLOCK, measure_share
from downslope.kernels.updates.rounds import own_share, stage_share, update
from downslope.kernels.updates.sharing import best_sharing
from downslope.kernels.updates.stages import ARRAYS, CONSTANTS, FRAME_NUMBERS, OWN


class Part(NamedTuple):
    """An array to update."""

    formula: Formula
    constants: tuple[float, ...]
    storage: str  # the dtype of its weights and gradient
    size: int
    group: int  # which rate it takes, and which totals
    seed: int = 0  # of its noise, below 2⁵³

    @property
    def epsilon(self) -> float:
        return float(np.finfo(precision_of(self.storage)).eps)


def require_matching_totals(parts: Sequence[Part]) -> None:
    """Totals are matched by their order, so a rule must ask for the same ones for all shapes, or for none."""
    counts: dict[int, int] = {}
    for part in parts:
        count = len(part.formula.totals) if part.formula.shape is not None else 0
        if count and counts.setdefault(part.group, count) != count:
            raise RuleError(
                f"The rule calls ds.total {counts[part.group]} times for one parameter and {count} times for "
                "another. Make the same calls, in the same order, for every shape."
            )


class Updater:
    """Owns an `Update` and the tables behind it.

    Attributes:
        arrays: for each part, the addresses of its contiguous weights, gradient and slots, which the caller
            fills in. A part whose gradient's address is 0 is skipped.
        clocks: for each part, the number of updates that it has had, and then its formula's scalars.
        constants: for each part, its formula's constants.
        rates: for each group, its rate.
    """

    def __init__(self, parts: Sequence[Part], threads: int | None = None) -> None:
        require_matching_totals(parts)
        self._parts = parts
        bases = ARRAYS + SLOTS + max(len(part.formula.slots) for part in parts)
        self._bases = np.zeros((len(parts), bases - CONSTANTS), np.int64)
        self.arrays = self._bases[:, ARRAYS - CONSTANTS :]
        self.clocks = np.zeros((len(parts), 1 + max(len(part.formula.scalars) for part in parts)))
        self.constants = np.zeros((len(parts), max(len(part.constants) for part in parts)))
        self._entries = (Entry * len(parts))()
        self.job = job = Update(count=len(parts), entries=address_of(self._entries), bases=bases, scale=1)

        self._line = 0
        for index, part in enumerate(parts):
            self.constants[index, : len(part.constants)] = part.constants
            self._bases[index, : OWN - CONSTANTS] = address_of(self.constants[index]), address_of(self.clocks[index])
            self._entries[index] = entry = self._entry(index, part)
            job.size += part.size
            self._line += 0 if entry.whole else part.size
            job.blocks += -(-part.size // NORM_BLOCK)
        self._take_code(pauses=False)
        job.cost = self._line + sum(code.cost for code in self._wholes().values())

        groups = 1 + max(part.group for part in parts)
        self._norms, self._sums = np.zeros(job.blocks), np.zeros(groups)
        job.norms, job.sums = address_of(self._norms), address_of(self._sums)
        job.measure_share, job.own_share = machine_code(measure_share), machine_code(own_share)
        self.use_rates(np.zeros(groups))
        self.useful_threads = max(1, job.cost // COST_PER_THREAD)
        self.use_team(team_for(threads, self.useful_threads))

    def _entry(self, index: int, part: Part) -> Entry:
        measure, measure_words = measuring_code(part.storage)
        return Entry(
            totals=len(part.formula.totals),
            measure=measure,
            measure_words=address_of(measure_words),
            clock=address_of(self.clocks[index]),
            arrays=address_of(self.arrays[index]),
            size=part.size,
            size_before=self.job.size,
            group=part.group,
            whole=part.formula.shape is not None,
            line_start=self._line,
            first_block=self.job.blocks,
            shrink=2.0**-600 if part.storage == "float64" else 2.0**-80,
        )

    def _take_code(self, pauses: bool) -> None:
        """Give each part its stages, and the memory of its own that they need."""
        self._codes = [rule_code(part.formula, part.storage, pauses) for part in self._parts]
        lengths = [_aligned(code.memory.own) // NUMBER_BYTES for code in self._codes]
        self._own = np.split(aligned_zeros(sum(lengths), np.float64), np.cumsum(lengths[:-1], dtype=int))
        self._bases[:, OWN - CONSTANTS] = list(map(address_of, self._own))
        for entry, part, code, own in zip(self._entries, self._parts, self._codes, self._own, strict=True):
            own[:2] = part.seed, part.epsilon
            entry.rounds, entry.early_rounds, entry.advance = (
                address_of(code.rounds),
                len(code.rounds) - 1,
                code.advance,
            )
        self.job.early_rounds = max(entry.early_rounds for entry in self._entries)

    def _wholes(self) -> dict[int, RuleCode]:
        return {index: code for index, code in enumerate(self._codes) if self._entries[index].whole}

    def pause_before_writing(self) -> None:
        """From now on, `prepare` works out all that it can, which takes more memory."""
        if self._wholes():
            self._take_code(pauses=True)
            self.use_team(self.job.team)

    def address_of_number(self, index: int, node: int) -> int:
        """Where a part's stages keep a number of its formula."""
        return address_of(self._own[index]) + self._codes[index].memory.find(node).offset

    def use_team(self, team: Team) -> None:
        """Share the parts among this team, and give each thread its memory."""
        job, wholes = self.job, self._wholes()
        shares, cuts, _ = best_sharing(wholes, self._line, team.shares)
        self._cuts = np.array(cuts, np.int64)
        job.team, job.cuts = team, address_of(self._cuts)
        own_scratch = common_scratch = 0
        for index, share in shares.items():
            self._entries[index].share = share
            if share == TOGETHER:
                common_scratch = max(common_scratch, wholes[index].memory.scratch)
                job.stage_share = machine_code(stage_share)
            else:
                own_scratch = max(own_scratch, wholes[index].memory.scratch)
        job.spare_offset = _aligned((FRAME_NUMBERS + job.bases) * NUMBER_BYTES)
        job.scratch_offset = job.spare_offset + _aligned(max(code.spare for code in self._codes))
        job.frame_size = job.scratch_offset + own_scratch
        self._frames = aligned_zeros(team.shares * job.frame_size + common_scratch, np.uint8)
        job.frames = address_of(self._frames)
        job.common_scratch = job.frames + team.shares * job.frame_size

    def borrow_threads(self, parallel_for: int, threads: int) -> None:
        """Run on up to this many of another library's threads, which would otherwise spin in the way of ours.

        `parallel_for` is the address of a C function `(begin, end, grain, function, context)` that covers the
        range with calls of `function(begin, end, context)`.
        """
        self.job.parallel_for, self.job.borrowed_shares = parallel_for, machine_code(borrowed_shares)
        self.use_team(Team(shares=min(threads, self.useful_threads)))

    def use_rates(self, rates: np.ndarray) -> None:
        """Take a rate for each group, or a row of them for each of the coming updates."""
        self.rates, job = np.ascontiguousarray(rates, np.float64), self.job
        job.rates, job.rates_from = address_of(self.rates), job.steps
        job.rates_stride = rates.shape[1] if rates.ndim == 2 else 0

    def run(self) -> None:
        """Make one update."""
        entry_point(update)(address_of(self.job))


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT
