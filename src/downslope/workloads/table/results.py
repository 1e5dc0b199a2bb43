"""What a comparison on a table finds, besides the ranking."""

from dataclasses import dataclass, field
from typing import Any

from downslope.comparison.results import Method, Results


@dataclass(frozen=True, kw_only=True)
class Description:
    """How the table was read. `guesses` and `columns` are as `downslope inspect` shows them."""

    name: str
    rows: int
    target: str
    task: str
    reason: str
    guesses: list[dict[str, Any]]
    columns: list[dict[str, Any]]
    notes: list[str]
    classes: list[str] | None


@dataclass(frozen=True, kw_only=True)
class TableMethod(Method):
    """The splits and the runs. `split` is "stratified", "group" or "time"."""

    budget: float
    split: str
    development_rows: int
    test_rows: int
    search_rows: int
    hidden: list[int]
    epochs: int
    batch_size: int


@dataclass(frozen=True, kw_only=True)
class FinalModel:
    """The model that is handed back.

    Attributes:
        choice: "tuned" or "default", whichever had the lower `validation` loss when fitted to `choice_rows` rows.
        lr: The tuned one's rate, and `code` the way to make it.
        refitted: Whether it learned from the test rows too, once they had been scored.
        importances: The columns that matter most to it, with their shares.
    """

    choice: str
    choice_rows: int
    validation: dict[str, float]
    lr: float
    code: str
    refitted: bool = False
    importances: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class PrecisionRecall:
    """One class's curve. `share` is its part of the rows."""

    name: str
    share: float
    average_precision: float
    precision: list[float]
    recall: list[float]


@dataclass(frozen=True, kw_only=True)
class Errors:
    """What is drawn of the model's errors: the first two fields for values, and the others for classes."""

    actual: list[float] = field(default_factory=list)
    predicted: list[float] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    confusion: list[list[int]] = field(default_factory=list)
    precision_recall: list[PrecisionRecall] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class TableResults(Results):
    """A table's results.

    Attributes:
        test: For "model" and each baseline, each metric's value and interval. A baseline also has "clear", which
            says whether its gap to the model is beyond chance.
    """

    method: TableMethod
    table: Description
    model: FinalModel
    test: dict[str, dict[str, Any]]
    errors: Errors
