"""The course's published figures come out of the public trainer, and `downslope course` shows them."""

import dataclasses

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import downslope as ds
from downslope.cli import main
from downslope.lessons import batch_sizes
from downslope.lessons import course as lesson


@pytest.fixture(scope="module")
def course():
    return lesson.recompute()


def test_every_published_cost_and_accuracy(course):
    assert sum(len(check.costs) for check in course.checks) == 85
    for printout, costs, correct in course.checks:
        np.testing.assert_allclose(costs, printout.costs, rtol=0, atol=1e-6, err_msg=printout.run)
        assert correct == printout.correct


def test_the_decay_lags_by_one_epoch(course):
    rates = course.runs["GD, decay every 1000"].rates
    assert rates[[0, 1000, 1001, 2001]] == pytest.approx([0.1, 0.1, 0.05, 0.1 / 3])


def test_tuning_closes_the_gap(course):
    assert [f"{course.runs[name].accuracy:.1%}" for name in course.tuned] == ["79.7%", "79.7%", "94.0%"]
    for run in course.tuned.values():
        assert min(run.accuracy, run.fresh_accuracy) > 0.92
        assert lesson.SEARCH_RATES[0] < run.rule.lr < lesson.SEARCH_RATES[-1]


def test_momentum_coincides_with_plain_descent_only_as_an_average(course):
    """The command says that the usual form would go ten times as far."""
    plain = course.runs["GD"].costs
    assert abs(course.runs["Momentum"].costs - plain).max() < 0.005
    usual = ds.train(lesson.starting_network(), *lesson.moons(), ds.Momentum(lesson.RATE), 500, batch_size=64)
    assert usual.loss[-1] == pytest.approx(plain[5000], abs=0.01)


def test_smaller_batches_wander_more_and_get_down_on_fewer_rows():
    descents = batch_sizes.descents()
    lengths = [np.linalg.norm(np.diff(descent.path, axis=0), axis=1).sum() for descent in descents]
    rows = [descent.rows[np.argmax(descent.costs < 2 * descents[0].costs.min())] for descent in descents]
    assert lengths == sorted(lengths) and rows == sorted(rows, reverse=True) and min(rows) > 0
    assert (np.diff(descents[0].costs) < 0).all()
    drawn = batch_sizes.figure().axes[0].lines
    assert all(any(np.array_equal(line.get_xydata(), descent.path) for line in drawn) for descent in descents)


def test_the_command_prints_the_tables_and_draws_the_pictures(course, monkeypatch, tmp_path):
    monkeypatch.setattr(lesson, "recompute", lambda: course)
    result = CliRunner().invoke(main, ["course", "--costs", "--out", str(tmp_path / "new")])
    assert result.exit_code == 0, result.output
    rows = [line.split()[:5] for line in result.output.splitlines()]
    assert ["2017", "Adam", "10,000", "94.0%", "94.0%"] in rows
    assert ["2017", "GD", "9000", "0.464518", "0.464518"] in rows
    assert "Why plain descent and momentum coincide" in result.output
    assert "from 14.3 points" in result.output
    assert [Image.open(path).format for path in (tmp_path / "new").iterdir()] == ["PNG"] * 4


def test_the_command_fails_if_a_cost_is_off(course, monkeypatch, tmp_path):
    off = dataclasses.replace(course.runs["Adam"], costs=course.runs["Adam"].costs + 2e-6)
    monkeypatch.setattr(lesson, "recompute", lambda: dataclasses.replace(course, runs=course.runs | {"Adam": off}))
    monkeypatch.setattr("downslope.lessons.course_pictures.save_pictures", lambda course, folder: [])
    result = CliRunner().invoke(main, ["course", "--out", str(tmp_path)])
    assert result.exit_code == 1 and "differ from the published" in result.output
