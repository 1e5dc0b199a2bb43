import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

import downslope as ds
import downslope.torch


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))


def test_the_student_sees_the_gap_open_and_close(example):
    seen = example("student")
    assert seen["shared"]["sgd"] + 0.05 < seen["shared"]["adam"] < seen["decaying"] + 0.02
    assert Path("ravine.png").read_bytes().startswith(b"\x89PNG")


def test_the_analyst_gets_a_fair_price(example):
    assert example("analyst")["estimate"] == pytest.approx(80 * 8, rel=0.1)


def test_the_scientist_recovers_the_curve_both_ways(example):
    seen = example("scientist")
    assert seen["result"].success
    for fitted in (seen["result"].x, seen["params"]):
        assert [fitted["amplitude"], fitted["rate"]] == pytest.approx([3, 0.7], rel=0.01)


def test_the_researchers_rule_works_wherever_ours_do(example):
    seen = example("researcher")
    assert set(seen["study"].table.index) == {"cautious", "adamw"}
    rule, cancer = seen["CautiousAdamW"](), seen["cancer"]
    X, y = cancer.drop(columns="target"), cancer["target"]
    assert ds.MLPClassifier(solver=rule, random_state=0).fit(X, y).score(X, y) > 0.95

    array, tensor = np.ones(5), torch.ones(5, dtype=torch.float64)
    ours, theirs = ds.Optimizer(array, rule), downslope.torch.Optimizer([tensor], rule)
    for gradient in np.random.default_rng(0).normal(size=(10, 5)):
        tensor.grad = torch.tensor(gradient)
        ours.step(gradient)
        theirs.step()
    np.testing.assert_array_equal(tensor, array)
