"""What holds for every rule in RULES."""

import dataclasses
import pickle
import re
from types import SimpleNamespace

import numpy as np
import pytest

import downslope as ds
from downslope.rules import RULES, named

every_rule = pytest.mark.parametrize("kind", RULES.values(), ids=RULES)

# Some options act only in the company of another.
COMPANY = {
    ("sgd", "dampening"): {"momentum": 0.9},
    ("sgd", "nesterov"): {"momentum": 0.9},
    ("adam", "decoupled_weight_decay"): {"weight_decay": 0.1},
    ("nadam", "decoupled_weight_decay"): {"weight_decay": 0.1},
    ("radam", "decoupled_weight_decay"): {"weight_decay": 0.1},
    ("schedulefreeadamw", "weight_lr_power"): {"warmup_steps": 10},
    ("adafactor", "d"): {"beta2_decay": -0.9},
    ("prodigy", "decouple"): {"weight_decay": 0.1},
    ("prodigy", "safeguard_warmup"): {"lr": 0.5},
}
SPECIAL = {
    ("adjust_lr_fn", None): ["match_rms_adamw"],
    ("eps", (None, 1e-3)): [(0.5, 1e-3), (None, 2.0)],
    ("d", 1.0): [2.0],
    ("ns_coefficients", (3.4445, -4.775, 2.0315)): [
        (3.0, -4.775, 2.0315),
        (3.4445, -4.7, 2.0315),
        (3.4445, -4.775, 2.0),
    ],
    ("growth_rate", None): [1.01],
    ("max_precondition_dim", 4096): [4],
}


def alternatives(option, value):
    if (option, value) in SPECIAL:
        return SPECIAL[option, value]
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return [value + 3]
    if isinstance(value, tuple):
        return [(*value[:i], value[i] / 2, *value[i + 1 :]) for i in range(len(value))]
    return [0.5 if option == "eps" or not value else value / 2]


def fading_gradients(shape, steps=60):
    random = np.random.default_rng(0)
    return [random.normal(size=shape) * 0.85**step for step in range(steps)]


def start(rule, dtype="float64"):
    """The first gradient of an oblong matrix leaves some of SOAP's eigenvectors to rounding errors."""
    shape = (6, 6) if rule.name == "soap" else (5, 7)
    return np.linspace(-1, 1, np.prod(shape), dtype=dtype).reshape(shape)


def pull(rule):
    """Prodigy's rate grows only where there is somewhere to go."""
    return 1.0 if rule.name == "prodigy" else 0.0


def end_point(rule, dtype="float64"):
    w = start(rule, dtype)
    optimizer = ds.Optimizer(w, rule)
    for gradient in fading_gradients(w.shape):
        optimizer.step(gradient + pull(rule) * w)
    return w


ELSEWHERE = {"flatten", "bfloat16"}  # which act only on kernels, and on large matrices


@pytest.mark.parametrize(
    ("name", "option"),
    [(name, option) for name, kind in RULES.items() for option in kind().settings() if option not in ELSEWHERE],
)
def test_changing_any_one_option_changes_the_path(name, option):
    rule = RULES[name](**COMPANY.get((name, option), {}))
    for value in alternatives(option, getattr(rule, option)):
        assert abs(end_point(rule.replace(**{option: value})) - end_point(rule)).max() > 1e-9, value


@every_rule
def test_compiled_update_is_the_python_one(kind):
    rule, w = kind(weight_decay=0.1), start(kind())
    state = SimpleNamespace(**dict.fromkeys((*rule.slots, *rule.scalars), 0.0))
    for t, gradient in enumerate(fading_gradients(w.shape), 1):
        with np.errstate(invalid="ignore"):  # in branches that np.where discards
            w = rule.update(w, gradient + pull(rule) * w, state, rule.lr, float(t))
    np.testing.assert_allclose(end_point(rule), w, rtol=0, atol=1e-12)


@every_rule
def test_float32_stays_close_to_float64(kind):
    rule = kind(d0=1e-2) if kind is ds.Prodigy else kind()  # float32 can barely see its usual first steps
    np.testing.assert_allclose(end_point(rule, "float32"), end_point(rule), rtol=0, atol=2e-5)


@every_rule
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nothing_moves_without_a_gradient_or_a_rate(kind, dtype):
    for rule, size in ((kind(weight_decay=0), 0.0), (kind(lr=0), 1.0)):
        w = np.ones((3, 4), dtype)
        optimizer = ds.Optimizer(w, rule)
        for _ in range(10):
            optimizer.step(np.full_like(w, size))
        assert (w == 1).all()


@pytest.mark.parametrize("name", sorted(RULES.keys() - {"lamb", "prodigy"}))  # which rescale it with the step
def test_decoupled_says_how_the_decay_acts(name):
    kind = RULES[name]
    rule, (plain, decayed) = kind(weight_decay=0.5), np.full((2, 3, 3), 2.0)
    ds.Optimizer(decayed, rule).step(np.zeros((3, 3)))
    ds.Optimizer(plain, rule.replace(weight_decay=0)).step(np.ones((3, 3)))
    np.testing.assert_allclose(decayed, 2 * (1 - 0.5 * rule.lr) if rule.decoupled else plain, rtol=1e-12)


@every_rule
def test_is_an_immutable_value(kind):
    rule = kind(lr=0.25)
    assert rule == eval(repr(rule), vars(ds)) == pickle.loads(pickle.dumps(rule)) != kind()
    assert hash(rule) == hash(kind(lr=np.float64(0.25)))
    with pytest.raises(dataclasses.FrozenInstanceError):
        rule.lr = 1


@every_rule
def test_docstring_has_the_equations_and_the_paper(kind):
    assert "←" in kind.__doc__
    assert re.search(r"\((19|20)\d\d\)", kind.__doc__)


@every_rule
@pytest.mark.parametrize("bad", [-1.0, float("nan"), "fast"])
def test_a_bad_option_is_refused_by_name(kind, bad):
    for option in kind().settings():
        value = 1.0 if (option, bad) == ("beta2_decay", -1) else bad
        with pytest.raises(ValueError, match=f"^{option} must be .*, got {value!r}"):
            kind(**{option: value})


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (ds.SGD, {"nesterov": True}),
        (ds.SGD, {"dampening": 0.5, "momentum": 0.9, "nesterov": True}),
        (ds.Momentum, {"dampening": 0.5, "average": True}),
        (ds.Adam, {"betas": (0.9, 1.0)}),
        (ds.ScheduleFreeAdamW, {"betas": (0.0, 0.9)}),
    ],
)
def test_options_that_cannot_work_are_refused(kind, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        kind(**options)


def test_rules_are_found_by_name():
    for name, kind in RULES.items():
        assert type(named(name.upper())) is kind is getattr(ds, kind.__name__)
    with pytest.raises(ValueError, match=r"no optimizer 'adan'.*adamw"):
        named("adan")


def test_uncorrected_adam_overshoots_as_its_docstring_says():
    path = ds.minimize(np.ones_like, [0.0], ds.Adam(1.0, bias_correction=False), 50, record_path=True).path
    strides = -np.diff(path[:, 0])
    assert (round(strides[0], 2), round(strides.max(), 2), strides.argmax() + 1) == (3.16, 6.57, 12)
