"""The processor that code is compiled for: this one, or the one named to Numba."""

import functools

import llvmlite.binding as llvm
from numba import config

from downslope.kernels.runtime import private

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

TRIPLE = llvm.get_process_triple()
X86 = TRIPLE.startswith("x86_64")
CPU = llvm.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME  # type: ignore[attr-defined]
FEATURES = private.host_features() if config.CPU_FEATURES is None else config.CPU_FEATURES  # type: ignore[attr-defined]


def target_machine() -> llvm.TargetMachine:
    return llvm.Target.from_triple(TRIPLE).create_target_machine(CPU, FEATURES, opt=2, jit=True)


def _assembly(function: str) -> str:
    """Shows what LLVM makes of the processor, since its name implies features that are not listed."""
    return target_machine().emit_assembly(llvm.parse_assembly(function))


@functools.cache
def converts_halves() -> bool:
    """Whether it has instructions for float16."""
    return "cvt" in _assembly("define float @f(half %x) { %y = fpext half %x to float ret float %y }")


def is_faster_in_bfloat16() -> bool:
    """Whether it takes products of bfloat16 at twice the rate. Intel's have the instruction too, but are untimed."""
    return CPU.startswith("znver") and "+avx512bf16" in FEATURES.split(",")


def _register_bytes() -> int:
    assembly = _assembly(
        "define <16 x float> @f(<16 x float> %x) { %y = fadd <16 x float> %x, %x ret <16 x float> %y }"
    )
    return 64 if "zmm" in assembly else 32 if "ymm" in assembly else 16


REGISTER_BYTES = _register_bytes()

# A tile of the product holds TILE_ROWS x 2 sums in registers, and needs three or four more for its operands.
TILE_ROWS = 6 if X86 and REGISTER_BYTES < 64 else 8
PANEL_BYTES = 2 * REGISTER_BYTES
