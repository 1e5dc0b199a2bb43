"""Built-in tables, which scikit-learn bundles or generates offline."""

from functools import partial

import pandas as pd

TARGET = "target"


def _bundled(name: str, **options: object) -> pd.DataFrame:
    from sklearn import datasets

    bunch = getattr(datasets, f"load_{name}")(as_frame=True, **options)
    if "target_names" in bunch:
        bunch.frame[TARGET] = bunch.target_names[bunch.target]
    return bunch.frame


def _generated(name: str, **options: object) -> pd.DataFrame:
    from sklearn import datasets

    X, y = getattr(datasets, f"make_{name}")(random_state=0, **options)
    return pd.DataFrame(X, columns=[f"x{i + 1}" for i in range(X.shape[1])]).assign(**{TARGET: y})


EXAMPLES = {
    "digits": partial(_bundled, "digits"),
    "iris": partial(_bundled, "iris"),
    "wine": partial(_bundled, "wine"),
    "cancer": partial(_bundled, "breast_cancer"),
    "diabetes": partial(_bundled, "diabetes", scaled=False),
    "moons": partial(_generated, "moons", n_samples=1000, noise=0.2),
    "circles": partial(_generated, "circles", n_samples=1000, noise=0.15, factor=0.5),
    "friedman": partial(_generated, "friedman1", n_samples=2000, noise=1.0),
}
