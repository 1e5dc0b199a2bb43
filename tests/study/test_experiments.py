import json
import os
import random
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import downslope as ds
from downslope.workloads.experiment.torch_class import TorchClass

QUICK = {"steps": 40, "tuning": 4, "repeats": 3, "n_jobs": 1, "progress": False}
CURVATURES = np.geomspace(1, 100, 6)


def bowl(trial):
    x = np.random.normal(size=6)
    optimizer = trial.optimizer(x)
    for _ in range(trial.steps):
        optimizer.step(CURVATURES * x + 0.1 * np.random.normal(size=6))
        trial.report(CURVATURES @ x**2)
    return CURVATURES @ x**2


def fitted(trial, make=lambda trial, model: trial.optimizer(model), after_step=lambda: None):
    model = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
    X = torch.randn(32, 3) + random.random()
    optimizer = make(trial, model)
    for _ in range(trial.steps):
        optimizer.zero_grad()
        (model(X) - X.sin().sum(1, keepdim=True)).square().mean().backward()
        optimizer.step()
        after_step()
    return (model(X) - X.sin().sum(1, keepdim=True)).square().mean()


class Replay:
    """Stands in for a trial, as a user's own code would."""

    def __init__(self, optimizer, steps, seed):
        self.optimizer, self.steps, self.report = optimizer, steps, lambda loss: None
        for seeded in (random.seed, np.random.seed, torch.manual_seed):
            seeded(int(seed))


def pasted(code, name):
    def optimizer(params):
        names = {name: params}
        exec(code, names)
        optimizer.names = names
        return names["optimizer"]

    return optimizer


def first_rerun(study, label):
    return study.trials.query("stage == 'rerun' and label == @label").iloc[0]


@pytest.fixture(scope="module")
def study():
    return ds.compare(bowl, optimizers=["adamw", "momentum", ds.Momentum(momentum=0.999)], **QUICK)


def test_every_search_stays_within_its_budget_and_reruns_share_fresh_seeds(study):
    search, reruns = (study.trials[study.trials["stage"].isin(kinds)] for kinds in (["search", "playoff"], ["rerun"]))
    assert (search.groupby("label")["steps"].sum() <= 4 * 40).all()
    assert reruns.groupby("label")["seed"].agg(tuple).nunique() == 1 and (reruns["label"].value_counts() == 3).all()
    assert not set(search["seed"]) & set(reruns["seed"])
    assert study.table["loss"].is_monotonic_increasing and study.table.index[-1] == "momentum(momentum=0.999)"
    assert study.choice in study.tied and study.verdict.startswith(f"Use {study.choice}")


def test_the_rules_and_the_pasted_code_repeat_a_rerun_exactly(study):
    run = first_rerun(study, study.choice)
    assert bowl(Replay(pasted(study.code, "params"), 40, run["seed"])) == run["loss"]
    assert bowl(Replay(partial(ds.Optimizer, rule=study.rules[study.choice]), 40, run["seed"])) == run["loss"]


