import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="package")
def sales():
    """A small table with a category and gaps, and a target in the thousands."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"size": rng.normal(size=250), "age": rng.normal(size=250), "town": rng.choice(list("abc"), 250)})
    y = 1000 * (X["size"] * X["age"] + (X["town"] == "a") + 0.2 * rng.normal(size=250))
    X.loc[::25, "age"] = np.nan
    return X, y.rename("price")


@pytest.fixture(scope="package")
def assert_same():
    """Checks that two studies agree in everything but their timings."""

    def check(one, other):
        pd.testing.assert_frame_equal(
            one.trials.drop(columns="seconds"), other.trials.drop(columns="seconds"), check_exact=True
        )
        assert (one.tied, one.test) == (other.tied, other.test)

    return check
