"""`compare` and its result: it picks a workload, runs the comparison, and saves what was found."""

from downslope.comparison.progress import Progress
from downslope.study.comparing import compare
from downslope.study.study import FILES, Study

__all__ = ["FILES", "Progress", "Study", "compare"]
