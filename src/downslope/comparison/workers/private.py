"""All that we use of joblib's private names. Any of them may go, which costs speed or gives a clear error."""

from collections.abc import Callable, Mapping
from typing import Any

import joblib

from downslope.lookup import find

_EXECUTOR = find("joblib.externals.loky:ProcessPoolExecutor")
_ACTIVE_BACKEND = find("joblib.parallel:get_active_backend")


def worker_process(initializer: Callable[[], None], environment: Mapping[str, str]) -> Any:
    """Return an executor with one fresh process. Unlike Python's own, it does not run the user's script again."""
    if _EXECUTOR is None:
        raise ImportError(f"joblib {joblib.__version__} cannot start workers for Downslope. Run one job at a time.")
    return _EXECUTOR(1, initializer=initializer, env=environment)


def dask_client() -> Any:
    """Return the Dask client that the caller has made joblib's back end, if any."""
    return getattr(_ACTIVE_BACKEND()[0], "client", None) if _ACTIVE_BACKEND else None
