"""Compiles, checks and launches the fused CUDA kernels."""

import ctypes
import functools
import math
import warnings
from collections.abc import Callable

import torch

from downslope.formula.lowering import Program, lower
from downslope.formula.tracing import Formula
from downslope.torch import private
from downslope.torch.backends.cuda_source import BLOCK, THREADS, kernel_source, only_loop, parameters_of
from downslope.torch.backends.interpreter import Evaluation, Row
from downslope.torch.backends.tensors import TensorBatch
from downslope.torch.state import precision_of, storage_of

Kernel = Callable[..., None]


class CudaBatch(TensorBatch):
    """Dense tensors on one GPU, under an elementwise rule: one launch for all that share a dtype and a count."""

    chunk = math.inf

    def proceed(self, run: Evaluation) -> None:
        weights = run.rows[0][0]
        with torch.cuda.device(weights.device):
            if kernel := checked_kernel(run.program.formula, weights.dtype, weights.device):
                launch(kernel, run)
            else:
                run.proceed()


def launch(kernel: Kernel, run: Evaluation) -> None:
    loop = only_loop(run.program)
    for node in (*(node for node in loop.reads if run.program.formula.nodes[node].shape is None), *loop.numbers):
        run.work_out(node)
    numbers = [run.values.get(node, 0.0) for node in parameters_of(run.program)]
    rows, scale, skip = run.rows, run.scale, run.skip
    controls = [None if number is None else number.double() for number in (scale, skip)]
    table, blocks = [0 if number is None else number.data_ptr() for number in controls], 0
    for row in rows:
        table += [blocks, row[0].numel(), *(tensor.data_ptr() for tensor in row)]
        blocks += -(-row[0].numel() // BLOCK)
    device = rows[0][0].device
    # From pinned memory the copy joins the stream, and the host does not wait for the GPU.
    addresses = torch.tensor(table, dtype=torch.int64, device="cpu", pin_memory=device.type == "cuda")
    arguments = [addresses.to(device, non_blocking=True), len(rows), *numbers]
    kernel(grid=(blocks, 1, 1), block=(THREADS, 1, 1), args=arguments)


@functools.cache
def checked_kernel(formula: Formula, dtype: torch.dtype, device: torch.device) -> Kernel | None:
    """Return a kernel that has agreed with torch's operations on this device, or else warn and return None."""
    program = lower(formula)
    try:
        kernel = load(kernel_source(program, storage_of(dtype)), device)
        _compare(kernel, program, dtype, device)
    except (OSError, RuntimeError, AttributeError, AssertionError) as error:
        warnings.warn(f"Downslope has no fused kernel on {device}, so steps will be slower: {error}", stacklevel=2)
        return None
    return kernel


def load(source: str, device: torch.device) -> Kernel:
    major, minor = torch.cuda.get_device_capability(device)
    torch.cuda.synchronize(device)  # makes its context current on this thread
    return private.load_cuda_module(machine_code(private.nvrtc(), source, f"sm_{major}{minor}")).update


def machine_code(nvrtc: ctypes.CDLL, source: str, architecture: str) -> bytes:
    """Compile with the NVRTC that torch ships. `torch.cuda._compile_kernel` would insist on a CUDA toolkit."""
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    options = (ctypes.c_char_p * 2)(f"--gpu-architecture={architecture}".encode(), b"--fmad=false")
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"update.cu", 0, None, None)
    failed = nvrtc.nvrtcCompileProgram(program, len(options), options)
    wanted = "ProgramLog" if failed else "CUBIN"
    getattr(nvrtc, f"nvrtcGet{wanted}Size")(program, ctypes.byref(size))
    output = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{wanted}")(program, output)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    if failed:
        raise RuntimeError(f"NVRTC failed: {output.value.decode()}")
    return output.raw


def _compare(kernel: Kernel, program: Program, dtype: torch.dtype, device: torch.device) -> None:
    """Evaluation both ways on a few blocks of values, all of a size at which each one shows in the result."""
    generator = torch.Generator().manual_seed(0)

    def sample(size: int) -> torch.Tensor:
        return torch.rand(size, generator=generator, dtype=torch.float32, device="cpu") + 0.5

    rows: list[Row] = []
    for size in (1, BLOCK, 2 * BLOCK + THREADS + 3):
        w, g = (sample(size).to(device, dtype) for _ in range(2))
        rows.append([w, g, *(sample(size).to(device, precision_of(w)) for _ in program.formula.slots)])
    expected: list[Row] = [[tensor.clone() for tensor in row] for row in rows]
    numbers = {index: sample(1).item() for index, node in enumerate(program.formula.nodes) if node.shape is None}
    scale = sample(1)[0].to(device)
    fused, plain = (Evaluation(program.formula, (), {}, side, scale) for side in (rows, expected))
    fused.values, plain.values = dict(numbers), dict(numbers)
    launch(kernel, fused)
    plain.proceed()
    tolerance = 16 * torch.finfo(dtype).eps
    torch.testing.assert_close(rows, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
