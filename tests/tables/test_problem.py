"""The target, the task and the findings."""

import json

import numpy as np
import pandas as pd
import pytest

from downslope.tables import Schema, TableWarning, find_column, pose, prepare, read

rng = np.random.default_rng(0)
N = 400
X = pd.DataFrame(rng.normal(size=(N, 3)), columns=["a", "b", "c"])
NOISE = rng.normal(size=N)


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (rng.choice(["cat", "dog"], N), "classification"),
        (NOISE > 0, "classification"),
        (rng.choice([-1.0, 1.0], N), "classification"),
        (rng.integers(10, size=N), "classification"),
        (np.arange(N) % 26 + 1, "classification"),
        (rng.poisson(12, N), "regression"),
        (rng.choice([0.5, 1.0, 1.5], N), "regression"),
        (NOISE, "regression"),
        (NOISE.astype(str), "regression"),
    ],
)
def test_the_task_follows_the_target(y, task):
    problem = pose(X, y)
    assert problem.task == task
    np.testing.assert_array_equal(problem.y, y.astype(float) if task == "regression" else y)


def test_the_task_can_be_given():
    assert pose(X, rng.integers(5, size=N), "regression").y.dtype == float
    assert set(pose(X, rng.choice([0.5, 1.0, 1.5], N), "classification").y) == {"0.5", "1.0", "1.5"}


@pytest.mark.parametrize(
    ("y", "task", "message"),
    [
        (np.resize(["a", "b"], N), "regression", "Regression needs numbers"),
        (NOISE, "classification", "400 classes.*task='regression'"),
        (np.ones(N), None, "in every row"),
        (np.full(N, np.nan), None, "no values"),
        (pd.Series(pd.date_range("2024", periods=N)), None, "holds dates"),
        (NOISE[:5], None, "one value for each"),
    ],
)
def test_an_unusable_target_is_refused(y, task, message):
    with pytest.raises(ValueError, match=message):
        pose(X, y, task)


def test_rows_without_a_target_are_counted_and_set_aside():
    y = NOISE.copy()
    y[:5], y[5:8] = -999, np.nan
    problem = pose(X, y)
    assert problem.rows.tolist() == problem.X.index.tolist() == list(range(8, N))
    assert str(problem.notes[0]).startswith("Set aside 8 rows with no target") and "-999" in str(problem.notes[0])


@pytest.mark.parametrize(
    ("inputs", "y", "finding"),
    [
        (X.assign(copy=np.exp(NOISE)), NOISE, "'copy' gives the target away"),
        (X.assign(word=np.where(NOISE > 0, "up", "down")), NOISE > 0, "'word' gives the target away"),
        (X, X["a"] + 2 * X["b"], "'a', 'b' together give the target away"),
        (X, ["rare"] * 3 + list(rng.choice(["x", "y"], N - 3)), "'rare' (3 rows)"),
        (pd.concat([X, X[:7]]), np.r_[NOISE, NOISE[:7]], "Duplicates: 7 rows"),
        (X.assign(day=pd.date_range("2024", periods=N)), NOISE, "time order ('day')"),
    ],
)
def test_findings(inputs, y, finding):
    (note,) = pose(inputs, y).notes
    assert finding in str(note)


def test_a_good_predictor_is_not_a_finding():
    assert pose(X, X["a"] + NOISE / 2).notes == pose(X, X["a"] + NOISE / 2 > 0).notes == []


def test_columns_are_found_in_any_case_or_by_position():
    columns = ["Price", "2", "Body Mass"]
    assert [find_column(columns, name) for name in ("price ", "2", "0", "-1")] == ["Price", "2", "Price", "Body Mass"]
    with pytest.raises(ValueError, match="Did you mean 'Price'"):
        find_column(columns, "prize")
    with pytest.raises(ValueError, match="no header"):
        find_column(range(3), "price")


def test_prepare_describes_itself_in_json(tmp_path):
    X.assign(id=range(N), y=NOISE).to_csv(tmp_path / "t.csv", index=False)
    described = json.loads(json.dumps(prepare(tmp_path / "t.csv", "Y", drop=["C"]).to_dict()))
    assert [(c["name"], c["remark"]) for c in described["columns"]] == [("a", ""), ("b", ""), ("id", "left out: an id")]
    assert (described["rows"], described["target"], described["task"]) == (N, "y", "regression")


