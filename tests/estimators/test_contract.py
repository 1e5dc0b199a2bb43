"""scikit-learn's contract, and its names meaning what they mean there."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import neural_network
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from downslope.estimators import MLPClassifier, MLPRegressor
from downslope.rules import Adam

PLAIN = {"n_networks": 1, "preprocessing": "none", "early_stopping": False, "dropout": 0.0}


def exceptions(estimator):
    reason = "Copies of a row fall in different batches and folds, where one heavy row cannot."
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@parametrize_with_checks([MLPClassifier(), MLPRegressor()], expected_failed_checks=exceptions)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("solver", ["adam", Adam(lr=0.5)])
def test_a_grid_search_reaches_the_rules_settings_through_a_pipeline(blobs, solver):
    pipeline = make_pipeline(StandardScaler(), MLPClassifier(solver=solver, n_networks=1, random_state=0))
    search = GridSearchCV(pipeline, {"mlpclassifier__solver__lr": [1e-9, 1e-2]}, cv=2).fit(*blobs)
    assert search.best_estimator_[-1].solver == Adam(lr=1e-2)
    assert pipeline[-1].solver == solver


def test_a_rules_settings_are_parameters():
    model = MLPRegressor().set_params(solver__eps=1e-6, solver=Adam(lr=0.5))
    assert clone(model).get_params()["solver__lr"] == 0.5
    assert model.solver == Adam(lr=0.5, eps=1e-6)
    with pytest.raises(ValueError, match="no setting 'rate'"):
        model.set_params(solver__rate=1)


def test_a_pickle_continues_training_as_the_original_does(blobs):
    model = MLPClassifier(max_iter=3, warm_start=True, random_state=0).fit(*blobs)
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.fit(*blobs).predict_proba(blobs[0]), model.fit(*blobs).predict_proba(blobs[0]))


@pytest.mark.parametrize("outputs", [None, 1, 2])
def test_lbfgs_and_alpha_reach_scikit_learns_optimum(blobs, outputs):
    X, y = blobs
    settings = {"hidden_layer_sizes": (), "solver": "lbfgs", "alpha": 30.0, "tol": 1e-9, "random_state": 0}
    if outputs is None:
        ours = MLPClassifier(**settings, **PLAIN).fit(X, y).predict_proba(X)
        theirs = neural_network.MLPClassifier(**settings).fit(X, y).predict_proba(X)
    else:
        y = (X @ np.arange(6.0 * outputs).reshape(6, -1) / 10).squeeze()
        ours = MLPRegressor(**settings, **PLAIN).fit(X, y).predict(X)
        ridge = np.linalg.solve((centred := X - X.mean(0)).T @ centred + 30 * np.eye(6), centred.T @ y)
        theirs = centred @ ridge + y.mean(0)
    np.testing.assert_allclose(ours, theirs, atol=5e-3)


def test_a_plain_network_is_just_its_coefficients(blobs):
    X, y = blobs
    model = MLPRegressor((7,), solver="adam", max_iter=4, allow_negative=True, **PLAIN).fit(X, y)
    (w1, w2), (b1, b2) = model.coefs_, model.intercepts_
    np.testing.assert_allclose(model.predict(X), (np.maximum(X @ w1 + b1, 0) @ w2 + b2)[:, 0], atol=1e-5)
    assert (model.n_iter_, len(model.loss_curve_), model.n_layers_, model.validation_scores_) == (4, 4, 3, None)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["b", "a", "c"]),
        np.array([-5, 100, 7], object),
        np.array([2.0, 1.0, 3.0]),
        np.array(["x", 1, 2], object),
        np.array(["2020-01-01", "2021-01-01", "2019-01-01"], "datetime64[D]"),
        pd.Categorical(["b", "a", "c"], categories=["c", "b", "a", "unused"]),
    ],
)
def test_labels_of_any_type_come_back(blobs, labels):
    X, y = blobs
    model = MLPClassifier(n_networks=1, random_state=0).fit(X, labels[y])
    assert np.mean(model.predict(X) == np.asarray(labels[y])) > 0.8
    np.testing.assert_array_equal(model.classes_[model.predict_proba(X).argmax(axis=1)], model.predict(X))


def test_several_labels_and_several_outputs(blobs):
    X, _ = blobs
    labels = MLPClassifier(random_state=0).fit(X, X[:, 3:] > 0)
    assert np.mean(labels.predict(X) == (X[:, 3:] > 0)) > 0.95
    values = X[:, :2] * [1e6, 1e-6]
    errors = MLPRegressor(random_state=0).fit(X, values).predict(X) - values
    assert (errors.std(axis=0) < 0.1 * values.std(axis=0)).all()


def test_a_narrow_sparse_matrix_gives_the_model_that_its_array_gives(blobs):
    X, y = np.maximum(blobs[0], 0), blobs[1]
    dense, thin = (MLPClassifier(max_iter=3, random_state=0).fit(data, y) for data in (X, sparse.coo_matrix(X)))
    np.testing.assert_array_equal(dense.predict_proba(sparse.csc_array(X)), thin.predict_proba(X))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"solver": "adma"}, "no optimizer 'adma'"),
        ({"hidden_layer_sizes": (8, 0)}, "hidden_layer_sizes must be > 0"),
        ({"dropout": 1.0}, "dropout must be 'auto', or at least 0 and below 1, got 1.0"),
        ({"scoring": "acuracy"}, "acuracy"),
        ({"class_weight": {"one": 2}}, "class_weight has the keys"),
        ({"class_weight": {0: -1}}, "class_weight"),
    ],
)
def test_bad_arguments_are_named_and_leave_the_model_as_it_was(blobs, arguments, message):
    model = MLPClassifier(max_iter=1, n_networks=1).fit(*blobs)
    before = model.predict_proba(blobs[0])
    with pytest.raises(ValueError, match=message):
        model.set_params(**arguments).fit(blobs[0][:, :3], blobs[1])
    np.testing.assert_array_equal(model.predict_proba(blobs[0]), before)


def test_bad_data_is_named(blobs):
    X, y = blobs
    for inputs, labels, more, message in [
        (np.where(X > 4, np.inf, X), y, {}, "infinity"),
        (X, np.where(y, "a", None), {}, "rows have no label"),
        (X, np.column_stack([y, y]), {}, "MultiOutputClassifier"),
        (X, y, {"X_val": X}, "together"),
        (X, y, {"X_val": X, "y_val": y + 1}, "label 3"),
        (X, y, {"groups": np.zeros(len(y))}, "groups has one value"),
        (np.zeros((4000, 1)), np.arange(4000) // 2, {}, "2,000 classes"),
    ]:
        with pytest.raises(ValueError, match=message):
            MLPClassifier().fit(inputs, labels, **more)
