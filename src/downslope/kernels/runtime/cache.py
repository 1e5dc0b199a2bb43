"""A checksum beside each entry of Numba's disk cache, which would otherwise load damaged machine code and run it."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from downslope.kernels.runtime import private


class CachedFiles:
    """The files that Numba keeps for a function whose name no other has. Raises if it has nowhere to keep them."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._folder, self._name = private.cache_folder(function), function.__qualname__
        self._seal = self._folder / f"{self._name}.sha256"

    def discard_if_damaged(self) -> None:
        if not self._is_sealed():
            for path in self._files():
                path.unlink(missing_ok=True)

    def seal(self) -> None:
        if not self._is_sealed():
            self._seal.write_bytes(self._checksum())

    def _is_sealed(self) -> bool:
        try:
            return self._seal.read_bytes() == self._checksum()
        except FileNotFoundError:
            return False

    def _checksum(self) -> bytes:
        return hashlib.sha256(b"".join(path.read_bytes() for path in self._files())).digest()

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob(f"*.{self._name}-*.nb[ic]"))