def test_the_saved_files_hold_the_report_and_what_repeats_it(study, tmp_path):
    study.save(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["report.html", "results.json", "trials.csv"]
    assert json.loads((tmp_path / "results.json").read_text()) == study.results
    page = (tmp_path / "report.html").read_text()
    assert all(str(part) in page for part in (np.__version__, first_rerun(study, "adamw")["seed"], "by second"))
    assert study.table["state_bytes"].to_dict() == dict.fromkeys(study.table.index, 48) | {"adamw": 96}


def test_one_seed_gives_one_result_in_any_number_of_processes():
    arguments = QUICK | {"optimizers": ["adamw", "muon"], "steps": 20}
    here, there = (ds.compare(fitted, **arguments | {"n_jobs": jobs}).trials for jobs in (1, 2))
    pd.testing.assert_frame_equal(here.drop(columns="seconds"), there.drop(columns="seconds"), check_exact=True)
    assert not here["loss"].equals(ds.compare(fitted, **arguments, seed=1).trials["loss"])


def test_the_callers_generators_and_threads_are_left_as_they_were():
    def state():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before, threads = state(), torch.get_num_threads()
    ds.compare(fitted, optimizers="sgd", **QUICK | {"steps": 5})
    assert state() == before and torch.get_num_threads() == threads


def test_torchs_own_adamw_gets_the_same_rates_and_schedule_as_ours():
    study = ds.compare(fitted, optimizers=["adamw", torch.optim.AdamW], **QUICK)
    assert sorted(study.tied) == ["adamw", "torch.AdamW"]
    ours, theirs = (runs.query("stage == 'search'")[:3] for _, runs in study.trials.groupby("label"))
    np.testing.assert_allclose(ours[["lr", "loss"]], theirs[["lr", "loss"]], rtol=1e-3)


def test_a_torch_class_alone_is_tuned_and_its_code_repeats_a_rerun():
    study = ds.compare(fitted, optimizers={"theirs": partial(torch.optim.SGD, momentum=0.5)}, **QUICK)
    run, optimizer = first_rerun(study, "theirs"), pasted(study.code, "model")
    assert study.choice == "theirs" and "momentum=0.5" in study.code
    loss = fitted(Replay(optimizer, 40, run["seed"]), after_step=lambda: optimizer.names["scheduler"].step())
    assert loss.item() == pytest.approx(run["loss"], rel=1e-4)
    assert fitted(Replay(study.rules["theirs"], 40, run["seed"])).item() == pytest.approx(run["loss"], rel=1e-4)


def test_a_rule_that_averages_is_judged_at_its_averaged_weights():
    study = ds.compare(bowl, optimizers="schedulefreeadamw", **QUICK)
    run, made = first_rerun(study, study.choice), []
    replay = Replay(lambda x: made.append(ds.Optimizer(x, study.rules[study.choice])) or made[0], 40, run["seed"])
    assert bowl(replay) != run["loss"] == CURVATURES @ made[0].evaluation_weights() ** 2
    assert "optimizer.eval()" in study.code


def test_another_setting_can_be_searched():
    search = {"momentum": (0.1, 0.999)}
    study = ds.compare(bowl, optimizers=[ds.Momentum(momentum=0.999)], **QUICK | {"tuning": 12}, search=search)
    assert 0.1 <= study.rules["momentum"].momentum < 0.95 and study.trials["momentum"].nunique() > 3


@pytest.mark.parametrize(
    ("judged", "maximize"),
    [(lambda loss: np.log(loss) - 50, False), (lambda loss: max(loss - 0.3, 0), False), (lambda loss: -loss, True)],
)
def test_a_loss_may_be_negative_or_zero_and_a_score_may_be_maximised(judged, maximize):
    optimizers = {"good": "momentum", "bad": ds.Momentum(momentum=0.9999)}
    study = ds.compare(
        lambda trial: judged(bowl(trial)), **QUICK | {"repeats": 6}, optimizers=optimizers, maximize=maximize
    )
    assert study.choice == study.best == "good" and np.isfinite(study.table[["loss", "low", "ratio"]]).all(axis=None)
    runs = study.trials.query("stage == 'rerun' and label == 'good'")
    assert study.table.loc["good", "loss"] == pytest.approx(runs["loss"].mean())
    assert "Use good" in study.report()


def test_a_run_that_diverges_ends_at_once_and_is_a_result():
    class Poison(ds.Rule):
        def update(self, w, g, state, lr, t):
            return np.where(t > 1, w * 1e30, w)

    taken = []
    counted = partial(fitted, after_step=lambda: taken.append(1))
    study = ds.compare(counted, optimizers=[Poison(), "sgd"], **QUICK)
    assert study.table["diverged"].to_dict() == {"sgd": 0, "poison": 3} and study.tied == ["sgd"]
    assert len(taken) <= study.trials["steps"].where(study.trials["label"] == "sgd", 1).sum()
    assert study.table.loc["poison", "loss"] == np.inf and "poison diverged in every rerun" in study.report()
    with pytest.raises(ValueError, match="Every run diverged"):
        ds.compare(lambda trial: bowl(trial) * np.nan, optimizers="sgd", **QUICK)


def test_one_whose_reruns_all_diverge_has_no_loss_and_is_never_recommended():
    with pytest.raises(ValueError, match="Every full run"):
        ds.compare(lambda trial: bowl(trial) * (np.nan if trial.steps == 40 else 1), optimizers="sgd", **QUICK)


def test_a_singular_matrix_is_a_divergence_only_if_the_rate_caused_it():
    def experiment(trial, room):
        x = np.ones(1)
        optimizer = trial.optimizer(x)
        for _ in range(trial.steps):
            optimizer.step(x)
            np.linalg.cholesky([room - x**2])
        return x[0] ** 2 + 1

    assert (
        ds.compare(partial(experiment, room=2), optimizers=[ds.SGD()], **QUICK, search={"lr": (0.1, 10)})
        .trials["diverged"]
        .any()
    )
    with pytest.raises(np.linalg.LinAlgError):
        ds.compare(partial(experiment, room=0), optimizers="sgd", **QUICK)


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="torch has no Muon")
def test_torchs_muon_gets_the_hidden_matrices_and_adamw_the_rest():
    model = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 1))
    before = [p.clone() for p in model.parameters()]
    optimizer = TorchClass.of(torch.optim.Muon)(model)
    model(torch.ones(3)).backward()
    optimizer.step()
    optimizer.zero_grad()
    assert [p.shape for p in optimizer.param_groups[0]["params"]] == [(4, 3)]
    assert all(p.grad is None and not p.equal(old) for p, old in zip(model.parameters(), before, strict=True))


