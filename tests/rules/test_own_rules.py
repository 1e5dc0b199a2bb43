"""A user's rule works wherever it is written, and one that cannot be compiled says where."""

import linecache
import re
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import downslope as ds

SOURCE = """\
import numpy as np
import downslope as ds

class Mine(ds.Rule):
    lr: float = 0.01
    beta: float = 0.9
    slots = ("m",)

    def update(self, w, g, state, lr, t):
        state.m = self.beta * state.m + (1 - self.beta) * g
        return w - lr * state.m
"""
LAST_LINE = "return w - lr * state.m"


def executed(source, name="<string>"):
    namespace = {"__name__": "__main__"}
    exec(compile(source, name, "exec"), namespace)
    return namespace["Mine"]


@pytest.fixture
def cell(monkeypatch):
    """Run source as IPython does: under a name that is no file, with its lines in `linecache`."""

    def run(source, name="<ipython-input-3-5f1c>"):
        monkeypatch.setitem(linecache.cache, name, (len(source), None, source.splitlines(True), name))
        return executed(source, name)

    return run


def end_point(rule):
    return ds.minimize(lambda x: x**3, np.linspace(1, 2, 20), rule, 30).x


def assert_is_momentum(rule, lr=0.01):
    np.testing.assert_allclose(end_point(rule), end_point(ds.Momentum(lr, average=True)), rtol=1e-13)


def test_from_exec():
    assert_is_momentum(executed(SOURCE)())


def test_in_a_script(tmp_path):
    script = tmp_path / "mine.py"
    script.write_text(SOURCE + "print(ds.minimize(lambda x: x, 1.0, Mine(lr=0.5, beta=0.5), 2).x)")
    printed = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stdout
    assert float(printed) == 1 - 0.5 * 0.5 - 0.5 * (0.25 + 0.5 * 0.75)


def test_a_cell_that_is_edited_and_run_again_gets_its_new_arithmetic(cell):
    first, second = cell(SOURCE), cell(SOURCE.replace("w - lr *", "w - lr / 2 *"))
    assert_is_momentum(first())
    assert_is_momentum(second(), lr=0.005)


def test_helpers_and_globals_are_read_afresh_for_each_optimizer():
    kind = executed(SOURCE.replace("lr * state.m", "stride(lr) * state.m") + "stride = lambda lr: lr * BOOST")
    for boost in (1, 2):
        kind.update.__globals__["BOOST"] = boost
        assert_is_momentum(kind(), lr=0.01 * boost)


def test_in_place_style():
    source = SOURCE.partition("        state.m =")[0] + textwrap.indent(
        "m = state.m\nm *= self.beta\nm += (1 - self.beta) * g\nw -= lr * m\nreturn w", " " * 8
    )
    assert_is_momentum(executed(source)())


def test_a_view_can_be_changed_in_place_if_its_array_is_not_read_again():
    line = "flat = w.ravel(); flat -= lr * state.m.ravel(); return flat.reshape(w.shape)"
    assert_is_momentum(executed(SOURCE.replace(LAST_LINE, line))())


def test_postponed_annotations():
    kind = executed("from __future__ import annotations\n" + SOURCE)
    assert_is_momentum(kind())
    with pytest.raises(ValueError, match="lr must be"):
        kind(lr=-1)


def test_takes_a_schedule_and_trains_a_network_like_ours():
    X = np.random.default_rng(0).normal(size=(50, 3))
    rate = ds.schedules.cosine(0.5, 20)
    losses = [
        ds.train(ds.Network([3, 8, 2], dtype="float64"), X, (X[:, 0] > 0).astype(int), rule, 5, 16).loss
        for rule in (executed(SOURCE)(lr=rate), ds.Momentum(rate, average=True))
    ]
    np.testing.assert_allclose(*losses, rtol=1e-12)


def test_a_subclass_can_build_on_a_built_in_rule():
    class Doubled(ds.Momentum):
        def update(self, w, g, state, lr, t):
            return super().update(w, g, state, 2 * lr, t)

    assert_is_momentum(Doubled(0.005, average=True))


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("return w - lr * g if g > 0 else w", "np.where"),
        ("return w - lr * min(t, 10) * g", "np.minimum"),
        ("return w - lr * __import__('math').sqrt(t) * g", "np.sqrt"),
        ("return w - lr * np.median(g)", "np.median is not available"),
        ("return w - lr * np.asarray(g)", "hold no data"),
        ("return w - lr * np.arange(20) * g", "only numbers"),
        ("return w - lr * np.random.normal(size=w.shape)", "ds.noise"),
        ("return w - lr * np.sum(g, dtype=float)", "np.sum takes no argument 'dtype'"),
        ("return w - lr * np.sqrt(g, where=g > 0)", "np.sqrt takes no argument 'where'"),
        ("return w - lr * np.sum(g, axis=1)", "axis 1 is out of bounds"),
        ("return w - lr * g.reshape(3, -1)", "cannot reshape array of size 20"),
        ("return w - lr * g * np.ones(3)", "cannot be broadcast"),
        ("return w - lr * np.linalg.eigh(g)[0]", "np.linalg.eigh needs a square matrix"),
        ("return w - lr * np.linalg.svd(g)[0]", "np.linalg.svd is not available"),
        ("return w - lr * np.linalg.norm(np.outer(g, g), 2)", "ord=2 is not available"),
        ("return w - lr * sum(x for x in g)", "indexed"),
        ("return w - lr * g[0]", "indexed"),
        ("return w - lr * g[g > 0]", "indexed"),
        ("w[g > 0] = 0", "indexed"),
        ("half = g.T; half /= 2; return w - lr * g", "a view of the same memory"),
        ("row = g[None]; g /= 2; return w - lr * row.ravel()", "a view of the same memory"),
        ("return w - lr * g.cumsum()", "cumsum is not available"),
        ("return w - lr * state.v", "slots"),
        ("return w - lr * gradient", "gradient"),
    ],
)
def test_the_error_points_at_the_line(cell, line, advice):
    with pytest.raises(ds.RuleError, match=advice) as error:
        end_point(cell(SOURCE.replace(LAST_LINE, line))())
    assert f"<ipython-input-3-5f1c>, line 11: {line}" in str(error.value)
    assert not re.search("Symbol|lambda|downslope", str(error.value))


@pytest.mark.parametrize(
    ("old", "new", "advice"),
    [
        (LAST_LINE, "w -= lr * state.m", "must return the new weights"),
        (LAST_LINE, "state.v = g; return w", "state.v is assigned, but is not named"),
        (LAST_LINE, "return w - np.random.normal() * g", "differs from call to call"),
        (LAST_LINE, "m = state.m.ravel(); m /= 2; return w - m", "a view of the same memory"),
        ("state.m =", "m =", "state.m is read but never assigned"),
        ("slots =", "scalars =", "does not fit"),
        ("self.beta * state.m + (1 - self.beta) * g", "np.expand_dims(state.m, 0)", "changes its shape"),
    ],
)
def test_a_fault_of_the_whole_update_points_at_its_first_line(cell, old, new, advice):
    with pytest.raises(ds.RuleError, match=advice) as error:
        end_point(cell(SOURCE.replace(old, new))())
    assert "line 9: def update(self, w, g, state, lr, t):" in str(error.value)


def test_a_slot_name_without_its_comma_is_refused():
    with pytest.raises(TypeError, match="tuples of names"):
        executed(SOURCE.replace('("m",)', '("m")'))


def test_a_default_without_an_annotation_is_refused():
    with pytest.raises(TypeError, match=r"Mine\.lr needs an annotation"):
        executed(SOURCE.replace("lr: float", "lr"))
