"""Independent jobs on threads. Training and predicting release the GIL, so threads fill the cores."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

from joblib import effective_n_jobs

from downslope.kernels.runtime.threads import allowance

Item = TypeVar("Item")
Result = TypeVar("Result")


def workers_for(n_jobs: int | None) -> int:
    """Return the threads that `n_jobs` asks for. None takes the cores that this process is allowed."""
    return allowance() if n_jobs is None else effective_n_jobs(n_jobs)


def map_on_threads(
    job: Callable[[Item], Result], items: Sequence[Item], workers: int, stop: threading.Event | None = None
) -> list[Result]:
    """Return the results in order. After an error or Ctrl-C, set `stop` and wait for the jobs that are running.

    joblib would leave those running, and they would go on changing a model that the caller is already using.
    """
    if workers == 1 or len(items) == 1:
        return [job(item) for item in items]
    with ThreadPoolExecutor(workers) as pool:
        try:
            return [_result(future) for future in [pool.submit(job, item) for item in items]]
        finally:
            if stop:
                stop.set()
            pool.shutdown(cancel_futures=True)


def _result(future: Future[Result]) -> Result:
    """Wait in short spells: a Ctrl-C that comes just as a wait begins is not noticed until it ends."""
    while not wait([future], timeout=0.1).done:
        pass
    return future.result()
