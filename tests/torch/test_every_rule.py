"""Every rule, and any that a user writes, does to tensors what its `update` does to NumPy arrays."""

import contextlib
import copy
import ctypes
import io
import pickle
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import downslope.torch as ours
from downslope import schedules
from downslope.formula.lowering import lower
from downslope.formula.symbols import ELEMENTWISE
from downslope.formula.tracing import trace
from downslope.rules import RULES, SGD, Adam, Lion, Rule, ScheduleFreeAdamW
from downslope.torch.backends import choosing, cuda
from downslope.torch.backends.cuda_source import BLOCK, kernel_source


class EveryOperation(Rule):
    lr: float = 0.01
    slots = ("previous", "one", "other", "level")
    scalars = ("total",)

    def update(self, w, g, state, lr, t):
        state.total = state.total + np.where(t < 3, lr, np.sqrt(t))
        x = np.tanh(g) + np.sin(w) * np.cos(state.previous) - np.log(1 + abs(g)) + np.exp(-(g**2)) + np.floor(g)
        x = (
            x
            + np.sign(np.positive(g))
            + 2 / (1 + abs(w) ** 1.3)
            + 0.5**g
            + np.arctan2(g, 1 + abs(w))
            + np.maximum(0.1, g)
            + np.minimum(w, g)
            + (g <= w)
        )
        x = x + np.where(g < 0, 0.1, np.sqrt(abs(w))) + (np.floor(g) == 0) + np.where(t == 2, 0.5, state.one)
        x = x + np.arctan2(g, 1 + w)
        state.previous, state.one, state.other = w, state.other, state.one + 0.1 * g + state.level
        state.level = 1 / t
        return w - lr * x / (1 + state.total)


class WholeArrays(Rule):
    """Tells rows from columns, and a product from its reverse."""

    lr: float = 0.01
    slots = ("gram",)

    def update(self, w, g, state, lr, t):
        if w.ndim == 2:
            g = w @ (g.T @ w) / w.shape[0] ** 2
        state.gram = 0.5 * state.gram + g
        return w - lr * np.linalg.norm(w) / np.maximum(np.linalg.norm(g), 1e-3) * (state.gram - g.mean())


# The first gradient leaves some eigenvectors of a longer side to rounding errors.
SETTINGS = {"soap": {"max_precondition_dim": 5}}
EVERY_RULE = [
    *(kind(lr=0.01, **SETTINGS.get(name, {})) for name, kind in RULES.items()),
    EveryOperation(),
    WholeArrays(),
]
ELEMENTWISE_RULES = [rule for rule in EVERY_RULE if trace(rule, (2, 3))[0].shape is None]
each_rule = pytest.mark.parametrize("rule", EVERY_RULE, ids=lambda rule: rule.name)
HALVES = [torch.float16, torch.bfloat16]


def by_numpy(rule, start, gradients):
    """Run the rule itself on the transposed arrays. Return the weights, and those to predict with."""
    turned = np.transpose if rule.oriented else np.asarray
    w = turned(start.numpy(force=True)).copy()
    rule = rule.for_shape(w.shape)
    state = SimpleNamespace(**dict.fromkeys((*rule.slots, *rule.scalars), 0.0))
    with np.errstate(invalid="ignore"):
        for t, g in enumerate(gradients, 1):
            w = rule.update(w, turned(g.numpy(force=True)), state, rule.lr, np.float64(t))
    return tuple(torch.tensor(turned(x)) for x in (w, rule.evaluation_weights(w, state)))


def run(optimizer, gradients):
    for step in gradients:
        for parameter, gradient in zip(optimizer.param_groups[0]["params"], step, strict=True):
            parameter.grad = gradient.to(parameter)
        optimizer.step()


def problem(shapes=((9, 4), (3, 11), (37,), (2, 3, 2)), dtype=torch.float64, device="cpu", steps=7):
    parameters = [nn.Parameter(torch.randn(shape).to(device, dtype)) for shape in shapes]
    return parameters, [[torch.randn_like(p) for p in parameters] for _ in range(steps)]


