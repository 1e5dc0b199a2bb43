import numpy as np
import pytest

from downslope.comparison.fingerprint import fingerprint

SCRIPT = """
import functools, threading, numpy as np, torch
WIDTH, LOCK, NAMES = 8, threading.Lock(), {"a", "b", "c"}
DATA = torch.utils.data.TensorDataset(torch.arange(6.0))
UNUSED = 1

class Net(torch.nn.Module):
    def forward(self, x):
        return x.relu()

@functools.cache
def helper(scale=2):
    return [np.tanh(scale) for _ in NAMES]

def experiment(trial):
    with LOCK:
        return Net(), WIDTH, DATA, helper() * 3
"""


def digest(script):
    names = {"__name__": "notebook"}
    exec(script, names)
    return fingerprint(names["experiment"])


@pytest.mark.parametrize(
    ("old", "new"),
    [("8,", "9,"), ("6.0", "7.0"), ("relu", "tanh"), ("scale=2", "scale=3"), ("np.tanh", "np.sin"), ("* 3", "* 4")],
)
def test_an_edit_to_anything_that_the_function_uses_changes_it(old, new):
    assert digest(SCRIPT.replace(old, new)) != digest(SCRIPT)


def test_comments_and_unused_code_do_not():
    assert digest("# Moves every line.\n" + SCRIPT.replace("UNUSED = 1", "UNUSED = 2")) == digest(SCRIPT)


def test_a_closure_and_a_rules_arithmetic_count():
    def over(data):
        return lambda trial: data.sum()

    assert fingerprint(over(np.ones(3))) == fingerprint(over(np.ones(3))) != fingerprint(over(np.zeros(3)))


def test_it_is_the_same_in_every_process_until_an_imported_file_changes(run_python, tmp_path):
    def in_a_process(depth, hash_seed):
        (tmp_path / "layers.py").write_text(f"DEPTH, KINDS = {depth}, {{'x', 'y', 'z'}}")
        (tmp_path / "model.py").write_text("import layers")
        script = """
            from downslope.comparison.fingerprint import fingerprint

            def experiment(trial):
                from model import layers
                return layers.DEPTH

            print(fingerprint(experiment))
        """
        return run_python(script, PYTHONHASHSEED=hash_seed, PYTHONDONTWRITEBYTECODE="1").stdout

    assert in_a_process(2, "1") == in_a_process(2, "2") != in_a_process(3, "1")
