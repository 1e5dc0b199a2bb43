import os

import joblib
import numpy as np
import psutil
import pytest

import downslope as ds
from downslope.workloads.table.workload import TableWorkload

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def settings():
    class Sign(ds.Rule):  # the workers cannot import this, as they could not a rule from a notebook
        def update(self, w, g, state, lr, t):
            return w - lr * g / (abs(g) + 1e-8)

    return {"optimizers": ["adam", Sign()], "budget": 0.01}


@pytest.fixture(scope="module")
def local(sales, settings):
    return ds.compare(*sales, **settings)


def test_the_callers_own_back_end_is_used_and_left_clean(client, sales, settings, local, assert_same, monkeypatch):
    monkeypatch.setattr(TableWorkload, "run", None)  # here, but not in the workers
    with joblib.parallel_config(backend="dask"):
        assert_same(local, ds.compare(*sales, **settings))
    plugins = client.run(lambda dask_worker: list(dask_worker.plugins))
    assert "downslope" not in str(plugins)


def test_a_worker_killed_mid_run_changes_nothing(client, sales, settings, local, assert_same, monkeypatch):
    victim = psutil.Process(min(client.run(os.getpid).values()))
    sent, reduce = [], TableWorkload.__reduce__
    monkeypatch.setattr(TableWorkload, "run", None)
    monkeypatch.setattr(TableWorkload, "__reduce__", lambda self: sent.append(1) or reduce(self))

    def kill(state):
        if state.done == 6:
            victim.kill()

    assert_same(local, ds.compare(*sales, **settings, scheduler=client.scheduler.address, progress=kill))
    assert not victim.is_running()
    assert len(sent) == 1


def test_an_experiment_gives_the_same_result_there_and_its_errors_come_back(client):
    def experiment(trial):
        x = np.random.normal(size=3)
        optimizer = trial.optimizer(x)
        for _ in range(trial.steps):
            optimizer.step(x + np.random.normal(size=3))
        return x @ x

    arguments = {"steps": 20, "optimizers": ["adam", "sgd"], "progress": False}
    there = ds.compare(experiment, **arguments, scheduler=client.scheduler.address).trials
    assert there["loss"].equals(ds.compare(experiment, **arguments, n_jobs=1).trials["loss"])
    with pytest.raises(ZeroDivisionError):
        ds.compare(lambda trial: 1 / 0, **arguments, scheduler=client.scheduler.address)


def test_a_run_that_keeps_killing_workers_is_an_error_and_not_a_hang(client, sales):
    here = os.getpid()
    fatal = ds.SGD(lr=lambda n: 0.1 if os.getpid() == here else os._exit(1))
    client.run_on_scheduler(lambda dask_scheduler: setattr(dask_scheduler, "allowed_failures", 0))
    with pytest.raises(ConnectionError, match="one worker after another"):
        ds.compare(*sales, [fatal], budget=0.01, scheduler=client.scheduler.address)
