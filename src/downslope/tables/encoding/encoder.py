"""From a typed frame, an array or a sparse matrix to the float32 matrix that a network reads."""

from dataclasses import asdict
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse

from downslope.tables.encoding.budget import bins_for, check_encoded_size, levels_for
from downslope.tables.encoding.categories import Categories
from downslope.tables.encoding.numbers import Numbers
from downslope.tables.encoding.typed import DATE_PARTS, Typed, date_parts
from downslope.tables.task.duplicates import records
from downslope.tables.threads import map_on_threads

Treatment = Literal["bins", "scale", "none"]
Places = dict[int, np.ndarray]

_MOST_AVERAGES = 8
_FEWEST_TO_CROSS_FIT = 10
_SAMPLE_ROWS = 50_000
_CHUNK_VALUES = 2**18
# A sparse matrix up to this wide is encoded as the same numbers in an array would be.
_NARROW = 100
_SPARSE_BOUND = 3.0


class Encoder:
    """Learns from training rows how to turn a table into numbers.

    A frame is one that `Schema.apply` returned. An array holds numbers, with NaN for gaps. A wide sparse matrix
    stays sparse: each column is divided by its largest magnitude.

    Args:
        numbers: "bins" scales each number and also spreads it over quantile bins, "scale" only scales it, and
            "none" leaves it as it is.

    Attributes:
        dense: Encodes the table's numbers: its own, the parts of its dates, and last its categories' averages.
            None for a wide sparse matrix.
        categories: By position. Their inputs follow those of `dense`.
        dates: The positions of the dates.
    """

    def __init__(self, numbers: Treatment = "bins") -> None:
        self.numbers = numbers
        self.dense: Numbers | None = None
        self.categories: dict[int, Categories] = {}
        self.dates: list[int] = []
        self._sparse_scale: np.ndarray | None = None

    def fit(self, X: Any, y: np.ndarray | None = None, groups: Any = None) -> Self:
        """Learn from training rows.

        Given `y` (class numbers, or a matrix of scaled values), a column with very many levels also gets each
        level's mean target. A training row's is taken from neither its copies nor its group.
        """
        table = Typed.of(X)
        rows, columns = table.shape
        self.dense, self.categories, self._sparse_scale = None, {}, None
        self.dates = table.dates
        if stays_sparse(table):
            from sklearn.preprocessing import MaxAbsScaler  # slow to import, and predicting has no need of it

            unscaled = self.numbers == "none"
            self._sparse_scale = np.ones(columns) if unscaled else MaxAbsScaler().fit(table.matrix).scale_
            return self
        check_encoded_size(rows, columns)
        levels = levels_for(table.shape)
        targets = np.empty((rows, 0)) if y is None else _targets(y, _count_of_averages(y))
        self.categories = {j: Categories.learn(labels, levels, targets) for j, labels in table.categories.items()}
        sample = np.random.default_rng(0).integers(rows, size=_SAMPLE_ROWS) if rows > _SAMPLE_ROWS else slice(None)
        averages = [block[sample] for block in self._averages_of(table, self.places(table), y, groups)]
        values = np.asarray(self.values(table.take(sample), averages), np.float64)
        self.dense = Numbers.learn(values, self.bins(table, values), scaled=self.numbers != "none")
        check_encoded_size(rows, self.width)
        return self

    def fit_transform(self, X: Any, y: np.ndarray | None = None, groups: Any = None, workers: int = 1) -> Any:
        """Learn from training rows, and return their matrix."""
        table = Typed.of(X)
        return self.fit(table, y, groups).transform(table, y, groups, workers)

    def transform(self, X: Any, y: np.ndarray | None = None, groups: Any = None, workers: int = 1) -> Any:
        """Return the matrix for any rows. A row's numbers do not depend on the rows beside it.

        For the training rows themselves pass `y` and any `groups`, so that their mean targets come from other rows.
        """
        table = Typed.of(X)
        if (dense := self.dense) is None:
            return self._encode_sparse(table.matrix)
        if isinstance(table.matrix, np.ndarray) and dense.leaves_alone(table.matrix):
            return np.ascontiguousarray(table.matrix, np.float32)
        places = self.places(table)
        averages = self._averages_of(table, places, y, groups)
        matrix = np.empty((table.shape[0], self.width), np.float32)

        def encode(rows: slice) -> None:
            values = self.values(table.take(rows), [block[rows] for block in averages])
            numbers, levels = np.hsplit(matrix[rows], [len(dense.means)])
            dense.encode(values, out=numbers)
            if blocks := [category.encode(places[j][rows]) for j, category in self.categories.items()]:
                np.concatenate(blocks, axis=1, out=levels)

        step = max(_CHUNK_VALUES // self.width, 16)  # a chunk's intermediate arrays stay in the processor's cache
        map_on_threads(encode, [slice(start, start + step) for start in range(0, len(matrix), step)], workers)
        return matrix

    def places(self, table: Typed) -> Places:
        """Return for each category each row's place among its levels."""
        return {j: category.places(table.columns[j]) for j, category in self.categories.items()}

    def averages(self, places: Places) -> list[np.ndarray]:
        """Return new rows' mean targets, for each category that has them."""
        return [category.averages[places[j]] for j, category in self.categories.items() if category.averages.size]

    def _averages_of(self, table: Typed, places: Places, y: np.ndarray | None, groups: Any) -> list[np.ndarray]:
        averaged = {j: category for j, category in self.categories.items() if category.averages.size}
        if y is None or len(y) < _FEWEST_TO_CROSS_FIT or not averaged:
            return self.averages(places)
        if groups is None:
            details = [j for j in range(table.shape[1]) if j not in averaged]
            units = records(table.comparable(), details)
        else:
            units = pd.factorize(groups, use_na_sentinel=False)[0]
        return [c.training_averages(places[j], _targets(y, c.averages.shape[1]), units) for j, c in averaged.items()]

    def values(self, table: Typed, averages: list[np.ndarray]) -> np.ndarray:
        """Return the matrix that `dense` encodes."""
        if table.matrix is not None:
            return table.matrix.toarray() if sparse.issparse(table.matrix) else table.matrix
        numbers: list[np.ndarray] = []
        for j, column in enumerate(table.columns):
            if j not in self.categories:
                numbers += date_parts(column) if j in self.dates else [column]
        numbers += [average for block in averages for average in block.T]
        return np.array(numbers, np.float64).reshape(len(numbers), table.shape[0]).T

    def hold_within(self, low: np.ndarray, high: np.ndarray) -> None:
        """From now on, take each column's values, or a date's place in time, as no further out than these."""
        if self.dense is not None:
            bounded = np.flatnonzero(np.isfinite(low))
            numbers = np.searchsorted(self._number_columns()[: self.first_average], bounded)
            self.dense.limits[:, numbers] = low[bounded], high[bounded]

    def bins(self, table: Typed, values: np.ndarray) -> int:
        """Return how many bins each of a table's `values` gets."""
        return bins_for(table.shape, values.shape[1]) if self.numbers == "bins" else 0

    @property
    def first_average(self) -> int:
        """Where the categories' averages start among the numbers of `dense`."""
        assert self.dense is not None
        return len(self.dense.center) - len(self._averaged_columns())

    @property
    def width(self) -> int:
        """The number of encoded inputs."""
        if self.dense is None:
            return np.size(self._sparse_scale)  # type: ignore[arg-type]
        return len(self.dense.means) + sum(len(c.shares) for c in self.categories.values())

    @property
    def sources(self) -> np.ndarray:
        """For each encoded input, a number shared by all the inputs that describe the same quantity."""
        if self.dense is None:
            return np.arange(self.width)
        first = len(self.dense.center)
        levels = [np.full(len(c.shares), first + i) for i, c in enumerate(self.categories.values())]
        return np.concatenate([self.dense.sources, *levels])

    @property
    def columns(self) -> np.ndarray:
        """For each encoded input, the position of the table's column that it comes from."""
        if self.dense is None:
            return self.sources
        return np.array([*self._number_columns(), *self.categories], np.intp)[self.sources]

    @property
    def is_ramp(self) -> np.ndarray:
        """For each encoded input, whether it is one of a number's bins."""
        ramps = np.zeros(self.width, bool)
        if self.dense is not None:
            ramps[len(self.dense.center) :][: len(self.dense.ramp_columns)] = True
        return ramps

    def reads(self, columns: int | list[str]) -> bool:
        """Return whether it was fitted to an array of so many columns, or to a frame with these kinds of column."""
        if self.dense is None:
            scale = self._sparse_scale
            if scale is None or scale.shape != (columns,):
                return False
            return bool(np.isfinite(scale).all() and (scale > 0).all())
        if isinstance(columns, int):
            return not self.categories and not self.dates and len(self.dense.center) == columns
        categories = [j for j, kind in enumerate(columns) if kind == "category"]
        dates = [j for j, kind in enumerate(columns) if kind == "date"]
        return (list(self.categories), self.dates, self._column_count()) == (categories, dates, len(columns))

    def to_dict(self) -> dict[str, Any]:
        """Return what was learned, as JSON values and arrays."""
        return {
            "numbers": self.numbers,
            "dense": self.dense and asdict(self.dense),
            "categories": [{"column": j, **asdict(c)} for j, c in self.categories.items()],
            "dates": self.dates,
            "sparse_scale": self._sparse_scale,
        }

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> Self:
        """Rebuild an encoder from `to_dict`."""
        encoder = cls(content["numbers"])
        encoder.dense = content["dense"] and Numbers(**content["dense"])
        encoder.categories = {
            c["column"]: Categories(c["levels"], c["shares"], c["averages"]) for c in content["categories"]
        }
        encoder.dates, encoder._sparse_scale = content["dates"], content["sparse_scale"]
        return encoder

    def _averaged_columns(self) -> list[int]:
        return [j for j, category in self.categories.items() for _ in category.averages.T]

    def _column_count(self) -> int:
        return self.first_average - (DATE_PARTS - 1) * len(self.dates) + len(self.categories)

    def _number_columns(self) -> np.ndarray:
        """Return the column that each of `dense`'s numbers comes from."""
        numbers = np.ones(self._column_count(), int)
        numbers[self.dates], numbers[list(self.categories)] = DATE_PARTS, 0
        return np.array([*np.repeat(np.arange(len(numbers)), numbers), *self._averaged_columns()], np.intp)

    def _encode_sparse(self, X: Any) -> sparse.csr_array:
        assert self._sparse_scale is not None
        matrix = sparse.csr_array(X)
        values = np.nan_to_num(matrix.data / self._sparse_scale[matrix.indices])
        if self.numbers != "none":
            values = values.clip(-_SPARSE_BOUND, _SPARSE_BOUND)
        return sparse.csr_array((np.float32(values), matrix.indices, matrix.indptr), shape=matrix.shape)


def stays_sparse(table: Typed) -> bool:
    """Whether a table is a sparse matrix that is too wide to treat as an array."""
    return sparse.issparse(table.matrix) and table.shape[1] > _NARROW


def _count_of_averages(y: np.ndarray) -> int:
    """The last class's share follows from the others'."""
    return _MOST_AVERAGES if y.ndim == 2 else min(y.max(), _MOST_AVERAGES)


def _targets(y: np.ndarray, most: int) -> np.ndarray:
    """Return the columns to average over a category's levels: the first outputs, or the first classes."""
    return y[:, :most] if y.ndim == 2 else y[:, None] == np.arange(most)
