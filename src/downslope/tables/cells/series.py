"""A pandas column of any dtype, as numbers, dates, labels or text."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_NUMERIC_OBJECTS = {"floating", "integer", "mixed-integer-float", "decimal"}


def plain(series: pd.Series) -> pd.Series:
    """Give numbers their own dtype, where they are held as objects, categories or durations."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.astype(object)
    if series.dtype == object and pd.api.types.infer_dtype(series) in _NUMERIC_OBJECTS:
        return pd.to_numeric(series).astype(np.float64)
    if series.dtype.kind == "m":
        return series.dt.total_seconds()
    if series.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: the column {series.name!r} holds complex numbers.")
    return series


def holds_numbers(series: pd.Series) -> bool:
    return series.dtype.kind in "biuf"


def holds_dates(series: pd.Series) -> bool:
    return series.dtype.kind == "M"


def has_digits(labels: pd.Index) -> bool:
    return bool(labels.str.contains(r"[0-9０-９]").any())


def floats(series: pd.Series) -> np.ndarray:
    """Return numbers as float64, with NaN for gaps and infinities."""
    values = series.to_numpy(np.float64, na_value=np.nan)
    infinite = np.isinf(values)
    return np.where(infinite, np.nan, values) if infinite.any() else values


def factorize(series: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Return each row's position among the column's labels, or -1 for a gap, and those labels as text."""
    codes, labels = pd.factorize(series.astype("str") if series.dtype == object else series)
    return codes, pd.Index(labels).astype("str").str.strip()


def text_cells(series: pd.Series) -> pa.Array:
    """Return any column as trimmed text, with nulls for its gaps."""
    cells = pa.array(series.astype("str"), pa.large_string())
    return pc.utf8_trim_whitespace(cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells)
