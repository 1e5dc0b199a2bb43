"""A comparison's progress, for a person to watch."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table

from downslope.comparison.progress import Listener, Progress
from downslope.comparison.report.wording import number

_LOG_SECONDS = 10


@contextmanager
def displayed() -> Iterator[Listener]:
    """Yield a listener that keeps a bar and the ranking on a terminal; in a log or a notebook, it prints lines."""
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, force_jupyter=False, soft_wrap=True)
    # A notebook sets FORCE_COLOR, which rich takes for a terminal, but it cannot move a cursor.
    if sys.stderr.isatty() and console.is_interactive:
        with Live(console=console, transient=True, refresh_per_second=4) as live:
            yield lambda state: live.update(_panel(state))
        return
    due = -math.inf

    def log(state: Progress) -> None:
        nonlocal due
        ends_resumed = state.resumed and state.done == state.total
        if state.seconds_left is None or (monotonic() < due and not ends_resumed):
            return
        due = monotonic() + _LOG_SECONDS
        leaders = ", ".join(f"{label} {_loss(loss)}" for label, loss in state.ranking[:4])
        console.print(_summary(state) + (f". So far: {leaders}" if leaders else ""))

    yield log


def _panel(state: Progress) -> Group:
    ranking = Table(Column(), Column(justify="right"), box=None, show_header=False)
    for label, loss in state.ranking:
        ranking.add_row(label, _loss(loss))
    return Group(_summary(state), ProgressBar(state.total + 1, state.done, width=40), "", ranking)


def _summary(state: Progress) -> str:
    text = f"{state.stage}: {state.done} of {state.total} runs"
    if state.resumed:
        text += f" ({state.resumed} resumed)"
    if state.seconds_left:
        minutes, seconds = divmod(math.ceil(state.seconds_left), 60)
        clock = f"{minutes}:{seconds:02}" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
        text += f", about {clock} left"
    return text


def _loss(loss: float) -> str:
    return number(loss) if math.isfinite(loss) else "diverged"
