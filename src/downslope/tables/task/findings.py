"""What a careful person would notice before training."""

from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd

from downslope.notes import Fix, Note
from downslope.tables.task.duplicates import row_hashes
from downslope.tables.wording import counted, listed

_SAMPLE_ROWS = 5000
_FEWEST_ROWS = 30
_RARE = 10
_MOST_LEAKS = 6


def find(clean: pd.DataFrame, y: pd.Series, classes: bool) -> list[Note]:
    """Return the findings in a frame that a schema has cleaned."""
    rare = _rare_classes(y) if classes else ()
    return [*_leaks(clean, y, classes), *rare, *_duplicates(clean, y), *_time_order(clean)]


def _leaks(clean: pd.DataFrame, y: pd.Series, classes: bool) -> Iterator[Note]:
    rows = np.random.default_rng(0).permutation(len(y))[:_SAMPLE_ROWS]
    sample = clean.iloc[rows]
    target = pd.factorize(y.iloc[rows])[0] if classes else y.iloc[rows].to_numpy(np.float64)
    if len(y) < _FEWEST_ROWS or np.ptp(target) == 0:
        return
    unknown = "If that is not known when you predict"
    alone = [name for name, column in sample.items() if _explained(column, target, classes) >= 0.95]
    for name in alone[:_MOST_LEAKS]:
        text = f"The column {name!r} gives the target away: it all but determines it."
        yield Note("leak", text, (name,), Fix(unknown, "drop", name))
    linear = not classes or target.max() == 1
    if not alone and linear and (terms := _exact_terms(sample, target)):
        text = f"The columns {listed(terms, 10)} together give the target away: it is their weighted sum."
        yield Note("leak", text, tuple(terms), Fix(unknown, "drop"))


def _explained(column: pd.Series, target: np.ndarray, classes: bool) -> float:
    """Estimate the share of the target's variation that a column explains, from neighbours in its order."""
    values = column.cat.codes if isinstance(column.dtype, pd.CategoricalDtype) else column
    ordered = target[np.argsort(values.to_numpy(), kind="stable")]
    if not classes:
        return 1 - np.mean(np.diff(ordered) ** 2) / (2 * target.var())
    shares = np.bincount(target) / len(target)
    changes = np.count_nonzero(np.diff(ordered)) - (len(shares) - 1)  # even sorted classes change that often
    by_chance = len(target) * (1 - np.sum(shares**2))
    return 1 - changes / by_chance if len(shares) < len(target) / 5 else 0


def _exact_terms(sample: pd.DataFrame, target: np.ndarray) -> list[Hashable]:
    """Return the columns of which the target is an exact linear function, such as the parts of a total."""
    numbers = sample.select_dtypes("number").dropna(axis=1)
    if not 0 < numbers.shape[1] <= min(300, len(target) / 5):
        return []
    X = numbers.to_numpy() - numbers.to_numpy().mean(axis=0)
    centred = (target - target.mean()) / target.std()
    X /= np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
    if not np.isfinite(X).all():
        return []
    weights = np.linalg.lstsq(X, centred, rcond=None)[0]
    is_exact = np.std(X @ weights - centred) < 1e-3
    return numbers.columns[np.abs(weights) > 1e-3].tolist() if is_exact else []


def _rare_classes(y: pd.Series) -> Iterator[Note]:
    counts = y.value_counts(ascending=True)
    rare = counts[(counts < _RARE) | (counts < 0.01 * counts.max())]
    if len(rare):
        shown = ", ".join(f"{listed([label])} ({counted(count, 'row')})" for label, count in rare[:5].items())
        more = f" and {len(rare) - 5:,} more" if len(rare) > 5 else ""
        yield Note("rare classes", f"Rare classes, which will be learned and scored poorly: {shown}{more}.")


def _duplicates(clean: pd.DataFrame, y: pd.Series) -> Iterator[Note]:
    rows = pd.DataFrame({"inputs": row_hashes(clean), "target": y.to_numpy()})
    if count := rows.duplicated().sum():
        yield Note("duplicates", f"Duplicates: {counted(count, 'row')} like an earlier one in every column used.")


def _time_order(clean: pd.DataFrame) -> Iterator[Note]:
    for name, column in clean.select_dtypes("datetime").items():
        steps = np.sign(np.diff(column.dropna().to_numpy()).astype(np.int64))
        moves = np.count_nonzero(steps)
        if moves >= _RARE and abs(steps.sum()) > 0.9 * moves:
            text = f"The rows are in time order ({name!r}), so a random split flatters the score."
            yield Note("time order", text, (name,), Fix("For a comparison that tests on the latest", "time", name))
            return
