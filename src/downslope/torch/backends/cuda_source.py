"""An elementwise formula as one CUDA kernel over many tensors. The source needs no headers, and so no toolkit."""

from downslope.formula.lowering import Loop, Program
from downslope.torch.backends.interpreter import places_of

THREADS = 256
_UNROLL = 4  # loads that each thread has in flight for each array, which is what fills the memory bus
BLOCK = THREADS * _UNROLL * 4  # values that a block of threads updates

_OPERATIONS = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "positive": "{0}",
    "arctan2": "atan2({0}, {1})",
    "power": "pow({0}, {1})",
    "absolute": "fabs({0})",
    "sign": "{0} > 0 ? real(1) : {0} < 0 ? real(-1) : {0}",
    "maximum": "{0} != {0} || {0} > {1} ? {0} : {1}",
    "minimum": "{0} != {0} || {0} < {1} ? {0} : {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "equal": "{0} == {1}",
    "where": "{0} != 0 ? {1} : {2}",
} | {name: name + "({0})" for name in ("sqrt", "floor", "exp", "log", "tanh", "sin", "cos")}

_STORAGE = {
    "float64": "typedef double real, stored;",
    "float32": "typedef float real, stored;",
    "float16": """typedef float real;
struct stored {
  unsigned short bits;
  __device__ operator float() const { float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
  __device__ void operator=(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
};""",
    "bfloat16": """typedef float real;
struct stored {
  unsigned short bits;
  __device__ operator float() const { return __uint_as_float((unsigned)bits << 16); }
  __device__ void operator=(float x) {
    unsigned word = __float_as_uint(x);
    bits = x != x ? 0x7FC0 : (word + 0x7FFF + (word >> 16 & 1)) >> 16;
  }
};""",
}

# The table starts with the addresses of `scale` and `skip`, or zeros.
# Then a row holds a tensor's first block, its size, and the addresses of its (w, g, *slots).
_KERNEL = """{storage}
extern "C" __global__ void update(const long long* table, int rows{parameters}) {{
  if (table[1] && *(const double*)table[1] != 0) return;
  const real scale = table[0] ? *(const double*)table[0] : 1;
  table += 2;
  int low = 0, high = rows;
  while (high - low > 1) {{
    int middle = (low + high) / 2;
    if (table[middle * {width}] <= blockIdx.x) low = middle; else high = middle;
  }}
  const long long* row = table + low * {width};
  const long long start = (blockIdx.x - row[0]) * {block};
  const int size = row[1] - start < {block} ? row[1] - start : {block};
  {setup}
  for (int first = threadIdx.x; first < size; first += {threads} * {unroll}) {{
    real in[{unroll}][{width} - 2];
    #pragma unroll
    for (int k = 0; k < {unroll}; k++) {{
      const int i = first + k * {threads};
      if (i < size) {{ {loads} }}
    }}
    #pragma unroll
    for (int k = 0; k < {unroll}; k++) {{
      const int i = first + k * {threads};
      if (i < size) {{
        {body}
      }}
    }}
  }}
}}
"""


def only_loop(program: Program) -> Loop:
    (loop,) = (stage for stage in program.stages if isinstance(stage, Loop))
    return loop


def parameters_of(program: Program) -> list[int]:
    """The numbers that the host works out and the kernel reads."""
    nodes = program.formula.nodes
    operands = {arg for step in only_loop(program).steps for arg in nodes[step].args}
    return sorted(operand for operand in operands if nodes[operand].shape is None)


def kernel_source(program: Program, storage: str) -> str:
    """Return the source of `update(table, rows, *numbers)`, for weights and gradients of this dtype."""
    nodes, loop, numbers = program.formula.nodes, only_loop(program), parameters_of(program)
    places = places_of(program.formula)
    kinds = ["stored", "stored"] + ["real"] * len(program.formula.slots)
    arrays = {node: places[nodes[node].args[0]] for node in loop.reads if nodes[node].shape is not None}
    setup = [f"{kind}* a{place} = ({kind}*)row[{2 + place}] + start;" for place, kind in enumerate(kinds)]
    setup += [f"const real x{node} = n{node};" for node in numbers]
    body = []
    for node, place in arrays.items():
        scaling = " * scale" if place == places["g"] else ""
        body.append(f"const real x{node} = in[k][{place}]{scaling};")
    for node in loop.steps:
        operands = (f"x{arg}" for arg in nodes[node].args)
        body.append(f"const real x{node} = {_OPERATIONS[nodes[node].op].format(*operands)};")
    body += [f"a{places[name]}[i] = x{node};" for name, node in loop.commits]
    return _KERNEL.format(
        storage=_STORAGE[storage],
        parameters="".join(f", double n{node}" for node in numbers),
        width=2 + len(kinds),
        block=BLOCK,
        threads=THREADS,
        unroll=_UNROLL,
        setup="\n  ".join(setup),
        loads=" ".join(f"in[k][{place}] = a{place}[i];" for place in arrays.values()),
        body="\n        ".join(body),
    )
