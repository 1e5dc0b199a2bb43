"""What users do to parameters, state and checkpoints between steps, and what is refused."""

import copy
import subprocess
import sys
import weakref
from collections import defaultdict

import pytest
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.testing import assert_close

import downslope.torch as ours
from downslope.stepping.guard import NonFiniteError


def parameter(*shape, **options):
    p = nn.Parameter(torch.randn(shape, **options))
    p.grad = torch.randn_like(p)
    return p


def assert_as_in_torch(scenario):
    """`scenario(Adam)` returns tensors, which must not depend on whose Adam it was given."""
    results = []
    for library in (ours, torch.optim):
        torch.manual_seed(0)
        results.append(scenario(lambda params, library=library: library.Adam(params, lr=0.1, weight_decay=0.1)))
    assert_close(*results)


LAYOUTS = {
    "contiguous": lambda x: x,
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "reversed": lambda x: x.permute(3, 2, 1, 0).contiguous().permute(3, 2, 1, 0),
    "strided": lambda x: torch.stack([x, x], -1)[..., 1],
}
GRADIENT_LAYOUTS = LAYOUTS | {"broadcast": lambda x: x[:1].expand_as(x), "lazily negated": torch._neg_view}


@pytest.mark.parametrize("of_weights", LAYOUTS.values(), ids=LAYOUTS)
def test_any_mix_of_layouts(of_weights, device):
    def scenario(adam):
        memory = of_weights(torch.randn(2, 3, 4, 5, device=device))
        p = nn.Parameter(memory)
        optimizer = adam([p])
        for of_gradient in GRADIENT_LAYOUTS.values():
            p.grad = of_gradient(torch.randn(p.shape, device=device))
            before = p.grad.clone()
            optimizer.step()
            assert torch.equal(p.grad, before)
        return memory

    assert_as_in_torch(scenario)


def replace_slot(p, o):
    o.state[p]["exp_avg"] = torch.ones(6, 4).T


def replace_parameter(p, o):
    """As when the points of a scene are pruned."""
    kept = o.param_groups[0]["params"][0] = nn.Parameter(p.detach()[:2].clone())
    o.state[kept] = {name: value[:2] if value.ndim else value for name, value in o.state.pop(p).items()}


MEDDLING = {
    "new memory": lambda p, o: setattr(p, "data", p.data.clamp(-0.5, 0.5)),
    "new layout": lambda p, o: setattr(p, "data", p.data.view(6, 4).T),
    "shared memory": lambda p, o: p.share_memory_(),
    "cleared state": lambda p, o: o.state.clear(),
    "new state": lambda p, o: setattr(o, "state", defaultdict(dict)),
    "reordered state": lambda p, o: o.state.update({p: o.state.pop(p)}),
    "emptied state": lambda p, o: o.state[p].clear(),
    "zeroed count": lambda p, o: o.state[p]["step"].zero_(),
    "new count": lambda p, o: o.state[p].update(step=torch.tensor(50.0)),
    "moved slot": lambda p, o: setattr(o.state[p]["exp_avg"], "data", torch.ones(4, 6)),
    "new slot": replace_slot,
    "own notes": lambda p, o: o.state[p].update(note="mine"),
    "new parameter": replace_parameter,
    "new group": lambda p, o: setattr(o, "param_groups", [o.param_groups[0] | {"betas": (0.5, 0.5)}]),
}


@pytest.mark.parametrize("meddle", MEDDLING.values(), ids=MEDDLING)
def test_meddling_between_steps_is_noticed(meddle):
    def scenario(adam):
        optimizer = adam([parameter(4, 6), parameter(3)])
        for step in range(5):
            if step == 2:
                meddle(optimizer.param_groups[0]["params"][0], optimizer)
            for p in optimizer.param_groups[0]["params"]:
                p.grad = torch.randn(p.shape)
            optimizer.step()
        return optimizer.param_groups[0]["params"]

    assert_as_in_torch(scenario)


@pytest.mark.parametrize("swap", [False, True])
def test_state_follows_a_model_that_is_cast_or_moved(swap, device, monkeypatch):
    monkeypatch.setattr(torch.__future__, "_swap_module_params_on_conversion", swap)
    model = nn.Conv2d(2, 3, 2)
    twin = copy.deepcopy(model)
    mine, theirs = ours.Adam(model.parameters(), lr=0.1), torch.optim.Adam(twin.parameters(), lr=0.1)
    for move in (
        {"dtype": torch.float64},
        {"memory_format": torch.channels_last},
        {"device": device},
        {"dtype": torch.float32},
    ):
        model.to(**move), twin.to(**move)
        theirs.load_state_dict(theirs.state_dict())  # which is how torch's state is made to follow
        for p, q in zip(model.parameters(), twin.parameters(), strict=True):
            p.grad = torch.randn_like(p)
            q.grad = p.grad.clone()
        mine.step(), theirs.step()
        assert_close(list(model.parameters()), list(twin.parameters()))


