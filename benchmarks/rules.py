"""A step of the rules that work on whole arrays, beside the fastest of five other libraries.

python -m benchmarks.rules [small] [large] [making] [RULE ...] [--heavyball]

HeavyBall compiles for minutes for each model, so it is run only on request.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import jax
import numpy as np
import optax
import prodigyopt
import pytorch_optimizer
import torch

import downslope as ds
import downslope.torch
from benchmarks.timing import print_table, race
from benchmarks.torch_step import parameters
from downslope.kernels.runtime.host import is_faster_in_bfloat16

Shapes = list[tuple[int, ...]]
Step = Callable[[], object]


def layers(*widths: int) -> Shapes:
    return [shape for inputs, outputs in pairwise(widths) for shape in ((outputs, inputs), (outputs,))]


def block(width: int) -> Shapes:
    """A transformer's attention, its two-layer network and their norms."""
    return [*layers(width, 3 * width), *layers(width, width), *layers(width, 4 * width, width), *[(width,)] * 4]


SMALL = {
    "2k, 32 wide": layers(2, 32, 32, 32, 1),
    "13k, 64 wide": layers(64, 64, 32, 8, 32, 64, 64),
    "57k, 2 blocks of 48": block(48) * 2,
    "99k, 128 wide": layers(*[128] * 7),
    "100k, 256 wide": layers(100, 256, 256, 32),
}
LARGE = {"GPT-2's block, 7M": block(768)}


def in_torch(make: Callable) -> Callable[[Shapes], Step]:
    return lambda shapes: make(parameters(shapes)).step


def in_optax(transform: optax.GradientTransformation) -> Callable[[Shapes], Step]:
    @partial(jax.jit, donate_argnums=0)
    def update(carried: tuple, gradients: list) -> tuple:
        weights, state = carried
        changes, state = transform.update(gradients, state, weights)
        return optax.apply_updates(weights, changes), state

    def make(shapes: Shapes) -> Step:
        weights, gradients = (jax.tree.map(jax.numpy.asarray, arrays(shapes)) for _ in range(2))
        carried = [(weights, jax.tree.map(jax.numpy.copy, transform.init(weights)))]
        return lambda: carried.append(jax.block_until_ready(update(carried.pop(), gradients)))

    return make


def arrays(shapes: Shapes) -> list[np.ndarray]:
    return [np.random.standard_normal(shape[::-1]).astype(np.float32) for shape in shapes]


def by_rank(kind: type, **options: object) -> Callable:
    def make(tensors: list) -> torch.optim.Optimizer:
        groups = [{"params": [p for p in tensors if p.ndim == rank], "use_muon": rank == 2} for rank in (1, 2)]
        return kind(groups, **options)

    return make


def in_heavyball(name: str) -> Callable[[Shapes], Step]:
    import heavyball

    def make(shapes: Shapes) -> Step:
        tensors = parameters(shapes)
        optimizer, gradients = getattr(heavyball, name)(tensors), [p.grad for p in tensors]

        def step() -> None:
            for p, gradient in zip(tensors, gradients, strict=True):  # its step takes them away
                p.grad = gradient
            optimizer.step()

        for _ in range(12):  # it compiles more at its first renewal
            step()
        return step

    return make


