import numpy as np
import pandas as pd
import pytest


def make_houses(rows, seed=0):
    """A frame of every kind of column, and a price that depends on each of them."""
    rng = np.random.default_rng(seed)
    area, town = rng.lognormal(4.5, 0.4, rows), rng.choice(["Ayr", "Bath", "Cork"], rows)
    garden, day = rng.random(rows) < 0.5, rng.integers(1400, size=rows)
    frame = pd.DataFrame(
        {
            "area": area,
            "town": town,
            "garden": garden,
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D"),
            "floors": np.where(rng.random(rows) < 0.2, np.nan, rng.integers(1, 4, rows)),
        }
    )
    price = 2000 * area + 90_000 * (town == "Bath") + 40_000 * garden + 50 * day + 60_000 * frame["floors"].isna()
    return frame, price.to_numpy() + rng.normal(0, 5000, rows)


@pytest.fixture
def houses():
    return make_houses


@pytest.fixture
def blobs():
    """Three overlapping classes, in six columns."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=240)
    return rng.normal(size=(240, 6)) + 2 * np.eye(3, 6)[y], y
