"""Every rule and option follows torch, or else another library or its paper, for 200 float64 steps."""

import copy
import inspect
import math

import jax
import numpy as np
import optax
import prodigyopt
import pytest
import torch

import downslope as ds
import downslope.torch
from downslope.rules import RULES

STEPS = 200
SHAPES = {"tall": (9, 4), "wide": (3, 11), "square": (5, 5), "bias": (7,)}
DECAY = {"weight_decay": 0.03}
MOMENTS = {"betas": (0.7, 0.95), "eps": 1e-5}
DECOUPLED = DECAY | {"decoupled_weight_decay": True}

TORCH = {
    "sgd": "SGD", "momentum": "SGD", "nesterov": "SGD", "adagrad": "Adagrad", "rmsprop": "RMSprop",
    "adam": "Adam", "adamw": "AdamW", "adadelta": "Adadelta", "adamax": "Adamax", "nadam": "NAdam",
    "radam": "RAdam", "muon": "Muon", "adafactor": "Adafactor",
}  # fmt: skip
IMPLIED = {"momentum": {"momentum": 0.9}, "nesterov": {"momentum": 0.9, "nesterov": True}}

# Besides its defaults, each rule is tried with these options.
OPTIONS = {
    "sgd": [DECAY, {"momentum": 0.8, "dampening": 0.3}, {"momentum": 0.8, "nesterov": True} | DECAY],
    "momentum": [{"momentum": 0.5, "dampening": 0.3} | DECAY, {"momentum": 0.8, "average": True}],
    "nesterov": [{"momentum": 0.5} | DECAY],
    "adagrad": [{"lr_decay": 0.1, "eps": 1e-5} | DECAY, {"initial_accumulator_value": 0.1}],
    "rmsprop": [{"alpha": 0.8, "eps": 1e-5} | DECAY, {"centered": True}, {"momentum": 0.7, "centered": True}],
    "adam": [MOMENTS | DECAY, MOMENTS | {"amsgrad": True}, DECOUPLED, {"bias_correction": False}],
    "adamw": [MOMENTS | DECAY | {"amsgrad": True}, {"decoupled_weight_decay": False}, {"bias_correction": False}],
    "adadelta": [{"rho": 0.7, "eps": 1e-4} | DECAY],
    "adamax": [MOMENTS | DECAY],
    "nadam": [MOMENTS | DECAY | {"momentum_decay": 0.05}, DECOUPLED],
    "radam": [MOMENTS | DECAY, DECOUPLED, {"betas": (0.9, 0.5)}],
    "lion": [{"betas": (0.7, 0.95)} | DECAY],
    "schedulefreeadamw": [MOMENTS | DECAY, {"weight_lr_power": 0.5, "warmup_steps": 20}],
    "muon": [
        {"momentum": 0.8, "nesterov": False, "eps": 1e-9} | DECAY,
        {"ns_steps": 7, "ns_coefficients": (1.5, -0.5, 0.0), "adjust_lr_fn": "match_rms_adamw"},
        {"bfloat16": True},  # in float64 this only regroups the iteration's steps
    ],
    "ademamix": [MOMENTS | DECAY | {"beta3": 0.99, "alpha": 2.0}, {"warmup_steps": 50}],
    "lamb": [MOMENTS | DECAY],
    "adafactor": [{"beta2_decay": -0.5, "eps": (1e-9, 2.0), "d": 1.1} | DECAY],
    "prodigy": [
        MOMENTS | DECAY | {"beta3": 0.9, "d0": 1e-3, "d_coef": 2.0, "use_bias_correction": True},
        DECAY | {"decouple": False, "safeguard_warmup": True},
        {"betas": (0.0, 0.99), "growth_rate": 1.05},
    ],
    "normuon": [
        {"momentum": 0.8, "beta2": 0.9, "nesterov": False, "eps": 1e-5} | DECAY,
        {"ns_steps": 2, "ns_coefficients": (1.5, -0.5, 0.0)},
        {"bfloat16": True},
    ],
    "soap": [MOMENTS | DECAY | {"shampoo_beta": 0.9, "precondition_frequency": 3}, {"max_precondition_dim": 4}],
}
CASES = [
    pytest.param(name, options, id=f"{name}-{'+'.join(options) or 'defaults'}")
    for name in RULES
    for options in [{}, *OPTIONS.get(name, [])]
]


