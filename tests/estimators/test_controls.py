"""Each way to steer training does what it says."""

import itertools
import signal
import threading

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss, recall_score

from downslope import schedules
from downslope.estimators import MLPClassifier, MLPRegressor, load
from downslope.estimators.ensemble.rows import hold_out
from downslope.network import Diverged
from downslope.rules import RULES, SGD, Adam
from downslope.rules.scheduling import SCHEDULES

QUICK = {"max_iter": 4, "random_state": 0}


@pytest.mark.parametrize("solver", [*RULES, "lbfgs"])
def test_every_solver_learns_at_the_rate_that_comes_with_its_name(houses, solver):
    model = MLPRegressor(solver=solver, n_networks=1, random_state=0).fit(*houses(400))
    assert model.score(*houses(300, seed=1)) > 0.9


@pytest.mark.parametrize(
    "change",
    [
        {"hidden_layer_sizes": 9},
        {"activation": "tanh"},
        {"alpha": 1.0},
        {"batch_size": 7},
        {"learning_rate_init": 1e-3},
        {"learning_rate": schedules.per_epoch(schedules.exponential(0.02, 0.5))},
        *({"learning_rate": name} for name in SCHEDULES if name != "cosine"),
        {"shuffle": False},
        {"random_state": 1},
        {"early_stopping": False},
        {"validation_fraction": 0.4},
        {"n_iter_no_change": 1, "tol": 10.0},
        {"dropout": 0.5},
        {"n_networks": 2},
        {"preprocessing": "scale"},
    ],
    ids=str,
)
def test_each_argument_changes_the_model(blobs, change):
    usual, changed = (MLPClassifier(**QUICK | more).fit(*blobs).predict_proba(blobs[0]) for more in ({}, change))
    assert np.abs(usual - changed).max() > 1e-4


def test_an_adaptive_rate_falls_once_progress_stops(blobs):
    settings = {"max_iter": 40, "n_iter_no_change": np.inf, "n_networks": 1, "random_state": 0}
    curve = MLPClassifier(learning_rate="adaptive", **settings).fit(*blobs).validation_loss_curve_
    assert np.ptp(curve[-5:]) < 1e-3 * np.ptp(curve[:5])


def test_the_result_does_not_depend_on_n_jobs(blobs):
    one, *others = (MLPClassifier(n_jobs=n, **QUICK).fit(*blobs).predict_proba(blobs[0]) for n in (1, 2, 9))
    for other in others:
        np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("early_stopping", [True, False])
def test_warm_starts_of_one_epoch_equal_one_long_fit(houses, early_stopping):
    X, y = houses(300)
    X["street"] = [f"street {chr(97 + i % 26)}{chr(97 + i % 3)}" for i in range(300)]
    settings = {"learning_rate": "constant", "early_stopping": early_stopping, "random_state": 0}
    whole, parts = MLPRegressor(max_iter=4, **settings).fit(X, y), MLPRegressor(max_iter=1, warm_start=True, **settings)
    for _ in range(4):
        parts.fit(X, y)
    assert parts.loss_curve_ == whole.loss_curve_
    np.testing.assert_array_equal(parts.predict(X), whole.predict(X))


def test_a_warm_start_goes_on_after_the_schedule_has_ended(houses):
    model = MLPRegressor(early_stopping=False, **QUICK).fit(*houses(300))
    first = model.loss_
    model.set_params(warm_start=True).fit(*houses(300))
    assert len(model.loss_curve_) == 8 and model.loss_ < first / 2
    with pytest.raises(ValueError, match="cannot continue"):
        model.set_params(hidden_layer_sizes=(3,)).fit(*houses(300))


def test_partial_fits_equal_one_fit(blobs):
    settings = {"solver": Adam(0.01), "batch_size": 32, "hidden_layer_sizes": 16, "n_networks": 1, "random_state": 0}
    whole = MLPClassifier(max_iter=3, learning_rate="constant", early_stopping=False, **settings).fit(*blobs)
    parts = MLPClassifier(**settings)
    for _ in range(3):
        parts.partial_fit(*blobs, classes=[0, 1, 2])
    np.testing.assert_array_equal(parts.predict_proba(blobs[0]), whole.predict_proba(blobs[0]))


def test_a_stream_may_start_with_one_row(blobs):
    X, y = blobs
    labels, values = MLPClassifier(random_state=0), MLPRegressor(random_state=0)
    for rows in [slice(1), *(slice(start % 240, start % 240 + 20) for start in range(0, 2400, 20))]:
        labels.partial_fit(X[rows], y[rows], classes=[0, 1, 2])
        values.partial_fit(X[rows], 100 + 30 * X[rows, 0])
    assert labels.score(X, y) > 0.8 and values.score(X, 100 + 30 * X[:, 0]) > 0.8


