"""Whatever an optimizer is given takes effect, or is refused by name."""

import copy
import io

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from torch import nn
from torch.optim import lr_scheduler
from torch.testing import assert_close

import downslope as ds
import downslope.torch as ours


class Plain(ds.Rule):
    lr: float = 0.1

    def update(self, w, g, state, lr, t):
        return w - lr * g


def ones(*shape):
    return nn.Parameter(torch.ones(shape or 1, dtype=torch.float64))


def descend(optimizer, gradients, scheduler=None):
    for gradient in gradients:
        for group in optimizer.param_groups:
            for p in group["params"]:
                p.grad = torch.zeros_like(p) + gradient
        optimizer.step()
        if scheduler:
            scheduler.step()


def through_a_file(checkpoint):
    torch.save(checkpoint, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("options", [{"clip_norm": 0.5}, {"clip_value": 0.1}, {"average": 0.8, "clip_norm": 1e30}])
@pytest.mark.parametrize("size", [1.0, 1e20])
@pytest.mark.parametrize("rule", [ds.SGD(), ds.Momentum(average=True)], ids=["sgd", "momentum"])
def test_options_act_as_on_arrays(rule, options, size, device):
    parameters = [nn.Parameter(torch.randn(shape, device=device)) for shape in [(4, 3), (5,)]]
    arrays = [p.numpy(force=True).copy() for p in parameters]
    mine = ours.Optimizer(parameters, rule, lr=0.5, **options)
    theirs = ds.Optimizer(arrays, rule.replace(lr=0.5), **options)
    for _ in range(4):
        for p in parameters:
            p.grad = size * torch.randn_like(p)
        theirs.step([p.grad.numpy(force=True) for p in parameters])
        mine.step()
    mine.eval(), theirs.eval()
    assert_close([p.numpy(force=True) for p in parameters], arrays, rtol=1e-4, atol=1e-6)
    assert mine.state_bytes == theirs.state_bytes


def test_the_norm_is_over_all_kinds_of_tensor():
    parameters = [ones(), nn.Parameter(torch.ones(1, dtype=torch.complex64)), nn.Parameter(torch.ones(4)[::2])]
    for p, gradient in zip(parameters, ([2.0], [2 + 4j], [0.0, 1.0]), strict=True):
        p.grad = torch.tensor(gradient, dtype=p.dtype)
    ours.SGD(parameters, lr=1, clip_norm=2.5).step()
    assert [p.tolist() for p in parameters] == [[0], [-2j], [1, 0.5]]


def test_a_rules_own_setting_comes_before_an_option_of_its_name():
    assert ours.Momentum([ones()], average=True).rule.average is True


def test_settings_may_come_from_hydra():
    config = OmegaConf.create({"lr": 0.01, "betas": [0.8, 0.95]})
    makers = [
        lambda p: torch.optim.AdamW([p], **config),
        lambda p: ours.AdamW([p], **config),
        lambda p: ours.AdamW([{"params": [p], **config}]),
        lambda p: ours.Optimizer([p], ds.AdamW(**config)),
    ]
    expected, *results = parameters = [ones() for _ in makers]
    for make, p in zip(makers, parameters, strict=True):
        descend(optimizer := make(p), [1.0, -2.0, 0.5])
        if p is not expected:
            through_a_file(optimizer.state_dict())
    assert_close(results, [expected] * 3)


@pytest.mark.parametrize(
    ("rule", "key", "value"),
    [
        (Plain(), "weight_decay", 0.5),
        (ds.Muon(), "use_muon", False),
        (ds.Adam(), "momentum", 0.9),
        (ds.SGD(), "betas", (0.9, 0.99)),
        (ds.Adam(), "weight_decy", 0.1),
        (ds.Adam(), "learning_rate", 0.1),
        (ds.Adam(), "LR", 0.1),
        (ds.Adam(), "clip_norm", 1.0),
    ],
)
def test_a_key_that_would_be_ignored_is_refused_whenever_it_comes(rule, key, value):
    with pytest.raises(ValueError, match=key):
        ours.Optimizer([{"params": [ones()], key: value}], rule)
    descend(optimizer := ours.Optimizer([ones()], rule), [1.0])
    optimizer.param_groups[0][key] = value
    with pytest.raises(ValueError, match=key):
        optimizer.step()


def test_frameworks_may_keep_notes_in_a_group():
    notes = {"name": "decay", "lr_scale": 1.0, "wd_mult": 1.0, "initial_lr": 0.1, "swa_lr": 0.1, "weight_decay": 0.0}
    descend(ours.Optimizer([{"params": [p := ones()], **notes}], Plain()), [1.0])
    assert p.item() == 0.9


@pytest.mark.parametrize("rule", [ds.AdamW(lr=0.02), "adamw"])
def test_a_group_may_name_another_rule(rule):
    def make():
        groups = [{"params": [ones(6, 4)]}, {"params": [ones(6, 4)], "rule": rule, "betas": (0.5, 0.6)}]
        return ours.Optimizer(groups, ds.Muon(lr=0.02))

    gradients, mine, resumed = torch.randn(4, 6, 4), make(), make()
    descend(torch.optim.AdamW([expected := ones(6, 4)], lr=0.02, betas=(0.5, 0.6)), gradients)
    descend(mine, gradients[:2])
    resumed.load_state_dict(through_a_file(mine.state_dict()))
    (p,) = resumed.param_groups[1]["params"]
    p.data.copy_(mine.param_groups[1]["params"][0])
    descend(resumed, gradients[2:])
    assert_close(p, expected)
    descend(resumed, gradients, lr_scheduler.OneCycleLR(resumed, 0.1, total_steps=9))  # sets "momentum" in both
    with pytest.raises(ValueError, match="adamw"):
        ours.Muon([{"params": [ones(6, 4)]}, {"params": [ones(6, 4)]}]).load_state_dict(mine.state_dict())


def test_a_group_may_have_a_schedule_of_its_own():
    a, b = ones(), ones()
    optimizer = ours.SGD([{"params": [a]}, {"params": [b], "lr": lambda n: 10.0**n}], lr=1)
    descend(optimizer, [1.0])
    optimizer.load_state_dict(through_a_file(optimizer.state_dict()))
    descend(optimizer, [1.0, 1.0])
    assert (a.item(), b.item()) == (-2, -110)


def test_a_schedule_survives_a_constant_scheduler():
    schedule = ds.schedules.cosine(3e-3, 20, warmup=5)
    optimizer = ours.Optimizer([p := ones()], ds.SGD(), lr=schedule)
    descend(optimizer, [1.0] * 20, lr_scheduler.LambdaLR(optimizer, lambda _: 1.0))
    assert 1 - p.item() == pytest.approx(sum(map(schedule, range(20))))


@pytest.mark.parametrize(
    "scheduler",
    [
        lambda o: lr_scheduler.LambdaLR(o, lambda n: n / 10),
        lambda o: lr_scheduler.ExponentialLR(o, 0.9),
        lambda o: o.param_groups[0].update(lr=7.0),
    ],
)
def test_a_second_schedule_is_refused(scheduler):
    optimizer = ours.SGD([ones()], lr=ds.schedules.cosine(3e-3, 20, warmup=5))
    with pytest.raises(ValueError, match="follows its rule's schedule"):
        descend(optimizer, [1.0] * 2, scheduler(optimizer))


class Language(nn.Module):
    def __init__(self, head, tied):
        super().__init__()
        self.table, self.pos_embed = nn.Embedding(9, 4), nn.Parameter(torch.zeros(5, 4))
        self.add_module(head, nn.Linear(4, 9))
        self.blocks = nn.ModuleList([nn.ModuleDict({"head": nn.Linear(4, 4), "norm": nn.LayerNorm(4)})])
        if tied:
            self.get_submodule(head).weight = self.table.weight


@pytest.mark.parametrize(
    ("model", "hidden"),
    [
        (nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 4), nn.Linear(4, 2), nn.LayerNorm(2)), {"0.weight", "1.weight"}),
        (nn.Sequential(nn.Conv2d(2, 4, 3), nn.Flatten(), nn.Linear(4, 4), nn.Linear(4, 2)), {"0.weight", "2.weight"}),
        (nn.Sequential(nn.Linear(1, 4), nn.Linear(4, 1), nn.LayerNorm((3, 2))), {"0.weight"}),
        (nn.Sequential(nn.Linear(4, 2), nn.ParameterDict({"gain": torch.ones(1, 2, 1, 1)})), set()),
        (nn.ModuleDict({"pre_classifier": nn.Linear(4, 4), "classifier": nn.Linear(4, 2)}), {"pre_classifier.weight"}),
        (Language("lm_head", tied=False), {"blocks.0.head.weight"}),
        (Language("classifier", tied=True), {"blocks.0.head.weight"}),
    ],
)
def test_given_a_module_only_hidden_layers_are_treated_as_matrices(model, hidden):
    twin = copy.deepcopy(model)
    mine, adamw = ours.Muon(model, lr=0.1), torch.optim.AdamW(twin.parameters(), lr=0.1, weight_decay=0.1)
    pairs = {name: (p, twin.get_parameter(name)) for name, p in model.named_parameters()}
    for _ in range(2):
        for p, q in pairs.values():
            p.grad = q.grad = torch.randn_like(p)
        mine.step(), adamw.step()
        mine.load_state_dict(through_a_file(mine.state_dict()))
    assert {name for name, (p, q) in pairs.items() if not np.allclose(p.data, q.data, atol=1e-5)} == hidden


