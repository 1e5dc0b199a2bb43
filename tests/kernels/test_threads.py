import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from joblib import Parallel, delayed

import downslope as ds
from downslope.kernels.runtime import threads


def fingerprint(threads):
    X = np.random.default_rng(0).normal(size=(512, 20))
    net = ds.Network([20, 64, 64, 1], "squared_error")
    ds.train(net, X, X[:, 0], ds.Adam(), epochs=20, threads=threads)
    return net.parameters.tobytes()


def test_several_python_threads_may_lead_at_once():
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(fingerprint, [2] * 12)) == {fingerprint(1)}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_trains_with_threads_of_its_own(run_python):
    done = run_python("""
        import os, threading, numpy as np, downslope as ds
        X = np.ones((256, 9))
        def loss():
            return ds.train(ds.Network([9, 64, 1]), X, X[:, 0], ds.Adam(), threads=2).loss
        before = loss()
        if not os.fork():
            print(loss() == before, threading.active_count(), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert done.stdout.split() == ["True", "2"]


@pytest.mark.skipif(not hasattr(time, "pthread_getcpuclockid"), reason="needs a clock for each thread")
def test_idle_helpers_sleep():
    fingerprint(2)
    clock = time.pthread_getcpuclockid(threads._helpers[0].ident)
    for _ in range(100):
        before = time.clock_gettime(clock)
        time.sleep(0.1)
        if time.clock_gettime(clock) == before:
            return
    pytest.fail("the helper kept running")


def test_the_default_team_keeps_to_the_allowance(monkeypatch):
    monkeypatch.setattr(threads, "_cores", lambda: 3)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert [threads.team_for(None, useful).shares for useful in (0, 2, 9)] == [1, 2, 3]
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads.team_for(None, 9).shares == 1


def test_joblib_workers_that_fill_the_machine_get_one_thread_each():
    assert Parallel(-1)(delayed(threads.allowance)() for _ in range(2)) == [1, 1]
