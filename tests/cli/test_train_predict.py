"""`downslope train`, then `downslope predict`."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from downslope.cli import main
from downslope.estimators import MLPRegressor, load
from downslope.tables import read_table

rng = np.random.default_rng(0)
SIZE = rng.uniform(1, 9, 150).round(3)
TABLE = pd.DataFrame(
    {
        "id": [f"{i:04}" for i in range(150)],
        "day": pd.date_range("2024-02-01", periods=150).strftime("%d/%m/%Y"),
        "size": SIZE,
        "note": np.resize(["=1+1", "-5", "@home", "née", "NA"], 150),
        "price": (SIZE * -1000 + rng.normal(size=150)).round(2),
        "kind": np.where(SIZE > 5, "=big", "None"),
    }
)


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def save(frame, path):
    frame.to_csv(path, index=False, sep=";", decimal=",")
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    table = save(TABLE, folder / "table.csv")
    for target, other in [("kind", "price"), ("price", "kind")]:
        result = run("train", table, "--target", target, "--drop", other, "--out", folder / f"{target}.npz")
        assert "Left out as an id: 'id'" in result.output and "downslope predict" in result.output
    return folder


def predict(model, table, out, *flags):
    result = run("predict", model, table, "--out", out, *flags)
    assert result.exit_code == 0, result.output
    return pd.read_csv(out, dtype={"id": str}, keep_default_na=False)


def test_classes_come_with_probabilities_and_text_stays_text(folder, tmp_path):
    carry = ["--carry", "ID", "--carry", "note", "--carry", "price"]
    out = predict(folder / "kind.npz", folder / "table.csv", tmp_path / "out.csv", *carry)
    assert list(out) == ["id", "note", "price", "prediction", "probability_=big", "probability_None"]
    assert out["id"].tolist() == TABLE["id"].tolist() and out["price"].tolist() == TABLE["price"].tolist()
    assert out["note"][:5].tolist() == ["'=1+1", "-5", "'@home", "née", "NA"]
    assert (out["prediction"] == TABLE["kind"].replace("=big", "'=big")).mean() > 0.9
    np.testing.assert_allclose(out.filter(like="probability").sum(axis=1), 1, atol=1e-6)


def test_one_row_alone_in_a_fresh_process_or_from_python(folder, tmp_path):
    model, out = folder / "price.npz", tmp_path / "out.csv"
    everything = predict(model, folder / "table.csv", out)["prediction"]
    assert np.abs(everything - TABLE["price"]).mean() < 500
    one = save(TABLE.loc[[4], ["note", "size", "day"]].rename(columns=str.upper), tmp_path / "one.csv")
    command = [sys.executable, "-m", "downslope", "predict", model, one, "--out", out]
    assert subprocess.run(command, check=True, capture_output=True).stderr == b""
    assert pd.read_csv(out)["prediction"].tolist() == [everything[4]]
    with pytest.warns(UserWarning, match="ambiguous"):
        assert load(model).predict(read_table(one)).tolist() == [everything[4]]


def test_a_failure_names_the_column_and_keeps_the_earlier_result(folder, tmp_path):
    out = tmp_path / "out.csv"
    out.write_text("earlier")
    result = run("predict", folder / "kind.npz", save(TABLE.drop(columns="size"), tmp_path / "t.csv"), "--out", out)
    assert result.exit_code == 1 and "lacks the column 'size'" in result.output
    assert run("train", folder / "table.csv", "--target", "absent", "--out", out).exit_code == 1
    assert out.read_text() == "earlier"


def test_no_command_overwrites_its_input(folder):
    table, model = folder / "table.csv", folder / "kind.npz"
    before = table.read_bytes(), model.read_bytes()
    for words in [
        ("train", table, "--target", "kind", "--out", folder / ".." / folder.name / "table.csv"),
        ("predict", model, table, "--out", table),
        ("predict", model, table, "--out", model),
    ]:
        assert "would overwrite the input" in run(*words).output
    assert (table.read_bytes(), model.read_bytes()) == before


def test_a_model_fitted_on_an_array_takes_columns_by_position(tmp_path):
    X = TABLE[["size", "price"]]
    model = MLPRegressor(max_iter=2, random_state=0).fit(X.to_numpy(), SIZE)
    model.save(tmp_path / "m.npz")
    out = predict(tmp_path / "m.npz", save(X, tmp_path / "t.csv"), tmp_path / "out.csv")
    # pandas 3.0 reads some numbers back one bit off.
    np.testing.assert_allclose(out["prediction"], model.predict(X.to_numpy()), rtol=1e-15)


def test_train_shows_its_score_beside_a_constant_guess_and_the_columns_that_matter(folder, tmp_path):
    output = run("train", folder / "table.csv", "--target", "price", "--drop", "kind", "--out", tmp_path / "m").output
    ours, constant = re.search(r"rmse ([\d,.]+) \(a constant guess: rmse ([\d,]+)\)", output).groups()
    assert float(ours) < 100 and int(constant.replace(",", "")) == pytest.approx(TABLE["price"].std(), rel=0.05)
    assert re.search(r"matter most.*\nsize +100%", output)


def test_predict_scores_a_file_that_has_the_target_and_gives_ranges(folder, tmp_path):
    table = save(TABLE.assign(price=TABLE["price"].mask(TABLE.index < 3)), tmp_path / "t.csv")
    result = run("predict", folder / "price.npz", table, "--out", tmp_path / "out.csv", "--interval", 0.8)
    out, price = pd.read_csv(tmp_path / "out.csv")[3:], TABLE["price"][3:]
    assert list(out) == ["prediction", "low", "high"]
    assert f"147 rows: rmse {np.sqrt(np.mean((out['prediction'] - price) ** 2)):.4g} (a constant" in result.output
    assert f"hold {price.between(out['low'], out['high']).mean():.1%}" in result.output and "3 rows" in result.stderr


def test_predict_counts_the_rows_that_are_unlike_any_in_training(folder, tmp_path):
    strange = TABLE.drop(columns="price")
    strange.loc[:1, "note"], strange.loc[:2, "size"], strange.loc[9, "size"] = "new", 80, np.nan
    notes = run("predict", folder / "price.npz", save(strange, tmp_path / "t.csv"), "--out", tmp_path / "o.csv").stderr
    for note in (
        "2 rows have a level .*'note'",
        "3 rows have a value far .*'size'",
        "1 row has a missing .*'size'",
    ):
        assert re.search(note, notes)


def test_a_threshold_decides_between_two_classes(folder, tmp_path):
    model, table, path = folder / "kind.npz", folder / "table.csv", tmp_path / "out.csv"
    threshold = predict(model, table, path)["probability_None"].quantile(0.3)
    output, out = run("predict", model, table, "--out", path, "--threshold", threshold).output, pd.read_csv(path)
    chosen = out["prediction"].isna()  # pandas reads "None" as a gap
    assert chosen.sum() == 105 and (chosen == (out["probability_None"] >= threshold)).all()
    assert f"accuracy {np.mean(chosen == (TABLE['kind'] == 'None')):.4g}" in output


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        ("price.npz", ["--threshold", 0.5], "predicts a quantity"),
        ("kind.npz", ["--interval", 0.9], "predicts classes"),
        ("price.npz", ["--interval", 0.9999], "at most 0.98"),
        (Path(__file__).parents[1] / "estimators/model-format-1.npz", ["--interval", 0.9], "needs refitting"),
    ],
)
def test_what_a_model_cannot_give_is_refused(folder, tmp_path, model, flags, message):
    result = run("predict", folder / model, folder / "table.csv", "--out", tmp_path / "out.csv", *flags)
    assert result.exit_code == 1 and message in result.output and not (tmp_path / "out.csv").exists()