def test_corrections_reach_a_schema_learned_from_some_rows(tmp_path):
    pd.DataFrame({"id": range(N), "days": np.resize([1, 2, 3, 999], N), "y": NOISE}).to_csv(tmp_path / "t.csv")
    problem = prepare(tmp_path / "t.csv", "y", kinds={"id": "number"}, not_missing=[999])
    clean = Schema.learn(problem.X.iloc[::3]).apply(problem.X)
    assert clean.columns.tolist() == ["id", "days"] and clean["days"].max() == 999


@pytest.mark.filterwarnings("ignore:.*taken to be the absent one")
@pytest.mark.parametrize("target", [0, 1, 3])
@pytest.mark.parametrize("drop", [[], [2]])
def test_a_table_with_no_header_may_come_without_its_target(tmp_path, target, drop):
    table, path = X.assign(d=NOISE).set_axis(range(4), axis=1), tmp_path / "t.csv"
    table.to_csv(path, index=False, header=False)
    schema = Schema.learn(prepare(path, str(target), drop).X)
    for new in (table, table.drop(columns=target), table.drop(columns=[target, *drop])):
        new[:2].to_csv(path, index=False, header=False)
        pd.testing.assert_frame_equal(schema.apply(read(path).frame), table.drop(columns=[target, *drop])[:2])


def test_a_table_with_no_header_that_lacks_another_column_is_not_shifted(tmp_path):
    table, path = pd.DataFrame(np.random.default_rng(0).integers(1, 4, (N, 4))), tmp_path / "t.csv"

    def apply(training, absent):
        training.to_csv(path, index=False, header=False)
        schema = Schema.from_dict(json.loads(json.dumps(Schema.learn(prepare(path, 3, [0]).X).to_dict())))
        training.drop(columns=absent)[:5].to_csv(path, index=False, header=False)
        return schema.apply(read(path).frame)

    with pytest.warns(TableWarning, match="target is taken to be the absent one. If it is column 0"):
        apply(table, absent=3)
    table[0] += 1000
    np.testing.assert_array_equal(apply(table, absent=3), table[[1, 2]][:5])
    with pytest.raises(ValueError, match="lack column 0 rather than the target"):
        apply(table, absent=0)


@pytest.mark.parametrize(
    ("labels", "word", "task"),
    [
        (["Europe", "Asia"], "NA", None),
        (["Mild", "Severe"], "None", None),
        (["Yes", "No"], "None", None),
        (["1", "2", "3"], "None", None),
        (["1", "2", "3"], "99", "classification"),
    ],
)
def test_what_looks_like_a_gap_is_a_class_if_it_is_as_common(tmp_path, labels, word, task):
    def classes(y, **corrections):
        X.assign(a=[word] * 4 + [*NOISE[4:]], y=y).to_csv(tmp_path / "t.csv", index=False)
        return prepare(tmp_path / "t.csv", "y", task=task, **corrections).y.astype(str).tolist()

    common, few = np.resize([*labels, word], N).tolist(), [word] * 9 + np.resize(labels, N - 9).tolist()
    assert classes(common) == pose(X, common, task).y.astype(str).tolist() == common
    assert classes(few) == few[9:]
    assert word not in classes(common, missing=[word])


@pytest.mark.parametrize(("code", "elsewhere", "kept"), [(-100, False, True), (-200, True, False), (-99, False, False)])
def test_a_far_target_is_a_gap_only_if_it_is_nines_or_stands_in_elsewhere(code, elsewhere, kept):
    inputs = X.assign(b=X["b"].mask(X["b"] > 1, code)) if elsewhere else X
    y = np.where(X["a"] < -1.5, code, NOISE)
    assert pose(inputs, y).y.tolist() == (y if kept else y[y != code]).tolist()


def test_the_class_none_survives_beside_blanks(tmp_path):
    X.assign(y=np.resize(["1", "2", "3", "None", ""], N)).to_csv(tmp_path / "t.csv", index=False)
    assert prepare(tmp_path / "t.csv", "y").y.tolist() == ["1", "2", "3", "None"] * (N // 5)


def test_given_times_their_column_is_no_leak():
    inputs = X.assign(day=pd.date_range("2024", periods=N), copy=np.arange(N) + NOISE)
    problem = pose(inputs, np.arange(N) + NOISE)
    assert [note.kind for note in problem.notes] == ["leak", "leak", "time order"]
    assert [note.columns for note in problem.given_times(inputs["day"].to_numpy()).notes] == [("copy",)]
