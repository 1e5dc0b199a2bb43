"""Finished trials on disk, so that an interrupted comparison picks up where it stopped."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from downslope.storage import StrPath


class Journal:
    """An append-only file of JSON lines. A key covers all that its trial depends on, so none is ever stale."""

    def __init__(self, path: StrPath | None) -> None:
        self._path = None if path is None else Path(path)
        self.entries: dict[str, Any] = {}
        if self._path is not None:
            self._path.touch()
            for line in self._path.read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a kill can cut a line short
                    key, entry = json.loads(line)
                    self.entries[key] = entry

    def record(self, key: str, entry: Any) -> None:
        """Remember a finished trial."""
        self.entries[key] = entry
        if self._path is not None:
            with self._path.open("a") as file:
                file.write("\n" + json.dumps([key, entry]))  # on a new line even after one that was cut short
