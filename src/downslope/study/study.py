"""What a comparison found, and the files that it is saved as."""

import html
import json
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from downslope.comparison.report import wording
from downslope.storage import StrPath, replacing
from downslope.study.final import Model
from downslope.tables.predictions import inert

FILES = ("report.html", "results.json", "trials.csv", "model.npz")

_COLUMNS = [
    *("loss", "low", "high", "lr", "seconds", "weight_decay", "untuned", "seconds_to_goal"),
    *("ratio", "ratio_low", "ratio_high", "tied", "diverged"),
]


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The result of `compare`. In a notebook it shows its report.

    Attributes:
        results: Everything that the report shows, as JSON values.
        model: The estimator, fitted on all but the test rows.
        trials: A row for each training run.
        test_rows: The positions of the test rows in the table.
    """

    results: dict[str, Any]
    model: Model
    trials: pd.DataFrame
    test_rows: np.ndarray

    @property
    def table(self) -> pd.DataFrame:
        """The ranking by label, best first. `loss` is validation log loss or RMSE, between `low` and `high`."""
        ranking = pd.DataFrame(self.results["ranking"]).set_index("label")
        return ranking[_COLUMNS].astype({"untuned": float, "seconds_to_goal": float})

    @property
    def best(self) -> str:
        """The label with the lowest loss."""
        return self.results["best"]

    @property
    def tied(self) -> list[str]:
        """The labels that cannot be told from the best, itself included."""
        return list(self.results["tied"])

    @property
    def test(self) -> dict[str, float]:
        """The model's scores on the test rows: `accuracy` and `log_loss`, or `rmse` and `mae`."""
        return {metric: interval[0] for metric, interval in self.results["test"]["model"].items()}

    @property
    def scores(self) -> pd.DataFrame:
        """The test scores of the model and of each baseline, with their intervals."""
        rows = {
            name: {
                metric + end: value
                for metric in self.test
                for end, value in zip(("", "_low", "_high"), scores[metric], strict=True)
            }
            for name, scores in self.results["test"].items()
        }
        return pd.DataFrame.from_dict(rows, orient="index")

    @property
    def verdict(self) -> str:
        """The findings in plain words."""
        return "\n".join(wording.verdict(self.results))

    def report(self) -> str:
        """Return the report as a page of HTML."""
        from downslope.comparison.report.page import render

        return render(self.results)

    def save(self, folder: StrPath) -> None:
        """Write `report.html`, `results.json`, `trials.csv` and `model.npz`: all four, or on failure none."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            report, results, trials, model = (stack.enter_context(replacing(Path(folder, name))) for name in FILES)
            report.write_text(self.report(), encoding="utf-8")
            results.write_text(json.dumps(self.results, indent=1, allow_nan=False), encoding="utf-8")
            self.trials.assign(label=inert(self.trials["label"])).to_csv(trials, index=False)
            self.model.save(model)

    def __repr__(self) -> str:
        return f"{self.verdict}\n\n{self.table[_COLUMNS[:7]]}"

    def _repr_html_(self) -> str:
        # A frame keeps the report's style sheet out of the notebook.
        frame = f'<iframe sandbox srcdoc="{html.escape(self.report())}" style="width:100%;height:48rem;border:0">'
        return f"{frame}{html.escape(self.verdict)}</iframe>"
