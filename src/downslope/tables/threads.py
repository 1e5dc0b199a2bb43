"""Independent jobs on threads. Arrow, NumPy and the trainer release the GIL, so threads fill the cores."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

import pyarrow as pa

Item = TypeVar("Item")
Result = TypeVar("Result")

_ROWS_WORTH_SHARING = 10_000


def readers_for(rows: int) -> int:
    """Return the threads for reading columns of so many rows: as many as Arrow takes, unless they are short."""
    return pa.cpu_count() if rows > _ROWS_WORTH_SHARING else 1


def map_on_threads(
    job: Callable[[Item], Result], items: Sequence[Item], workers: int, stop: threading.Event | None = None
) -> list[Result]:
    """Return the results in order. After an error or Ctrl-C, set `stop` and wait for the jobs that are running.

    joblib would leave those running, and they would go on changing a model that the caller is already using.
    """
    if workers == 1 or len(items) <= 1:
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
