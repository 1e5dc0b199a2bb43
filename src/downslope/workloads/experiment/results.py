"""What a comparison on an experiment finds, besides the ranking."""

from dataclasses import dataclass

from downslope.comparison.results import Results


@dataclass(frozen=True, kw_only=True)
class Record:
    """What it takes to use the result, and to repeat it.

    Attributes:
        code: Makes the chosen optimizer.
        versions: Of Python and the libraries, where the runs were made.
        seeds: Each `trial.seed` of the reruns.
        unrepeated: The two losses of a run that was made twice, if they differed.
        overruled: Whether the loop has a scheduler of its own, which was given no say.
        own_decay: Whether its groups all set their weight decay, so that the search's had none.
    """

    name: str
    code: str
    device: str
    versions: dict[str, str]
    seeds: list[int]
    unrepeated: list[float | None] | None
    overruled: bool
    own_decay: bool


@dataclass(frozen=True, kw_only=True)
class ExperimentResults(Results):
    """An experiment's results."""

    experiment: Record
