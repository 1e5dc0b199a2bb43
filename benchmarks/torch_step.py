"""An optimizer step in torch: ours beside torch's fastest form of the same rule.

python -m benchmarks.torch_step [steps] [loops] [gpu]
"""

import inspect
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import torch
from torch import nn

import downslope.torch
from benchmarks.timing import print_table, race

RULES = {
    "SGD": {},
    "SGD, momentum": {"momentum": 0.9},
    "Adagrad": {},
    "Adam": {},
    "AdamW": {},
    "RMSprop": {},
    "Adadelta": {},
    "Adamax": {},
    "NAdam": {},
    "RAdam": {},
}
SIZES = {
    "40 in 6": [(2, 5), (5,), (5, 2), (2,), (2, 5), (3,)],
    "10k in 6": [(64, 32), (64,), (64, 64), (64,), (58, 64), (58,)],
    "100k in 6": [(256, 100), (256,), (256, 256), (256,), (32, 256), (32,)],
    "1M in 6": [(512, 784), (512,), (1024, 512), (1024,), (72, 1024), (72,)],
    "1M in 200": [(100, 99), (100,)] * 100,
    "30M in 6": [(4096, 2440), (4096,)] * 3,
}
_BLOCK = [(768,)] * 6 + [(2304, 768), (2304,), (768, 768), (3072, 768), (3072,), (768, 3072)]
GPT2 = [(50257, 768), (1024, 768), (768,), (768,), *_BLOCK * 12]


def parameters(shapes: list[tuple[int, ...]], device: str = "cpu") -> list[nn.Parameter]:
    made = [nn.Parameter(torch.randn(shape, device=device)) for shape in shapes]
    for parameter in made:
        parameter.grad = torch.randn_like(parameter)
    return made


def makers(label: str) -> tuple[Callable, dict[str, Callable]]:
    """Return our optimizer, and each of torch's forms that might be its fastest."""
    name, settings = label.split(",")[0], RULES.get(label, {})
    peer = partial(getattr(torch.optim, name), **settings)
    forms = {
        form: partial(peer, **{form: True})
        for form in ("fused", "foreach")
        if form in inspect.signature(peer).parameters
    }
    return partial(getattr(downslope.torch, name), **settings), forms | {"default": peer}


def step_cell(label: str, shapes: list[tuple[int, ...]]) -> str:
    ours, peers = makers(label)
    if "fused" in peers:
        peers = {"fused": peers["fused"]}
    shared = parameters(shapes)
    seconds = race({name: make(shared).step for name, make in (peers | {"ours": ours}).items()}, rounds=5, span=0.03)
    mine = seconds.pop("ours")
    return f"{min(seconds.values()) / mine:.1f} ({mine * 1e6:,.0f})"


def steps() -> None:
    print("torch's fastest time over ours, and our microseconds; values in arrays.\n")
    print_table(["Rule", *SIZES], ([rule, *(step_cell(rule, shapes) for shapes in SIZES.values())] for rule in RULES))


def training(make: Callable, widths: list[int], cycled: bool) -> Iterator[tuple[float, float]]:
    """Train without end, yielding the seconds of each whole iteration and of its step."""
    torch.manual_seed(0)
    model = nn.Sequential(*(layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.Tanh())))
    optimizer, x, y = make(model.parameters()), torch.randn(64, widths[0]), torch.randn(64, widths[-1])
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=10**6) if cycled else None
    while True:
        start = time.perf_counter()
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()
        ready = time.perf_counter()
        optimizer.step()
        end = time.perf_counter()
        if scheduler:
            scheduler.step()
        yield end - start, end - ready


def loop_row(label: str, widths: list[int], cycled: bool = False) -> list[object]:
    ours, peers = makers("AdamW")
    runs = [training(make, widths, cycled) for make in (peers["fused"], ours)]
    samples: list[list[tuple[float, float]]] = [[], []]
    for _ in range(5):
        for run, kept in zip(runs, samples, strict=True):
            kept += [next(run) for _ in range(20)]
    (whole, step), (our_whole, our_step) = (map(statistics.median, zip(*kept, strict=True)) for kept in samples)
    return [label, step * 1e6, our_step * 1e6, step / our_step, whole / our_whole]


def loops() -> None:
    print("AdamW inside a training loop, at batch 64; median microseconds.\n")
    cases = [
        ("10k in 6", [32, 64, 64, 58]),
        ("100k in 6", [100, 256, 256, 32]),
        ("1M in 6", [784, 512, 1024, 72]),
        ("1M in 200", [100] * 101),
        ("100k in 6, OneCycleLR", [100, 256, 256, 32], True),
    ]
    header = ["Model", "torch fused", "Ours", "Ratio", "Ratio of whole iterations"]
    print_table(header, (loop_row(*case) for case in cases))


def gpu_row(label: str) -> list[object]:
    def ten_steps(optimizer: torch.optim.Optimizer) -> None:
        for _ in range(10):
            optimizer.step()
        torch.cuda.synchronize()

    ours, peers = makers(label)
    shared = parameters(GPT2, "cuda")
    seconds = race({name: partial(ten_steps, make(shared)) for name, make in (peers | {"ours": ours}).items()})
    ratios = [seconds[form] / seconds["ours"] if form in seconds else "" for form in ("fused", "default")]
    return [label, seconds["ours"] * 1e5, *ratios]


def gpu() -> None:
    if not torch.cuda.is_available():
        print("No GPU, so the CUDA table is skipped.")
        return
    print(f"GPT-2's 124 million parameters on {torch.cuda.get_device_name()}.\n")
    print_table(["Rule", "Our microseconds", "torch fused over ours", "torch default over ours"], map(gpu_row, RULES))


if __name__ == "__main__":
    for table in (steps, loops, gpu):
        if table.__name__ in sys.argv[1:] or not sys.argv[1:]:
            table()
