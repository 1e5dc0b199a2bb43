"""Races teach what their captions say, and take any function."""

import math

import numpy as np
import pytest
from PIL import Image

import downslope as ds
from downslope.lessons import SURFACES
from downslope.rules import RULES


def counts(race):
    return {label: runner.steps for label, runner in race.runners.items()}


def bowl(x, y):
    return (x - 1) ** 2 + 3 * y**2 - 5


def test_sgd_on_the_ravine_follows_the_closed_form():
    runner = ds.race("ravine", ["sgd"]).runners["SGD"]
    path = np.array([-9, 1.5]) * np.array([1 - 0.048, 1 - 40 * 0.048]) ** np.arange(200)[:, None]
    steps = np.argmax((path**2 @ [0.5, 20]) <= 0.01)
    assert runner.steps == steps
    np.testing.assert_allclose(runner.path, path[: steps + 1], atol=1e-7)


def test_momentum_damps_the_zigzag():
    sgd, momentum = ds.race("ravine", ["sgd", "momentum"]).runners.values()
    across = [abs(np.diff(runner.path[:, 1])).sum() for runner in (sgd, momentum)]
    assert sgd.rule.lr == momentum.rule.lr and across[1] < across[0] / 2 and momentum.steps < sgd.steps / 2


@pytest.mark.parametrize("surface", ["ravine", "plateau", "rosenbrock"])
def test_adagrad_stalls_where_rmsprop_goes_on(surface):
    adagrad, rmsprop = ds.race(surface, ["adagrad", "rmsprop"]).runners.values()
    assert adagrad.rule.lr == rmsprop.rule.lr and adagrad.steps is None
    assert rmsprop.steps < SURFACES[surface].steps / 2


@pytest.mark.parametrize("surface", ["saddle", "plateau"])
def test_sgd_lingers_on_the_flat(surface):
    steps = counts(ds.race(surface))
    assert steps["SGD"] > 3 * max(steps["RMSProp"], steps["Adam"])


def test_only_momentum_rolls_through_the_local_minimum():
    runners = ds.race("local-minimum").runners
    assert [label for label, runner in runners.items() if runner.stuck] == ["SGD", "AdaGrad", "RMSProp"]
    assert all(runners[label].steps for label in ("Momentum", "Nesterov", "Adam"))


def test_tuning_finds_a_rate_at_which_adagrad_finishes():
    tuned = ds.race("ravine", "adagrad", tune=True)
    assert tuned.runners["AdaGrad"].steps < 100 and not tuned.surface.lesson


@pytest.mark.parametrize("surface", ["ravine", "local-minimum"])
def test_tuning_makes_no_runner_slower(surface):
    staged, tuned = (counts(ds.race(surface, tune=tune)) for tune in (False, True))
    assert [name for name, steps in staged.items() if steps and (tuned[name] or math.inf) > steps] == []


@pytest.mark.parametrize(
    ("options", "rate"),
    [
        ({"optimizers": "sgd"}, "staged rate 0.048"),
        ({"optimizers": "sgd", "tune": True}, "tuned rate 0.048"),
        ({"optimizers": ds.SGD(0.048)}, "rate 0.048"),
    ],
)
def test_the_picture_says_when_a_rate_is_staged(options, rate):
    figure = ds.race("ravine", **options).figure()
    assert rate in [axes.get_title("right") for axes in figure.axes]
    assert any("Staged" in text.get_text() for text in figure.texts) == ("staged" in rate)


def test_every_rule_can_run():
    runners = ds.race("saddle", list(RULES), steps=60).runners
    assert [runner.rule.name for runner in runners.values()] == list(RULES)
    assert all(runner.values[-1] < runner.values[0] for runner in runners.values())


def test_your_own_function_gets_rates_a_goal_and_bounds():
    race = ds.race(bowl, start=np.array([-2, 1]))
    assert all(counts(race).values()) and race.surface.goal == pytest.approx(-5 + 12 / 1000)
    low, high = np.transpose(race.surface.bounds)
    assert all(((low < r.path) & (r.path < high)).all() for r in race.runners.values())


def test_rules_run_as_given_and_keep_apart():
    race = ds.race(bowl, [ds.SGD(0.1), ds.SGD(5.0), ds.SGD(1e-3)], start=(0, 1), goal=-4.9, steps=300)
    assert repr(race).splitlines() == [
        "SGD, rate 0.1: 6 steps",
        "SGD (2), rate 5: diverged",
        "SGD (3), rate 0.001: not there after 300",
    ]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("function", "start"),
    [
        (lambda x, y: x - math.log(x) + math.exp(y * y), (3, 1)),
        (lambda x, y: x * x - y * y, (1, 0.01)),
        (lambda x, y: 7, (0, 0)),
    ],
    ids=["partly undefined", "bottomless", "flat"],
)
def test_awkward_functions_still_make_a_picture(function, start):
    race = ds.race(function, {"$a_$": ds.SGD(0.1), "wild": ds.SGD(9.0)}, start=start, steps=40)
    assert race._repr_png_().startswith(b"\x89PNG")


def test_the_picture_holds_each_path_and_count():
    race = ds.race("ravine", ["sgd", "adam"])
    maps = {axes.get_title("left"): axes for axes in race.figure().axes}
    for label, runner in race.runners.items():
        assert any(np.array_equal(line.get_xydata(), runner.path) for line in maps[label].lines)
        assert maps[label].texts[0].get_text() == f"{runner.steps} steps"


def test_the_animation_draws_the_path_bit_by_bit(tmp_path):
    ds.race("ravine", ["momentum"]).save(tmp_path / "race.gif")
    with Image.open(tmp_path / "race.gif") as film:
        coloured = []
        for frame in (0, 5, film.n_frames - 1):
            film.seek(frame)
            coloured.append((np.asarray(film.convert("HSV"))[..., 1] > 150).sum())
    assert coloured[0] < coloured[1] < coloured[2]


@pytest.mark.parametrize(
    ("surface", "options", "message"),
    [
        ("canyon", {}, "no surface 'canyon'.*ravine"),
        ("ravine", {"optimizers": ["adan"]}, "no optimizer 'adan'"),
        ("ravine", {"optimizers": []}, "from 1 to"),
        ("ravine", {"start": (1, math.nan)}, "start must be"),
        ("ravine", {"steps": 10**9}, "at most"),
        ("ravine", {"bounds": ((1, 0), (0, 1))}, "low to high"),
        (bowl, {}, "pass start="),
        (lambda x, y: (x, y), {"start": (0, 0)}, "must be one number"),
    ],
)
def test_bad_input_is_refused(surface, options, message):
    with pytest.raises(ValueError, match=message):
        ds.race(surface, **options)
