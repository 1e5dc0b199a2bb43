import json
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.datasets import make_moons

from downslope.cli import main
from downslope.cli.compare import JOURNAL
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
    assert CliRunner().invoke(main, result.output.split("Predict: downslope")[1].split()).exit_code == 0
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


def test_the_input_is_never_overwritten():
    Path("moons.csv").rename("trials.csv")
    result = CliRunner().invoke(main, ["compare", "trials.csv", "--target", "kind", "--out", "."])
    assert "overwrite the input" in result.stderr
