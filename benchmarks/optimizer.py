"""Times `Optimizer.step`, checks included, beside torch and optax: `python -m benchmarks.optimizer [PART]...`."""

import sys

import jax
import numpy as np
import optax
import torch

import downslope as ds
from benchmarks.timing import print_table, race
from downslope.rules import RULES

TIMED_ELSEWHERE = {"ademamix", "lamb", "adafactor", "prodigy", "muon", "normuon", "soap"}  # by benchmarks.rules
SIZES = [(40, 6), (10_000, 6), (100_000, 6), (1_000_000, 200), (1_000_000, 6), (30_000_000, 6)]

TORCH = {name.lower(): kind for name, kind in vars(torch.optim).items() if name.lower() in RULES and name[0].isupper()}
TORCH["momentum"] = lambda params: torch.optim.SGD(params, momentum=0.9)
TORCH["nesterov"] = lambda params: torch.optim.SGD(params, momentum=0.9, nesterov=True)


def arrays(values, count, seed):
    """Arrays of unequal sizes, by name."""
    random, shares = np.random.default_rng(seed), np.linspace(1, 3, count)
    sizes = np.maximum(1, shares / shares.sum() * values).astype(int)
    return {f"array{i}": random.standard_normal(size, np.float32) for i, size in enumerate(sizes)}


def our_step(rule, values, count):
    optimizer, gradients = ds.Optimizer(arrays(values, count, 0), rule), arrays(values, count, 1)
    return lambda: optimizer.step(gradients)


def torch_step(make, values, count):
    params = [torch.from_numpy(a).requires_grad_() for a in arrays(values, count, 0).values()]
    for param, gradient in zip(params, arrays(values, count, 1).values(), strict=True):
        param.grad = torch.from_numpy(gradient)
    return make(params).step


def optax_step(values, count):
    adam = optax.adam(1e-3)
    params, gradients = (jax.device_put(arrays(values, count, seed)) for seed in (0, 1))
    carried = [(params, adam.init(params))]

    def update(both, gradients):
        updates, state = adam.update(gradients, both[1])
        return optax.apply_updates(both[0], updates), state

    jitted = jax.jit(update, donate_argnums=0)

    def step():
        carried[0] = jitted(carried[0], gradients)
        carried[0][0]["array0"].block_until_ready()

    return step


def adam():
    def row(values, count):
        contenders = {
            "ours": our_step(ds.Adam(), values, count),
            "torch": torch_step(lambda params: torch.optim.Adam(params, fused=True), values, count),
            "optax": optax_step(values, count),
        }
        ours, *others = race(contenders).values()
        return f"{values:,}", count, ours * 1e6, *(f"{seconds / ours:.2f}×" for seconds in others)

    print_table(["Values", "Arrays", "Step, µs", "torch, fused", "optax, jitted"], (row(*size) for size in SIZES))


def rules(large=30_000_000):
    """The memory limit is torch's in-place addition, which reads two arrays and writes one, on the same threads."""
    a, b = torch.ones(large), torch.ones(large)

    def row(name):
        rule, cells = RULES[name](), []
        for values in (1000, 100_000):
            if name not in TORCH:
                cells.append("")
                continue
            contenders = {"ours": our_step(rule, values, 6), "torch": torch_step(TORCH[name], values, 6)}
            ours, theirs = race(contenders, rounds=2).values()
            cells.append(f"{theirs / ours:.1f}×")
        ours, adding = race({"ours": our_step(rule, large, 6), "add": lambda: a.add_(b)}, rounds=3).values()
        state = ds.Optimizer(np.zeros(2), rule).state_dict()["parameters"]["x"]["state"]
        # The gradient is read twice, to check it and to use it. The weights and each slot are read and written.
        passes = 2 + 2 * (1 + sum(isinstance(value, np.ndarray) for value in state.values()))
        return type(rule).__name__, *cells, f"{adding / 3 * passes / ours:.0%}"

    header = ["Rule", "torch's default, 1,000 values", "100,000", "Share of the memory limit, 30 million"]
    print_table(header, (row(name) for name in RULES if name not in TIMED_ELSEWHERE))


if __name__ == "__main__":
    for part in sys.argv[1:] or ["adam", "rules"]:
        {"adam": adam, "rules": rules}[part]()
