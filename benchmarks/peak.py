"""One core's peak arithmetic, from a loop of nothing but independent multiply-adds."""

import ctypes
import functools

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from benchmarks.timing import race
from downslope.kernels.runtime import host, vector_ir
from downslope.kernels.runtime.vector_ir import INT

CHAINS, ROUNDS = 12, 1_000_000


@functools.cache
def peak_flops(dtype: str) -> float:
    count = host.REGISTER_BYTES // np.dtype(dtype).itemsize
    vector = ir.VectorType(ir.FloatType() if dtype == "float32" else ir.DoubleType(), count)
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [vector.element.as_pointer()]), "spin")
    b = ir.IRBuilder(function.append_basic_block())
    places = [b.gep(function.args[0], [INT(i * count)]) for i in range(CHAINS + 1)]
    factor, *starts = (vector_ir.load(b, place, count) for place in places)

    def body(_, *sums):
        return [vector_ir.multiply_add(b, factor, factor, s) for s in sums]

    for result, place in zip(vector_ir.loop(b, INT(0), INT(ROUNDS), INT(1), body, starts), places, strict=False):
        vector_ir.store(b, result, place)
    b.ret_void()

    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(module)), host.target_machine())
    engine.finalize_object()
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("spin"))
    memory = np.zeros((CHAINS + 1) * count, dtype)
    return 2 * count * CHAINS * ROUNDS / race({"spin": lambda: spin(memory.ctypes.data)})["spin"]