def changing_rate(n):
    return 0.01 * (1.2 + math.sin(n / 5)) / (1 + n / 100)


def problem(scale, shapes=SHAPES):
    random = np.random.default_rng(0)
    start = {name: random.normal(size=shape) for name, shape in shapes.items()}
    return start, [{n: scale * random.normal(0.2, size=s) for n, s in shapes.items()} for _ in range(STEPS)]


def follow_ours(rule, start, gradients):
    optimizer = ds.Optimizer({name: w.copy() for name, w in start.items()}, rule)
    for gradient in gradients:
        optimizer.step(gradient)
        yield optimizer.evaluation_weights()


def torch_class(name, options=()):
    """torch's class for a rule. The test is skipped where an older torch lacks it, or its decoupled decay."""
    kind = getattr(torch.optim, TORCH[name], None)
    lacks_decay = name == "adam" and "decoupled_weight_decay" in options and torch.__version__ < "2.7"
    if kind is None or lacks_decay:
        pytest.skip("needs a newer torch")
    return kind


def follow_torch(name, options, rate, start, gradients):
    """torch stores matrices as (out, in), so it gets each one transposed."""
    tensors = {n: torch.tensor(w.T.copy()) for n, w in start.items()}
    kind = prodigyopt.Prodigy if name == "prodigy" else torch_class(name, options)
    options = IMPLIED.get(name, {}) | options
    if name == "muon":
        matrices, others = ([t for t in tensors.values() if t.ndim == ndim] for ndim in (2, 1))
        muon = kind(matrices, **{key: value for key, value in options.items() if key != "bfloat16"})
        optimizers = [muon, torch.optim.AdamW(others, weight_decay=muon.defaults["weight_decay"])]
    elif options.get("decoupled_weight_decay") is False:
        optimizers = [torch.optim.Adam(tensors.values(), weight_decay=0.01)]
    else:
        optimizers = [kind(tensors.values(), **options)]
    for step, gradient in enumerate(gradients):
        for n, tensor in tensors.items():
            tensor.grad = torch.tensor(gradient[n].T.copy())
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = rate(step)
            optimizer.step()
        yield {n: tensor.numpy().T for n, tensor in tensors.items()}


def follow_optax(transform, start, gradients, shown=lambda state, weights: weights):
    @jax.jit
    def step(weights, state, gradient):
        updates, state = transform.update(gradient, state, weights)
        weights = optax.apply_updates(weights, updates)
        return weights, state, shown(state, weights)

    with jax.enable_x64():
        weights, state, path = start, transform.init(jax.tree.map(jax.numpy.asarray, start)), []
        for gradient in gradients:
            weights, state, point = step(weights, state, gradient)
            path.append(jax.tree.map(np.asarray, point))
    return path


def tabulated(rate):
    return lambda count: jax.numpy.array([rate(n) for n in range(STEPS + 1)])[count]


def follow_peer(rule, options, start, gradients):
    if rule.name == "lion":
        lion = optax.lion(tabulated(rule.lr), *rule.betas, weight_decay=rule.weight_decay)
        return follow_optax(lion, start, gradients)
    if rule.name == "schedulefreeadamw":
        return follow_schedule_free(rule, start, gradients)
    if rule.name == "lamb":
        lamb = optax.lamb(tabulated(rule.lr), *rule.betas, rule.eps, weight_decay=rule.weight_decay)
        return follow_optax(lamb, start, gradients)
    if rule.name == "ademamix":
        return follow_optax(ademamix(rule), start, gradients)
    if rule.name in PAPERS:
        return follow_paper(rule, start, gradients)
    if options.get("average"):
        averaged = optax.chain(optax.ema(rule.momentum, debias=False), optax.sgd(tabulated(rule.lr)))
        return follow_optax(averaged, start, gradients)
    if options.get("bias_correction") is False:
        return follow_optax(uncorrected_adam(rule), start, gradients)
    return follow_torch(rule.name, options, rule.lr, start, gradients)