def test_a_muon_that_wants_flagged_groups_gets_them_at_one_rate():
    import pytorch_optimizer

    model = nn.Sequential(nn.Conv1d(2, 3, 2), nn.Flatten(), nn.Linear(3, 1))
    hidden, rest = TorchClass.of(pytorch_optimizer.Muon).replace(lr=0.05)(model).param_groups
    assert [p.shape for p in hidden["params"]] == [(3, 2, 2)] and len(rest["params"]) == 3
    assert [(group["use_muon"], group["lr"]) for group in (hidden, rest)] == [(True, 0.05), (False, 0.05)]


def test_steps_that_a_grad_scaler_skips_and_a_second_slower_optimizer_are_allowed():
    def experiment(trial):
        weights, other = torch.ones(2, requires_grad=True), torch.ones(1, requires_grad=True)
        optimizer, slower, scaler = trial.optimizer([weights]), trial.optimizer([other]), torch.amp.GradScaler("cpu")
        for step in range(trial.steps):
            optimizer.zero_grad()
            scaler.scale(weights.square().sum() * (1 if step else torch.inf)).backward()
            scaler.step(optimizer)
            scaler.update()
        slower.step()
        return weights.square().sum()

    assert ds.compare(experiment, optimizers=[torch.optim.Adam], **QUICK).table["loss"].item() < 1


def test_workers_see_what_the_script_set_outside_the_experiment(run_python, tmp_path):
    (tmp_path / "config.py").write_text("TARGET = 1.0")
    script = """
        import config, torch, downslope as ds
        config.TARGET = 7.0
        torch.set_default_dtype(torch.float64)

        def experiment(trial):
            optimizer = trial.optimizer(torch.zeros(1).numpy())
            for _ in range(trial.steps):
                optimizer.step([0.0])
            return config.TARGET + torch.zeros(1).element_size()

        print(*set(ds.compare(experiment, steps=2, optimizers="sgd", n_jobs=2, repeats=2).trials["loss"]))
    """
    assert run_python(script).stdout.strip() == "15.0"


def test_a_loop_that_is_not_repeatable_is_called_so(study):
    with pytest.warns(UserWarning, match="not repeatable"):
        noisy = ds.compare(lambda trial: bowl(trial) + np.random.default_rng().random(), optimizers="sgd", **QUICK)
    assert "not repeatable" in noisy.verdict and "repeatable" not in study.verdict


