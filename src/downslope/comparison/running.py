"""One comparison from start to end, whatever its workload."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import joblib

from downslope.comparison.journal import Journal
from downslope.comparison.judging.ranking import results_of
from downslope.comparison.progress import Clock, Listener
from downslope.comparison.results import Results
from downslope.comparison.tournament import RunAll, Tournament
from downslope.comparison.workers.pools import cluster_in_use
from downslope.comparison.workload import Effort, Workload
from downslope.storage import StrPath


class Venue(NamedTuple):
    """The arguments of `compare` that say where and how to run, and never change the result."""

    n_jobs: int = -1
    scheduler: str | None = None
    journal: StrPath | None = None
    progress: Listener | None = None

    @property
    def cores(self) -> int:
        return joblib.cpu_count() if self.n_jobs == -1 else self.n_jobs


def run_comparison(
    workload: Workload,
    effort: Effort,
    venue: Venue,
    here: Callable[[], AbstractContextManager[RunAll]],
    closing: tuple[str, float] = ("Finished", 0.0),
) -> tuple[Results, Tournament]:
    """Tune, rerun, rank and choose.

    Args:
        here: Starts the workers on this machine, unless there is a cluster.
        closing: The name of whatever the caller does next, and about how many seconds that takes.
    """
    journal = None if venue.journal is None else Journal(venue.journal)
    with _workers(workload, cluster_in_use(venue.scheduler), here) as run_all:
        tournament = Tournament(workload, effort, run_all, journal)
        clock = venue.progress and Clock(tournament, venue.progress, venue.cores, closing[1])
        if clock:
            tournament.on_run = clock.tick
        results = results_of(tournament, tournament.play())
    if clock:
        clock.finish(closing[0])
    return results, tournament


def _workers(
    workload: Workload, cluster: Any, here: Callable[[], AbstractContextManager[RunAll]]
) -> AbstractContextManager[RunAll]:
    if cluster is None:
        return here()
    from downslope.comparison.workers.cluster import on_cluster

    return on_cluster(workload, cluster)
