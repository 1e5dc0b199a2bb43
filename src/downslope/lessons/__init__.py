"""Experiments to learn from: races over a surface, and the course's table recomputed."""

from downslope.lessons.racing import Race, race
from downslope.lessons.surfaces import SURFACES

__all__ = ["SURFACES", "Race", "race"]
