"""From a typed frame, an array or a sparse matrix to the float32 matrix that a network reads."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import MaxAbsScaler

from downslope.tables.encoding.categories import MOST_LEVELS, Categories, mean_targets
from downslope.tables.encoding.numbers import Numbers

MAX_ENCODED_VALUES = 2**32

Treatment = Literal["bins", "scale", "none"]

_MOST_BINS = 32
_MOST_RAMPS = 400
_MOST_AVERAGES = 8
_FEWEST_TO_CROSS_FIT = 10
# Past this many values (512 MiB) in all, columns get fewer bins and levels.
_COMFORTABLE_VALUES = 2**27
_SAMPLE_ROWS = 50_000
_CHUNK_VALUES = 2**17
# A sparse matrix up to this wide is encoded as the same numbers in an array would be.
_NARROW = 100
_SPARSE_BOUND = 3.0
_DAY = 86_400
_DATE_PARTS = 4


class Encoder:
    """Learns from training rows how to turn a table into numbers.

    A frame is one that `Schema.apply` returned. An array holds numbers, with NaN for gaps. A wide sparse matrix
    stays sparse: each column is divided by its largest magnitude.

    Args:
        numbers: "bins" scales each number and also spreads it over quantile bins, "scale" only scales it, and
            "none" leaves it as it is.
    """

    def __init__(self, numbers: Treatment = "bins") -> None:
        self.numbers = numbers
        self._dense: Numbers | None = None
        self._categories: dict[int, Categories] = {}
        self._dates: list[int] = []
        self._sparse_scale: np.ndarray | None = None

    def fit(self, X: Any) -> Self:
        """Learn from training rows, without looking at a target."""
        self._learn(X, None)
        return self

    def fit_transform(self, X: Any, y: np.ndarray | None = None) -> Any:
        """Learn from training rows, and return their matrix.

        Given `y` (class numbers, or a matrix of scaled values), a column with very many levels also gets each
        level's mean target. Each training row's is taken from other rows, so this differs from `transform(X)`.
        """
        return self._encode(X, self._learn(X, y))

    def transform(self, X: Any, y: np.ndarray | None = None) -> Any:
        """Return the matrix for any rows. A row's numbers do not depend on the rows beside it.

        For the training rows themselves, pass `y` to get what `fit_transform` gave.
        """
        if y is None or len(y) < _FEWEST_TO_CROSS_FIT:
            return self._encode(X, None)
        averaged = [(j, c, c.averages.shape[1]) for j, c in self._categories.items() if c.averages.size]
        return self._encode(X, [mean_targets(c.places(X.iloc[:, j]), _targets(y, n))[0] for j, c, n in averaged])

    def reader(self, X: Any) -> Callable[[slice], Any]:
        """Return a function that encodes any run of the table's rows, so that the whole need never be held."""
        if self._dense is None:
            matrix = X.tocsr() if sparse.issparse(X) else X
            return lambda rows: self._encode_sparse(matrix[rows])
        return _Columns(self, X, None).encode

    @property
    def width(self) -> int:
        """The number of encoded inputs."""
        if self._dense is None:
            return np.size(self._sparse_scale)  # type: ignore[arg-type]
        return len(self._dense.means) + sum(len(c.shares) for c in self._categories.values())

    @property
    def sources(self) -> np.ndarray:
        """For each encoded input, a number shared by all the inputs that describe the same quantity."""
        if self._dense is None:
            return np.arange(self.width)
        first = len(self._dense.center)
        levels = [np.full(len(c.shares), first + i) for i, c in enumerate(self._categories.values())]
        return np.concatenate([self._dense.sources, *levels])

    @property
    def is_ramp(self) -> np.ndarray:
        """For each encoded input, whether it is one of a number's bins."""
        ramps = np.zeros(self.width, bool)
        if self._dense is not None:
            ramps[len(self._dense.center) :][: len(self._dense.ramp_columns)] = True
        return ramps

    def reads(self, columns: int | list[str]) -> bool:
        """Return whether it was fitted to an array of so many columns, or to a frame with these kinds of column."""
        if self._dense is None:
            scale = self._sparse_scale
            return scale is not None and scale.shape == (columns,) and bool(((scale > 0) & (scale < np.inf)).all())
        if isinstance(columns, int):
            return not self._categories and not self._dates and len(self._dense.center) == columns
        categories, dates = ([j for j, kind in enumerate(columns) if kind == k] for k in ("category", "date"))
        averages = sum(category.averages.shape[1] for category in self._categories.values())
        numbers = len(columns) - len(categories) + (_DATE_PARTS - 1) * len(dates) + averages
        return (list(self._categories), self._dates, len(self._dense.center)) == (categories, dates, numbers)

    def to_dict(self) -> dict[str, Any]:
        """Return what was learned, as JSON values and arrays."""
        return {
            "numbers": self.numbers,
            "dense": self._dense and asdict(self._dense),
            "categories": [{"column": j, **asdict(c)} for j, c in self._categories.items()],
            "dates": self._dates,
            "sparse_scale": self._sparse_scale,
        }

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> Self:
        """Rebuild an encoder from `to_dict`."""
        encoder = cls(content["numbers"])
        encoder._dense = content["dense"] and Numbers(**content["dense"])
        encoder._categories = {
            c["column"]: Categories(c["levels"], c["shares"], c["averages"]) for c in content["categories"]
        }
        encoder._dates, encoder._sparse_scale = content["dates"], content["sparse_scale"]
        return encoder

    def _learn(self, X: Any, y: np.ndarray | None) -> list[np.ndarray] | None:
        rows, columns = X.shape
        self._dense, self._categories, self._dates, self._sparse_scale = None, {}, [], None
        if sparse.issparse(X) and columns > _NARROW:
            self._sparse_scale = np.ones(columns) if self.numbers == "none" else MaxAbsScaler().fit(X).scale_
            return None
        _check_size(rows, columns)
        room = _COMFORTABLE_VALUES // (rows * columns)
        averages = []
        if isinstance(X, pd.DataFrame):
            targets = np.empty((rows, 0))
            if y is not None:  # the last class's share follows from the others'
                targets = _targets(y, _MOST_AVERAGES if y.ndim == 2 else min(y.max(), _MOST_AVERAGES))
            for j, dtype in enumerate(X.dtypes):
                if isinstance(dtype, pd.CategoricalDtype):
                    most = min(MOST_LEVELS, max(2 * room, 32))
                    self._categories[j], held_out = Categories.learn(X.iloc[:, j], most, targets)
                    averages.append(held_out)
                elif dtype.kind == "M":
                    self._dates.append(j)
        sample = np.random.default_rng(0).integers(rows, size=_SAMPLE_ROWS) if rows > _SAMPLE_ROWS else slice(None)
        values = _Columns(self, X, averages).numbers(sample)
        bins = min(round(2.2 * rows**0.25), _MOST_BINS, _MOST_RAMPS // max(values.shape[1], 1), room - 1)
        wanted = self.numbers == "bins" and bins >= 3
        self._dense = Numbers.learn(values, bins if wanted else 0, scaled=self.numbers != "none")
        _check_size(rows, self.width)
        return averages

    def _encode(self, X: Any, averages: list[np.ndarray] | None) -> Any:
        if self._dense is None:
            return self._encode_sparse(X)
        columns = _Columns(self, X, averages)
        matrix = np.empty((X.shape[0], self.width), np.float32)
        # A chunk's intermediate arrays stay in the processor's cache.
        step = max(_CHUNK_VALUES // self.width, 16)
        for start in range(0, len(matrix), step):
            rows = slice(start, start + step)
            columns.encode(rows, out=matrix[rows])
        return matrix

    def _encode_sparse(self, X: Any) -> sparse.csr_array:
        assert self._sparse_scale is not None
        matrix = sparse.csr_array(X)
        values = np.nan_to_num(matrix.data / self._sparse_scale[matrix.indices])
        if self.numbers != "none":
            values = values.clip(-_SPARSE_BOUND, _SPARSE_BOUND)
        return sparse.csr_array((np.float32(values), matrix.indices, matrix.indptr), shape=matrix.shape)


class _Columns:
    """A table taken apart once, so that chunks of its rows are cheap to read."""

    def __init__(self, encoder: Encoder, X: Any, averages: list[np.ndarray] | None) -> None:
        self._encoder = encoder
        self._categories: list[tuple[Categories, np.ndarray]] = []
        if not isinstance(X, pd.DataFrame):
            self._blocks = [X.tocsr() if sparse.issparse(X) else X]
            return
        self._blocks = []
        for j, (_, column) in enumerate(X.items()):
            if category := encoder._categories.get(j):
                self._categories.append((category, category.places(column)))
            elif j in encoder._dates:
                self._blocks.append(_date_parts(column.to_numpy()))
            else:
                self._blocks.append(column.to_numpy(np.float64)[:, None])
        self._blocks += averages or [category.averages[places] for category, places in self._categories]

    def encode(self, rows: slice, out: np.ndarray | None = None) -> np.ndarray:
        assert self._encoder._dense is not None
        levels = [category.encode(places[rows]) for category, places in self._categories]
        return np.concatenate([self._encoder._dense.encode(self.numbers(rows)), *levels], axis=1, out=out)

    def numbers(self, rows: slice | np.ndarray) -> np.ndarray:
        blocks = [block[rows] for block in self._blocks]
        if sparse.issparse(blocks[0]):
            blocks = [blocks[0].toarray()]
        return np.concatenate([block.T for block in blocks], dtype=np.float64).T


def _date_parts(dates: np.ndarray) -> np.ndarray:
    """Return each date's place in time, in its year, in its week and in its day."""
    second = np.timedelta64(1, "s")
    time = (dates - np.datetime64("1970-01-05")) / second  # a Monday
    in_year = (dates - dates.astype("datetime64[Y]")) / second
    return np.column_stack([time, in_year, np.floor(time / _DAY) % 7, time % _DAY])


def _targets(y: np.ndarray, most: int) -> np.ndarray:
    """Return the columns to average over a category's levels: the first outputs, or the first classes."""
    return y[:, :most] if y.ndim == 2 else y[:, None] == np.arange(most)


def _check_size(rows: int, inputs: int) -> None:
    if rows * inputs > MAX_ENCODED_VALUES:
        raise ValueError(
            f"{rows:,} rows of {inputs:,} inputs are more than the limit of {MAX_ENCODED_VALUES:,} encoded values. "
            "Use fewer rows or columns, or a sparse matrix."
        )
