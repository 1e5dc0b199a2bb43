"""Gradients that are sparse, scaled, in half precision, or enough to overflow."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import downslope as ds
import downslope.torch as ours
from downslope.torch.running import scaling

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant")


class Signs(ds.Rule):
    slots = ("hits",)

    def update(self, w, g, state, lr, t):
        state.hits = np.where(g == 0, state.hits, state.hits + 1)
        return w - lr * np.sign(g) / np.sqrt(t + state.hits)


class Projected(ds.Rule):
    def update(self, w, g, state, lr, t):
        return np.clip(w - lr * g, -1, 1)


@pytest.mark.parametrize(
    ("rule", "options", "dense_steps"),
    [
        (ds.SGD(), {}, 0),
        (ds.SGD(), {"clip_norm": 0.1, "clip_value": 0.01, "maximize": True}, 0),
        (ds.AdaGrad(lr_decay=0.5), {}, 0),
        (ds.AdaGrad(initial_accumulator_value=0.1), {}, 1),
        (Signs(), {}, 0),
        (ds.SGD(weight_decay=0.1), {}, 5),
        (ds.SGD(), {"average": 0.5}, 5),
        (ds.Adam(), {}, 4),
        (ds.Muon(), {}, 5),
        (Projected(), {}, 5),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_sparse_gradient_acts_as_a_dense_one(rule, options, dense_steps, dtype, device, monkeypatch):
    sparse = nn.ModuleList([nn.Embedding(50, 3, sparse=True), nn.Linear(3, 1)]).to(device, dtype)
    dense, made_dense, to_dense = copy.deepcopy(sparse), [], torch.Tensor.to_dense
    optimizers = [ours.Optimizer(model.parameters(), rule, lr=0.1, **options) for model in (sparse, dense)]
    monkeypatch.setattr(torch.Tensor, "to_dense", lambda g: made_dense.append(g) or to_dense(g))
    for rows in ([1, 1, 4], [2], range(0, 50, 2), [], [4, 49]):
        sparse.zero_grad()
        sparse[1](sparse[0](torch.tensor(rows, dtype=int, device=device))).square().sum().backward()
        for p, q in zip(sparse.parameters(), dense.parameters(), strict=True):
            q.grad = to_dense(p.grad)
        for optimizer in optimizers:
            optimizer.step()
    assert_close(list(sparse.parameters()), list(dense.parameters()))
    assert len(made_dense) == dense_steps


@pytest.mark.parametrize("width", [1, 70, 3000])
@pytest.mark.parametrize("scaled", [False, True])
def test_many_repeated_rows_match_torch(width, scaled):
    mine = nn.Embedding(300, width, sparse=True, dtype=torch.float64)
    theirs, scaler = copy.deepcopy(mine), torch.amp.GradScaler("cpu", enabled=scaled)
    optimizer, peer = ours.Adagrad(mine, lambda n: 0.1, 1), torch.optim.Adagrad(theirs.parameters(), 0.1, 1)
    for count in (5, 400, 64):
        rows = torch.randint(300, [count])
        optimizer.zero_grad(), peer.zero_grad()
        (scaler.scale(mine(rows).square().sum()) + theirs(rows).square().sum()).backward()
        scaler.step(optimizer), peer.step(), scaler.update()
    assert_close((mine.weight, mine.weight.grad.to_dense()), (theirs.weight, theirs.weight.grad.to_dense()))
    assert optimizer.param_groups[0]["updates"] == 3


def test_a_sparse_gradient_with_a_row_out_of_range_changes_nothing():
    p = nn.Parameter(torch.zeros(4, 2))
    p.grad = torch.sparse_coo_tensor([[4, 1]], torch.ones(2, 2), (4, 2), check_invariants=False)
    with pytest.raises(IndexError, match="not among its parameter's 4"):
        ours.SGD([p]).step()
    assert not p.any()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("rule", [ds.SGD(), ds.AdamW(), ds.ScheduleFreeAdamW(), ds.Muon()], ids=lambda rule: rule.name)
def test_half_precision_follows_float32_however_small_the_steps(rule, dtype, device):
    half = nn.Parameter(torch.randn(5, 7).to(device, dtype))
    full, start = nn.Parameter(half.detach().float()), half.detach().clone()
    optimizers = [ours.Optimizer([p], rule, lr=1e-4) for p in (half, full)]
    half.grad = torch.randn_like(half)
    full.grad = half.grad.float()
    for optimizer in optimizers:
        for _ in range(60):
            optimizer.step()
        optimizer.eval()
    assert torch.equal(half, full.to(dtype))
    assert not torch.equal(half, start)


def test_writing_to_a_half_precision_weight_takes_effect(device):
    p = nn.Parameter(torch.ones(3, device=device, dtype=torch.bfloat16))
    optimizer, p.grad = ours.SGD([p], lr=1e-3), torch.ones_like(p)
    optimizer.step()
    p.data[:2] = torch.tensor([0, 5])
    optimizer.step()
    assert optimizer.state[p]["master_weights"].tolist() == pytest.approx([-0.001, 4.999, 0.998])


def train_scaled(optimizer, factors, scaler=None):
    """A factor of infinity makes the gradient overflow."""
    (p,) = optimizer.param_groups[0]["params"]
    for factor in factors:
        optimizer.zero_grad()
        loss = (p**2).sum() * factor
        if scaler:
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        else:
            loss.backward()
            optimizer.step()
    checkpoint = optimizer.state_dict()
    return p, p.grad, checkpoint["state"], checkpoint["param_groups"][0]["lr"]


@pytest.mark.parametrize("queued", [False, True], ids=["read at once", "read later"])
@pytest.mark.parametrize("options", [{}, {"clip_norm": 0.5}, {"error_if_nonfinite": True}])
def test_a_step_that_grad_scaler_skips_counts_for_nothing(queued, options, device, monkeypatch):
    if queued and device == "cpu":  # as on a GPU, where the host cannot tell that the step was skipped
        stream = SimpleNamespace(record_event=lambda: SimpleNamespace(synchronize=lambda: None))
        monkeypatch.setattr(scaling, "is_queued", lambda _: True)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda _: stream)
    p = nn.Parameter(torch.randn(5, device=device))
    rule = ds.NAdam(lr=ds.schedules.exponential(0.1, 0.5))
    plain, scaled = (ours.Optimizer([q], rule, **options) for q in (p, copy.deepcopy(p)))
    factors = [torch.inf, 1, torch.inf, torch.inf, 2, 3]
    assert_close(train_scaled(scaled, factors, torch.amp.GradScaler(device)), train_scaled(plain, [1, 2, 3]))


def test_a_checked_step_sees_edits_to_the_state_and_the_settings():
    p = nn.Parameter(torch.ones(3))
    optimizer, p.grad = ours.Adam([p], error_if_nonfinite=True), torch.tensor([0.0, 1.0, 1.0])
    optimizer.step(), optimizer.step()
    optimizer.param_groups[0]["eps"] = 0.0
    with pytest.raises(ds.NonFiniteError):
        optimizer.step()
    optimizer.param_groups[0]["eps"] = 1e-8
    optimizer.step()
    optimizer.state[p]["exp_avg_sq"][1] = -1
    with pytest.raises(ds.NonFiniteError):
        optimizer.step()
    assert p.tolist() == pytest.approx([1, 0.997, 0.997])


def test_grad_scaler_reads_nothing_back(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "item", lambda _: pytest.fail("waited for the device"))
    p, *_ = train_scaled(ours.SGD([nn.Parameter(torch.ones(1))], lr=0.25), [1], torch.amp.GradScaler("cpu"))
    assert p.tolist() == [0.5]


@pytest.mark.parametrize(
    ("rule", "dtype", "gradient"),
    [(ds.Adam(), torch.float32, 1e30), (ds.Adam(eps=0), torch.float64, 0), (ds.SGD(), torch.float16, -1000)],
)
def test_a_step_that_would_overflow_can_be_refused_whole(rule, dtype, gradient, device):
    model = nn.Linear(3, 2, device=device, dtype=dtype)
    optimizer = ours.Optimizer(model, rule, lr=lambda n: 100.0, error_if_nonfinite=True)
    model.weight.grad, model.bias.grad = torch.ones_like(model.weight), torch.full_like(model.bias, gradient)
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(ds.NonFiniteError, match="'bias' would overflow"):
        optimizer.step()
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert not any(value.any() for state in optimizer.state.values() for value in state.values())
    assert optimizer.param_groups[0]["updates"] == 0
