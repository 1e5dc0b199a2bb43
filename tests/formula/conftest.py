"""The ways in which a rule can run, behind one interface, and NumPy running it as it is written."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import downslope as ds
import downslope.torch
from downslope.torch.backends import choosing
from downslope.torch.backends.tensors import TensorBatch


def on_arrays(rule, start, gradients, **options):
    weights = [w.copy() for w in start]
    optimizer = ds.Optimizer(weights, rule, **options)
    for step in gradients:
        optimizer.step(list(step))
    return weights


def on_tensors(rule, start, gradients, laid_out=torch.clone, **options):
    """A rule sees a tensor's axes in reverse."""
    tensors = [laid_out(torch.tensor(w.T.copy())) for w in start]
    optimizer = downslope.torch.Optimizer(tensors, rule, **options)
    for step in gradients:
        for tensor, g in zip(tensors, step, strict=True):
            tensor.grad = None if g is None else torch.tensor(g.T.copy())
        optimizer.step()
    return [tensor.numpy().T for tensor in tensors]


@pytest.fixture
def follow_first_axis_innermost():
    def laid_out(tensor):
        return tensor.movedim(0, -1).contiguous().movedim(-1, 0)

    return partial(on_tensors, laid_out=laid_out)


@pytest.fixture(params=["arrays", "kernels", "tensors"])
def follow(request, monkeypatch):
    """Takes a rule, a list of weights, and a list of gradients for each step. Returns the last weights."""
    if request.param == "tensors":
        monkeypatch.setattr(choosing, "CpuBatch", TensorBatch)
    return on_arrays if request.param == "arrays" else on_tensors


@pytest.fixture
def follow_numpy():
    def follow(rule, start, gradients):
        weights = []
        for w, *own in zip(start, *gradients, strict=True):
            chosen = rule.for_shape(w.shape)
            state = SimpleNamespace(**dict.fromkeys((*chosen.slots, *chosen.scalars), 0.0))
            for t, g in enumerate(own, 1):
                with np.errstate(all="ignore"):  # on the sides that np.where discards
                    w = chosen.update(w, g, state, chosen.lr, np.float64(t))
            weights.append(w)
        return weights

    return follow


@pytest.fixture
def problem():
    def make(*shapes, steps=4, dtype="float64"):
        random = np.random.default_rng(0)
        start, *gradients = ([random.normal(size=shape).astype(dtype) for shape in shapes] for _ in range(steps + 1))
        return start, gradients

    return make
