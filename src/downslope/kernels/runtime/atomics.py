"""Reading and writing a word that other threads watch."""

from llvmlite import ir
from numba import types

from downslope.kernels.runtime import vector_ir
from downslope.kernels.runtime.host import X86
from downslope.kernels.runtime.pointers import returning
from downslope.kernels.runtime.vector_ir import Value


@returning(types.int64)
def observe(b: ir.IRBuilder, word: Value) -> Value:
    return b.load_atomic(word, "acquire", 8)


@returning(types.void)
def publish(b: ir.IRBuilder, word: Value, value: Value) -> None:
    b.store_atomic(value, word, "release", 8)


@returning(types.boolean)
def swap(b: ir.IRBuilder, word: Value, expected: Value, value: Value) -> Value:
    return b.extract_value(b.cmpxchg(word, expected, value, "acq_rel", "acquire"), 1)


@returning(types.void)
def pause(b: ir.IRBuilder) -> None:
    if X86:
        vector_ir.call(b, "llvm.x86.sse2.pause", ir.VoidType())
