"""Jobs on a Dask cluster.

The workload travels as a worker plugin, not as scattered data: the scheduler keeps it and hands it once to every
worker, including one that joins late or replaces another, so losing a worker loses nothing.
"""

import pickle
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from uuid import uuid4

from downslope.comparison.tournament import RunAll
from downslope.comparison.workers.packing import packed, unpacked
from downslope.comparison.workers.pools import run_remotely
from downslope.comparison.workload import Job, Outcome, Workload

try:
    from distributed import Client, KilledWorker, WorkerPlugin, as_completed, get_worker
except ImportError as error:
    raise ImportError("Running on a cluster needs Dask: pip install 'downslope[dask]'.") from error

_CONNECT_SECONDS = 10


class _Delivery(WorkerPlugin):
    """Holds bytes, so that the scheduler need not be able to import what is in them."""

    def __init__(self, parcel: bytes) -> None:
        self._parcel = parcel

    @cached_property
    def workload(self) -> Workload:
        return unpacked(self._parcel)


@contextmanager
def on_cluster(workload: Workload, cluster: str | Client) -> Iterator[RunAll]:
    """Send the workload to a cluster's workers, and yield a function that runs jobs there."""
    try:
        parcel = packed(workload)
    except pickle.PicklingError as error:
        raise ValueError(f"The work cannot be sent to a cluster: {error}. Make that inside the function.") from error
    with ExitStack() as stack:
        client = stack.enter_context(_connect(cluster)) if isinstance(cluster, str) else cluster
        name = f"downslope-{uuid4().hex}"
        client.register_plugin(_Delivery(parcel), name=name)
        stack.callback(_withdraw, client, name)

        def run_all(jobs: Sequence[Job]) -> Iterator[tuple[Job, Outcome]]:
            futures = {client.submit(_run, name, job, pure=False): job for job in jobs}
            stack.callback(_cancel, client, futures)
            for future in as_completed(futures, loop=client.loop):
                yield futures.pop(future), future.result()

        try:
            yield run_all
        except (KilledWorker, CancelledError) as error:
            raise ConnectionError(
                "The cluster lost its scheduler, or one worker after another. See its logs."
            ) from error


def _connect(address: str) -> Client:
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except OSError as error:
        raise ConnectionError(f"No Dask scheduler answers at {address}. Check the address.") from error


def _cancel(client: Client, futures: dict) -> None:
    if futures and client.status == "running":
        client.cancel(list(futures))


def _withdraw(client: Client, name: str) -> None:
    # This fails if a worker is just leaving or joining, which must not cost the finished runs.
    if client.status == "running":
        with suppress(OSError, KeyError):
            client.unregister_worker_plugin(name)


def _run(name: str, job: Job) -> Outcome:
    return run_remotely(get_worker().plugins[name].workload, job)  # type: ignore[attr-defined]
