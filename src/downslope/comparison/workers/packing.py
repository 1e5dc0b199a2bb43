"""A workload as bytes for another process, with whatever code of a script or a notebook it needs."""

import inspect
import io
import marshal
import pickle
from contextlib import ExitStack, suppress
from importlib import import_module
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from downslope.comparison.fingerprint import is_users, users_modules
from downslope.comparison.workload import Workload


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle 3.1.3 drops the name of its file, and so the user's traceback
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def packed(workload: Workload) -> bytes:
    """Return the workload as bytes for `unpacked`, or raise a PicklingError.

    The user's modules that define its rules and its `code` travel whole, since a worker may not be able to import
    them. Of their other modules the data travels, since the program may have changed it, or drawn it at random.
    """
    code = [*workload.code, *(type(contender.rule) for contender in workload.contenders.values())]
    homes = {inspect.getmodule(getattr(item, "func", item)) for item in code}
    data = {module.__name__: _data_of(module) for module in users_modules(*code) if module not in homes}
    with ExitStack() as stack:
        for module in homes:
            if module and is_users(module) and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            _Pickler(parcel := io.BytesIO()).dump((workload, data))
        except (TypeError, ValueError, RuntimeError) as error:
            raise pickle.PicklingError(str(error)) from error
    return parcel.getvalue()


def unpacked(parcel: bytes) -> Workload:
    """Return the workload, with the user's modules as they were where it was packed."""
    workload, data = pickle.loads(parcel)
    for name, values in data.items():
        with suppress(ImportError):  # as of a script, whose functions have brought what they use
            vars(import_module(name)).update({key: pickle.loads(value) for key, value in values.items()})
    return workload


def _data_of(module: ModuleType) -> dict[str, bytes]:
    data = {}
    for name, value in vars(module).items() if module.__spec__ else ():
        if not (name.startswith("_") or callable(value) or type(value) is object):
            with suppress(Exception):  # a lock or a module is made again by the import
                data[name] = pickle.dumps(value)
    return data
