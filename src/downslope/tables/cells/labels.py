"""Text labels: which spellings are one label, and which words mean a gap."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np


def _spellings(*words: str) -> frozenset[str]:
    return frozenset(spelling for word in words for spelling in (word, word.lower(), word.upper(), word.title()))


GAPS = _spellings("", "?", "N/A", "n.a.", "#N/A", "<NA>", "<null>", "(null)") | {"NaN", "nan", "NaT", r"\N"}
GAPS_OR_LABELS = _spellings("NA", "None", "null")
_NOT_NUMBERS = _spellings("-", "--", "–", "—", ".", "..", "missing", "unknown", "nil", "n.d.")
GAPS_AMONG_NUMBERS = GAPS | GAPS_OR_LABELS | _NOT_NUMBERS

BOOLEANS = dict.fromkeys(["true", "yes", "t", "y", "1"], 1.0) | dict.fromkeys(["false", "no", "f", "n", "0"], 0.0)
_BOOLEAN_PAIRS = [{"true", "false"}, {"yes", "no"}, {"t", "f"}, {"y", "n"}]


class Labels(NamedTuple):
    """A column of categories: each row's place among the names, or -1 for a gap."""

    codes: np.ndarray
    names: Sequence[str]

    def counts(self) -> dict[str | None, int]:
        """Return the number of rows at each level that has any, commonest first. None stands for a gap."""
        levels = [None, *self.names]
        counts = np.bincount(self.codes.astype(np.intp) + 1, minlength=len(levels))
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        return {levels[place]: int(counts[place]) for place in order}

    def take(self, rows: slice | np.ndarray) -> "Labels":
        """Return some of the rows, with no more names than rows, since each name costs a look-up later."""
        codes = self.codes[rows]
        if len(self.names) <= len(codes):
            return Labels(codes, self.names)
        used, places = np.unique(np.append(-1, codes), return_inverse=True)
        return Labels(places[1:] - 1, [self.names[code] for code in used[1:]])


def label_key(label: str, cased: bool = False) -> str:
    """Return what the spellings of one label share, without letter case, stray spaces or a final period."""
    text = " ".join(unicodedata.normalize("NFKC", label).split())
    text = text.removesuffix(".") or text
    return text if cased else text.casefold()


def are_booleans(labels: Iterable[str]) -> bool:
    """Whether the labels are just yes and no, or true and false."""
    return set(map(label_key, labels)) in _BOOLEAN_PAIRS


def case_matters(labels: Collection[str]) -> bool:
    """Whether the labels are short codes that often differ by case alone, as letters or AA, Aa and aa do."""
    folded = len({label.casefold() for label in labels})
    twins = len(labels) - folded
    return all(len(label) <= 2 for label in labels) and (twins >= 5 or twins > folded or folded == 1)


def is_label(word: str, counts: Mapping[str, int], gap_words: Collection[str]) -> bool:
    """Whether "NA", "None" or "null" is one of a column's labels rather than a gap.

    `counts` has the column's labels, and `gap_words` what the file's numeric columns write for a gap.
    """
    peers = [label for label in counts if label not in GAPS and label not in GAPS_OR_LABELS]
    common = is_as_common(counts[word], [counts[peer] for peer in peers])
    if are_booleans(peers):
        return common and word.lower() == "none"
    # NA beside EU and APAC, or Na beside Cl and K.
    code = {"NA": "[A-Z]{2,5}", "Na": "[A-Z][a-z]?", "na": "[a-z]{2}"}.get(word)
    has_short_peer = any(len(peer) == 2 for peer in peers)
    if code and has_short_peer and all(re.fullmatch(code, peer) for peer in peers):
        return True
    if word in gap_words:
        return common
    if word.lower() == "none":
        return True
    # A class is about as common as its peers, where a gap is rarer.
    share, labels = counts[word] / sum(counts.values()), len(counts.keys() - GAPS)
    return 1 < labels <= 20 and max(0.6 / labels, 0.15) <= share <= 0.7


def is_as_common(count: int, peers: Collection[int]) -> bool:
    """Whether what looks like a gap has so nearly the rows of a class that it is one. `peers` count the others."""
    total = count + sum(peers)
    if not 1 < len(peers) < 20:
        return False
    typical = sum(peers) / len(peers)
    return max(5, 0.15 * total, 0.7 * typical) <= count <= 0.7 * total


def usual_spellings(counts: Mapping[str, int], keep_case: bool) -> dict[str, str]:
    """Map each label that has a commoner spelling to that spelling."""
    cased = keep_case or case_matters(counts)
    usual: dict[str, str] = {}
    ranked = sorted(counts, key=counts.__getitem__, reverse=True)
    chosen = {label: usual.setdefault(label_key(label, cased), label) for label in ranked}
    return {label: spelling for label, spelling in chosen.items() if label != spelling}
