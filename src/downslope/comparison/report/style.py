"""The look that all of Downslope's figures share."""

from contextlib import AbstractContextManager
from io import StringIO

import matplotlib.style
from cycler import cycler
from matplotlib.figure import Figure

# Okabe and Ito's colours stay apart under every common kind of colour blindness.
BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = "#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9"
INK, MUTED, FAINT = "#1b2430", "#5d6877", "#e4e8ed"
PALETTE = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, INK)

_SETTINGS = {
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.axisbelow": True,
    "axes.edgecolor": "#b6bec9",
    "axes.grid": True,
    "axes.labelcolor": MUTED,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "grid.color": FAINT,
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "svg.fonttype": "none",  # text stays text, so the browser's fonts draw every script
    "svg.hashsalt": "downslope",
    "text.color": INK,
    "text.parse_math": False,  # a dollar sign in a name is a dollar sign
    "xtick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.color": MUTED,
    "ytick.major.size": 0,
}


def styled() -> AbstractContextManager[None]:
    """Return a context in which to make and save figures, whatever the user's own matplotlib settings."""
    return matplotlib.style.context(_SETTINGS, after_reset=True)


def to_svg(figure: Figure) -> str:
    """Return the figure as an `<svg>` element to put in a page. Call it inside `styled()`."""
    text = StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + text.getvalue().partition("<svg")[2]
