"""Any kind of frame as a pandas one, and a column of any dtype as numbers, dates, labels or text."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from downslope.tables.cells.text import trimmed

TEXT = pd.StringDtype("pyarrow", na_value=np.nan)
EXACT = 2**53  # float64 holds every whole number below this

_KINDS = dict.fromkeys("iuf", "number") | {"b": "boolean", "M": "date", "m": "time"}


def as_frame(X: Any) -> Any:
    """Return a polars frame or an Arrow table as a pandas frame, and all else as it is."""
    if isinstance(X, pd.DataFrame) or not (hasattr(X, "__arrow_c_stream__") and hasattr(X, "schema")):
        return X
    return pa.table(X).to_pandas(date_as_object=False, integer_object_nulls=True)


def kind_of(series: pd.Series) -> str:
    """Return what a plain column's dtype declares: "number", "boolean", "date", "time", "category" or "text"."""
    return "category" if isinstance(series.dtype, pd.CategoricalDtype) else _KINDS.get(series.dtype.kind, "text")


def plain(series: pd.Series) -> pd.Series:
    """Give numbers, booleans and durations their own dtype, where they are held as objects or by Arrow."""
    if isinstance(series.dtype, pd.ArrowDtype):
        converted = as_frame(pa.table([pa.array(series)], ["cells"]))["cells"]
        series = converted.set_axis(series.index).rename(series.name)
    if series.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: the column {series.name!r} holds complex numbers.")
    held = pd.api.types.infer_dtype(series) if series.dtype == object else None
    if held in ("floating", "integer", "mixed-integer-float", "decimal"):
        numbers = pd.to_numeric(series).astype(np.float64)
        return series if held in ("integer", "decimal") and numbers.abs().max() >= EXACT else numbers
    if held == "boolean":
        return series.astype("boolean" if series.hasnans else bool)
    return pd.to_timedelta(series) if held == "timedelta" else series


def floats(series: pd.Series) -> np.ndarray:
    """Return numbers as float64, with NaN for gaps and infinities."""
    values = series.to_numpy(np.float64, na_value=np.nan)
    return np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values


def whole_if_possible(values: Any) -> Any:
    """Return float64 numbers as int64, if that loses nothing."""
    whole = are_whole(np.asarray(values)) and np.abs(values).max() < EXACT
    return values.astype(np.int64) if whole else values


def are_whole(values: np.ndarray) -> bool:
    """Whether there are numbers, and none is NaN or has a fraction. The first few usually settle it."""
    return len(values) > 0 and all((part == np.trunc(part)).all() for part in (values[:100], values))


def as_text(series: pd.Series) -> pd.Series:
    """Return any column as text, with its gaps."""
    if series.dtype == object and pd.api.types.infer_dtype(series) != "string":
        series = series.map(cell_text, na_action="ignore")
    return series.astype(TEXT)


def cell_text(cell: object) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if not isinstance(cell, float):
        return str(cell)
    text = str(cell).removesuffix(".0")
    # A fourth decimal keeps a cell that is a number from passing for a count of thousands.
    return text + "0" if text[-4:-3] == "." else text


def text_cells(series: pd.Series) -> pa.Array:
    """Return any column as trimmed text, with nulls for its gaps."""
    cells = pa.array((series if series.dtype == TEXT else as_text(series)).array)
    return trimmed(cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells)


def factorize(series: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return each row's position among the column's labels, or -1 for a gap, and those labels as text."""
    codes, labels = (as_text(series) if series.dtype == object else series).array.factorize()
    text = labels if labels.dtype == TEXT else as_text(pd.Series(np.asarray(labels)))
    return codes, [label.strip() for label in text.tolist()]
