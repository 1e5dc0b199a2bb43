"""Numbers and names as they are written, on the page, in the terminal and in the notebook alike."""

import math
from collections.abc import Sequence

from downslope.comparison.results import Results, Standing

METRICS = {
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "rmse": "RMSE",
    "mae": "mean absolute error",
    "loss": "loss",
    "score": "score",
}


def number(value: float | None, digits: int = 4) -> str:
    """Return a few significant digits, without an exponent at any everyday size."""
    if value is None:
        return "–"
    if not 1e-4 <= abs(value) < 1e12:
        return f"{value:.{digits}g}"
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def about(value: float) -> str:
    """Return a count rounded up to two digits."""
    unit = 10 ** max(0, math.floor(math.log10(max(value, 1))) - 1)
    return f"{math.ceil(value / unit) * unit:,}"


def excess(ratio: float, unit: float | None = None) -> str:
    """Return how far a loss is from another, from their ratio: see `Results.unit`."""
    if unit is not None:
        difference = (ratio - 1) * unit
        return ("−" if difference < 0 else "+") + number(abs(difference), 2)
    if ratio >= 3:
        return f"{number(ratio, 2)}×"
    return f"{ratio - 1:+.{0 if abs(ratio - 1) >= 0.0995 else 1}%}".replace("-", "−")


def tolerance(share: float, unit: float | None) -> str:
    """Return "1%", or the difference that stands for it."""
    return f"{share:.0%}" if unit is None else number(abs(share * unit), 2)


def duration(seconds: float | None) -> str:
    """Return a time in the unit that suits it."""
    if seconds is None:
        return "–"
    size, name = (1e-6, "µs") if seconds < 1e-3 else (1e-3, "ms") if seconds < 0.1 else (1, "s")
    return f"{number(seconds / size, 2)} {name}"


def memory(size: int | None) -> str:
    """Return a number of bytes in the unit that suits it."""
    if not size:
        return "–" if size is None else "none"
    power = min(int(math.log10(size)) // 3, 3)
    return f"{number(size / 1000**power, 2)} {('B', 'kB', 'MB', 'GB')[power]}"


def good_rates(row: Standing) -> str:
    """Return the range of rates that are nearly as good as a contender's best."""
    return "–" if row.lr_low is None else f"{row.lr_low:.2g} to {row.lr_high:.2g}"


def standing(row: Standing, results: Results) -> str:
    """Return one word for a contender's place in the ranking."""
    if not row.tied:
        return "behind"
    if len(results.tied) == 1:
        return "best"
    return "equal" if row.equal and row.label != results.best else "tie"


def listing(names: Sequence[str]) -> str:
    """Join names as in a sentence."""
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
