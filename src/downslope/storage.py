"""Files that are written whole or not at all, and versioned archives that hold arrays and JSON but no code."""

import json
import os
import secrets
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

StrPath = str | os.PathLike[str]

_HEADER = "header.json"


def descriptor_of(path: StrPath) -> int | None:
    """Return the open file descriptor that a path such as /dev/stdout or /dev/fd/3 stands for, if any."""
    path = Path(path)
    if path.name.isdecimal() and path.parent.resolve() == Path("/dev/fd").resolve():
        return int(path.name)
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` only if the block succeeds.

    A stream, such as a pipe or the standard output, is added to and never replaced.
    """
    target, descriptor = Path(path).resolve(), descriptor_of(path)
    if descriptor is not None or target.is_fifo() or target.is_char_device():
        with tempfile.TemporaryDirectory() as folder:
            yield (draft := Path(folder, Path(path).name))
            stream = target.open("ab") if descriptor is None else os.fdopen(descriptor, "wb", closefd=False)
            with stream, draft.open("rb") as content:
                shutil.copyfileobj(content, stream)
        return
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot write {path}: it exists and is not a file. Give a file name.")
    draft = target.with_name(f".{secrets.token_hex(4)}.{target.name}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_archive(path: StrPath, kind: str, version: int, content: Mapping[str, Any]) -> None:
    """Save nested dicts and lists of JSON values and arrays as an `.npz` file."""
    arrays: dict[str, Any] = {}

    def set_aside(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"Cannot save {value!r}: a {kind} file holds only arrays and JSON.")
        if value.dtype.hasobject:  # NumPy would pickle it
            raise ValueError(f"Cannot save {value!r}: a {kind} file holds no arrays of Python objects.")
        name = str(len(arrays))
        arrays[name] = value
        return {"$array": name}

    header = json.dumps({"kind": kind, "version": version, "content": content}, default=set_aside)
    arrays[_HEADER] = np.frombuffer(header.encode(), np.uint8)
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


def read_archive(path: StrPath, kind: str, version: int) -> dict[str, Any]:
    """Return the content that `write_archive` saved, refusing a damaged, foreign or newer file."""
    with Path(path).open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                header = json.loads(
                    arrays[_HEADER].tobytes(),
                    object_hook=lambda item: arrays[item["$array"]] if item.keys() == {"$array"} else item,
                )
            found, written, content = header["kind"], int(header["version"]), dict(header["content"])
        except _DAMAGE as error:
            raise ValueError(f"{path} is not a Downslope {kind} file, or is damaged or cut short.") from error
    if found != kind:
        raise ValueError(f"{path} is a Downslope {found} file, not a {kind} file.")
    if written > version:
        raise ValueError(
            f"{path} has {kind} format {written}, and this Downslope reads up to {version}. Upgrade Downslope."
        )
    return content


_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, KeyError, TypeError, ValueError, RuntimeError)
