"""The costs and accuracies printed by deeplearning.ai's "Optimization methods" assignment.

They are from learners' notebooks on GitHub: Kulbear/deep-learning-coursera and Anosy/Ng_DL (2017),
AbebeT/optimization_methods (v1b) and aniket414/improving-deep-neural-network (2021).
"""

from typing import NamedTuple


class Printout(NamedTuple):
    """What one notebook printed for one run."""

    edition: str
    run: str
    correct: int  # of the 300 points, at the end
    costs: tuple[float, ...]  # at epochs 0, 1000, 2000 and so on
    last_batch_only: bool = False  # otherwise a cost is the mean over its epoch


# fmt: off
PRINTOUTS = (
    Printout("2017", "GD", 239, last_batch_only=True, costs=(
        0.690736, 0.685273, 0.647072, 0.619525, 0.576584, 0.607243, 0.529403, 0.460768, 0.465586, 0.464518)),
    Printout("2017", "Momentum", 239, last_batch_only=True, costs=(
        0.690741, 0.685341, 0.647145, 0.619594, 0.576665, 0.607324, 0.529476, 0.460936, 0.465780, 0.464740)),
    Printout("2017", "Adam", 282, last_batch_only=True, costs=(
        0.690552, 0.185567, 0.150852, 0.074454, 0.125936, 0.104235, 0.100552, 0.031601, 0.111709, 0.197648)),
    Printout("v1b", "GD", 239, costs=(
        0.702405, 0.668101, 0.635288, 0.600491, 0.573367, 0.551977, 0.532370, 0.514007, 0.496472, 0.468014)),
    Printout("v1b", "Momentum", 239, costs=(
        0.702413, 0.668167, 0.635388, 0.600591, 0.573444, 0.552058, 0.532458, 0.514101, 0.496652, 0.468160)),
    Printout("2021", "GD", 215, costs=(
        0.702405, 0.668101, 0.635288, 0.600491, 0.573367)),
    Printout("2021", "Momentum", 215, costs=(
        0.702413, 0.668167, 0.635388, 0.600591, 0.573444)),
    Printout("2021", "Adam", 283, costs=(
        0.702166, 0.167845, 0.141316, 0.138788, 0.136066)),
    Printout("2021", "GD, decay every epoch", 196, costs=(
        0.701091, 0.661884, 0.658620, 0.656765, 0.655486)),
    Printout("2021", "GD, decay every 1000", 283, costs=(
        0.701091, 0.127161, 0.120304, 0.117033, 0.117512)),
    Printout("2021", "Momentum, decay every 1000", 286, costs=(
        0.702226, 0.128974, 0.125965, 0.123375, 0.123218)),
    Printout("2021", "Adam, decay every 1000", 282, costs=(
        0.699346, 0.130074, 0.129826, 0.129282, 0.128361)),
)
# fmt: on
