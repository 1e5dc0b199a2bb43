"""A model's scores in words, beside a constant guess's."""

from collections.abc import Mapping


def beside_constant(scores: Mapping[str, float], constant: Mapping[str, float]) -> str:
    """Return the scores as one phrase. The constant guess's may be unknown."""
    guess = f" (a constant guess: {_listed(constant)})" if constant else ""
    return _listed(scores) + guess


def _listed(scores: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {_rounded(value)}" for name, value in scores.items())


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= value < 1e15 else f"{value:.4g}"
