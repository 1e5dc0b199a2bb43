"""Finding a table's header, of one row or two."""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import accumulate

from downslope.tables.guesses import Corrections
from downslope.tables.names import name_key
from downslope.tables.reading.rows import Row, Sample, size, variety

_HEADER_WITHIN = 50


def find_header(sample: Sample, corrections: Corrections, names: Sequence[Hashable]) -> slice | None:
    """Return the rows that name the columns, if any do. The `names` that a model expects settle it."""
    if corrections.header is False:
        return None
    top = range(min(len(sample.rows), _HEADER_WITHIN if corrections.skip is None else 1))
    expected = {name_key(name) for name in names if isinstance(name, str)}
    best, most = None, len(expected) // 2
    for choice in (slice(i, i + depth) for depth in (1, 2) for i in top if most < len(expected)):
        if (found := len(expected.intersection(map(name_key, joined(sample.rows[choice]))))) > most:
            best, most = choice, found
    return best or _guess_header(sample, top, bool(corrections.header), unlikely=bool(names and not expected))


def _guess_header(sample: Sample, top: range, given: bool, unlikely: bool) -> slice | None:
    """A header is `unlikely` if the training table had none. Then a row with stray words is data."""
    rows, named = sample.rows, list[int]()
    wide = [i for i in top if not sample.is_title(rows[i])] or [0]
    for i in wide:
        repeats = variety(rows[i]) < size(rows[i])
        if ((named or unlikely) and sample.labels(rows[i])) or (unlikely and repeats):
            break
        if sample.names_values(rows[i], rows[i + 1 :]):
            named.append(i)
        elif named or size(rows[i]) > min(2, sample.usual - 1):  # "Exported, 2024-01-31" may yet be a title
            break
    if not (named or given or (not unlikely and sample.names_labels(rows[wide[0]]))):
        return None
    main = max(named or wide[:1], key=lambda i: variety(rows[i]))
    # Where its names leave columns unnamed or alike, the row above or below may complete them.
    choices = [slice(main, main + 1)]
    if not given and main + 2 < len(rows) and sample.is_subheader(rows[main + 1]):
        choices.append(slice(main, main + 2))
    if not given and main and any(rows[main - 1][1:]):
        choices.append(slice(main - 1, main + 1))
    return max(choices, key=lambda choice: variety(joined(rows[choice.start : choice.stop])))


def joined(rows: list[Row]) -> Row:
    """Return the names under one row or two, of which an upper cell heads the blank or equal ones after it."""
    if len(rows) == 1:
        return rows[0]
    groups: Row = list(accumulate(rows[0], lambda group, cell: str(cell or group)))
    spans, uses, names = Counter(groups), Counter(rows[1]), []
    for upper, lower, group in zip(*rows, groups, strict=True):
        if not lower or (upper and spans[group] == 1):
            names.append(upper)
        else:
            names.append(lower if uses[lower] == 1 else f"{group} {lower}".strip())
    return names
