import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, metrics

import downslope as ds
from downslope.comparison.contenders import field
from downslope.study import FILES
from downslope.workloads.table.plan import Size, plan_for

QUICK = {"optimizers": ["sgd", "adam"], "budget": 0.01}


@pytest.fixture(scope="module")
def study(sales):
    return ds.compare(*sales, **QUICK)


def test_the_table_is_ranked_and_every_contender_had_the_same_effort(study):
    table = study.table
    assert table["loss"].is_monotonic_increasing and study.best == table.index[0] == study.tied[0]
    assert (table["low"] < table["loss"]).all() and (table["loss"] < table["high"]).all()
    searched = study.trials.query("stage in ['search', 'playoff']").groupby("label")["steps"].sum()
    assert searched.between(0.75 * searched.max(), 12 * study.trials["steps"].max()).all()
    splits = study.trials.groupby("stage")["split"].agg(set)
    assert not (splits["search"] | splits["playoff"]) & splits["rerun"]


def test_the_score_is_the_models_own_in_the_users_units(sales, study):
    X, y = (part.iloc[study.test_rows] for part in sales)
    assert study.test["rmse"] == pytest.approx(metrics.root_mean_squared_error(y, study.model.predict(X)))
    assert 100 < study.test["rmse"] < study.scores.loc["linear", "rmse"]
    assert 100 < study.table["loss"].min() < sales[1].std()


def test_classes_are_scored_as_scikit_learn_scores_them():
    X, y = datasets.load_iris(return_X_y=True)
    y = np.array(["setosa", "NA", "鸢尾"])[y]
    study = ds.compare(X, y, **QUICK)
    X, y = X[study.test_rows], y[study.test_rows]
    expected = {"accuracy": study.model.score(X, y), "log_loss": metrics.log_loss(y, study.model.predict_proba(X))}
    assert study.test == pytest.approx(expected, rel=1e-4)


def test_one_seed_gives_one_result_on_any_number_of_cores(sales, study, assert_same):
    assert_same(study, ds.compare(*sales, **QUICK, n_jobs=1))
    assert_same(study, ds.compare(*sales, **QUICK, n_jobs=3))
    assert ds.compare(*sales, **QUICK, seed=1).test != study.test


def test_test_rows_play_no_part_in_any_choice(sales):
    X, y = sales
    honest = ds.compare(X, y, **QUICK, time=np.arange(len(y)))
    assert honest.test_rows.tolist() == list(range(200, 250))
    late = X.index >= 200
    altered = ds.compare(X.assign(size=X["size"] + 5 * late), y.mask(late, -y), **QUICK, time=np.arange(len(y)))
    assert altered.trials["loss"].equals(honest.trials["loss"])
    assert altered.results["model"]["validation"] == honest.results["model"]["validation"]
    assert altered.results["errors"]["actual"] != honest.results["errors"]["actual"]


def test_split_by_time_the_model_is_scored_on_the_latest_rows_and_then_learns_from_them():
    X = pd.DataFrame({"day": np.arange(400), "heat": np.random.default_rng(0).normal(size=400)})
    y = 3 * X["heat"] + 5 * (X["day"] > 330)
    study = ds.compare(X, y, **QUICK, time="day")
    assert study.test["rmse"] > 3 and "disagrees widely" in study.verdict
    assert metrics.root_mean_squared_error(y[340:], study.model.predict(X[340:])) < 1.5


def test_many_small_classes_are_compared_on_a_sample_that_holds_them_all():
    rng, y = np.random.default_rng(0), np.arange(3000) % 500

    def stop(state):
        if state.done == 3:
            raise InterruptedError

    with pytest.raises(InterruptedError), warnings.catch_warnings(action="ignore"):
        ds.compare(rng.normal(size=(3000, 3)), y, **QUICK, task="classification", progress=stop)


def test_what_is_left_out_comes_as_a_warning(sales):
    with pytest.warns(UserWarning, match="constant.*same"):
        ds.compare(sales[0].assign(same=1), sales[1], ["adam"], budget=0.01)


def test_a_larger_budget_buys_more_rows_and_more_repeats():
    small, large = (plan_for(budget, Size(10**6, 50, 1), field().values()) for budget in (20, 2000))
    assert small.rows < large.rows < 10**6 and small.repeats < large.repeats


def test_results_of_format_1_still_give_a_ranking_a_verdict_and_a_report():
    results = json.loads(Path(__file__).with_name("results-format-1.json").read_text())
    study = ds.Study(results, None, pd.DataFrame(), np.zeros(0))
    assert study.table["loss"].tolist() == [row["loss"] for row in results["ranking"]]
    assert study.choice == results["best"] and study.verdict.splitlines()[0] in study.report()