def assert_follows_numpy(rule, parameters, gradients):
    expected = [by_numpy(rule, p, own) for p, *own in zip(parameters, *gradients, strict=True)]
    optimizer = ours.Optimizer(parameters, rule)
    run(optimizer, gradients)
    close = {"rtol": 1e-10, "atol": 1e-11, "check_device": False}
    with optimizer.evaluating():
        assert_close(parameters, [averaged for _, averaged in expected], **close)
    assert_close(parameters, [weights for weights, _ in expected], **close)


def assert_half_is_rounded_float32(dtype, device):
    (half,), gradients = problem([(BLOCK + 37,)], dtype, device)
    full = nn.Parameter(half.detach().float())
    mine, theirs = ours.Adam([half], lr=0.05), torch.optim.Adam([full], lr=0.05)
    for step in [[torch.zeros_like(half)], *gradients]:
        run(mine, [step]), run(theirs, [step])
        assert_close(half, full.to(dtype))
    assert_close(mine.state[half]["exp_avg_sq"], theirs.state[full]["exp_avg_sq"])


def test_the_sample_rule_uses_every_operation():
    assert {node.op for node in trace(EveryOperation(), (3,))[0].nodes if node.shape} >= ELEMENTWISE


@each_rule
def test_a_rule_follows_numpy(rule, device):
    assert_follows_numpy(rule, *problem(device=device))


@pytest.mark.parametrize("kind", RULES.values())
def test_each_rule_has_a_class(kind):
    optimizer = getattr(ours, kind.__name__)([nn.Parameter(torch.ones(2, 2))], 0.5)
    assert isinstance(optimizer, torch.optim.Optimizer)
    assert optimizer.rule == kind(lr=0.5)
    assert type(pickle.loads(pickle.dumps(optimizer))) is type(optimizer)


@pytest.mark.parametrize("dtype", HALVES)
def test_half_precision_is_updated_in_float32(dtype, device):
    assert_half_is_rounded_float32(dtype, device)


def test_sign_keeps_nan(device):
    parameters, _ = problem([(2,)], device=device)
    run(ours.Lion(parameters), [[torch.tensor([torch.nan, 1.0])]])
    assert parameters[0].isnan().tolist() == [True, False]


@each_rule
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_resuming_is_exact(rule, dtype):
    rule = rule.replace(lr=schedules.cosine(0.01, 10))
    parameters, gradients = problem(dtype=dtype)
    first, file = ours.Optimizer(parameters, rule), io.BytesIO()
    run(first, gradients[:3])
    torch.save(first.state_dict(), file)
    loaded, copied = ours.Optimizer(copy.deepcopy(parameters), rule), copy.deepcopy(first)
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for optimizer in (first, loaded, copied):
        run(optimizer, gradients[3:])
        assert_close(optimizer.param_groups[0]["params"], parameters, rtol=0, atol=0)


def test_a_schedule_starts_at_zero_and_spares_groups_with_their_own_rate():
    a, b = nn.Parameter(torch.zeros(1)), nn.Parameter(torch.zeros(1))
    a.grad, b.grad = torch.ones(1), torch.ones(1)
    optimizer = ours.Optimizer([{"params": a}, {"params": b, "lr": 5}], SGD(lr=lambda n: [1, 10, -1][n]))
    optimizer.step()
    assert optimizer.param_groups[0]["lr"] == 10
    optimizer.step()
    with pytest.raises(ValueError, match=r"rate of -1\.0 at update 2"):
        optimizer.step()
    assert (a.item(), b.item()) == (-11, -10)


class Branching(Rule):
    momentum: float = 0.9

    def update(self, w, g, state, lr, t):
        return w - lr * min(self.momentum, 0.6) * g


class Squaring(Branching):
    def update(self, w, g, state, lr, t):
        return w - lr * self.momentum**2 * g


@pytest.mark.parametrize("kind", [*RULES.values(), Branching, Squaring])
def test_a_cycled_momentum_acts_as_a_new_rule_would(kind, monkeypatch):
    monkeypatch.setitem(RULES, "squaring", Squaring)
    parameters, gradients = problem(steps=8)
    kept, renewed = ours.Optimizer(parameters, kind()), ours.Optimizer(copy.deepcopy(parameters), kind())
    for step, momentum in zip(gradients, [0.9, 0.8, 0.3, 0.0, 0.7, 0.1, 0.9, 0.5], strict=True):
        renewed = copy.deepcopy(renewed)
        for optimizer in (kept, renewed):
            group = optimizer.param_groups[0]
            changes = {"momentum": momentum, "betas": (momentum or 0.5, 0.99 if momentum == 0.1 else 0.9)}
            group.update({name: value for name, value in changes.items() if name in group})
            run(optimizer, [step])
    assert_close(parameters, renewed.param_groups[0]["params"], rtol=0, atol=0)