def test_a_module_may_be_lazy_and_may_gain_a_group():
    model, extra = nn.Sequential(nn.LazyLinear(4), nn.LazyLinear(2)), ones()
    optimizer = ours.Muon(model)
    optimizer.add_param_group({"params": extra})
    model(torch.ones(3))
    descend(optimizer, [1.0])
    as_matrices = [p for p, state in optimizer.state.items() if "momentum_buffer" in state]
    assert as_matrices == [model[0].weight]
    assert extra.item() < 1


@pytest.mark.parametrize(
    ("main", "other"), [(ds.AdamW(), ds.Lion()), (ds.AdamW(), ds.Nesterov()), (ds.Nesterov(), ds.Adam())]
)
def test_one_cycle_schedules_a_group_that_names_another_rule(main, other):
    p, q = ones(), ones()
    mixed = ours.Optimizer([{"params": [ones()]}, {"params": [p], "rule": other}], main)
    alone = ours.Optimizer([q], other)
    for optimizer, cycled in ((mixed, True), (alone, isinstance(other, ds.Lion))):
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=8, cycle_momentum=cycled)
        for gradient in (1.0, -0.2, 0.5, -2.0):
            p.grad = q.grad = torch.full_like(p, gradient)
            optimizer.step(), scheduler.step()
        optimizer.load_state_dict(through_a_file(optimizer.state_dict()))
    assert p.item() == q.item() != 1


def test_a_schedule_from_zero_tells_a_constant_scheduler_from_one_that_changes_the_rate():
    def final_weight(factor):
        optimizer = ours.SGD([p := ones()], lambda step: step / 8)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
        for _ in range(3):
            descend(optimizer, [1.0]), scheduler.step()
        return p.item()

    assert final_weight(lambda step: 1) == 1 - 3 / 8
    for factor in (lambda step: 1 - step / 10, lambda step: step / 10):
        with pytest.raises(ValueError, match="Keep one"):
            final_weight(factor)
