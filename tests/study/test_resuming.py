import pytest

import downslope as ds


def rule(scale=1.0):
    class Own(ds.Rule):
        lr: float = 0.1

        def update(self, w, g, state, lr, t):
            return w - scale * lr * g

    return Own()


def interrupted(X, y, journal, **changes):
    """Stop a comparison after its fourth new run, and return how many runs it took from the journal."""
    states = []

    def stop(state):
        states.append(state)
        if state.done - state.resumed == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ds.compare(X, y, **{"optimizers": [rule()], "budget": 0.01} | changes, journal=journal, progress=stop)
    return states[-1].resumed


def test_an_interrupted_comparison_resumes_to_the_same_result(sales, tmp_path, assert_same):
    journal, states = tmp_path / "journal", []
    interrupted(*sales, journal)
    journal.write_bytes(journal.read_bytes()[:-9])  # as if killed while writing
    resumed = ds.compare(*sales, [rule()], budget=0.01, journal=journal, progress=states.append)
    assert states[-1].resumed == 3 and states[-1].done == states[-1].total
    assert_same(resumed, ds.compare(*sales, [rule()], budget=0.01))


def test_runs_on_other_data_or_settings_are_never_reused(sales, tmp_path):
    (X, y), journal = sales, tmp_path / "journal"
    interrupted(X, y, journal)
    assert interrupted(X.assign(size=X["size"].mask(X.index == 7, 0.5)), y, journal) == 0
    assert interrupted(X, y.mask(y.index == 7, 0.5), journal) == 0
    for changes in (
        {"seed": 1},
        {"budget": 5},
        {"groups": X.index // 2},
        {"time": X.index},
        {"batch_sizes": [7]},
        {"schedules": ["linear"]},
        {"optimizers": [rule(scale=2.0)]},
        {"optimizers": [rule().replace(lr=lambda n: 0.1)]},
        {"optimizers": [rule().replace(lr=lambda n: 0.1 / (1 + n))]},
    ):
        assert interrupted(X, y, journal, **changes) == 0, changes
    assert interrupted(X, y, journal) == 4
