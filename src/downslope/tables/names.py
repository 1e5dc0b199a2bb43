"""Finding columns by name, whatever their letter case and spacing."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from difflib import get_close_matches

from downslope.notes import Fix, refusal
from downslope.tables.wording import listed


def name_key(name: object) -> str:
    """Return what two spellings of one column name share."""
    return re.sub(r"[\s_\ufeff]+", "", unicodedata.normalize("NFKC", str(name)).casefold())


def match_names(wanted: Iterable[Hashable], present: Sequence[Hashable]) -> dict[Hashable, int]:
    """Return the position in `present` of each wanted name that is there. Exact spellings go first."""
    wanted = list(wanted)
    found: dict[Hashable, int] = {}
    for key in (str, name_key):
        taken, positions = set(found.values()), defaultdict(list)
        for position, name in enumerate(present):
            if position not in taken:
                positions[key(name)].append(position)
        for name in wanted:
            candidates = [] if name in found else positions.pop(key(name), [])
            if len(candidates) > 1:
                twins = listed(present[position] for position in candidates)
                raise ValueError(f"The column {name!r} could be any of {twins}. Rename all but one.")
            if candidates:
                found[name] = candidates[0]
    return found


def find_column(columns: Iterable[Hashable], name: Hashable) -> Hashable:
    """Return the column that `name` means: by name in any letter case, or by position from 0."""
    columns = list(columns)
    if found := match_names([name], columns):
        return columns[found[name]]
    numbered = all(isinstance(column, int) for column in columns)
    if re.fullmatch(r"-?\d+", str(name)):
        position = int(str(name))
        if -len(columns) <= position < (0 if numbered else len(columns)):
            return columns[position]
    if numbered:
        text = f"There is no column {name!r}. With no header, they go by position from {columns[0]} to {columns[-1]}."
        raise refusal(text, Fix("If the table has one", "header", True))
    keys = {name_key(column): column for column in columns}
    close = get_close_matches(name_key(name), keys, n=1)
    hint = f" Did you mean {keys[close[0]]!r}?" if close else ""
    raise ValueError(f"There is no column {name!r}.{hint} The columns are {listed(columns, 20)}.")
