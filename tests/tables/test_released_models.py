"""Models that release 0.1.0 saved predict what they did then, though tables are now read differently."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import downslope as ds
from downslope.cli import main

FOLDER = Path(__file__).parent / "released"
EXPECTED = json.loads((FOLDER / "predictions.json").read_text())


@pytest.mark.filterwarnings("ignore::downslope.tables.TableWarning")
@pytest.mark.parametrize("name", EXPECTED)
def test_a_released_model_predicts_what_it_did(name, tmp_path):
    (table,) = (path for path in FOLDER.glob(f"{name}.*") if path.suffix != ".npz")
    model = ds.load(FOLDER / f"{name}.npz")
    np.testing.assert_allclose(model.predict(ds.read_table(table)), EXPECTED[name], atol=1e-6)
    model.save(tmp_path / "again.npz")
    words = ["predict", tmp_path / "again.npz", table, "--out", tmp_path / "out.csv"]
    CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv")["prediction"], EXPECTED[name], atol=1e-6)
