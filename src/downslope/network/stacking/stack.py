"""Lays out several networks so that one compiled pass gives all their outputs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from downslope.kernels.products.errands import LINES
from downslope.kernels.runtime.compiling import entry_point
from downslope.kernels.runtime.lanes import lane_count
from downslope.kernels.runtime.pointers import address_of, aligned_zeros
from downslope.network.network import Network
from downslope.network.passes.activations import ACTIVATIONS
from downslope.network.stacking.lookups import BLOCK_PANELS, Head, Lookup, LookupTable, look_up
from downslope.network.trees.forest import Forest

_SINGLE = np.dtype(np.float32)
_LANES = lane_count(_SINGLE)


class Folded(NamedTuple):
    """A float32 network, the table that stands for its first layer, and any trees that read its outputs."""

    network: Network
    table: np.ndarray
    forest: Forest | None = None


class Stack:
    """Networks with the same number of outputs, whose tables are laid out as `Lookup` says.

    `ramp_counts` gives each ramped number's count of ramps, and `starts` and `slopes` describe those in turn.
    """

    def __init__(
        self, parts: Sequence[Folded], ramp_counts: np.ndarray, starts: np.ndarray, slopes: np.ndarray
    ) -> None:
        _require_fitting(parts, ramp_counts, starts, slopes)
        self._alive: list[object] = []
        self._arguments = parts, ramp_counts, starts, slopes
        self._table_rows, self._knots = len(parts[0].table), len(starts) + len(ramp_counts)
        # A table of a few units costs as much as one of many, so those of single layers share one.
        shallow = [i for i, part in enumerate(parts) if len(part.network.sizes) == 2]
        groups = [[i] for i in range(len(parts)) if i not in shallow]
        if shallow:
            groups.append(shallow)
        self._order = np.argsort(np.concatenate(groups))
        heads: list[Head] = []
        tables = [self._table([parts[i] for i in group], heads) for group in groups]

        self._starts = np.array([part.forest.start if part.forest else np.zeros(_outputs(part)) for part in parts])
        self._job = job = Lookup(table_count=len(tables), outputs=_outputs(parts[0]), rampeds=len(ramp_counts))
        job.tables = self._keep((LookupTable * len(tables))(*tables))
        job.heads = self._keep((Head * len(heads))(*heads))
        job.first_ramps = self._keep(np.append(0, np.cumsum(ramp_counts)).astype(np.int64))
        job.starts, job.slopes = self._keep(starts.astype(_SINGLE)), self._keep(slopes.astype(_SINGLE))
        job.errands = self._keep(np.zeros(LINES, np.int64))
        widest = max(job.outputs, *(size for part in parts for size in part.network.sizes[1:]))
        job.height = max(widest + 1, *(table.vectors * _LANES for table in tables))

    def __reduce__(self) -> tuple[Any, ...]:
        return Stack, self._arguments  # a copy must not hold this one's addresses

    def logits(self, plain: np.ndarray, ramped: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return (parts, rows, outputs), given matrices with a row for each column of the data."""
        self._require_readable(plain, ramped, levels)
        job = Lookup.from_buffer_copy(self._job)
        job.plains, job.categories, job.count = len(plain), len(levels), plain.shape[1]
        panels = min(BLOCK_PANELS, -(-job.count // _LANES))
        terms = panels * (job.plains + 2 * job.rampeds + job.categories)
        memory = {
            "plain": np.ascontiguousarray(plain, _SINGLE),
            "ramped": np.ascontiguousarray(ramped, _SINGLE),
            "levels": np.ascontiguousarray(levels, np.int32),
            "results": np.empty((len(self._order), job.count, job.outputs), _SINGLE),
            "places": np.empty(terms * _LANES, np.int32),
            "panels": aligned_zeros((4 * job.height + terms) * _LANES, _SINGLE),
        }
        for name, array in memory.items():
            setattr(job, name, address_of(array))
        job.factors = address_of(memory["panels"][4 * job.height * _LANES :])
        entry_point(look_up, _SINGLE)(address_of(job))
        return memory["results"][self._order] + self._starts[:, None]

    def _require_readable(self, plain: np.ndarray, ramped: np.ndarray, levels: np.ndarray) -> None:
        rows, first_level = plain.shape[1], 1 + len(plain) + self._knots
        has_shapes = (ramped.shape, levels.shape[1]) == ((self._job.rampeds, rows), rows)
        has_places = not levels.size or first_level <= levels.min() <= levels.max() < self._table_rows
        if not (has_shapes and has_places and first_level <= self._table_rows):
            raise ValueError("the rows do not fit the networks' tables")

    def _table(self, parts: list[Folded], heads: list[Head]) -> LookupTable:
        """Put the parts' tables side by side, and add their heads to the list."""
        joined = np.hstack([part.table for part in parts])
        vectors = -(-joined.shape[1] // _LANES)
        rows = aligned_zeros(len(joined) * vectors * _LANES, _SINGLE).reshape(len(joined), -1)
        rows[:, : joined.shape[1]] = joined
        table, unit = LookupTable(self._keep(rows), vectors, len(heads), len(heads) + len(parts)), 0
        for network, _, forest in parts:
            sizes = np.array(network.sizes[1:], np.int64)
            later = network.parameters[(network.sizes[0] + 1) * sizes[0] :]
            head = Head(unit, len(sizes) - 1, self._keep(sizes), self._keep(later))
            head.activation = ACTIVATIONS.index(network.activation)
            if forest:
                head.trees = forest.trees()
            heads.append(head)
            unit += sizes[0]
        return table

    def _keep(self, memory: object) -> Any:
        self._alive.append(memory)
        return address_of(memory)


def _require_fitting(parts: Sequence[Folded], ramp_counts: np.ndarray, starts: np.ndarray, slopes: np.ndarray) -> None:
    if (ramp_counts < 1).any() or not ramp_counts.sum() == len(starts) == len(slopes):
        raise ValueError("the ramps do not hold together")
    for part in parts:
        network, table, forest = part
        has_table = table.shape == (len(parts[0].table), network.sizes[1])
        feeds_its_trees = forest is None or forest.inputs == network.sizes[-1]
        if not (network.dtype == _SINGLE and has_table and feeds_its_trees and _outputs(part) == _outputs(parts[0])):
            raise ValueError("the networks do not fit their tables, their trees or each other")


def _outputs(part: Folded) -> int:
    return len(part.forest.start) if part.forest else part.network.sizes[-1]
