"""A digest of the user's code and of all the data that it refers to, so that an edit starts its runs afresh."""

import dis
import hashlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import joblib
import numpy as np

_LIBRARIES = (
    *site.getsitepackages(),
    site.getusersitepackages(),
    sysconfig.get_path("stdlib"),
    str(Path(__file__).parents[1]),
)


def fingerprint(*values: object) -> str:
    """Return a digest that is the same in every process, and that no comment or moved line changes."""
    reader = _Reader()
    reader.read(values)
    return reader.digest.hexdigest()


def users_modules(*values: object) -> list[ModuleType]:
    """Return the user's own modules that these values refer to, however indirectly."""
    reader = _Reader()
    reader.read(values)
    code = [value for value in reader.seen.values() if isinstance(value, ModuleType | type | FunctionType)]
    return [module for module in dict.fromkeys(map(_module_of, code)) if module and is_users(module)]


class _Reader:
    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        self.seen: dict[int, Any] = {}  # holds each value, so that its id is not used again

    def read(self, value: Any) -> None:
        self._write(type(value).__name__)
        if value is None or isinstance(value, int | float | complex | str | bytes | range | Path):
            self._write(repr(value))
        elif isinstance(value, tuple) or id(value) not in self.seen:
            self.seen[id(value)] = value
            for part in self._parts(value):
                self.read(part)
            self._write("end")

    def _write(self, text: str) -> None:
        self.digest.update(text.encode(errors="replace") + b"\0")

    def _parts(self, value: Any) -> Iterable[Any]:
        if isinstance(value, list | tuple):
            return value
        if isinstance(value, Mapping):
            return value.items()
        if isinstance(value, set | frozenset):
            return sorted(map(fingerprint, value))
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, property | staticmethod | classmethod):
            return [value.fget if isinstance(value, property) else value.__func__]
        if isinstance(value, ModuleType | type | FunctionType):
            return _definition(value)
        if callable(value) and hasattr(value, "__wrapped__"):  # such as a cached function
            return [value.__wrapped__]
        return _data(value)


def is_users(value: Any) -> bool:
    """Whether a module, class or function is the user's own, and not from Python or an installed library."""
    module = _module_of(value)
    file = value.__code__.co_filename if isinstance(value, FunctionType) else getattr(module, "__file__", None)
    if file is None:  # a notebook's classes have none
        return getattr(module, "__spec__", None) is None
    return _is_users_file(file)


def _is_users_file(path: str) -> bool:
    return not path.startswith((*_LIBRARIES, "<frozen", "frozen", "built-in"))


def _module_of(value: Any) -> ModuleType | None:
    return value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)


def _definition(value: Any) -> Iterable[Any]:
    """What a module, class or function consists of. One from a library is known by its name and version."""
    if not is_users(value):
        library = sys.modules.get(getattr(_module_of(value), "__name__", "").partition(".")[0])
        return (
            value.__name__,
            str(getattr(library, "__version__", "")),
            getattr(value, "__dict__", {}).get("__wrapped__"),
        )
    if not isinstance(value, FunctionType):
        own = {name: item for name, item in vars(value).items() if _is_written(name, item)}
        return getattr(value, "__bases__", ()), own
    names = sorted(_names(value.__code__))
    used = {name: value.__globals__[name] for name in names if name in value.__globals__}
    enclosed = inspect.getclosurevars(value).nonlocals
    return value.__code__, value.__defaults__, value.__kwdefaults__, enclosed, used, _imported_inside(value.__code__)


def _imported_inside(code: CodeType) -> list[ModuleType]:
    """Import those of the user's modules that a function would, so that they are read like any others."""
    names, package = [], ""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            names.append(package := instruction.argval)
        elif instruction.opname == "IMPORT_FROM":
            names.append(f"{package}.{instruction.argval}")
    modules = [module for inner in code.co_consts if isinstance(inner, CodeType) for module in _imported_inside(inner)]
    for name in names:
        with suppress(Exception):  # the run itself will report an import that fails
            spec = find_spec(name.partition(".")[0])
            if spec and _is_users_file(spec.origin or next(iter(spec.submodule_search_locations or ()))):
                modules.append(import_module(name))
    return modules


def _is_written(name: str, item: object) -> bool:
    """Python adds entries of its own to a class or a module, and some change as it is used."""
    return isinstance(item, FunctionType) or not (name.startswith("__") or name == "_abc_impl")


@cache
def _names(code: CodeType) -> frozenset[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return frozenset(code.co_names).union(*inner)


def _data(value: Any) -> Iterable[Any]:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor) and value.layout == torch.strided:  # its pickle holds an address
        return str(value.dtype), tuple(value.shape), value.detach().cpu().reshape(-1).view(torch.uint8).numpy()
    if isinstance(value, np.memmap) and value.filename:
        return value.filename, value.shape, Path(value.filename).stat().st_mtime_ns
    if isinstance(value, np.ndarray | np.generic) or hasattr(value, "to_numpy"):
        return [joblib.hash(value)]
    try:
        _, *recipe = value.__reduce_ex__(2)
    except Exception:  # a lock or an open file says nothing of the result
        return [type(value)]
    return type(value), recipe[:2], [list(items or ()) for items in recipe[2:4]]
