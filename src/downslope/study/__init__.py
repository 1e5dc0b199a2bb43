"""`compare` and its result: the search, the final model and the report, joined."""

from downslope.study.comparing import compare
from downslope.study.progress import Progress
from downslope.study.study import FILES, Study

__all__ = ["FILES", "Progress", "Study", "compare"]
