"""The whole ensemble's outputs without encoding the rows, whose ramps and levels are mostly flat or zero."""

from collections.abc import Sequence

import numpy as np

from downslope.estimators.ensemble.member import Member
from downslope.estimators.ensemble.trees import Trees
from downslope.network import Network
from downslope.network.stacking.stack import Folded, Stack
from downslope.tables.encoding.encoder import Encoder
from downslope.tables.encoding.numbers import RAMP_HEIGHT
from downslope.tables.encoding.typed import Typed

Voter = Member | Trees


def has_shortcut(encoder: Encoder) -> bool:
    """Whether most inputs are ramps and levels. Otherwise, ordinary products are quicker."""
    if encoder.dense is None:
        return False
    plain_inputs = len(encoder.dense.center) + len(encoder.dense.gap_columns)
    return encoder.width > 2 * plain_inputs


class Shortcut:
    """Folds the encoding and each voter's scales into tables that stand for the first layers."""

    def __init__(self, encoder: Encoder, voters: Sequence[Voter]) -> None:
        assert encoder.dense is not None
        self._encoder, self._numbers, self._voters = encoder, encoder.dense, list(voters)
        self._first_layers = [_first_layer(voter.network).copy() for voter in voters]
        columns = self._numbers.ramp_columns  # each number's ramps lie together
        self._first_ramps = np.flatnonzero(np.diff(columns, prepend=-1))
        self._ramped = columns[self._first_ramps]
        parts = [self._part(voter) for voter in voters]
        counts = np.diff(self._first_ramps, append=len(columns))
        self._stack = Stack(parts, counts, self._numbers.ramp_starts, self._numbers.ramp_slopes / RAMP_HEIGHT)
        level_counts = np.array([len(category.shares) + 1 for category in encoder.categories.values()], np.int32)
        self._level_counts = level_counts[:, None]
        before_levels = len(parts[0].table) - level_counts.sum()  # the levels' rows end the table
        self._first_levels = (before_levels + level_counts.cumsum() - level_counts)[:, None]

    def stands_for(self, voters: Sequence[Voter]) -> bool:
        """Whether these are its voters, and no one has since written to the weights that it copied."""
        layers = zip(voters, self._first_layers, strict=False)
        return voters == self._voters and all((_first_layer(voter.network) == copy).all() for voter, copy in layers)

    def logits(self, table: Typed) -> np.ndarray:
        """Return the outputs, shaped (voters, rows, outputs)."""
        encoder, numbers = self._encoder, self._numbers
        places = encoder.places(table)
        z, gaps = numbers.standardised(encoder.values(table, encoder.averages(places)), order="F")
        plain = np.concatenate([numbers.bounded(z).T, gaps.T[numbers.gap_columns]])
        levels = np.array(list(places.values()), np.int32).reshape(len(places), len(z))
        level_rows = self._first_levels + np.minimum(levels, self._level_counts - 1)
        return self._stack.logits(plain, z.T[self._ramped], level_rows)

    def _part(self, voter: Voter) -> Folded:
        network, numbers = voter.network, self._numbers
        weights = network.weights[0].astype(np.float64)
        if isinstance(voter, Member) and voter.scale is not None:
            weights = weights * voter.scale[:, None]
        categories = self._encoder.categories.values()
        sizes = [len(numbers.center), len(numbers.ramp_columns), len(numbers.gap_columns)]
        values, ramps, flags, *levels = np.split(weights, np.cumsum(sizes + [len(c.shares) for c in categories]))

        biases = network.biases[0] - np.einsum("i,iu->u", numbers.means, weights[: len(numbers.means)])
        rows = [biases, values, flags]
        for own in np.split(ramps, self._first_ramps)[1:]:  # at each knot, the ramps before it are at their top
            rows += [np.zeros_like(biases), RAMP_HEIGHT * own.cumsum(axis=0)]
        for category, own in zip(categories, levels, strict=False):
            rows.append(np.einsum("li,iu->lu", category.encode(np.arange(len(own) + 1)), own))
        return Folded(network, np.vstack(rows), voter.forest if isinstance(voter, Trees) else None)


def _first_layer(network: Network) -> np.ndarray:
    inputs, units = network.sizes[:2]
    return network.parameters[: (inputs + 1) * units]