@pytest.mark.filterwarnings("ignore:Detected call of")
def test_the_loops_own_scheduler_is_overruled_for_every_contender():
    schedulers = []

    def with_scheduler(trial, model):
        optimizer = trial.optimizer(model)
        schedulers.append(torch.optim.lr_scheduler.LinearLR(optimizer, 0.01, total_iters=30))
        return optimizer

    arguments = QUICK | {"optimizers": ["adam", torch.optim.RMSprop], "steps": 10}
    study = ds.compare(partial(fitted, make=with_scheduler, after_step=lambda: schedulers[-1].step()), **arguments)
    assert study.trials["loss"].equals(ds.compare(fitted, **arguments).trials["loss"])
    assert "scheduler was overruled" in study.verdict


@pytest.mark.parametrize("jobs", [1, 2])
def test_an_error_in_the_loop_is_the_users_own_and_the_finished_runs_are_kept(tmp_path, monkeypatch, jobs):
    def fragile(trial):
        if trial.steps == 40 and os.environ["FRAGILE"]:
            raise KeyError("the user's own")
        return bowl(trial)

    arguments, states = QUICK | {"optimizers": "sgd", "journal": tmp_path / "journal", "tuning": 5}, []
    monkeypatch.setenv("FRAGILE", "yes")
    with pytest.raises(KeyError, match="the user's own") as caught:
        ds.compare(fragile, **arguments | {"n_jobs": jobs})
    assert "in fragile" in caught.value.experiment_traceback and "run of sgd" in caught.value.__notes__[0]
    monkeypatch.setenv("FRAGILE", "")
    ds.compare(fragile, **arguments | {"progress": states.append})
    assert states[-1].resumed >= 4


def test_progress_guesses_the_time_from_the_first_run_and_shows_the_ranking():
    states = []
    study = ds.compare(bowl, optimizers=["sgd", "adam"], **QUICK | {"progress": states.append})
    assert states[1].done == 1 and states[1].seconds_left > 0
    assert states[-1].done == states[-1].total == len(study.trials)
    assert {label for label, _ in states[len(states) // 2].ranking} == {"sgd", "adam"}


def taking(steps, result=1.0):
    def experiment(trial):
        optimizer = trial.optimizer(np.zeros(2))
        for _ in range(steps(trial.steps)):
            optimizer.step(np.ones(2))
        return result

    return experiment


@pytest.mark.parametrize(
    ("experiment", "arguments", "message"),
    [
        (lambda trial: 1.0, {}, "never calls trial.optimizer"),
        (taking(lambda steps: 0), {}, "never steps"),
        (taking(lambda steps: steps - 1), {}, "took 7 steps, but trial.steps is 8"),
        (taking(lambda steps: 40), {}, "more than trial.steps"),
        (taking(int, None), {}, "one number, but it was None"),
        (taking(int, np.ones(3)), {}, r"ndarray of shape \(3,\)"),
        (taking(int, {"loss": 1}), {}, "it was a dict"),
        (lambda trial: trial.optimizer([{"params": [torch.ones(1)], "lr": 1}]), {}, "chooses the rate"),
        (bowl, {"optimizers": [torch.optim.Rprop]}, "takes torch parameters"),
        (bowl, {"steps": None}, "needs steps"),
        (bowl, {"budget": 5}, "budget applies only to a table"),
        (bowl, {"repeats": 1}, "at least 2"),
    ],
)
def test_a_loop_or_an_argument_that_is_wrong_gets_a_message_that_says_how(experiment, arguments, message):
    with pytest.raises(ValueError, match=message):
        ds.compare(experiment, **QUICK | {"optimizers": "sgd"} | arguments)


def test_torch_is_seeded_even_if_the_experiment_is_the_first_to_import_it(run_python):
    script = """
        import warnings, downslope as ds

        def experiment(trial):
            import torch
            weights = torch.randn(3, requires_grad=True)
            optimizer = trial.optimizer([weights])
            for _ in range(trial.steps):
                optimizer.step()
            return weights.sum()

        trials = ds.compare(experiment, steps=2, optimizers="sgd", n_jobs=1, repeats=2).trials
        print(trials.groupby("seed")["loss"].nunique().max())
    """
    assert run_python(script).stdout.strip() == "1"
