import platform
import re

import numpy as np
import pytest

SCRIPT = """
    import kernel
    from downslope.kernels.runtime.compiling import entry_point
    print(entry_point(kernel.answer)(1))
"""


@pytest.fixture
def answer(tmp_path, run_python):
    """Runs a kernel whose callee lies in another file. Returns its answer, and whether it had to be compiled."""
    (tmp_path / "kernel.py").write_text("from callee import add\ndef answer(x: int) -> int:\n    return add(x)\n")

    def run(amount, **environment):
        callee = f"from downslope.kernels.runtime.compiling import compiled\nadd = compiled(lambda x: x + {amount})\n"
        (tmp_path / "callee.py").write_text(callee)
        done = run_python(SCRIPT, **{"NUMBA_CACHE_DIR": str(tmp_path / "cache")} | environment)
        return int(done.stdout), "compiling" in done.stderr

    return run


def test_the_cache_is_used_but_never_stale(answer):
    assert [answer(1), answer(1), answer(20)] == [(2, True), (2, False), (21, True)]


def test_a_cached_kernel_loads_without_the_rest_of_the_compiler(answer, run_python, tmp_path):
    answer(1)
    script = SCRIPT + "    import sys; print('numba.np.arraymath' in sys.modules)"
    assert run_python(script, NUMBA_CACHE_DIR=str(tmp_path / "cache")).stdout.split() == ["2", "False"]


def zero_some_machine_code(data):
    start = len(data) // 8
    return data[:start] + bytes(512) + data[start + 512 :]


@pytest.mark.parametrize(("suffix", "damage"), [("nbi", lambda data: data[:100]), ("nbc", zero_some_machine_code)])
def test_a_damaged_cache_costs_one_recompile(answer, tmp_path, suffix, damage):
    answer(1)
    (path,) = tmp_path.glob(f"cache/**/*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert [answer(1), answer(1)] == [(2, True), (2, False)]


def test_with_nowhere_to_write_it_compiles_each_time(answer, tmp_path):
    (blocked := tmp_path / "__pycache__").touch()
    nowhere = dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"], str(blocked / "x"))
    assert [answer(1, **nowhere), answer(1, **nowhere)] == [(2, True), (2, True)]


TRAIN = """
    import numpy as np, downslope as ds
    from downslope.kernels.runtime import host
    X = np.random.default_rng(0).normal(size=(150, 37))
    net = ds.Network([37, 45, 19, 3], activation="tanh")
    history = ds.train(net, X, (X[:, :2] > 0).sum(1), ds.Muon(0.02), 3, 70, dropout=0.1, threads=2)
    print(host.REGISTER_BYTES, *history.loss, *net.predict(X[:2]).ravel())
    wide = ds.Network([37, 270, 259, 2])
    print(*ds.train(wide, X, X[:, 0] > 0, ds.SGD(0.05), 3, None, threads=1).loss)
"""
# AVX-512's shapes, which LLVM splits to fit whatever registers there are.
WIDEST = """
    from downslope.kernels.runtime import host
    host.REGISTER_BYTES, host.PANEL_BYTES, host.TILE_ROWS = 64, 128, 8
"""


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="names x86 processors")
def test_every_vector_width_gives_the_same_numbers(run_python, tmp_path):
    def results(script, **environment):
        return np.array(run_python(script, **environment).stdout.split(), float)

    here = results(TRAIN)
    narrowest = results(TRAIN, NUMBA_CPU_NAME="nehalem", NUMBA_CPU_FEATURES="", NUMBA_CACHE_DIR=str(tmp_path))
    widest = results(WIDEST + TRAIN, NUMBA_CACHE_DIR=str(tmp_path))
    assert (narrowest[0], widest[0]) == (16, 64)
    np.testing.assert_allclose([narrowest[1:], widest[1:]], [here[1:]] * 2, rtol=1e-4)


ASSEMBLE = """
    import numba, numpy as np
    from downslope.kernels.products.matrices import outer_sum
    from downslope.kernels.runtime.pointers import numba_type
    *takes, returns = (numba_type(kind, np.dtype("float32")) for kind in outer_sum.__annotations__.values())
    print(numba.cfunc(returns(*takes))(outer_sum)._library.get_asm_str())
"""


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="names x86 processors")
@pytest.mark.parametrize("processor", ["haswell", "znver4"])
def test_a_tile_keeps_its_vectors_in_registers(run_python, processor):
    """LLVM's scheduler for one processor can spill where another's does not, and halve the speed unnoticed."""
    assembly = run_python(ASSEMBLE, NUMBA_CPU_NAME=processor, NUMBA_CPU_FEATURES="").stdout
    blocks = [block for block in re.split(r"\n\.?LBB", assembly) if block.count("vfmadd") >= 12]
    assert blocks
    assert not [line for block in blocks for line in block.splitlines() if "rsp" in line and re.search("[yz]mm", line)]
