"""Where trials run: on this machine's cores, or on a Dask cluster, through joblib either way."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from joblib import Parallel, delayed
from joblib.parallel import get_active_backend

from downslope.search.bench import Bench, Outcome, Trial

RunAll = Callable[[Sequence[Trial], Callable[[Trial, Outcome], None]], None]


@contextmanager
def workers(bench: Bench, n_jobs: int, scheduler: str | None) -> Iterator[RunAll]:
    """Yield a function that runs trials, and passes each with its outcome to a listener as it finishes.

    Without a `scheduler`, a cluster is still used if the caller has made it joblib's back end.
    """
    cluster = scheduler or getattr(get_active_backend()[0], "client", None)
    run: Callable[[Trial], Outcome]
    with ExitStack() as stack:
        run, pool = bench.run, {"n_jobs": n_jobs, "require": "sharedmem"}  # training releases the GIL
        if cluster is not None:
            from downslope.search.cluster import on_cluster

            run, backend = stack.enter_context(on_cluster(bench, cluster))
            pool = {"n_jobs": -1, "backend": backend}
        parallel = stack.enter_context(Parallel(return_as="generator_unordered", batch_size=1, **pool))

        def run_all(trials: Sequence[Trial], listener: Callable[[Trial, Outcome], None]) -> None:
            finished = parallel(delayed(_paired)(run, trial) for trial in trials)
            try:
                for trial, outcome in finished:
                    listener(trial, outcome)
            except BaseException as error:
                finished.throw(error)  # joblib cancels the rest; merely dropped, it would also warn

        yield run_all


def _paired(run: Callable[[Trial], Outcome], trial: Trial) -> tuple[Trial, Outcome]:
    return trial, run(trial)
