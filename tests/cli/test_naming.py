import fractions
import sys

import pytest

import downslope as ds
from downslope.cli import naming

RULES_FILE = """
import downslope as ds
from beside_the_rules import RATE

class Slow(ds.SGD):
    lr: float = RATE

ready = ds.Adam(lr=0.5)
"""


@pytest.mark.parametrize(
    ("text", "label", "rule"),
    [
        ("Adam", "adam", ds.Adam(lr=ds.Adam().typical_lr)),
        (" adam = 0.1 ", "adam = 0.1", ds.Adam(lr=0.1)),
        ("adam(lr=0.1, betas=(0.8, 0.95))", "adam(lr=0.1, betas=(0.8, 0.95))", ds.Adam(lr=0.1, betas=(0.8, 0.95))),
        ("adam(eps=1e-6)=0.1", "adam(eps=1e-6)=0.1", ds.Adam(lr=0.1, eps=1e-6)),
        ("downslope:Lion(lr=2)", "lion(lr=2)", ds.Lion(lr=2)),
        ("downslope.rules.Lion", "lion", ds.Lion()),
    ],
)
def test_every_way_to_name_a_rule(text, label, rule):
    mention = naming.read(text)
    assert (mention.label, mention.rule()) == (label, rule)


def test_a_file_runs_once_and_can_import_its_neighbours(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    folder = tmp_path / "work (copy)"
    folder.mkdir()
    (folder / "beside_the_rules.py").write_text("RATE = 0.25")
    (folder / "mine.py").write_text(RULES_FILE)
    slow = naming.read(f"{folder}/mine.py:Slow(momentum=0.5)").rule()
    assert (slow.lr, slow.momentum) == (0.25, 0.5)
    assert type(slow) is naming.load(f"{folder}/mine.py:Slow")
    assert naming.read(f"{folder}/mine.py:ready").rule() == ds.Adam(lr=0.5)


def test_what_is_named_need_not_be_a_rule():
    mention = naming.read("fractions.Fraction(numerator=3)")
    assert (mention.found, mention.settings) == (fractions.Fraction, {"numerator": 3})


def test_lists_split_only_outside_brackets():
    assert naming.items(None, None, ("sgd, adam(betas=(0.8, 0.9))", "lion=1")) == [
        "sgd",
        "adam(betas=(0.8, 0.9))",
        "lion=1",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("adam(eps=1", "Cannot read 'adam"),
        ("adam(eps=x)", "Cannot read the settings"),
        ("adam(**{})", "Cannot read the settings"),
        ("adam(lr=1)=2", "rate twice"),
        ("mine.py", "Say what to take from mine.py"),
        ("json:absent", "json has nothing named absent"),
    ],
)
def test_bad_text_is_explained(text, message):
    with pytest.raises(ValueError, match=message):
        naming.read(text).rule()
