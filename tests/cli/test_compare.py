import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from filelock import FileLock
from sklearn.datasets import make_moons

from downslope.cli import main
from downslope.cli.compare import JOURNAL, LOCK
from downslope.study import FILES

OWN_RULE = """
import downslope as ds

class Scaled(ds.Rule):
    lr: float = 0.1
    scale: float = 1.0

    def update(self, w, g, state, lr, t):
        return w - lr * self.scale * g
"""


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = make_moons(200, noise=0.2, random_state=0)
    frame = pd.DataFrame({"x": X[:, 0], "y": X[:, 1], "site": [f"s{row % 20}" for row in range(200)], "kind": y})
    frame.to_csv("moons.csv", index=False)


def compare(*words):
    return CliRunner().invoke(main, ["compare", "moons.csv", "--target", "kind", "--budget", "0.01", *words])


def test_the_command_writes_four_files_and_a_model_that_predicts():
    Path("mine.py").write_text(OWN_RULE)
    result = compare("--optimizers", "adam(betas=(0.8, 0.9)),mine.py:Scaled(scale=2)", "--group", "Site")
    assert result.exit_code == 0, result.output
    assert sorted(path.name for path in Path("downslope-results").iterdir()) == sorted(FILES)
    results = json.loads(Path("downslope-results/results.json").read_text())
    assert {row["label"] for row in results["ranking"]} == {"adam(betas=(0.8, 0.9))", "scaled(scale=2)"}
    assert results["method"]["split"] == "group" and len(results["table"]["columns"]) == 2
    assert "40 untouched rows" in result.output

    Path("moons.csv").rename("new.csv")
    assert CliRunner().invoke(main, result.stdout.split("Predict: downslope")[1].split()).exit_code == 0
    assert len(pd.read_csv("predictions.csv")) == 200


def test_a_killed_command_resumes():
    words = ["compare", "moons.csv", "--target", "kind", "--optimizers", "sgd,adam", "--budget", "1"]
    journal = Path("killed", JOURNAL)
    with subprocess.Popen([sys.executable, "-m", "downslope", *words, "--out", "killed"]) as process:
        while process.poll() is None and not (journal.exists() and journal.read_text().count("\n") > 5):
            time.sleep(0.005)
        process.kill()
    assert "resumed" in CliRunner().invoke(main, [*words, "--out", "killed"]).output
    CliRunner().invoke(main, [*words, "--out", "whole"])
    killed, whole = (pd.read_csv(f"{out}/trials.csv").drop(columns="seconds") for out in ("killed", "whole"))
    assert killed.equals(whole)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--optimizers", "adam,adma"], "no optimizer 'adma'"),
        (["--optimizers", "adam(0.1)"], "Cannot read the settings"),
        (["--optimizers", "adam(beta=0.1)"], "no setting 'beta'"),
        (["--optimizers", "absent.py:Rule"], "absent.py"),
        (["--optimizers", "json:dumps"], "json:dumps is not a rule"),
        (["--batch-sizes", "big"], "batch size"),
        (["--time", "site"], "dates or numbers"),
        (["--group", "place"], "no column 'place'"),
        (["--out", "moons.csv"], "it is a file"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing_behind(words, message):
    result = compare(*words)
    assert result.exit_code == 1 and message in result.stderr and len(result.stderr.splitlines()) == 1
    assert [path.name for path in Path().iterdir()] == ["moons.csv"]


LOOP = """
import os
import numpy as np
from curvature import CURVATURE

def experiment(trial):
    x = np.random.normal(size=3)
    optimizer = trial.optimizer(x)
    for _ in range(trial.steps):
        optimizer.step(CURVATURE * x + np.random.normal(size=3))
    if trial.steps == 30 and os.path.exists("broken"):
        raise ValueError("bad batch")
    return x @ x
"""


def test_an_experiment_stops_with_the_users_traceback_then_resumes_unless_it_was_edited():
    def run(*words):
        line = [sys.executable, "-m", "downslope", "compare", "loops/train.py:experiment", "--steps", "30", *words]
        return subprocess.run([*line, "--optimizers", "adam,sgd"], capture_output=True, text=True)

    Path("loops").mkdir()
    Path("loops/train.py").write_text(LOOP)
    Path("loops/curvature.py").write_text("CURVATURE = 2")
    Path("broken").touch()
    failed = run("--jobs", "2")
    assert failed.returncode == 1 and 'raise ValueError("bad batch")' in failed.stderr and "kept" in failed.stderr
    assert "downslope/" not in failed.stderr

    shutil.copytree("downslope-results", "edited")
    Path("broken").unlink()
    resumed = run("--jobs", "1")
    assert "resumed" in resumed.stderr and "optimizer = ds.Optimizer(params, rule)" in resumed.stdout
    Path("loops/train.py").write_text(LOOP.replace("x @ x", "x @ x + 1"))
    edited = run("--jobs", "1", "--out", "edited")
    assert edited.returncode == 0 and "resumed" not in edited.stderr


def test_the_demo_ends_with_a_winner_and_a_setting_can_be_searched():
    words = ["compare", "demo", "--jobs", "1", "--optimizers", "adam,adagrad", "--search", "eps=(1e-9, 1e-6)"]
    assert "Use adam: it wins." in CliRunner().invoke(main, words).output
    assert pd.read_csv("downslope-results/trials.csv")["eps"].between(1e-9, 1e-6).all()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train.py:experiment"], "Give --steps"),
        (["train.py:experiment", "--steps", "9"], "Cannot load train.py"),
        (["demo", "--target", "kind"], "--target applies only to a table"),
        (["moons", "--steps", "9"], "--steps applies only to an experiment"),
        (["demo", "--search", "eps=small"], "Cannot read --search"),
        (["demo", "--optimizers", "adam,adam"], "twice"),
    ],
)
def test_a_bad_experiment_gets_one_line(words, message):
    result = CliRunner().invoke(main, ["compare", *words])
    assert result.exit_code == 1 and message in result.stderr and not Path("downslope-results").exists()


def test_a_folder_in_use_is_refused_before_any_work():
    Path("downslope-results").mkdir()
    with FileLock(Path("downslope-results", LOCK)):
        assert "Another comparison is writing to downslope-results" in compare().stderr


def test_the_input_is_never_overwritten():
    Path("moons.csv").rename("trials.csv")
    result = CliRunner().invoke(main, ["compare", "trials.csv", "--target", "kind", "--out", "."])
    assert "overwrite the input" in result.stderr