def test_devices_and_dtypes_may_be_mixed():
    parameters = [parameter(3), parameter(3, device="meta"), parameter(0), parameter(3, dtype=torch.float16)]
    optimizer = ours.Adam(parameters)
    optimizer.step()
    assert [optimizer.state[p]["step"] for p in parameters] == [1] * 4
    assert optimizer.state[parameters[1]]["exp_avg"].is_meta


def test_parameters_that_share_memory_take_turns(device):
    def scenario(adam):
        memory = torch.randn(90_000, device=device)
        parameters = [nn.Parameter(memory), nn.Parameter(memory[50_000:]), nn.Parameter(memory[:100])]
        optimizer = adam(parameters)
        optimizer.param_groups[0]["foreach"] = False
        for p in parameters:
            p.grad = torch.randn_like(p)
        optimizer.step()
        return memory

    assert_as_in_torch(scenario)


def test_a_gradient_that_is_a_parameter_acts_as_a_copy(device):
    a, b = parameter(50, device=device), parameter(40, device=device)
    a.grad, b.grad = a.detach(), a.detach()[10:]
    expected = [a - 0.5 * a.grad, b - 0.5 * b.grad]
    ours.SGD([a, b], lr=0.5).step()
    assert_close([a, b], expected)


def test_the_thread_setting_changes_no_bit():
    results = []
    for threads in (1, 2, 3):
        torch.manual_seed(0)
        parameters = [parameter(size) for size in (70_001, 5, 40_000)]
        optimizer = ours.Adam(parameters)
        for count in (1, threads, 1):
            torch.set_num_threads(count)
            optimizer.step()
        torch.set_num_threads(threads)
        assert (torch.full([200_000], 1e-30) * 1e-10).all()  # torch's threads still have their subnormals
        results.append(torch.cat(parameters))
    assert all(torch.equal(result, results[0]) for result in results)


def test_memory_that_was_moved_away_is_freed_at_once(device):
    optimizer = ours.Adam([p := parameter(5, device=device)])
    optimizer.step()
    storages = [weakref.ref(t.untyped_storage()) for t in (p, p.grad, optimizer.state[p]["exp_avg"])]
    p.data, p.grad, optimizer.state[p]["exp_avg"] = p.data.clone(), None, torch.zeros(5)
    assert [storage() for storage in storages] == [None] * 3


def test_autograd_notices_the_update_and_only_that(device):
    stepped, skipped = parameter(3, device=device), parameter(3, device=device)
    optimizer = ours.Adam([stepped, skipped])
    optimizer.step()
    skipped.grad = None
    stale, fresh = (stepped**2).sum(), (skipped**2).sum()
    optimizer.step()
    fresh.backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


def test_frozen_parameters_and_plain_sgd_keep_no_state():
    frozen = torch.arange(3)
    for optimizer in (ours.Adam([frozen]), ours.SGD([parameter(3)])):
        optimizer.step()
        assert not optimizer.state


def test_hooks_and_the_profiler_see_each_step_once():
    optimizer, seen = ours.SGD([parameter(3)]), []
    with optimizer.register_step_pre_hook(lambda *_: seen.append("before")):
        assert optimizer.step(lambda: 7) == 7
    with register_optimizer_step_post_hook(lambda *_: seen.append("after")):
        optimizer.step()
    with torch.profiler.profile() as profile:
        optimizer.step()
    assert seen == ["before", "after"]
    assert [event.name for event in profile.events()] == ["Optimizer.step#SGD.step"]


def test_hooks_run_once_around_a_subclass_step():
    class Logged(ours.SGD):
        def step(self):
            seen.append("step")
            super().step()

    optimizer, seen = Logged([parameter(3)]), []
    optimizer.register_step_pre_hook(lambda *_: seen.append("hook"))
    optimizer.step()
    assert seen == ["hook", "step"]