def test_evaluating_restores_the_weights_and_forbids_steps():
    parameters, gradients = problem()
    optimizer = ours.Optimizer(parameters, ScheduleFreeAdamW(lr=0.1), maximize=True)
    run(optimizer, gradients)
    before = copy.deepcopy(parameters)
    with pytest.raises(RuntimeError, match="evaluating"), optimizer.evaluating(), optimizer.evaluating():
        assert not torch.equal(parameters[0], before[0])
        optimizer.step()
    assert_close(parameters, before, rtol=0, atol=0)
    optimizer.step()


@pytest.fixture
def emulated(emulate, monkeypatch):
    """Send CPU tensors down the CUDA path."""
    monkeypatch.setattr(choosing, "CpuBatch", cuda.CudaBatch)
    monkeypatch.setattr(cuda, "load", emulate)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    yield
    cuda.checked_kernel.cache_clear()


@pytest.mark.filterwarnings("error")
class TestCudaWithoutAGpu:
    @pytest.mark.parametrize("rule", ELEMENTWISE_RULES, ids=lambda rule: rule.name)
    def test_the_kernel_follows_numpy(self, rule, emulated):
        assert_follows_numpy(rule, *problem([(1,), (BLOCK - 1,), (2, BLOCK), (BLOCK + 1,), (300,)]))

    @pytest.mark.parametrize("dtype", [torch.float32, *HALVES])
    def test_each_dtype(self, dtype, emulated):
        assert_half_is_rounded_float32(dtype, "cpu")

    @pytest.mark.parametrize(("right", "wrong"), [("sqrt(", "fabs("), ("+ start", ""), ("i < size", "i + 1 < size")])
    def test_a_wrong_kernel_is_never_used(self, right, wrong, emulated, emulate, monkeypatch):
        monkeypatch.setattr(cuda, "load", lambda source, device: emulate(source.replace(right, wrong), device))
        with pytest.warns(UserWarning, match="no fused kernel"):
            assert_follows_numpy(Adam(), *problem())

    @pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
    def test_nvcc_accepts_the_source(self, tmp_path):
        program, path = lower(trace(EveryOperation(), (3,))[0]), tmp_path / "kernels.cu"
        sources = {name: kernel_source(program, name) for name in ("float64", "float32", "float16", "bfloat16")}
        path.write_text("".join(f"namespace in_{n} {{ {s.replace('update', n)} }}" for n, s in sources.items()))
        subprocess.run(["nvcc", "--cubin", "-Werror=all-warnings", path], cwd=tmp_path, check=True)

    @pytest.mark.parametrize("storage", ["float64", "float32", "float16", "bfloat16"])
    def test_nvrtc_accepts_the_source(self, storage):
        try:
            nvrtc = ctypes.CDLL("libnvrtc.so.13")
        except OSError:
            pytest.skip("needs NVRTC")
        source = kernel_source(lower(trace(EveryOperation(), (3,))[0]), storage)
        assert cuda.machine_code(nvrtc, source, "sm_90").startswith(b"\x7fELF")
        with pytest.raises(RuntimeError, match="nonsense"):
            cuda.machine_code(nvrtc, "nonsense x;", "sm_90")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.filterwarnings("error:Downslope")
@pytest.mark.parametrize("rule", [Adam(), Lion(), RULES["muon"]()], ids=lambda rule: rule.name)
@pytest.mark.parametrize("dtype", [torch.float32, *HALVES])
def test_on_a_gpu_steps_are_fused_and_never_wait_for_it(rule, dtype):
    parameters, gradients = problem(dtype=dtype, device="cuda")
    optimizer = ours.Optimizer(parameters, rule)
    run(optimizer, gradients[:1])
    torch.cuda.set_sync_debug_mode("error")
    try:
        run(optimizer, gradients[1:])
    finally:
        torch.cuda.set_sync_debug_mode("default")
