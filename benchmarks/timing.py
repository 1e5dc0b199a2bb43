"""Timing and printing shared by the benchmarks."""

import time
from collections.abc import Callable, Iterable, Mapping


def race(contenders: Mapping[str, Callable[[], object]], rounds: int = 5, span: float = 0.05) -> dict[str, float]:
    """Return each contender's seconds per call: the best of several rounds, taken in turn after a warm-up."""
    best = dict.fromkeys(contenders, float("inf"))
    for call in contenders.values():
        call()
    for _ in range(rounds):
        for name, call in contenders.items():
            time.sleep(0.12)  # OpenBLAS's threads spin for a tenth of a second after the last contender
            calls, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < span or not calls:
                call()
                calls += 1
            best[name] = min(best[name], elapsed / calls)
    return best


def print_table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Print a Markdown table, each row as soon as it is ready."""
    names = list(header)
    print("|", " | ".join(names), "|")
    print("|" + " --- |" * len(names))
    for row in rows:
        print("|", " | ".join(map(_cell, row)), "|", flush=True)
    print()


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
