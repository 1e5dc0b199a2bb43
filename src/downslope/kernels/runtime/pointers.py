"""Raw memory for compiled code: typed pointers, and C structs that Python fills in and Numba reads.

Numba's arrays carry reference counts, which threads would fight over, and cost time to pass. Nothing here is
checked, so the Python side checks sizes first, and keeps every array alive while its address is in use.
"""

import ctypes
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Generic, TypeVar, get_args, get_origin

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike

from downslope.kernels.runtime import vector_ir
from downslope.kernels.runtime.host import PANEL_BYTES

T = TypeVar("T")
S = TypeVar("S", bound=type[ctypes.Structure])

# Two cache lines: processors fetch them in pairs, and threads must not write to the same pair.
ALIGNMENT = 128

Real = Annotated[Any, "a float in the precision being compiled for"]
Lanes = Annotated[Any, "two registers of Real, one for each row of data in a panel"]


class Pointer(Generic[T]):
    """In compiled code: `p[i]`, `p[i] = x`, `p + n`, and `address(p)`. In a struct seen from Python: an address."""

    if TYPE_CHECKING:

        def __getitem__(self, index: int) -> T: ...
        def __setitem__(self, index: int, value: T) -> None: ...
        def __add__(self, count: int) -> "Pointer[T]": ...


def address_of(data: Any) -> Any:
    """Return the address of an array or struct, to store in a `Pointer` field. None gives a null pointer."""
    if data is None:
        return 0
    if isinstance(data, np.ndarray):  # `data.ctypes.data`, at a fifth of the cost: it is an array's first field
        return ctypes.c_size_t.from_address(id(data) + object.__basicsize__).value
    return ctypes.addressof(data)


def aligned_zeros(count: int, dtype: DTypeLike) -> np.ndarray:
    size = count * np.dtype(dtype).itemsize
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    start = -address_of(memory) % ALIGNMENT
    return memory[start : start + size].view(dtype)


def struct(cls: S) -> S:
    """Give a `ctypes.Structure` its fields from its annotations: int, float, a `Pointer` or another struct."""

    def c_type(kind: Any) -> Any:
        if kind is int or get_origin(kind) is Pointer:
            return ctypes.c_int64
        return ctypes.c_double if kind is float else kind

    cls._fields_ = [(name, c_type(kind)) for name, kind in cls.__annotations__.items()]
    return cls


@struct
class Place(ctypes.Structure):
    """An address that is not known yet: a position in a table of addresses, and an offset from there in bytes."""

    base: int
    offset: int


def numba_type(kind: Any, precision: np.dtype) -> types.Type:
    """Translate an annotation. A struct is always handled by reference."""
    if kind is Real:
        return from_dtype(precision)
    if kind is Lanes:
        return LanesType(from_dtype(precision))
    if get_origin(kind) is Pointer:
        return PointerType(numba_type(get_args(kind)[0], precision))
    if kind in (int, float, None):
        return {int: types.int64, float: types.float64, None: types.void}[kind]
    if issubclass(kind, np.generic):
        return from_dtype(np.dtype(kind))
    fields: list[Any] = [
        (name, {"type": numba_type(field, precision), "offset": getattr(kind, name).offset})
        for name, field in kind.__annotations__.items()
    ]
    return StructType(fields, ctypes.sizeof(kind), aligned=True)


class StructType(types.Record):
    @property
    def dtype(self) -> np.dtype:
        return np.dtype((np.void, self.size))  # NumPy has no dtype for a pointer field


register_model(StructType)(models.RecordModel)


class PointerType(types.Type):
    def __init__(self, item: types.Type) -> None:
        self.item = item
        super().__init__(f"Pointer[{item}]")


class LanesType(types.Type):
    def __init__(self, real: Any) -> None:
        self.real, self.count = real, PANEL_BYTES * 8 // real.bitwidth
        super().__init__(f"Lanes[{real} x {self.count}]")


@register_model(PointerType)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: PointerType) -> None:
        super().__init__(manager, kind, manager.lookup(kind.item).get_data_type().as_pointer())


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: LanesType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.real).get_value_type(), kind.count))


