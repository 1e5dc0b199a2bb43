"""Checkpoints: whose they are, when they were taken, and the distributed kind."""

import copy
import itertools
import signal
import threading
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.distributed import checkpoint as distributed
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from torch.testing import assert_close

import downslope as ds
import downslope.torch as ours
from downslope.rules import RULES
from downslope.torch.backends.tensors import TensorBatch

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore:Detected an existing checkpoint")

needs_new_torch = pytest.mark.skipif(torch.__version__ < "2.13", reason="depends on the keys that torch saves")

# For each rule of version 0.1: the weights and checkpoint after three steps, some gradients, and the next weights.
RELEASED = torch.load(Path(__file__).with_name("checkpoints-0.1.pt"), weights_only=True)


def layer():
    torch.manual_seed(0)
    return nn.Linear(3, 4, bias=False, dtype=torch.float64)


def descend(optimizer, steps):
    for step in steps:
        for p in optimizer.param_groups[0]["params"]:
            p.grad = torch.sin(step + torch.arange(p.numel())).view_as(p).to(p)
        optimizer.step()
        optimizer.zero_grad()
    return optimizer


@pytest.mark.parametrize("name", RELEASED)
def test_a_checkpoint_of_the_first_release_resumes(name):
    case = RELEASED[name]
    parameters = [nn.Parameter(weights.clone()) for weights in case["weights"]]
    if name == "scheduled":
        groups = [{"params": parameters[:1]}, {"params": parameters[1:], "lr": 1}]
        optimizer = ours.SGD(groups, ds.schedules.cosine(0.1, 10))
    else:
        optimizer = ours.Optimizer(parameters, RULES.get(name, ds.AdamW)())
    optimizer.load_state_dict(case["checkpoint"])
    for p, gradient in zip(parameters, case["gradients"], strict=True):
        p.grad = gradient
    optimizer.step()
    assert_close(parameters, case["next"], rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("named", [True, pytest.param(False, marks=needs_new_torch)], ids=["ours", "distributed"])
def test_every_other_rules_checkpoint_is_refused(named):
    optimizers = {name: descend(ours.Optimizer(layer(), kind()), [1]) for name, kind in RULES.items()}
    accepted = set()
    for source, target in itertools.permutations(optimizers, 2):
        checkpoint = optimizers[source].state_dict()
        try:
            ours.Optimizer(layer(), RULES[target]()).load_state_dict(checkpoint if named else without_names(checkpoint))
            accepted.add((source, target))
        except ValueError:
            pass
    assert accepted == {("adam", "adamw")}


def without_names(checkpoint):
    return {key: checkpoint[key] for key in ("state", "param_groups")}


def test_adamw_stays_decoupled_after_loading_a_checkpoint_of_adam():
    adam = descend(torch.optim.Adam(layer().parameters(), weight_decay=0.5), [1])
    results = []
    for library in (ours, torch.optim):
        optimizer = library.AdamW((model := layer()).parameters())
        optimizer.load_state_dict(copy.deepcopy(adam.state_dict()))
        descend(optimizer, range(9))
        results.append(model.weight)
    assert_close(*results)


def test_a_setting_that_only_we_have_comes_from_the_checkpoint():
    for saved in (True, False):
        optimizer = ours.Adam(layer(), bias_correction=not saved)
        optimizer.load_state_dict(ours.Adam(layer(), bias_correction=saved).state_dict())
        assert optimizer.param_groups[0]["bias_correction"] is saved


@pytest.mark.parametrize("saved", [None, 0.9])
def test_an_average_is_neither_dropped_nor_made_up(saved):
    checkpoint = descend(ours.Adam(layer(), average=saved), [1]).state_dict()
    with pytest.raises(ValueError, match="average"):
        ours.Adam(layer(), average=None if saved else 0.9).load_state_dict(checkpoint)


def test_train_and_eval_swap_the_average_in_and_out():
    """Here z falls by 0.1 a step, x is the mean of -0.1 ... -1.0, and y is 0.9 x + 0.1 z."""
    optimizer = ours.ScheduleFreeAdamW([p := nn.Parameter(torch.zeros(1, dtype=torch.float64))], lr=0.1)
    optimizer.eval()  # before the first step this changes nothing, so nothing need undo it
    p.grad = torch.ones_like(p)
    for _ in range(10):
        optimizer.step()
    optimizer.eval(), optimizer.eval()
    assert p.item() == pytest.approx(-0.55)
    with pytest.raises(RuntimeError, match=r"train\(\)"):
        optimizer.step()
    optimizer.train(), optimizer.train()
    assert p.item() == pytest.approx(-0.595)


AVERAGING = [ours.ScheduleFreeAdamW, lambda model: ours.SGD(model, average=0.5)]


@pytest.mark.parametrize("make", AVERAGING)
def test_a_checkpoint_taken_while_evaluating_resumes_exactly(make):
    first = descend(make(model := layer()), range(5))
    with first.evaluating():
        resumed, checkpoint, clone = map(copy.deepcopy, (model, first.state_dict(), first))
    second = make(resumed)
    second.load_state_dict(checkpoint)
    for optimizer in (first, second, clone):
        optimizer.train()
        descend(optimizer, range(3)).eval()
        assert torch.equal(optimizer.param_groups[0]["params"][0], model.weight)


def through_a_distributed_checkpoint(source, target, folder, flat=False):
    """Each is a model and its optimizer."""
    options = StateDictOptions(flatten_optimizer_state_dict=flat)
    distributed.save(get_optimizer_state_dict(*source, options=options), checkpoint_id=folder)
    state = get_optimizer_state_dict(*target, options=options)
    distributed.load(state, checkpoint_id=folder)
    set_optimizer_state_dict(*target, state, options=options)
    target[0].load_state_dict(source[0].state_dict())


@pytest.mark.parametrize("libraries", [(torch.optim, ours), (ours, torch.optim)], ids=["from torch", "to torch"])
@pytest.mark.parametrize("flat", [False, pytest.param(True, marks=needs_new_torch)])
@pytest.mark.parametrize("name", ["SGD", "Adagrad", "RMSprop", "Adam", "AdamW", "Adamax", "NAdam", "RAdam"])
def test_a_distributed_checkpoint_crosses_over(name, flat, libraries, tmp_path):
    settings = {"momentum": 0.9} if name == "SGD" else {}
    source, target = (
        (model := layer(), getattr(library, name)(model.parameters(), **settings)) for library in libraries
    )
    descend(source[1], range(3))
    through_a_distributed_checkpoint(source, target, tmp_path, flat)
    descend(source[1], range(3)), descend(target[1], range(3))
    assert_close(target[0].weight, source[0].weight)


def test_the_dummy_steps_of_a_distributed_checkpoint_do_not_count(rule_class, tmp_path):
    rule = rule_class(lr=ds.schedules.exponential(0.1, 0.5))
    direct, source, target = ((model := layer(), ours.Optimizer(model.parameters(), rule)) for _ in range(3))
    descend(direct[1], range(4))
    for step in range(2):
        get_optimizer_state_dict(*source)
        descend(source[1], [step])
    through_a_distributed_checkpoint(source, target, tmp_path)
    descend(target[1], [2, 3])
    assert torch.equal(target[0].weight, direct[0].weight)


def test_a_real_step_at_a_rate_of_zero_counts():
    optimizer = descend(ours.Adam(model := layer(), lr=0), [1])
    assert optimizer.state[model.weight]["step"] == 1


def test_a_distributed_checkpoint_taken_while_evaluating_is_never_resumed_from_the_average(tmp_path):
    source, target = ((model := layer(), ours.ScheduleFreeAdamW(model.parameters())) for _ in range(2))
    descend(source[1], range(5)).eval()
    with pytest.raises(ValueError, match=r"saved while evaluating.*eval\(\)"):
        through_a_distributed_checkpoint(source, target, tmp_path)
    target[1].eval()
    through_a_distributed_checkpoint(source, target, tmp_path)
    source[1].train(), target[1].train()
    assert torch.equal(target[0].weight, source[0].weight)


def test_a_checkpoint_is_a_copy_when_another_thread_makes_the_steps():
    optimizer = ours.Adam(layer())

    def step():
        (thread := threading.Thread(target=descend, args=(optimizer, [1]))).start()
        thread.join()

    step()
    checkpoint = optimizer.state_dict()
    before = copy.deepcopy(checkpoint["state"])
    step()
    assert_close(checkpoint["state"], before, rtol=0, atol=0)


@pytest.mark.parametrize("dtypes", [[torch.float32], [torch.complex64, torch.float32]], ids=["one call", "two"])
def test_ctrl_c_in_a_step_leaves_every_count_alike(dtypes, monkeypatch):
    parameters = [nn.Parameter(torch.ones(2, dtype=dtype)) for dtype in dtypes]
    optimizer = descend(ours.Adam(parameters, lr=lambda n: 0.1 / (1 + n)), [1])
    first = optimizer._plan._batches[0][0]
    assert isinstance(first, TensorBatch) == (len(dtypes) == 2)
    run = first.run
    monkeypatch.setattr(first, "run", lambda *arguments: (run(*arguments), signal.raise_signal(signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt):
        descend(optimizer, [1])
    checkpoint = optimizer.state_dict()
    assert {float(state["step"]) for state in checkpoint["state"].values()} == {2}
    assert checkpoint["param_groups"][0]["updates"] == 2


def test_a_rule_that_draws_noise_resumes_with_the_noise_that_it_would_have_had():
    class Langevin(ds.Rule):
        def update(self, w, g, state, lr, t):
            return w - lr * g + ds.noise(w)

    model = layer()
    optimizer = descend(ours.Optimizer(model, Langevin(), seed=None), range(2))
    resumed = ours.Optimizer(twin := copy.deepcopy(model), Langevin(), seed=None)
    resumed.load_state_dict(optimizer.state_dict())
    descend(optimizer, range(2, 4)), descend(resumed, range(2, 4))
    assert torch.equal(model.weight, twin.weight)


def test_an_average_with_another_decay_is_refused():
    checkpoint = descend(ours.Adam(layer(), average=0.9), range(2)).state_dict()
    with pytest.raises(ValueError, match=r"saved with average=0\.9, but the optimizer has average=0\.5"):
        ours.Adam(layer(), average=0.5).load_state_dict(checkpoint)


@pytest.mark.parametrize("wrapper", ["module", "_orig_mod"])
def test_a_checkpoint_of_a_parallel_or_compiled_model_loads_into_the_bare_one(wrapper):
    checkpoint = descend(ours.Adam(nn.ModuleDict({wrapper: layer()})), range(2)).state_dict()
    (bare := ours.Adam(model := layer())).load_state_dict(checkpoint)
    assert bare.state[model.weight]["step"] == 2
