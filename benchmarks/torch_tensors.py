"""A step on tensors that are sparse, sharded, in half precision or clipped: ours beside torch's fastest form.

python -m benchmarks.torch_tensors [sparse] [sharded] [others]
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from torch import distributed, nn

import downslope.torch as ours
from benchmarks.timing import print_table, race
from benchmarks.torch_step import SIZES, parameters

SHAPES = {name: SIZES[name] for name in ("10k in 6", "1M in 6", "1M in 200")}


def cell(mine: Callable[[], object], theirs: Callable[[], object]) -> str:
    seconds = race({"ours": mine, "torch": theirs}, rounds=3, span=0.03)
    return f"{seconds['torch'] / seconds['ours']:.1f} ({seconds['ours'] * 1e6:,.0f})"


def sparse_cell(name: str, rows: int, width: int) -> str:
    table = nn.Embedding(500_000, width, sparse=True)
    gradients = [
        torch.autograd.grad(table(torch.randint(500_000, [rows])).square().sum(), table.weight)[0] for _ in range(64)
    ]

    def stepper(optimizer: torch.optim.Optimizer) -> Callable[[], None]:
        def step() -> None:
            gradients.append(gradients.pop(0))
            table.weight.grad = gradients[0]
            optimizer.step()

        return step

    return cell(*(stepper(getattr(library, name)(table.parameters())) for library in (ours, torch.optim)))


def sparse() -> None:
    cases = [(16, 64), (256, 64), (8192, 16), (8192, 64)]
    header = ["Of 500,000 rows", *(f"{rows:,} of width {width}" for rows, width in cases)]
    print_table(header, ([name, *(sparse_cell(name, *case) for case in cases)] for name in ("SGD", "Adagrad")))


def adamw_cell(tensors: list[nn.Parameter], clip_norm: float | None = None, **options: bool) -> str:
    theirs = torch.optim.AdamW(tensors, fused=True)

    def their_step() -> None:
        if clip_norm:
            nn.utils.clip_grad_norm_(tensors, clip_norm, foreach=True)
        if options:
            nn.utils.get_total_norm([p.grad for p in tensors], foreach=True, **options)
        theirs.step()

    return cell(ours.AdamW(tensors, clip_norm=clip_norm, **options).step, their_step)


def converted(shapes: list[tuple[int, ...]], convert: Callable) -> list[nn.Parameter]:
    made = []
    for p in parameters(shapes):
        made.append(nn.Parameter(convert(p.detach())))
        made[-1].grad = convert(p.grad)
    return made


def sharded() -> None:
    """One process, since a step without clipping talks to no other."""
    from torch.distributed.tensor import Shard, distribute_tensor

    with tempfile.TemporaryDirectory() as folder:
        distributed.init_process_group("gloo", Path(folder, "meeting").as_uri(), world_size=1, rank=0)
        mesh = distributed.init_device_mesh("cpu", (1,))
        models = [converted(shapes, lambda t: distribute_tensor(t, mesh, [Shard(0)])) for shapes in SHAPES.values()]
        rows = [["Sharded", *map(adamw_cell, models)], ["Sharded, clipped", *(adamw_cell(m, 1.0) for m in models)]]
        distributed.destroy_process_group()
    print_table(["AdamW", *SHAPES], rows)


def others() -> None:
    halves = (adamw_cell(converted(shapes, torch.Tensor.bfloat16)) for shapes in SHAPES.values())
    clipped = (adamw_cell(parameters(shapes), 1.0) for shapes in SHAPES.values())
    checked = (adamw_cell(parameters(shapes), error_if_nonfinite=True) for shapes in SHAPES.values())
    rows = [["bfloat16", *halves], ["Clipped", *clipped], ["`error_if_nonfinite`", *checked]]
    print_table(["AdamW", *SHAPES], rows)


if __name__ == "__main__":
    print("torch's time over ours, and our microseconds.\n")
    for table in (sparse, sharded, others):
        if table.__name__ in sys.argv[1:] or not sys.argv[1:]:
            table()