def streamed(X, y, batch=200, passes=5):
    model = MLPRegressor(random_state=0)
    for start in [*range(0, len(y), batch)] * passes:
        model.partial_fit(X[start : start + batch].infer_objects(), y[start : start + batch])
    return model


@pytest.mark.filterwarnings("ignore:Left out as empty")
@pytest.mark.parametrize(
    ("first", "values"),
    [
        (False, [False, True]),
        (2020, [2020, 2021]),
        (0.0, [0.0, 1e6, 2e6]),
        ("north", ["north", "south", "east"]),
        (np.nan, ["north", "south", "east"]),
        (np.nan, [3.0, 7.0]),
    ],
    ids=["flag", "year", "amount", "levels", "empty, then text", "empty, then numbers"],
)
def test_partial_fit_learns_a_column_that_its_first_batch_lacked(first, values, tmp_path):
    rng = np.random.default_rng(0)
    which = np.r_[np.zeros(200, int), rng.integers(len(values), size=1800)]
    late = pd.Series([first] * 200 + [values[i] for i in which[200:]], dtype=object)
    X = pd.DataFrame({"late": late, "x": rng.normal(size=2000), "shop": rng.choice(["a", "b"], 2000)})
    y = 4 * which + X["x"] + 3 * (X["shop"] == "a")
    streamed(X, y).save(tmp_path / "model.npz")
    assert load(tmp_path / "model.npz").score(X[200:].infer_objects(), y[200:]) > 0.97


def test_partial_fit_learns_from_gaps_and_from_a_column_that_changes_only_between_batches():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=2000), "year": 2020 + np.arange(2000) // 50 % 2})
    X.loc[50::3, "x"] = np.nan
    y = X["x"].fillna(4) + 3 * (X["year"] - 2020)
    assert streamed(X, y, batch=50, passes=3).score(X, y) > 0.97


@pytest.mark.parametrize("updates", [0, 100])
def test_an_interrupted_refit_keeps_the_earlier_model(blobs, updates):
    def interrupting(update):
        if update >= updates:
            raise KeyboardInterrupt
        return 0.01

    model = MLPClassifier(**QUICK).fit(*blobs)
    before = model.predict_proba(blobs[0])
    with pytest.raises(KeyboardInterrupt):
        model.set_params(learning_rate=interrupting, max_iter=100).fit(*blobs)
    np.testing.assert_array_equal(model.predict_proba(blobs[0]), before)


def test_a_first_fit_that_is_interrupted_before_it_learns_leaves_no_model(blobs):
    def interrupting(update):
        raise KeyboardInterrupt

    model = MLPClassifier(learning_rate=interrupting)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*blobs)
    with pytest.raises(NotFittedError):
        model.predict(blobs[0])


def test_partial_fit_continues_a_whole_ensemble(blobs):
    model = MLPClassifier(random_state=0).fit(*blobs)
    before = log_loss(blobs[1], model.predict_proba(blobs[0]))
    for _ in range(3):
        model.partial_fit(*blobs)
    assert log_loss(blobs[1], model.predict_proba(blobs[0])) < before


def test_weights_shift_the_decision():
    rng = np.random.default_rng(0)
    y = np.where(rng.random(1000) < 0.05, "rare", "usual")
    X = rng.normal(size=(1000, 2)) + (y == "rare")[:, None]
    plain, balanced = (MLPClassifier(class_weight=w, random_state=0).fit(X, y) for w in (None, "balanced"))
    assert recall_score(y, plain.predict(X), pos_label="rare") < 0.3
    assert recall_score(y, balanced.predict(X), pos_label="rare") > 0.6
    by_class = MLPClassifier(class_weight={"rare": 9}, **QUICK).fit(X, y)
    by_row = MLPClassifier(**QUICK).fit(X, y, sample_weight=np.where(y == "rare", 9, 1))
    np.testing.assert_array_equal(by_class.predict_proba(X), by_row.predict_proba(X))


def test_rows_of_weight_zero_count_for_nothing(blobs):
    X, y = blobs
    weighted = MLPRegressor(**QUICK).fit(np.vstack([X, X * 50]), np.r_[y, y + 9], np.repeat([1, 0], len(y)))
    np.testing.assert_allclose(weighted.predict(X), MLPRegressor(**QUICK).fit(X, y).predict(X), atol=1e-5)


def test_validation_rows_shape_neither_the_encoding_nor_the_training(blobs):
    X, y = blobs
    one, other = (MLPRegressor(**QUICK).fit(X, y, X_val=X[:50] * k, y_val=y[:50] * k) for k in (1, 30))
    assert [member.loss for member in one.members_] == [member.loss for member in other.members_]
    assert one.validation_loss_curve_ != other.validation_loss_curve_