def test_duplicates_and_groups_cannot_be_memorised():
    rng = np.random.default_rng(0)
    people = np.repeat(np.arange(60), 5)
    X, y = pd.DataFrame(rng.normal(size=(60, 8))[people]), rng.integers(2, size=60)[people]
    assert ds.compare(X, y, **QUICK).table["loss"].min() > 0.6
    near = (X + 0.01 * rng.normal(size=X.shape)).assign(person=people)
    grouped = ds.compare(near, y, **QUICK, groups="person")
    assert grouped.table["loss"].min() > 0.6 and grouped.model.n_features_in_ == 8


def test_dates_as_text_are_split_by_time_not_by_spelling(sales):
    days = pd.date_range("2020-01-01", periods=250, freq="3D").strftime("%d/%m/%Y").to_series(index=sales[1].index)
    study = ds.compare(*sales, ["adam"], budget=0.01, time=days.mask(days.index == 3))
    assert study.test_rows.tolist() == list(range(200, 250))
    assert "Set aside 1 row with no time." in study.results["table"]["notes"]


def test_twins_tie_and_rules_that_cannot_learn_are_ranked_out(sales):
    class Uphill(ds.Rule):
        def update(self, w, g, state, lr, t):
            return w + lr * g

    rules = {"summed": ds.Momentum(), "averaged": ds.Momentum(average=True), "uphill": Uphill(lr=1)}
    study = ds.compare(*sales, rules, budget=0.5)
    assert sorted(study.tied) == ["averaged", "summed"]
    assert study.trials.query("label == 'uphill'")["diverged"].any()


def test_the_range_widens_until_it_holds_the_best_rate(sales):
    class Timid(ds.Rule):
        lr: float = 1e-5

        def update(self, w, g, state, lr, t):
            return w - lr * g

    study = ds.compare(*sales, [Timid()], budget=0.2)
    assert 0.03 < study.table.loc["timid", "lr"] < 3


def test_schedules_and_batch_sizes_compete_as_optimizers_do(sales):
    study = ds.compare(*sales, ["sgd"], schedules=["constant", "cosine"], batch_sizes=[1, "full"], budget=0.01)
    assert study.table["loss"].nunique() == 4
    assert "sgd + cosine + batch 1" in study.tied


def test_a_baseline_that_wins_is_named(monkeypatch):
    monkeypatch.setattr(ds.MLPRegressor, "predict", lambda self, X: np.ones(len(X)))
    X = np.random.default_rng(0).normal(size=(200, 4))
    assert "A baseline wins: a linear model" in ds.compare(X[:, :3], X @ [1, 2, 3, 0.5], **QUICK).verdict


def test_the_pasted_code_builds_the_winning_estimator(study):
    names = {}
    exec(study.results["model"]["code"], names)
    solver, best = names["model"].solver, study.table.loc[study.choice]
    assert (solver.name, solver.lr, solver.weight_decay) == (study.choice, best["lr"], best["weight_decay"])
    losses = study.results["model"]["validation"]
    assert study.model.solver == (solver if losses["tuned"] < losses["default"] else "auto")


def test_a_rate_that_the_full_estimator_cannot_bear_is_lowered(sales, study, monkeypatch):
    fit, found = ds.MLPRegressor.fit, study.table.loc[study.choice, "lr"]

    def fragile(self, *arguments, **options):
        if self.solver != "auto" and self.solver.lr >= found:
            raise ds.Diverged("too high")
        return fit(self, *arguments, **options)

    monkeypatch.setattr(ds.MLPRegressor, "fit", fragile)
    model = ds.compare(*sales, **QUICK).results["model"]
    assert model["lr"] < found and f"lr={model['lr']}" in model["code"] and "tuned" in model["validation"]


def test_saving_writes_all_four_files_or_none(sales, study, tmp_path, monkeypatch):
    study.save(tmp_path)
    assert json.loads((tmp_path / "results.json").read_text()) == study.results
    assert len(pd.read_csv(tmp_path / "trials.csv")) == study.results["method"]["runs"]
    assert np.array_equal(ds.load(tmp_path / "model.npz").predict(sales[0]), study.model.predict(sales[0]))

    for name in FILES:
        (tmp_path / name).write_text("earlier")
    monkeypatch.setattr(type(study.model), "save", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        study.save(tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(FILES, "earlier")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"budget": 0}, "budget"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"seed": -1}, "seed"),
        ({"steps": 100}, "only to an experiment"),
        ({"groups": [1, 2]}, "each of the 250 rows"),
        ({"groups": "twon"}, "Did you mean 'town'"),
        ({"time": "town"}, "dates or numbers"),
        ({"groups": "town", "time": "age"}, "not both"),
    ],
)
def test_bad_arguments_are_named(sales, arguments, message):
    with pytest.raises(ValueError, match=message):
        ds.compare(*sales, **arguments)