def test_a_step_may_sit_in_compiled_code():
    def scenario(adam):
        optimizer = adam([p := parameter(3)])
        step = torch.compile(lambda: optimizer.step(), backend="eager")
        for _ in range(3):
            step()
        return p

    assert_as_in_torch(scenario)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_non_finite_gradients_can_be_refused(bad, device):
    model = nn.Linear(3, 2, device=device)
    optimizer = ours.Adam(model.named_parameters(), error_if_nonfinite=True)
    model(torch.ones(3, device=device)).sum().backward()
    optimizer.step()
    before = copy.deepcopy((model.state_dict(), optimizer.state_dict()["state"]))
    model.bias.grad[1] = bad
    with pytest.raises(NonFiniteError, match="'bias'"):
        optimizer.step()
    assert_close((model.state_dict(), optimizer.state_dict()["state"]), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda p: ours.Adam([p], capturable=True), ValueError, "capturable=True is not supported"),
        (lambda p: ours.SGD([{"params": p, "differentiable": True}]), ValueError, "differentiable=True"),
        (lambda p: ours.Adam([p], momentum=0.9), TypeError, r"Adam\(\) got an unexpected keyword argument 'momentum'"),
        (lambda p: ours.Adam([p], lr=-1), ValueError, "lr must be"),
        (lambda p: ours.Adam([{"params": p, "lr": torch.nan}]), ValueError, "lr must be"),
        (lambda p: ours.Adam([{"params": p, "betas": (1, 1)}]), ValueError, "betas must be"),
        (lambda p: ours.Optimizer([p], "adam"), TypeError, "must be a rule"),
        (lambda p: ours.Adam([p, p]).step(), ValueError, "1 of group 0 is listed twice"),
    ],
)
@pytest.mark.filterwarnings("ignore:optimizer contains")
def test_refusals(make, error, message):
    with pytest.raises(error, match=message):
        make(parameter(3))


def test_a_resized_parameter_or_gradient_is_refused():
    optimizer = ours.Adam([p := parameter(8)])
    optimizer.step()
    p.grad.data = p.grad[:4]
    with pytest.raises(ValueError, match=r"its gradient \(4,\)"):
        optimizer.step()
    p.data = p.data[:4]
    with pytest.raises(ValueError, match=r"its exp_avg has shape \(8,\)"):
        optimizer.step()


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: torch.optim.SGD([parameter(3)], momentum=0.9), "no setting 'betas'"),
        (lambda: torch.optim.Adamax([parameter(3)]), "no setting 'amsgrad'"),
        (lambda: ours.AdamW([parameter(3)]), "from the rule adamw"),
        (lambda: torch.optim.Adam([parameter(1)]), r"exp_avg has shape \(1,\), not \(3,\)"),
        (lambda: torch.optim.Adam([parameter(3), parameter(3)]), r"groups of \[2\]"),
        (lambda: torch.optim.Adam([("other", parameter(3))]), "other names"),
        (lambda: ours.Adam([parameter(3)], lr=lambda n: 0.1), "Only the checkpoint has a schedule"),
    ],
)
def test_a_checkpoint_that_does_not_fit_changes_nothing(other, message):
    optimizer, source = ours.Adam([("weight", parameter(3))], lr=0.3), other()
    optimizer.step(), source.step()
    before = copy.deepcopy(optimizer.state_dict())
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict(source.state_dict())
    assert_close(optimizer.state_dict()["state"], before["state"], rtol=0, atol=0)
    assert optimizer.state_dict()["param_groups"] == before["param_groups"]


def test_a_loaded_checkpoint_is_left_alone_and_load_hooks_run():
    source, optimizer, seen = torch.optim.Adam([parameter(3)]), ours.Adam([parameter(3)]), []
    source.step()
    optimizer.register_load_state_dict_pre_hook(lambda _, saved: saved["inner"])
    optimizer.register_load_state_dict_post_hook(lambda o: seen.append(len(o.state)))
    before = copy.deepcopy(source.state_dict()["state"])
    optimizer.load_state_dict({"inner": source.state_dict()})
    optimizer.step()
    assert seen == [1]
    assert_close(source.state_dict()["state"], before, rtol=0, atol=0)


def test_losing_torchs_private_names_costs_only_speed(run_python):
    script = """
        import pkgutil, torch
        def resolve(name):
            raise AttributeError(name)
        real, pkgutil.resolve_name = pkgutil.resolve_name, resolve
        import downslope.torch
        from downslope.torch import private
        pkgutil.resolve_name, private._c_function = real, lambda name: 0
        torch.set_num_threads(2)
        results = []
        for library in (downslope.torch, torch.optim):
            torch.manual_seed(0)
            parameters = [torch.randn(50_000), torch.randn(6)[::2], torch.randn(2, 3)]
            optimizer = library.Adam(parameters, lr=0.1, amsgrad=True)
            for _ in range(3):
                for p in parameters:
                    p.grad = torch.randn(p.shape[::-1]).t()
                optimizer.step()
            results.append(parameters)
        torch.testing.assert_close(*results)
        print("same")
    """
    assert run_python(script).stdout == "same\n"


def test_without_torch_the_import_says_how_to_get_it():
    script = "import sys; sys.modules['torch'] = None; import downslope; downslope.Optimizer; import downslope.torch"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stderr.endswith('needs PyTorch: pip install "downslope[torch]"\n')