def uncorrected_adam(rule):
    mean, square = (optax.ema(beta, debias=False) for beta in rule.betas)

    def update(gradient, state, weights):
        m, of_mean = mean.update(gradient, state[0])
        v, of_square = square.update(jax.tree.map(jax.numpy.square, gradient), state[1])
        return jax.tree.map(lambda m, v: m / (v**0.5 + rule.eps), m, v), (of_mean, of_square)

    ratio = optax.GradientTransformation(lambda w: (mean.init(w), square.init(w)), update)
    return optax.chain(ratio, optax.add_decayed_weights(rule.weight_decay), optax.sgd(tabulated(rule.lr)))


def ademamix(rule):
    """The schedules are the paper's."""
    (beta1, beta2), beta3, alpha = rule.betas, rule.beta3, rule.alpha
    if rule.warmup_steps:
        first, last = math.log(beta1), math.log(beta3)
        done = [min((n + 1) / rule.warmup_steps, 1) for n in range(STEPS + 1)]
        beta3 = tabulated(lambda n: math.exp(first * last / ((1 - done[n]) * last + done[n] * first)))
        alpha = tabulated(lambda n: done[n] * rule.alpha)
    rate = tabulated(rule.lr)
    return optax.contrib.ademamix(rate, beta1, beta2, beta3, alpha, rule.eps, weight_decay=rule.weight_decay)


def normuon_steps(rule, gradients):
    """Algorithm 1 of the paper, whose matrices have a row for each neuron."""
    (a, b, c), mu, m, v = rule.ns_coefficients, rule.momentum, 0, 0
    for g in gradients:
        m = mu * m + (1 - mu) * g.T
        o = mu * m + (1 - mu) * g.T if rule.nesterov else m
        o = o / max(np.linalg.norm(o), 1e-7)
        for _ in range(rule.ns_steps):
            o = a * o + b * (o @ o.T) @ o + c * (o @ o.T) @ (o @ o.T) @ o
        v = rule.beta2 * v + (1 - rule.beta2) * np.mean(o * o, axis=1, keepdims=True)
        o = o / (np.sqrt(v) + rule.eps)
        yield 0.2 * o.T / (np.linalg.norm(o) / np.sqrt(o.size) + rule.eps)


def soap_steps(rule, gradients):
    """Algorithms 3 and 4 of the paper, begun and sorted as in its code."""
    (beta1, beta2), m, v = rule.betas, 0, 0
    beta, g = rule.shampoo_beta or beta2, gradients[0]
    sums = [(1 - beta) * g @ g.T, (1 - beta) * g.T @ g]
    sides = [side for side in (0, 1) if g.shape[side] <= rule.max_precondition_dim]
    q = [np.linalg.eigh(s)[1][:, ::-1] if side in sides else np.eye(len(s)) for side, s in enumerate(sums)]
    yield 0 * g
    for t, g in enumerate(gradients[1:], 1):
        m = beta1 * m + (1 - beta1) * g
        v = beta2 * v + (1 - beta2) * (q[0].T @ g @ q[1]) ** 2
        yield q[0] @ (q[0].T @ m @ q[1] / (1 - beta1**t) / (np.sqrt(v / (1 - beta2**t)) + rule.eps)) @ q[1].T
        sums = [beta * sums[0] + (1 - beta) * g @ g.T, beta * sums[1] + (1 - beta) * g.T @ g]
        for side in sides if t % rule.precondition_frequency == 0 else ():
            order = np.argsort(-np.diag(q[side].T @ sums[side] @ q[side]))
            q[side], v = np.linalg.qr(sums[side] @ q[side][:, order])[0], np.take(v, order, axis=side)


PAPERS = {"normuon": normuon_steps, "soap": soap_steps}


def follow_paper(rule, start, gradients):
    options = {"weight_decay": rule.weight_decay} | (
        {"betas": rule.betas, "eps": rule.eps} if rule.name == "soap" else {}
    )
    matrices = {n: w for n, w in start.items() if w.ndim == 2}
    steps = {n: PAPERS[rule.name](rule, [g[n] for g in gradients]) for n in matrices}
    for count, point in enumerate(follow_torch("adamw", options, rule.lr, start, gradients)):
        lr = rule.lr(count)
        matrices = {n: (1 - lr * rule.weight_decay) * w - lr * next(steps[n]) for n, w in matrices.items()}
        yield point | matrices


