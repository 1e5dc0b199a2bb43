"""The ways in which a step can run. Only the last needs a GPU."""

import ctypes
import functools
import re
import shutil
import subprocess

import pytest
import torch

from downslope.torch.backends import choosing
from downslope.torch.backends.tensors import TensorBatch

# Enough of CUDA to run a generated kernel on the CPU, one thread after another.
_EMULATION = """
#include <math.h>
#include <string.h>
#define __global__
#define __device__
static struct { unsigned x; } blockIdx, threadIdx;
template <class To, class From> To bits_as(From x) { To y; memcpy(&y, &x, sizeof y); return y; }
#define __uint_as_float bits_as<float>
#define __float_as_uint bits_as<unsigned>
%s
extern "C" void launch(unsigned blocks, unsigned threads, const long long* table, int rows, double* n) {
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
    for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) update(table, rows%s);
}
"""


@pytest.fixture(params=["kernels", "tensors", "cuda"])
def device(request, monkeypatch):
    """Where to put parameters. For "tensors" that is the CPU, treated as a device that has no kernels."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if request.param == "tensors":
        monkeypatch.setattr(choosing, "CpuBatch", TensorBatch)
    return "cuda" if request.param == "cuda" else "cpu"


@pytest.fixture(autouse=True)
def seeded_on_one_thread():
    """On a busy machine, torch's threads wait for each other far longer than these small tests compute."""
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def emulate(tmp_path_factory):
    """Stands in for `cuda.load`."""
    if not shutil.which("g++"):
        pytest.skip("needs g++")

    @functools.cache
    def load(source, device):
        source = re.sub(r'asm\("cvt.f32.f16.*?\(bits\)\);', "x = bits_as<_Float16>(bits);", source)
        source = re.sub(r'asm\("cvt.rn.f16.*?\(x\)\);', "bits = bits_as<unsigned short>((_Float16)x);", source)
        numbers = "".join(f", n[{i}]" for i in range(source.count(", double n")))
        path = tmp_path_factory.mktemp("kernel") / "kernel.so"
        command = ["g++", "-x", "c++", "-shared", "-fPIC", "-ffp-contract=off", "-o", path, "-"]
        subprocess.run(command, input=_EMULATION % (source, numbers), text=True, check=True)
        launch = ctypes.CDLL(str(path)).launch

        def kernel(grid, block, args):
            table, rows, *numbers = args
            assert all(type(number) is float for number in numbers)  # torch would pass an int as 32 bits
            doubles = (ctypes.c_double * len(numbers))(*numbers)
            launch(grid[0], block[0], ctypes.c_void_p(table.data_ptr()), rows, doubles)

        return kernel

    return load
