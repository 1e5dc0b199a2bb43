"""Trials on a Dask cluster.

The data travels as a worker plugin, not as scattered data: the scheduler keeps it and hands it once to every
worker, including one that joins late or replaces another, so losing a worker loses nothing.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any
from uuid import uuid4

from joblib._dask import DaskDistributedBackend

from downslope.search.bench import Bench, Outcome, Trial

try:
    from distributed import Client, KilledWorker, WorkerPlugin, get_worker
except ImportError as error:
    raise ImportError("Running on a cluster needs Dask: pip install 'downslope[dask]'.") from error

_CONNECT_SECONDS = 10


class _Delivery(WorkerPlugin):
    def __init__(self, bench: Bench) -> None:
        self.bench = bench


class _Backend(DaskDistributedBackend):
    def effective_n_jobs(self, n_jobs: int) -> int:
        # Told of a single core, joblib would run the trials here instead of on the cluster.
        return max(2, super().effective_n_jobs(n_jobs))

    def submit(self, func: Any, callback: Any = None) -> Future:
        # joblib is never called back about a task that Dask gives up on, and would wait for ever.
        future = super().submit(func, callback)
        future.add_done_callback(lambda done: done.exception() and callback(done.exception()))
        return future


@contextmanager
def on_cluster(
    bench: Bench, cluster: str | Client
) -> Iterator[tuple[Callable[[Trial], Outcome], DaskDistributedBackend]]:
    """Send the bench to a cluster's workers. Yield the function for them to call, and joblib's back end."""
    with ExitStack() as stack:
        client = stack.enter_context(_connect(cluster)) if isinstance(cluster, str) else cluster
        name = f"downslope-{uuid4().hex}"
        client.register_plugin(_Delivery(bench), name=name)
        stack.callback(_withdraw, client, name)
        try:
            yield partial(_run, name), _Backend(client=client)
        except (KilledWorker, CancelledError) as error:
            raise ConnectionError(
                "The cluster lost its scheduler, or one worker after another. See its logs."
            ) from error


def _connect(address: str) -> Client:
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except OSError as error:
        raise ConnectionError(f"No Dask scheduler answers at {address}. Check the address.") from error


def _withdraw(client: Client, name: str) -> None:
    # This fails if a worker is just leaving or joining, which must not cost the finished trials.
    if client.status == "running":
        with suppress(OSError, KeyError):
            client.unregister_worker_plugin(name)


def _run(name: str, trial: Trial) -> Outcome:
    return get_worker().plugins[name].bench.run(trial)  # type: ignore[attr-defined]
