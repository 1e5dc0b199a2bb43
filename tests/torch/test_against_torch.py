"""Swapping torch's optimizer for ours changes no number."""

import copy
import inspect
import io

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler
from torch.testing import assert_close

import downslope.torch as ours

NAMES = ["SGD", "Adagrad", "RMSprop", "Adam", "AdamW", "Adadelta", "Adamax", "NAdam", "RAdam"]
CASES = [(name, {}) for name in NAMES] + [
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "maximize": True}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.2, "weight_decay": 0.1}),
    ("RMSprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1, "maximize": True}),
    ("Adam", {"amsgrad": True, "weight_decay": 0.1, "betas": (0.5, 0.6), "maximize": True}),
    ("NAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("RAdam", {"weight_decay": 0.1, "betas": (0.8, 0.9)}),
]
NEW_TORCH = hasattr(torch.optim, "Muon")
if not NEW_TORCH:  # its Adagrad makes state only when it is made, and fails on any parameter that comes later
    CASES = [case for case in CASES if case[0] != "Adagrad"]
each_case = pytest.mark.parametrize(("name", "settings"), CASES, ids=str)


@pytest.fixture(autouse=True)
def in_float64():
    """torch keeps its counts, and NAdam's product, in the default dtype."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def twins(device="cpu", shapes=((5, 7), (7,), (), (3, 2, 2)), dtype=None):
    first = [nn.Parameter(torch.randn(shape, dtype=dtype).to(device)) for shape in shapes]
    return first, copy.deepcopy(first)


def step_together(*optimizers, steps=8, absent=0.0, after=()):
    """Give each the same gradients, tiny ones among them, since those show where epsilon sits."""
    for _ in range(steps):
        for same in zip(*([p for group in o.param_groups for p in group["params"]] for o in optimizers), strict=True):
            gradient = torch.randn_like(same[0]) * 10.0 ** -torch.randint(9, same[0].shape).to(same[0].device)
            skipped = torch.rand(()) < absent
            for parameter in same:
                parameter.grad = None if skipped else gradient.clone()
        for stepper in (*optimizers, *after):
            stepper.step()


def assert_same(mine, theirs):
    assert_close(mine, theirs, rtol=1e-10, atol=1e-12, equal_nan=True)


def through_a_file(optimizer):
    file = io.BytesIO()
    torch.save(optimizer.state_dict(), file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("name", [*NAMES, "Muon"] if NEW_TORCH else NAMES)
def test_arguments_and_defaults_are_torchs(name):
    def arguments(kind):
        return [(p.name, p.kind, p.default) for p in inspect.signature(kind).parameters.values()]

    mine, theirs = arguments(getattr(ours, name)), arguments(getattr(torch.optim, name))
    assert mine[: len(theirs)] == theirs
    assert getattr(ours, name).__name__ == name


@each_case
def test_weights_and_state_match_with_groups_and_absent_gradients(name, settings, device):
    a, b = twins(device)
    mine, theirs = (
        getattr(library, name)([{"params": p[:1]}, {"params": p[1:3], "lr": 0.03}], **settings)
        for library, p in ((ours, a), (torch.optim, b))
    )
    step_together(mine, theirs, absent=0.3)
    for optimizer, p in ((mine, a), (theirs, b)):
        optimizer.add_param_group({"params": p[3], "weight_decay": 0.2})
    step_together(mine, theirs, absent=0.3)
    assert_same(a, b)
    for p, q in zip(a, b, strict=True):
        assert_same({key: mine.state[p][key] for key in theirs.state[q]}, theirs.state[q])


@each_case
@pytest.mark.parametrize("libraries", [(torch.optim, ours), (ours, torch.optim)], ids=["from torch", "to torch"])
@pytest.mark.parametrize("steps", [0, 3])
def test_a_checkpoint_crosses_over(name, settings, libraries, steps):
    a, _ = twins()
    first = getattr(libraries[0], name)(a, lr=0.02, **settings)
    step_together(first, steps=steps)
    b = copy.deepcopy(a)
    second = getattr(libraries[1], name)(b, **settings)
    second.load_state_dict(through_a_file(first))
    step_together(first, second)
    assert_same(a, b)


def test_a_fused_capturable_or_older_checkpoint_loads():
    a, _ = twins()
    theirs = torch.optim.AdamW(a, fused=True)
    step_together(theirs)
    saved, b = through_a_file(theirs), copy.deepcopy(a)
    saved["param_groups"][0]["capturable"] = True
    for newer in ("decoupled_weight_decay", "maximize"):
        saved["param_groups"][0].pop(newer, None)
    saved["state"][0]["step"] = 8
    mine = ours.AdamW(b)
    mine.load_state_dict(saved)
    step_together(mine, theirs)
    assert_same(a, b)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "settings"), [("SGD", {}), ("RMSprop", {}), ("AdamW", {}), ("NAdam", {})])
@pytest.mark.parametrize(
    "scheduler",
    [
        lambda o: lr_scheduler.OneCycleLR(o, [0.1, 0.02], total_steps=20, max_momentum=[0.95, 0.9]),
        lambda o: lr_scheduler.CyclicLR(o, 0.001, 0.1, step_size_up=3, base_momentum=0.1),
        lambda o: lr_scheduler.CosineAnnealingLR(o, 5),
    ],
    ids=["one cycle", "cyclic", "cosine"],
)
def test_schedulers(name, settings, scheduler, device):
    a, b = twins(device)
    pair = [
        getattr(library, name)([{"params": p[:2]}, {"params": p[2:]}], **settings)
        for library, p in ((ours, a), (torch.optim, b))
    ]
    step_together(*pair, steps=12, after=list(map(scheduler, pair)))
    assert_same(a, b)


def test_settings_may_be_tensors_and_may_change_the_arithmetic():
    a, b = twins()
    lr, betas = torch.tensor(0.1), (torch.tensor(0.9), torch.tensor(0.99))
    pair = ours.Adam(a, lr, betas), torch.optim.Adam(b, lr, betas)
    step_together(*pair)
    lr.fill_(0.01), betas[0].fill_(0.5)
    step_together(*pair)
    for optimizer in pair:
        optimizer.param_groups[0].update(weight_decay=0.5, maximize=True)
    step_together(*pair)
    assert_same(a, b)


@each_case
def test_non_finite_gradients_spread_as_in_torch(name, settings, device):
    (a,), (b,) = twins(device, [(4,)])
    pair = getattr(ours, name)([a], **settings), getattr(torch.optim, name)([b], **settings)
    for p, optimizer in zip((a, b), pair, strict=True):
        p.grad = torch.tensor([torch.nan, torch.inf, -torch.inf, 1.0], device=device)
        optimizer.step()
    assert a.isfinite().tolist() == b.isfinite().tolist() == [False, False, False, True]


def test_grad_scaler_skips_an_overflow(device):
    results = []
    for library, (p,) in zip((ours, torch.optim), twins(device, [(5,)], torch.float32), strict=True):
        optimizer, scaler = library.Adam([p], lr=0.1), torch.amp.GradScaler(device)
        for factor in (1.0, torch.inf, 2.0, 3.0):
            optimizer.zero_grad()
            scaler.scale((p**2).sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
        results.append((p, scaler.get_scale(), float(optimizer.state[p]["step"])))
    assert_close(*results)
    assert results[0][2] == 3


@each_case
def test_complex_parameters(name, settings):
    a, b = twins(dtype=torch.complex128)
    step_together(getattr(ours, name)(a, **settings), getattr(torch.optim, name)(b, **settings))
    assert_same(a, b)


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize(("name", "settings"), [("SGD", {"momentum": 0.9}), ("Adagrad", {})])
def test_sparse_gradients(name, settings):
    first = nn.Embedding(10, 3, sparse=True)
    second = copy.deepcopy(first)
    for library, table in ((ours, first), (torch.optim, second)):
        optimizer = getattr(library, name)(table.parameters(), lr=0.1, **settings)
        for rows in ([1, 1, 4], [2], [4, 9]):
            optimizer.zero_grad()
            table(torch.tensor(rows)).square().sum().backward()
            optimizer.step()
    assert_same(first.weight, second.weight)


@pytest.mark.skipif(not NEW_TORCH, reason="torch has no Muon")
@pytest.mark.parametrize("adjust_lr_fn", [None, "match_rms_adamw"])
def test_muon_matches_torch_when_that_is_kept_from_bfloat16(adjust_lr_fn, device, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    a, b = twins(device, [(12, 5), (5, 12), (6, 6), (8, 17_000)])
    mine, theirs = ours.Muon(a, 0.1, adjust_lr_fn=adjust_lr_fn), torch.optim.Muon(b, 0.1, adjust_lr_fn=adjust_lr_fn)
    step_together(mine, theirs, steps=2)
    mine.load_state_dict(through_a_file(theirs))
    step_together(mine, theirs, steps=2)
    assert_same(a, b)


def convolutional():
    layers = nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 1), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(64, 3)).to(memory_format=torch.channels_last), torch.randn(16, 2, 6, 6)


def transformer():
    encoder = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
    return nn.Sequential(nn.Embedding(10, 8), encoder, nn.Flatten(), nn.Linear(40, 3)), torch.randint(10, (16, 5))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-4)])
@pytest.mark.parametrize(("name", "settings"), [("AdamW", {"lr": 3e-3}), ("SGD", {"lr": 0.02, "momentum": 0.9})])
@pytest.mark.parametrize("task", [convolutional, transformer])
def test_real_models_have_the_same_losses(task, name, settings, dtype, tolerance):
    (model, x), y = task(), torch.randint(3, (16,))

    def losses(library):
        trained = copy.deepcopy(model).to(dtype)
        optimizer = getattr(library, name)(trained.parameters(), **settings)

        def closure():
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(trained(x.to(dtype) if x.is_floating_point() else x), y)
            loss.backward()
            return loss

        with torch.no_grad():
            return torch.stack([optimizer.step(closure) for _ in range(30)])

    mine = losses(ours)
    assert_close(mine, losses(torch.optim), rtol=tolerance, atol=0)
    assert mine[-1] < mine[0] / 2


def test_muon_in_bfloat16_is_near_its_exact_step(device):
    gradient = torch.randn(150, 96, device=device)

    def step(make, dtype=torch.float32):
        weight = torch.zeros_like(gradient, dtype=dtype, requires_grad=True)
        weight.grad = gradient.to(dtype)
        make([weight]).step()
        return weight.detach()

    exact = step(ours.Muon, torch.float64)
    assert (step(lambda weights: ours.Muon(weights, bfloat16=True)) - exact).norm() < 0.04 * exact.norm()
