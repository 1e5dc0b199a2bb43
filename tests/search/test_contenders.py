import pytest

import downslope as ds
from downslope.search.contenders import Contender, field
from downslope.search.plan import plan_for
from downslope.search.tuning import Point


def test_labels_say_what_sets_contenders_apart():
    assert list(field(["Adam", ds.Momentum(), ds.Momentum(average=True)])) == [
        "adam",
        "momentum(average=False)",
        "momentum(average=True)",
    ]
    assert list(field("sgd", ["constant"], [1, "full"])) == ["sgd + constant + batch 1", "sgd + constant + full batch"]


def test_only_the_rate_and_the_decay_are_searched():
    rule = ds.Adam(lr=0.5, betas=(0.5, 0.6), eps=1e-3, amsgrad=True)
    setting = Contender(rule).setting_at(Point(1, 2), rows=4000, epochs=10, batches=10)
    assert setting.rule == rule.replace(lr=0.03, weight_decay=1e-3)
    assert Contender(rule).setting_at(None, rows=4000, epochs=10, batches=10).rule == rule


def test_a_users_schedule_keeps_its_shape():
    given = ds.schedules.per_epoch(ds.schedules.exponential(0.5, 0.5))
    setting = Contender(ds.SGD(lr=given)).setting_at(Point(0, 0), rows=4000, epochs=4, batches=10)
    lr = ds.schedules.with_epoch_length(setting.rule.lr, 10)
    assert [lr(0), lr(10), lr(39)] == pytest.approx([setting.lr, setting.lr / 2, setting.lr / 8])


def test_a_rule_without_weight_decay_is_given_a_penalty_instead():
    class Plain(ds.Rule):
        lr: float = 0.01

    assert Contender(Plain()).setting_at(Point(0, 2), rows=4000, epochs=10, batches=10).l2 == 1e-3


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
    ],
)
def test_a_bad_field_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        field(**arguments)


def test_a_larger_budget_buys_more_rows_and_more_repeats():
    small, large = (plan_for(budget, 10**6, 50, 1, field().values()) for budget in (20, 2000))
    assert small.rows < large.rows < 10**6 and small.repeats < large.repeats
