"""What the rules for matrices do with kernels, long sides and real training."""

import numpy as np
import pytest
import pytorch_optimizer
import torch
from torch import nn

import downslope as ds
import downslope.torch

every_matrix_rule = pytest.mark.parametrize("kind", [ds.Muon, ds.NorMuon, ds.SOAP])


def end_point(rule, shape, steps=12):
    random, w = np.random.default_rng(0), np.zeros(shape)
    optimizer = ds.Optimizer(w, rule)
    for _ in range(steps):
        optimizer.step(random.normal(size=shape))
    return w


@every_matrix_rule
def test_a_kernel_is_a_matrix_with_a_column_for_each_output(kind):
    rule = kind(flatten=True)
    np.testing.assert_allclose(end_point(rule, (3, 2, 2, 5)).reshape(12, 5), end_point(rule, (12, 5)), rtol=1e-10)
    np.testing.assert_array_equal(end_point(kind(flatten=False), (2, 2, 5)), end_point(rule.auxiliary(), (2, 2, 5)))


@every_matrix_rule
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_given_a_module_a_convolution_is_updated_as_a_linear_layer(kind, layout):
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 12, (2, 3)).to(memory_format=layout).double(), nn.Linear(12, 12).double()
    optimizers = [downslope.torch.Optimizer(nn.Sequential(layer, nn.Linear(12, 1)), kind()) for layer in layers]
    layers[1].weight.data.copy_(layers[0].weight.flatten(1))
    for gradient in torch.randn(12, 12, 12).double():
        for layer, optimizer in zip(layers, optimizers, strict=True):
            layer.weight.grad = gradient.reshape(layer.weight.shape)
            optimizer.step()
    torch.testing.assert_close(layers[0].weight.flatten(1), layers[1].weight, rtol=0, atol=1e-10)


def test_soap_keeps_nothing_for_a_side_as_long_as_a_vocabulary():
    (saved,) = ds.Optimizer(np.zeros((30_000, 8), "float32"), ds.SOAP()).state_dict()["parameters"].values()
    shapes = {name: slot.shape for name, slot in saved["state"].items()}
    assert shapes == {"exp_avg": (30_000, 8), "exp_avg_sq": (30_000, 8), "right": (8, 8), "right_basis": (8, 8)}


@pytest.mark.parametrize("steps", [5, 12])
def test_muon_in_float32_keeps_its_accuracy_on_a_gradient_of_low_rank(steps):
    random = np.random.default_rng(0)
    gradient = random.normal(size=(200, 8)) * np.geomspace(1, 1e-2, 8) @ random.normal(size=(8, 60))
    single, double = np.zeros((200, 60), "float32"), np.zeros((200, 60))
    for w in (single, double):
        ds.Optimizer(w, ds.Muon(1.0, ns_steps=steps)).step(gradient.astype("float32"))
    assert np.linalg.norm(single - double, 2) < (1e-3 if steps == 5 else 0.1)


def test_soap_follows_pytorch_optimizer_where_the_first_gradient_fixes_the_bases():
    """It takes its QR in float32."""
    torch.manual_seed(0)
    ours, theirs = (torch.zeros(8, 8, dtype=torch.float64) for _ in range(2))
    optimizers = downslope.torch.SOAP([ours], weight_decay=0), pytorch_optimizer.SOAP([theirs], weight_decay=0)
    for gradient in torch.randn(60, 8, 8).double():
        ours.grad, theirs.grad = gradient, gradient.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-6)


def trained_loss(make, seed, steps=150):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(6, 24), nn.Tanh(), nn.Linear(24, 16), nn.Tanh(), nn.Linear(16, 2))
    x = 2 * torch.rand(256, 6) - 1
    y = torch.stack([torch.sin(x[:, 0] * x[:, 1]), x[:, 2:].square().mean(1)], 1)
    optimizer = make(list(model.parameters()))
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        scheduler.step()
    return loss.item()


def their_normuon(parameters):
    groups = [{"params": [p for p in parameters if p.ndim == ndim], "use_muon": ndim == 2} for ndim in (1, 2)]
    adamw = {"adamw_lr": 0.03, "adamw_betas": (0.9, 0.999), "adamw_wd": 0.1}
    return pytorch_optimizer.NorMuon(groups, lr=0.03, weight_decay=0.1, update_scale="match_rms", **adamw)


@pytest.mark.parametrize(
    ("rule", "peer"),
    [(ds.SOAP(0.01), lambda parameters: pytorch_optimizer.SOAP(parameters, 0.01)), (ds.NorMuon(0.03), their_normuon)],
    ids=["soap", "normuon"],
)
def test_trains_as_well_as_pytorch_optimizer(rule, peer):
    makers = lambda parameters: downslope.torch.Optimizer(parameters, rule), peer, lambda p: torch.optim.AdamW(p, 0.01)
    ours, theirs, adamw = (np.mean([trained_loss(make, seed) for seed in range(2)]) for make in makers)
    assert ours == pytest.approx(theirs, rel=0.25)
    assert ours < adamw
