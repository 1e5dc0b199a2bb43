"""Finds the rows that must stay on one side of a split, or a model would be scored on rows that it has seen."""

from typing import Any

import numpy as np
import pandas as pd

# Rows that are alike by the hundred in a table of a few categories are a common case, not copies of one record.
_COMMON_SHARE, _COMMON_COUNT = 0.05, 20


def row_hashes(table: Any) -> np.ndarray:
    """Return a number for each row of a frame, an array or a sparse matrix, which only equal rows share."""
    if hasattr(table, "sorted_indices"):
        table = table.sorted_indices() @ np.random.default_rng(0).random(table.shape[1])
    return pd.util.hash_pandas_object(pd.DataFrame(table, copy=False), index=False).to_numpy()


def records(features: Any, details: list[int]) -> np.ndarray:
    """Number a frame's rows so that copies of one record share a number.

    Equal rows are copies only if the frame's `details` tell most rows apart. Otherwise they are equal by chance.
    """
    numbers = related_rows(features)
    told_apart = pd.unique(row_hashes(features[details])).size if details else 0
    return numbers if 2 * told_apart > numbers.max() else np.arange(len(numbers))


def related_rows(features: Any, groups: pd.Series | None = None) -> np.ndarray:
    """Number the rows so that duplicates, and rows of one group, share a number."""
    alike, rows = pd.factorize(row_hashes(features))[0], np.arange(features.shape[0])
    common = np.bincount(alike)[alike] > max(_COMMON_COUNT, _COMMON_SHARE * len(rows))
    alike = pd.factorize(np.where(common, -1 - rows, alike))[0]
    if groups is None:
        return alike
    from scipy.sparse import coo_array, csgraph  # slow to import, and `inspect` has no need of it

    # A duplicate in two groups joins them.
    group = len(rows) + pd.factorize(groups, use_na_sentinel=False)[0]
    links = coo_array((np.ones(len(rows), bool), (alike, group)), shape=(2 * len(rows), 2 * len(rows)))
    return pd.factorize(csgraph.connected_components(links, directed=False)[1][alike])[0]