def follow_schedule_free(rule, start, gradients):
    """optax reads the schedule for its averaging one update ahead, so that one is handed over delayed."""

    def rate(n):
        return rule.lr(n) * min((n + 1) / (rule.warmup_steps or 1), 1)

    base = optax.chain(
        optax.scale_by_rms(rule.betas[1], rule.eps, eps_in_sqrt=False, bias_correction=True),
        optax.add_decayed_weights(rule.weight_decay),
        optax.sgd(tabulated(rate)),
    )
    delayed = tabulated(lambda n: rate(max(n - 1, 0)))
    transform = optax.contrib.schedule_free(base, delayed, rule.betas[0], rule.weight_lr_power)
    return follow_optax(transform, start, gradients, optax.contrib.schedule_free_eval_params)


@pytest.fixture(autouse=True)
def torch_in_float64(monkeypatch):
    """Muon iterates in bfloat16, and step counts and NAdam's product are kept in the default dtype."""
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("scale", [1.0, 1e-8], ids=["unit gradients", "tiny gradients"])
@pytest.mark.parametrize(("name", "options"), CASES)
def test_follows_its_peer(name, options, scale):
    rule = RULES[name](lr=(lambda n: 50 * changing_rate(n)) if name == "prodigy" else changing_rate, **options)
    # The first gradient of an oblong matrix leaves some of the eigenvectors of its longer side to chance.
    both_sides = name == "soap" and "max_precondition_dim" not in options
    start, gradients = problem(scale, SHAPES | {"tall": (9, 9), "wide": (3, 3)} if both_sides else SHAPES)
    ours, theirs = (
        np.array([np.concatenate([(point[n] - start[n]).ravel() for n in SHAPES]) for point in path])
        for path in (follow_ours(rule, start, gradients), follow_peer(rule, options, start, gradients))
    )
    # Where the weights barely move, a fixed tolerance would accept anything.
    np.testing.assert_allclose(
        ours, theirs, rtol=0, atol=min(1e-10, 1e-5 * abs(theirs).max()) * max(1, abs(theirs).max())
    )


def test_adafactor_factors_the_same_axes_as_torch():
    start, gradients = problem(1.0, {"kernel": (4, 3, 2, 5), "stack": (2, 3, 4), "column": (3, 1)})
    ours, theirs = ({name: torch.tensor(w) for name, w in start.items()} for _ in range(2))
    optimizers = downslope.torch.Adafactor(ours.values()), torch.optim.Adafactor(theirs.values())
    for step, gradient in enumerate(gradients):
        for tensors, optimizer in zip((ours, theirs), optimizers, strict=True):
            for name, tensor in tensors.items():
                tensor.grad = torch.tensor(gradient[name])
            optimizer.step()
        if step == 20:
            saved = [copy.deepcopy(optimizer.state_dict()) for optimizer in optimizers]
            optimizers[0].load_state_dict(saved[1]), optimizers[1].load_state_dict(saved[0])
    *_, arrays = follow_ours(ds.Adafactor(), start, gradients)
    for found in (ours, {name: torch.tensor(w) for name, w in arrays.items()}):
        torch.testing.assert_close(found, theirs, rtol=0, atol=1e-10)


@pytest.mark.parametrize("name", RULES)
def test_each_option_is_checked_against_a_peer(name):
    tried = {option for options in OPTIONS.get(name, []) for option in options}
    assert tried == RULES[name]().settings().keys() - {"lr", "flatten"}  # see test_matrix_rules.py


@pytest.mark.parametrize("name", TORCH)
def test_defaults_are_torchs(name):
    parameters = inspect.signature(torch_class(name)).parameters
    theirs = {option: parameter.default for option, parameter in parameters.items()} | IMPLIED.get(name, {})
    ours = RULES[name]().settings()
    shared = ours.keys() & theirs.keys()
    assert "lr" in shared
    assert {option: ours[option] for option in shared} == {option: theirs[option] for option in shared}
