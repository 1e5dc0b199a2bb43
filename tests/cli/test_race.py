import sys

import pytest
from click.testing import CliRunner
from PIL import Image

from downslope.cli import main
from downslope.lessons import SURFACES


@pytest.fixture
def race(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(main, ["race", *line.split()])


def test_prints_the_steps_and_writes_a_picture_and_an_animation(race, tmp_path):
    result = race("ravine")
    assert ["SGD", "0.048", "85", "steps"] in [line.split()[:4] for line in result.output.splitlines()]
    assert Image.open(tmp_path / "downslope-lessons/race-ravine.png").format == "PNG"
    assert Image.open(tmp_path / "downslope-lessons/race-ravine.gif").n_frames > 20


def test_chosen_runners_and_one_file(race, tmp_path):
    result = race("saddle --optimizer lion --optimizer sgd=0.25 --start -1 0 --steps 99 --out a.svg")
    assert ["SGD", "0.25", "stuck", "0.25"] in [line.split() for line in result.output.splitlines()]
    assert [path.name for path in tmp_path.iterdir()] == ["a.svg"]
    assert ">Lion<" in (tmp_path / "a.svg").read_text()


def test_runners_are_named_as_for_compare_and_settings_leave_the_rate_open(race):
    result = race("ravine --optimizers momentum(momentum=0),adam(lr=0.25) --out a.svg")
    rows = [line.split()[:3] for line in result.output.splitlines()]
    assert ["Momentum", "0.048", "85"] in rows and ["Adam", "0.25"] in [row[:2] for row in rows]
    assert "Staged rates" in result.output


def test_a_ready_made_rule_from_a_file_keeps_its_rate(race, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text("import downslope; slow = downslope.SGD(0.02)")
    assert "0.02 " in race("ravine --optimizers mine.py:slow --out a.svg").output


def test_help_names_every_surface(race):
    assert all(name in race("--help").output for name in SURFACES)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("canyon", "no surface"),
        ("ravine --optimizer adam=-1", "lr must be"),
        ("ravine --optimizer adam=fast", "'fast' is not a valid float"),
        ("ravine --out race.txt", "must end in"),
        ("ravine --out missing/race.png", "does not exist"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(race, tmp_path, line, message):
    result = race(line)
    assert result.exit_code and message in result.output.splitlines()[-1]
    assert not list(tmp_path.iterdir())
