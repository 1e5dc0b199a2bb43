"""The commands agree with one another, word their remedies as flags, and lose nothing."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from downslope import MLPRegressor
from downslope.cli import main

rng = np.random.default_rng(0)
Z = rng.normal(size=120).round(3)


@pytest.fixture(autouse=True)
def _work_in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def test_levels_that_are_equal_as_numbers_stay_distinct_under_category():
    levels, codes = np.array(["7", "07", "7.0"]), np.arange(120) % 3
    pd.DataFrame({"version": levels[codes], "z": Z, "y": 5.0 * codes + 0.01 * Z}).to_csv("table.csv", index=False)
    Path("new.csv").write_text("version,z\n7,0\n07,0\n7.0,0\n")
    run("train table.csv --target y --category version --out model.npz")
    run("predict model.npz new.csv --out out.csv")
    assert pd.read_csv("out.csv")["prediction"].tolist() == pytest.approx([0, 5, 10], abs=1)


@pytest.mark.parametrize("cells", [[f"call me at home {i}" for i in range(120)], "same"], ids=["free text", "constant"])
@pytest.mark.parametrize("command", ["inspect", "train --out model.npz"])
def test_a_table_whose_only_input_is_left_out_is_refused(command, cells):
    pd.DataFrame({"y": Z, "message": cells}).to_csv("table.csv", index=False)
    result = run(f"{command} table.csv --target y")
    assert result.exit_code == 1 and "nothing to learn" in result.output and "'message'" in result.output
    assert not Path("model.npz").exists()


def test_inspect_describes_the_rows_that_training_gets():
    y = np.where(Z < -1, -100, Z)
    pd.DataFrame({"z": Z, "site": np.where(Z > 1, "dune", "hill"), "y": np.where(Z > 1, np.nan, y)}).to_csv("t.csv")
    lines = {line.split()[0]: line for line in run("inspect t.csv --target y").output.splitlines() if line.strip()}
    assert "left out: constant" in lines["site"] and "-100 to" in lines["y"] and "missing" not in lines["y"]


@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        ("a,b\nx,1\nx,2\nX,3\ny,4\ny,5\nNo,6\n", "pass --category a."),
        ("Sales\na,b,c\n1,2,3\n", "pass --skip."),
        ("a,b\n", "pass --no-header."),
        ("a,b\n1,2\n3,4\n5,6\nTotal,12\n", "pass --footer 0."),
    ],
)
def test_a_remedy_is_a_flag(content, remedy):
    Path("table.csv").write_text(content)
    assert remedy in run("inspect table.csv").output


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev/stdout")
def test_predictions_sent_to_appended_standard_output_follow_its_content_alone():
    X = pd.DataFrame({"z": Z})
    X.to_csv("new.csv", index=False)
    MLPRegressor(max_iter=1, n_networks=1).fit(X, Z).save("model.npz")
    Path("all.csv").write_text("earlier\n")
    with Path("all.csv").open("a") as file:
        command = [sys.executable, "-m", "downslope", "predict", "model.npz", "new.csv", "--out", "/dev/stdout"]
        subprocess.run(command, stdout=file, stderr=subprocess.DEVNULL, check=True)
    lines = Path("all.csv").read_text().splitlines()
    assert lines[:2] == ["earlier", '"prediction"'] and len(lines) == 122


def test_predict_does_without_scikit_learn(run_python):
    pd.DataFrame({"z": Z, "y": Z > 0}).to_csv("table.csv", index=False)
    run("train table.csv --target y --out model.npz")
    run_python("""
        import sys
        from downslope.cli import main
        main("predict model.npz table.csv --out out.csv".split(), standalone_mode=False)
        assert "sklearn" not in sys.modules
    """)
