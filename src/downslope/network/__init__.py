"""Dense networks, and their compiled trainer."""

from downslope.network.epochs import Diverged, History
from downslope.network.network import Network
from downslope.network.training import train

__all__ = ["Diverged", "History", "Network", "train"]
