"""Giving an encoder inputs for what a later batch has and the earlier ones lacked.

That is new levels, gaps, numbers that were constant, and columns added at the end. Each function also returns,
for every input, its position in the earlier encoding, or `NEW`.
"""

from copy import copy
from dataclasses import replace

import numpy as np

from downslope.tables.cells.labels import Labels
from downslope.tables.encoding.categories import Categories
from downslope.tables.encoding.encoder import Encoder
from downslope.tables.encoding.numbers import Numbers, no_limits
from downslope.tables.encoding.typed import Typed

NEW = -1


def widened(encoder: Encoder, table: Typed) -> tuple[Encoder, np.ndarray]:
    """Return an encoder that also tells these rows apart, and leave the earlier one as it is."""
    if (numbers := encoder.dense) is None:
        return encoder, np.arange(encoder.width)
    wider = copy(encoder)
    wider.dates = table.dates
    wider.categories, level_inputs = _widened_categories(encoder.categories, table.categories, len(numbers.means))

    values = np.asarray(wider.values(table, wider.averages(wider.places(table))), np.float64)
    known = len(numbers.center)
    earlier = np.arange(known)
    if added := values.shape[1] - known:
        earlier = np.insert(earlier, encoder.first_average, np.full(added, NEW))
    wider.dense, number_inputs = _widened_numbers(numbers, values, earlier, encoder.bins(table, values))
    return wider, np.concatenate([number_inputs, level_inputs])


def _widened_categories(
    categories: dict[int, Categories], columns: dict[int, Labels], start: int
) -> tuple[dict[int, Categories], np.ndarray]:
    wider, inputs = {}, list[int]()
    for j, labels in columns.items():
        earlier = categories.get(j) or Categories.empty()
        wider[j], count = earlier.widened(labels), len(earlier.shares)
        inputs += range(start, start + count)
        inputs += [NEW] * (len(wider[j].shares) - count)
        start += count
    return wider, np.array(inputs, np.intp)


def _widened_numbers(old: Numbers, values: np.ndarray, earlier: np.ndarray, bins: int) -> tuple[Numbers, np.ndarray]:
    """`earlier` gives each column's position in the `old` encoding."""
    known = np.flatnonzero(earlier != NEW)  # in their old order
    least, most = np.fmin.reduce(values)[known], np.fmax.reduce(values)[known]
    limits = no_limits(len(earlier))
    limits[:, known] = np.fmin(old.limits[0], least), np.fmax(old.limits[1], most)
    kept = np.zeros(len(earlier), bool)
    kept[known] = old.varied | ~((least < old.center) | (most > old.center))
    flagged, lacks_flag = known[old.gap_columns], np.isnan(values).any(axis=0)
    lacks_flag[flagged] = False
    if kept.all() and not lacks_flag.any():
        same = old if (limits == old.limits).all() else replace(old, limits=limits)
        return same, np.arange(len(old.means))

    constants = np.full(len(earlier), np.nan)
    constants[known] = np.where(old.varied, np.nan, old.center)
    new = Numbers.learn(np.vstack([values, constants]), bins, old.squashed)
    for name in ("center", "scale", "varied"):
        getattr(new, name)[kept] = getattr(old, name)[earlier[kept]]
    added, unflagged = ~kept[new.ramp_columns], np.flatnonzero(lacks_flag)
    _, ramps, flags = np.split(np.arange(len(old.means)), [len(known), len(known) + len(old.ramp_columns)])
    new_ramps, new_flags = np.full(added.sum(), NEW), np.full(len(unflagged), NEW)
    inputs = np.concatenate([np.where(kept, earlier, NEW), ramps, new_ramps, flags, new_flags])
    wider = replace(
        new,
        ramp_columns=np.append(known[old.ramp_columns], new.ramp_columns[added]),
        ramp_starts=np.append(old.ramp_starts, new.ramp_starts[added]),
        ramp_slopes=np.append(old.ramp_slopes, new.ramp_slopes[added]),
        gap_columns=np.append(flagged, unflagged),
        means=np.zeros(len(inputs), np.float32),
        limits=limits,
    )
    new_means = wider.encode(values).mean(axis=0) if old.squashed else 0
    wider.means[:] = np.where(inputs != NEW, old.means[inputs], new_means)
    return wider, inputs
