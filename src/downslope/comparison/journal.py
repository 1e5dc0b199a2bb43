"""Finished runs on disk, so that an interrupted comparison picks up where it stopped."""

import json
from contextlib import suppress
from pathlib import Path

from downslope.comparison.workload import Outcome
from downslope.storage import StrPath


class Journal:
    """An append-only file of JSON lines. A key covers all that its run depends on, so none is ever stale."""

    def __init__(self, path: StrPath) -> None:
        self._path = Path(path)
        self._path.touch()
        self.outcomes: dict[str, Outcome] = {}
        for line in self._path.read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # a kill can cut a line short
                key, outcome = json.loads(line)
                self.outcomes[key] = Outcome(**outcome)

    def record(self, key: str, outcome: Outcome) -> None:
        """Remember a finished run."""
        self.outcomes[key] = outcome
        with self._path.open("a") as file:
            file.write("\n" + json.dumps([key, outcome._asdict()]))  # on a new line even after one that was cut short