def test_one_networks_held_out_rows_do_not_shape_the_encoding(blobs):
    X, y = blobs
    model = MLPClassifier(n_networks=1, validation_fraction=0.25, **QUICK).fit(X, y)
    curve, changed = model.loss_curve_, X.copy()
    changed[hold_out(y, 1, 0.25, np.arange(len(y)), model.model_.seed)[0]] += 100
    assert model.fit(changed, y).loss_curve_ == curve


def test_the_best_epoch_comes_back(blobs):
    X, y = blobs
    model = MLPClassifier(n_networks=1, max_iter=200, n_iter_no_change=5, random_state=0)
    curve = model.fit(X[:160], y[:160], X_val=X[160:], y_val=y[160:]).validation_loss_curve_
    assert len(curve) == model.n_iter_ == np.argmin(curve) + 6
    assert log_loss(y[160:], model.predict_proba(X[160:])) == pytest.approx(min(curve), rel=1e-4)
    assert model.held_out_scores_ == pytest.approx({"log_loss": min(curve), "accuracy": model.score(X[160:], y[160:])})


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_scoring_picks_the_epoch_in_the_users_units(houses, solver):
    X_val, y_val = houses(100, seed=1)
    model = MLPRegressor(solver=solver, scoring="neg_mean_absolute_error", n_networks=1, max_iter=12, random_state=0)
    errors = model.fit(*houses(200), X_val=X_val, y_val=y_val).predict(X_val) - y_val
    assert model.best_validation_score_ == pytest.approx(-np.abs(errors).mean(), rel=1e-4)
    assert model.held_out_scores_["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-4)


def test_scoring_sees_the_users_labels(blobs):
    X, y = blobs[0], np.where(blobs[1], "no", "yes")
    assert 0.8 < MLPClassifier(scoring="roc_auc", **QUICK).fit(X, y).best_validation_score_ <= 1


def test_without_early_stopping_patience_watches_the_training_loss(blobs):
    model = MLPClassifier(early_stopping=False, n_iter_no_change=2, tol=10.0, max_iter=50).fit(*blobs)
    assert model.n_iter_ == 3


def test_folds_are_stratified_and_keep_groups_together():
    y, groups = np.repeat([0, 1, 2], [80, 20, 1]), np.arange(101) % 15
    held = hold_out(y, 5, 0.2, np.arange(len(y)), seed=0)
    assert [np.bincount(y[rows]).tolist() for rows in held] == [[16, 4]] * 5
    assert sorted(np.concatenate(held)) == list(range(100))
    for rows in hold_out(np.zeros((101, 1)), 4, 0.2, groups, seed=0):
        assert len(set(groups[rows])) == 3 and np.isin(groups, groups[rows]).sum() == len(rows)


def test_divergence_says_so(houses):
    with pytest.raises(Diverged, match="diverged"):
        MLPRegressor(solver=SGD(lr=1e3)).fit(*houses(100))


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_reaches_the_caller_and_leaves_a_usable_model(blobs, n_jobs):
    calls = itertools.count()

    def interrupt(estimator, X, y):
        if next(calls) == 20:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return estimator.score(X, y)

    model = MLPClassifier(scoring=interrupt, max_iter=5000, n_iter_no_change=np.inf, n_jobs=n_jobs, random_state=0)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(learning_rate="constant").fit(*blobs)
    assert next(calls) < 5000 and model.score(*blobs) > 0.7


def test_verbose_prints_each_epoch_and_the_plot_shows_the_curves(blobs, capsys):
    model = MLPClassifier(verbose=True, **QUICK).fit(*blobs)
    assert f"Iteration 4, loss = {model.loss_:.8f}" in capsys.readouterr().out
    lines = {line.get_label(): list(line.get_ydata()) for line in model.plot_curves(Figure().subplots()).lines}
    assert (lines["training"], lines["validation"]) == (model.loss_curve_, model.validation_loss_curve_)


@pytest.mark.parametrize("labels", [["a"], ["a", "b"], ["a", "b", "c"], np.eye(3, dtype=int)], ids=len)
def test_a_plain_network_predicts_its_likeliest_labels(blobs, labels):
    X, y = blobs[0], np.array(labels)[blobs[1] % len(labels)]
    model = MLPClassifier(n_networks=1, preprocessing="none", max_iter=3, random_state=0).fit(X, y)
    probabilities = model.predict_proba(X)
    expected = probabilities > 0.5 if y.ndim == 2 else model.classes_[probabilities.argmax(axis=1)]
    np.testing.assert_array_equal(model.predict(X), expected)