def primitive(returns: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *values)` callable from compiled code; `returns(*types)` gives its result's type.

    Integers of any width arrive as 64 bits.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = [builder.extract_value(arguments[0], i) for i in range(len(signature.args[0]))]
            result = emit(builder, *values)
            return context.get_dummy_value() if result is None else result

        def typed(_: Any, *kinds: Any) -> Any:
            widened = _widened(kinds)
            return returns(*widened)(types.StarArgTuple.from_types(widened)), generate

        typed.__name__ = emit.__name__
        return intrinsic(typed)

    return define


def returning(kind: Any) -> Callable[[Callable[..., Any]], Any]:
    """`primitive`, where the result's type is fixed."""
    return primitive(lambda *_: kind)


def external(name: str, returns: types.Type, *takes: types.Type) -> Any:
    """Make a C function of this process callable from compiled code."""
    return types.ExternalFunction(name, returns(*takes))


@returning(types.int64)
def address(b: ir.IRBuilder, pointer: Any) -> Any:
    """The address of a pointer or a struct, as an integer."""
    return b.ptrtoint(pointer, vector_ir.INT)


def pointer_to(item: Any) -> Any:
    """Return a compiled function from an address to a `Pointer` to this kind of number or struct."""
    kind = PointerType(numba_type(item, np.dtype(np.float64)))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(kind))

    return intrinsic(lambda _, where: (kind(types.int64), generate))


words_at, floats_at = pointer_to(int), pointer_to(float)


@primitive(lambda like, where: like)
def like_at(b: ir.IRBuilder, like: Any, where: Any) -> Any:
    """A pointer of the same type as another, to an address."""
    return b.inttoptr(where, like.type)


@primitive(lambda pointer: PointerType(pointer.item.real))
def reals(b: ir.IRBuilder, pointer: Any) -> Any:
    """View a panel as single numbers."""
    return b.bitcast(pointer, pointer.type.pointee.element.as_pointer())


@returning(types.void)
def copy_bytes(b: ir.IRBuilder, target: Any, source: Any, size: Any) -> None:
    """Between two addresses."""
    pointers = (b.inttoptr(where, ir.IntType(8).as_pointer()) for where in (target, source))
    vector_ir.call(b, "llvm.memcpy.p0.p0.i64", ir.VoidType(), *pointers, size, ir.IntType(1)(0))


@returning(types.void)
def fetch_line(b: ir.IRBuilder, where: Any) -> None:
    """Start bringing the cache line at an address closer."""
    vector_ir.prefetch(b, b.inttoptr(where, vector_ir.INT.as_pointer()))


# call(function_address, *arguments) runs compiled code that was not known when the caller was compiled.
call = returning(types.void)(vector_ir.call_address)


def define_operator(symbol: Callable[..., Any], returns: Callable[..., Any], *patterns: tuple[Any, ...]) -> Any:
    """Like `primitive`, for an operator on operands whose types match one of the patterns."""

    def define(emit: Callable[..., Any]) -> None:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            result = emit(builder, *arguments)
            return context.get_dummy_value() if result is None else result

        def typed(*kinds: Any) -> Any:
            if not any(len(p) == len(kinds) and all(map(isinstance, kinds, p)) for p in patterns):
                return None
            widened = _widened(kinds)
            if symbol is operator.setitem:  # a number takes the type of its place
                widened[-1] = kinds[0].item
            return returns(*widened)(*widened)

        type_callable(symbol)(lambda _context: typed)
        for pattern in patterns:
            lower_builtin(symbol, *pattern)(generate)

    return define


def _widened(kinds: Any) -> list[Any]:
    return [types.int64 if isinstance(kind, types.Integer) else kind for kind in kinds]


@define_operator(operator.add, lambda pointer, count: pointer, (PointerType, types.Integer))
def _advance(b: ir.IRBuilder, pointer: Any, count: Any) -> Any:
    return b.gep(pointer, [count])


@define_operator(operator.getitem, lambda pointer, index: pointer.item, (PointerType, types.Integer))
def _read(b: ir.IRBuilder, pointer: Any, index: Any) -> Any:
    place = b.gep(pointer, [index])
    is_struct = isinstance(pointer.type.pointee, ir.ArrayType)
    return place if is_struct else b.load(place)


@define_operator(operator.setitem, lambda *_: types.void, (PointerType, types.Integer, types.Type))
def _write(b: ir.IRBuilder, pointer: Any, index: Any, value: Any) -> None:
    b.store(value, b.gep(pointer, [index]))
