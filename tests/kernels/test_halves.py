import ctypes
import platform

import llvmlite.binding as llvm
import numpy as np
import pytest
from llvmlite import ir

from downslope.kernels.runtime import host, vector_ir
from downslope.kernels.runtime.vector_ir import INT

pytestmark = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="names an x86 processor")

KINDS = {"float16": ir.HalfType(), "float32": ir.FloatType()}
EVERY_HALF = np.arange(2**16, dtype=np.uint16).view(np.float16)


@pytest.fixture(autouse=True)
def on_the_first_x86_64(monkeypatch):
    monkeypatch.setattr(host, "CPU", "generic")
    monkeypatch.setattr(host, "FEATURES", "")
    host.converts_halves.cache_clear()
    yield
    host.converts_halves.cache_clear()


def converted(values, dtype, lanes):
    result, module = np.empty(len(values), dtype), ir.Module()
    kinds = [KINDS[array.dtype.name] for array in (values, result)]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [kind.as_pointer() for kind in kinds]), "f")
    b, (source, target) = ir.IRBuilder(function.append_basic_block()), function.args

    def convert(i):
        x = vector_ir.load(b, b.gep(source, [i]), lanes)
        vector_ir.store(b, vector_ir.convert(b, x, ir.VectorType(kinds[1], lanes)), b.gep(target, [i]))

    vector_ir.loop(b, INT(0), INT(len(values)), INT(lanes), convert)
    b.ret_void()
    assert "hf" not in host.target_machine().emit_assembly(llvm.parse_assembly(str(module)))  # as in __extendhfsf2
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(module)), host.target_machine())
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(engine.get_function_address("f"))
    run(values.ctypes.data, result.ctypes.data)
    return result


@pytest.mark.parametrize("lanes", [1, 4])
def test_every_half_is_widened_exactly(lanes):
    np.testing.assert_array_equal(converted(EVERY_HALF, np.float32, lanes), EVERY_HALF.astype(np.float32))


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_singles_are_rounded_as_numpy_does(lanes):
    exact = EVERY_HALF.astype(np.float32)
    ties = (exact + np.roll(exact, 1)) / 2
    anything = np.random.default_rng(0).integers(2**32, size=2**16, dtype=np.uint32).view(np.float32)
    edges = np.float32([65519.996, 65520, -65520, 2**-25])
    singles = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), anything, edges])
    np.testing.assert_array_equal(converted(singles, np.float16, lanes), singles.astype(np.float16))


def test_rules_step_half_precision_weights(run_python):
    """Only the rules' own code is made for that processor, since the cached kernels never see a float16."""
    script = """
        import llvmlite.binding as llvm, torch, downslope.torch
        from downslope.kernels.runtime import host
        host.target_machine = lambda: llvm.Target.from_triple(host.TRIPLE).create_target_machine("generic", jit=True)
        assert not host.converts_halves()
        for kind in (downslope.torch.SGD, downslope.torch.LAMB):
            p = torch.ones(7, 9, dtype=torch.float16)
            p.grad = torch.ones_like(p)
            kind([p], lr=0.5, weight_decay=0).step()
            print(*p.unique().tolist())
    """
    assert run_python(script).stdout.split() == ["0.5", "0.5"]
