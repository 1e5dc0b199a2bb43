import copy
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from downslope import schedules
from downslope.estimators import MLPClassifier, MLPRegressor, load
from downslope.network import Network
from downslope.rules import Adam
from downslope.storage import read_archive, write_archive

SMALL = {"hidden_layer_sizes": (8,), "max_iter": 3, "random_state": 0}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def test_every_kind_of_model_predicts_bit_for_bit(houses, blobs, path):
    (frame, price), (X, y) = houses(300), blobs
    frame["street"] = [f"{chr(97 + i % 26)}{chr(97 + i % 3)} road" for i in range(300)]
    wide = sparse.random_array((240, 300), density=0.01, random_state=0)
    for kind, inputs, target in [
        (MLPRegressor, frame, price),
        (MLPRegressor, X, X[:, :2]),
        (MLPClassifier, frame, frame["town"]),
        (MLPClassifier, X, y > 0),
        (MLPClassifier, X, X > 0),
        (MLPClassifier, wide, np.array(["低", "中", "高"])[y]),
    ]:
        model = kind(**SMALL).fit(inputs, target)
        model.save(path)
        loaded = load(path)
        assert type(loaded) is kind and loaded.loss_curve_ == model.loss_curve_
        np.testing.assert_array_equal(loaded.predict(inputs), model.predict(inputs), strict=True)
        np.testing.assert_array_equal(loaded.feature_importances_, model.feature_importances_)
        if kind is MLPRegressor:
            np.testing.assert_array_equal(loaded.predict_interval(inputs), model.predict_interval(inputs))
        else:
            np.testing.assert_array_equal(loaded.predict_proba(inputs), model.predict_proba(inputs))


def test_arguments_come_back_unless_they_are_the_users_code(blobs, path):
    model = MLPClassifier(solver=Adam(schedules.cosine(0.01, 50)), class_weight={0: 2.0}, **SMALL).fit(*blobs)
    model.save(path)
    assert load(path).get_params() == model.get_params()
    model.set_params(solver=Adam(lambda n: 0.01)).save(path)
    assert load(path).solver == "auto"


def test_a_loaded_model_can_be_trained_further(blobs, path):
    MLPClassifier(warm_start=True, **SMALL).fit(*blobs).save(path)
    assert len(load(path).fit(*blobs).partial_fit(*blobs).loss_curve_) == 7


NEW_HOUSES = pd.DataFrame(
    {
        "area": [60, 90, 150],
        "town": ["Bath", "Oslo", None],
        "garden": [True, False, True],
        "sold": ["2020-03-01", "2021-07-15", "2023-01-31"],
        "floors": [1, np.nan, 2],
        "street": ["aa road", "bb road", "new road"],
    }
)


def test_a_model_of_format_1_still_predicts_the_same():
    model = load(Path(__file__).parent / "model-format-1.npz")
    np.testing.assert_allclose(model.predict(NEW_HOUSES), [245644.5, 304132.4, 438567.5], rtol=1e-4)
    far = NEW_HOUSES.assign(area=[-500, 900, 5], sold=["1990-01-01", "2031-07-15", "2001-01-01"])
    np.testing.assert_allclose(model.predict(far), [13667.5, 694546.8, 72061.1], rtol=1e-4)


def test_a_classifier_of_format_1_keeps_its_probabilities_and_arguments():
    model = load(Path(__file__).parent / "classifier-format-1.npz")
    np.testing.assert_allclose(model.predict_proba(NEW_HOUSES)[:, 1], [0.548870, 0.649213, 0.690382], rtol=1e-4)
    assert (model.solver, model.class_weight) == (Adam(schedules.cosine(0.01, 50)), {"dear": 2.0})


def test_a_model_of_format_1_says_that_it_needs_refitting_even_when_saved_again(path):
    load(Path(__file__).parent / "model-format-1.npz").save(path)
    with pytest.raises(ValueError, match=r"earlier version.*needs refitting"):
        load(path).predict_interval(NEW_HOUSES)
    with pytest.raises(AttributeError, match=r"earlier version.*needs refitting"):
        _ = load(path).feature_importances_


def test_a_truncated_foreign_or_newer_file_is_refused(blobs, path):
    MLPRegressor(**SMALL).fit(*blobs).save(path)
    whole, content = path.read_bytes(), read_archive(path, "model", 2)
    for damage, message in [
        (lambda: path.write_bytes(whole[: len(whole) // 2]), "cut short"),
        (lambda: path.write_bytes(pickle.dumps(MLPRegressor())), "not a Downslope model"),
        (lambda: Network([2, 2]).save(path), "network file, not a model"),
        (lambda: write_archive(path, "model", 3, content), "Upgrade"),
    ]:
        damage()
        with pytest.raises(ValueError, match=message):
            load(path)


def places(value, place=()):
    """Yield the path to every part of nested content, following only the first item of a list."""
    items = value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else ()
    for key, item in items:
        yield *place, key
        yield from places(item, (*place, key))


def test_any_one_damaged_part_is_refused_or_harmless(houses, path):
    X, y = houses(60)
    MLPRegressor(n_networks=1, **SMALL).fit(X, y).save(path)
    content, refused = read_archive(path, "model", 2), 0
    for *parents, key in places({name: part for name, part in content.items() if name != "arguments"}):
        for damage in (lambda v: None, lambda v: "x", lambda v: v[1:], lambda v: v * np.nan, lambda v: v + 1000):
            damaged = part = copy.deepcopy(content)
            for parent in parents:
                part = part[parent]
            try:
                part[key] = damage(part[key])
            except (TypeError, KeyError):
                continue
            write_archive(path, "model", 2, damaged)
            try:
                model = load(path)
            except ValueError as error:
                assert "damaged model file" in str(error)
                refused += 1
            else:
                assert np.isfinite(model.predict(X)).all(), (parents, key)
    assert refused > 100


def test_a_failed_save_keeps_the_earlier_file(blobs, path):
    X, y = blobs
    MLPClassifier(**SMALL).fit(X, y).save(path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="cannot hold the label"):
        MLPClassifier(**SMALL).fit(X, np.array([Path("a"), Path("b"), Path("c")])[y]).save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]
