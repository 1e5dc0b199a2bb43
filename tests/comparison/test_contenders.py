import pytest

import downslope as ds
from downslope.comparison.contenders import Contender, field

RUN = {"steps": 100, "penalty": 1 / 4000, "epoch": 10}


def test_labels_say_what_sets_contenders_apart():
    assert list(field(["Adam", ds.Momentum(), ds.Momentum(average=True)])) == [
        "adam",
        "momentum(average=False)",
        "momentum(average=True)",
    ]
    assert list(field("sgd", ["constant"], [1, "full"])) == ["sgd + constant + batch 1", "sgd + constant + full batch"]


def test_only_the_rate_and_the_decay_are_searched():
    rule = ds.Adam(lr=0.5, betas=(0.5, 0.6), eps=1e-3, amsgrad=True)
    assert Contender(rule).setting_at((1, 2), **RUN).rule == rule.replace(lr=0.03, weight_decay=1.25e-3)
    assert Contender(rule).setting_at(None, **RUN).rule == rule


def test_a_users_schedule_keeps_its_shape():
    given = ds.schedules.per_epoch(ds.schedules.exponential(0.5, 0.5))
    setting = Contender(ds.SGD(lr=given)).setting_at((0, 0), **RUN)
    lr = ds.schedules.with_epoch_length(setting.rule.lr, 10)
    assert [lr(0), lr(10), lr(39)] == pytest.approx([setting.lr, setting.lr / 2, setting.lr / 8])


def test_a_short_run_goes_through_the_whole_of_a_users_schedule():
    given = ds.schedules.cosine(0.01, 100, warmup=30)
    short = Contender(ds.SGD(lr=given)).setting_at(None, 20, 0, full=100).rule.lr
    assert [short(step) for step in range(20)] == [given(step) for step in range(0, 100, 5)]


def test_a_rule_without_weight_decay_is_given_a_penalty_where_there_is_one():
    class Plain(ds.Rule):
        lr: float = 0.01

    assert field([Plain()])["plain"].setting_at((0, 1), **RUN).l2 == 1 / 4000
    assert [axis.name for axis in field([Plain()], has_l2=False)["plain"].axes] == ["lr"]


def test_other_settings_are_opened_for_those_that_have_them():
    contenders = field(
        ["adam", "momentum"], search={"betas[1]": (0.9, 0.999), "eps": (1e-10, 1e-2), "momentum": (0, 0.99)}
    )
    adam = contenders["adam"].setting_at((0, 0, 0.5, 0.25), **RUN).rule
    assert (adam.betas, adam.eps) == ((0.9, 0.99), 1e-8)
    assert contenders["momentum"].setting_at((0, 0, 0.5), **RUN).rule.momentum == 0.9


def test_what_is_not_searched_stays_as_given():
    rule = ds.AdamW(lr=0.02, weight_decay=0.3)
    assert field([rule], search=["lr"])["adamw"].setting_at((1,), **RUN).rule.weight_decay == 0.3
    assert field([rule], search=["weight_decay"])["adamw"].setting_at((0,), **RUN).rule == rule.replace(weight_decay=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"optimizers": ["adma"]}, "no optimizer 'adma'"),
        ({"optimizers": ["adam", ds.Adam()]}, "twice"),
        ({"optimizers": [ds.Adam]}, r"such as Adam\(\)"),
        ({"optimizers": []}, "nothing to compare"),
        ({"schedule_names": ["wavy"]}, "no schedule 'wavy'"),
        ({"optimizers": ["schedulefreeadamw"], "schedule_names": ["linear"]}, "its own rate"),
        ({"batch_sizes": [0]}, "batch size"),
        ({"search": ["momentum"]}, "Give momentum one"),
        ({"search": {"momentun": (0, 1)}}, "No contender has a setting 'momentun'"),
        ({"search": {"betas": (0.5, 0.9)}}, r"betas\[0\]"),
        ({"search": {"eps": (1, 0)}}, "must rise"),
        ({"search": {"betas[2]": (0, 1)}}, r"no betas\[2\]"),
        ({"search": {"eps": 0.1}}, "a range"),
    ],
)
def test_a_bad_field_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        field(**arguments)
