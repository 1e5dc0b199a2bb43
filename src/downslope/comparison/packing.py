"""A workload as bytes for another process, with whatever code of a script or a notebook it needs."""

import inspect
import io
import marshal
import pickle
from contextlib import ExitStack
from types import CodeType
from typing import Any

import cloudpickle

from downslope.comparison.fingerprint import is_users
from downslope.comparison.workload import Workload


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle 3.1.3 drops the name of its file, and so the user's traceback
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def packed(workload: Workload) -> bytes:
    """Return the workload as bytes, or raise a PicklingError.

    The user's modules that define its rules and its `code` travel as they are now, since a worker may not be able to
    import them, and would get other data from any that draw it at random.
    """
    kinds = [type(contender.rule) for contender in workload.contenders.values()]
    homes = {inspect.getmodule(getattr(item, "func", item)) for item in (*workload.code, *kinds)}
    with ExitStack() as stack:
        for module in homes:
            if module and is_users(module) and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            _Pickler(parcel := io.BytesIO()).dump(workload)
        except (TypeError, ValueError, RuntimeError) as error:
            raise pickle.PicklingError(str(error)) from error
    return parcel.getvalue()