def peers(rule: str, large: bool) -> dict[str, Callable[[Shapes], Step]]:
    """Those that iterate in bfloat16 take minutes for a large step on a processor without it, and are left out."""
    found = {
        "ademamix": {
            "optax": in_optax(optax.contrib.ademamix(1e-3)),
            "pytorch_optimizer": in_torch(pytorch_optimizer.AdEMAMix),
        },
        "lamb": {"optax": in_optax(optax.lamb(1e-3)), "pytorch_optimizer": in_torch(pytorch_optimizer.Lamb)},
        "adafactor": {
            "optax": in_optax(optax.adafactor(1e-3, min_dim_size_to_factor=2)),
            "torch": in_torch(torch.optim.Adafactor),
            "torch foreach": in_torch(partial(torch.optim.Adafactor, foreach=True)),
        },
        "prodigy": {
            "optax": in_optax(optax.contrib.prodigy(1e-9)),
            "prodigyopt": in_torch(partial(prodigyopt.Prodigy, lr=1e-9)),
        },
        "muon": {"optax": in_optax(optax.contrib.muon(1e-3))},
        "normuon": {"optax's Muon": in_optax(optax.contrib.muon(1e-3))} if large else {},
        "soap": {"pytorch_optimizer": in_torch(pytorch_optimizer.SOAP)},
    }[rule]
    may_round = not large or is_faster_in_bfloat16()
    if rule == "muon" and may_round:
        found["torch"] = in_torch(lambda tensors: torch.optim.Muon([p for p in tensors if p.ndim == 2]))
    if rule == "normuon" and may_round:
        found["pytorch_optimizer"] = in_torch(by_rank(pytorch_optimizer.NorMuon))
    if "--heavyball" in sys.argv and rule in ("soap", "muon", "ademamix"):
        found["HeavyBall"] = in_heavyball(ds.rules.RULES[rule].__name__)
    return found


def repeated(step: Step, count: int) -> Step:
    def run() -> None:
        for _ in range(count):
            step()

    return run


def cell(name: str, options: dict[str, bool], shapes: Shapes, large: bool) -> str:
    lr = 1e-9 if name == "prodigy" else 1e-3  # on a fixed gradient its rate would overflow
    rule = ds.rules.RULES[name](lr=lr, **options)
    steps = {peer: make(shapes) for peer, make in peers(name, large).items()}
    steps["through torch"] = downslope.torch.Optimizer(parameters(shapes), rule).step
    steps["on arrays"] = partial(ds.Optimizer(arrays(shapes), rule).step, arrays(shapes))
    count = 10 if name == "soap" else 1  # one renewal of its bases
    for step in steps.values():
        step()
    rounds = 1 if large and name == "soap" else 2
    seconds = race({label: repeated(step, count) for label, step in steps.items()}, rounds, span=0.1)
    through_torch, on_arrays = seconds.pop("through torch"), seconds.pop("on arrays")
    fastest = min(seconds, key=seconds.__getitem__)
    ratios = f"{seconds[fastest] / through_torch:.1f}, {seconds[fastest] / on_arrays:.1f}"
    return f"{ratios} ({through_torch / count * 1e6:,.0f}; {fastest})"


def compare(models: dict[str, Shapes], names: list[str]) -> None:
    print("The fastest peer's time over ours through torch, and on arrays; our microseconds, and the peer.\n")
    cases = [(name, {}) for name in names] + [(name, {"bfloat16": True}) for name in names if "muon" in name]
    rows = (
        [", ".join([name, *options]), *(cell(name, options, shapes, models is LARGE) for shapes in models.values())]
        for name, options in cases
    )
    print_table(["Rule", *models], rows)


def making(name: str) -> None:
    """Print the seconds to make an optimizer for ten shapes and take its first step, twice over."""
    shapes = [(24, 3, 3, 3), (24,), (48, 24, 3, 3), (48,), (96, 192), (96,), (200, 96), (200,), (10, 200), (10,)]
    torch.optim.SGD(parameters([(1,)]))  # torch imports much for its first optimizer
    for _ in range(2):
        tensors, start = parameters(shapes), time.perf_counter()
        downslope.torch.Optimizer(tensors, ds.rules.named(name)).step()
        print(time.perf_counter() - start)


def in_a_new_process(name: str) -> list[object]:
    command = [sys.executable, "-c", f"from benchmarks.rules import making; making({name!r})"]
    return [name, *map(float, subprocess.run(command, capture_output=True, check=True).stdout.split())]


if __name__ == "__main__":
    every = ["ademamix", "lamb", "adafactor", "prodigy", "muon", "normuon", "soap"]
    chosen = [name for name in every if name in sys.argv] or every
    parts = [part for part in ("small", "large", "making") if part in sys.argv] or ["small", "large", "making"]
    for part in parts:
        if part == "making":
            print_table(["Rule", "Seconds, the first time", "Again"], map(in_a_new_process, chosen))
        else:
            compare(SMALL if part == "small" else LARGE, chosen)
