"""The update rules. Exporting one here is all that the command line, estimators, tests and docs need."""

from downslope.rules.adafactor import Adafactor
from downslope.rules.adam import Adam, Adamax, AdamW, NAdam, RAdam
from downslope.rules.adaptive import Adadelta, AdaGrad, RMSProp
from downslope.rules.ademamix import AdEMAMix
from downslope.rules.functions import noise, total
from downslope.rules.lamb import LAMB
from downslope.rules.lion import Lion
from downslope.rules.matrix import MatrixRule
from downslope.rules.muon import Muon, NorMuon
from downslope.rules.prodigy import Prodigy
from downslope.rules.rule import Rule
from downslope.rules.schedule_free import ScheduleFreeAdamW
from downslope.rules.sgd import SGD, Momentum, Nesterov
from downslope.rules.soap import SOAP

__all__ = [  # noqa: RUF022 (from simple to elaborate, the order in which they are shown)
    "SGD",
    "Momentum",
    "Nesterov",
    "AdaGrad",
    "RMSProp",
    "Adam",
    "AdamW",
    "Adadelta",
    "Adamax",
    "NAdam",
    "RAdam",
    "Lion",
    "ScheduleFreeAdamW",
    "AdEMAMix",
    "LAMB",
    "Adafactor",
    "Prodigy",
    "Muon",
    "NorMuon",
    "SOAP",
]

RULES: dict[str, type[Rule]] = {name.lower(): globals()[name] for name in __all__}

__all__ += ["MatrixRule", "Rule", "noise", "total"]  # for writing one


def named(name: str) -> Rule:
    """Return the rule of this name, at a rate that suits networks."""
    if (kind := RULES.get(name.strip().lower())) is None:
        raise ValueError(f"There is no optimizer {name!r}. Choose from: {', '.join(RULES)}.")
    return kind(lr=kind().typical_lr)
