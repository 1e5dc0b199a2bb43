"""Where jobs run: on threads, in processes of their own, or on a Dask cluster."""

import pickle
import signal
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue
from typing import Any

import cloudpickle

from downslope.comparison.tournament import RunAll
from downslope.comparison.workers import private
from downslope.comparison.workers.packing import unpacked
from downslope.comparison.workload import Job, Outcome, Workload

_sent: dict[str, Workload] = {}  # in a worker process, the workload that it was sent


def cluster_in_use(scheduler: str | None) -> Any:
    """Return the address given, or else the Dask client that the caller has made joblib's back end, if any."""
    return scheduler or private.dask_client()


def one_by_one(workload: Workload) -> RunAll:
    """Return a function that runs jobs on the calling thread."""
    return lambda jobs: ((job, workload.run(job)) for job in jobs)


@contextmanager
def on_threads(run: Callable[[Job], Outcome], count: int) -> Iterator[RunAll]:
    """Yield a function that runs jobs side by side, which suits a workload that releases the GIL."""
    pool = ThreadPoolExecutor(count, "downslope-compare")

    def run_all(jobs: Sequence[Job]) -> Iterator[tuple[Job, Outcome]]:
        futures: dict[Future[Outcome], Job] = {pool.submit(run, job): job for job in jobs}
        return ((futures[future], future.result()) for future in as_completed(futures))

    try:
        yield run_all
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def in_processes(parcel: bytes, environments: Sequence[Mapping[str, str]]) -> Iterator[RunAll]:
    """Yield a function that runs a `packed` workload's jobs in a fresh process for each set of extra variables."""
    idle: SimpleQueue[Executor] = SimpleQueue()
    supplied: set[Executor] = set()
    failures: list[BaseException] = []

    def run(job: Job) -> Outcome:
        process = idle.get()
        try:
            if failures:
                raise failures[0]
            return process.submit(_run_sent, job, None if process in supplied else parcel).result()
        except BrokenExecutor:
            failures.append(ChildProcessError("A worker process died, perhaps for lack of memory. Use fewer jobs."))
            raise failures[0] from None
        except BaseException as error:
            failures.append(error)
            raise
        finally:
            supplied.add(process)
            idle.put(process)

    with ExitStack() as stack:
        for environment in environments:
            idle.put(process := private.worker_process(_ignore_interrupts, environment))
            stack.callback(process.shutdown, kill_workers=True)
        yield stack.enter_context(on_threads(run, len(environments)))


def run_remotely(workload: Workload, job: Job) -> Outcome:
    """Run a job for another process, which some errors would not reach in one piece."""
    try:
        return workload.run(job)
    except Exception as error:
        try:
            pickle.loads(cloudpickle.dumps(error))
        except Exception:
            plain = RuntimeError(traceback.format_exception_only(error)[0].strip())
            vars(plain).update((name, item) for name, item in vars(error).items() if isinstance(item, str | list))
            raise plain.with_traceback(error.__traceback__) from None
        raise


def _ignore_interrupts() -> None:
    """Ctrl-C reaches every process of the terminal, and the first one ends the others."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _run_sent(job: Job, parcel: bytes | None) -> Outcome:
    if parcel is not None:
        _sent["workload"] = unpacked(parcel)
    return run_remotely(_sent["workload"], job)
