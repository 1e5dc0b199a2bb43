"""What a comparison found, and the files that it is saved as."""

import html
import json
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from downslope.comparison.results import FORMAT, Results, typed
from downslope.rules import Rule
from downslope.storage import StrPath, replacing
from downslope.workloads.experiment import report as experiment_report
from downslope.workloads.experiment.results import ExperimentResults
from downslope.workloads.table import report as table_report
from downslope.workloads.table.results import TableResults

if TYPE_CHECKING:
    import pandas as pd

FILES = ("report.html", "results.json", "trials.csv", "model.npz")

_COLUMNS = [
    *("loss", "low", "high", "lr", "seconds", "weight_decay", "untuned", "seconds_to_goal"),
    *("ratio", "ratio_low", "ratio_high", "tied", "diverged"),
    *("equal", "reruns", "lr_low", "lr_high", "step_seconds", "update_seconds", "state_bytes"),
]


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The result of `compare`. In a notebook it shows its report.

    Attributes:
        results: Everything that the report shows, as JSON values.
        model: For a table, the estimator, fitted on all but the test rows; with `time`, on those too.
        trials: A row for each training run.
        test_rows: For a table, the positions of its test rows.
        rules: By label, the tuned rule with its schedule. For a torch class, a function from a model to its optimizer.
    """

    results: dict[str, Any]
    model: Any
    trials: "pd.DataFrame"
    test_rows: np.ndarray | None
    rules: Mapping[str, Rule] = field(default_factory=dict)

    @cached_property
    def findings(self) -> Results:
        """`results` as typed values."""
        if self.results["format"] > FORMAT:
            raise ValueError(f"These results have format {self.results['format']}. Upgrade Downslope to read them.")
        return typed(TableResults if "table" in self.results else ExperimentResults, self.results)

    @property
    def table(self) -> "pd.DataFrame":
        """The ranking by label, best first. `loss` lies between `low` and `high`, with 95% confidence."""
        import pandas as pd

        rows = {row.label: [getattr(row, name) for name in _COLUMNS] for row in self.findings.ranking}
        table = pd.DataFrame.from_dict(rows, orient="index", columns=_COLUMNS).rename_axis("label")
        if isinstance(self.findings, ExperimentResults):
            failed = [row.failed for row in self.findings.ranking]
            table.loc[failed, ["loss", "low", "high"]] = -np.inf if self.findings.loss == "score" else np.inf
        return table.astype(dict.fromkeys(table.select_dtypes(exclude=["number", "bool"]), float))

    @property
    def choice(self) -> str:
        """The label that we recommend: the winner, or the most practical of those that tie."""
        return self.findings.decided.choice

    @property
    def best(self) -> str:
        """The label with the best loss."""
        return self.findings.best

    @property
    def tied(self) -> list[str]:
        """The labels that cannot be told from the best, itself included."""
        return list(self.findings.tied)

    @property
    def code(self) -> str:
        """Python that makes the chosen optimizer, or for a table the estimator with it."""
        found: Any = self.findings
        return (found.model if isinstance(found, TableResults) else found.experiment).code

    @property
    def test(self) -> dict[str, float]:
        """A table's model's scores on the test rows: `accuracy` and `log_loss`, or `rmse` and `mae`."""
        return {metric: interval[0] for metric, interval in self._test_scores["model"].items()}

    @property
    def scores(self) -> "pd.DataFrame":
        """The test scores of that model and of each baseline, with their intervals."""
        import pandas as pd

        rows = {
            name: {
                metric + end: value
                for metric in self.test
                for end, value in zip(("", "_low", "_high"), scores[metric], strict=True)
            }
            for name, scores in self._test_scores.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index")

    @property
    def verdict(self) -> str:
        """The findings in plain words."""
        return str(self._reporter.verdict(self.findings))

    def report(self) -> str:
        """Return the report as a page of HTML."""
        return self._reporter.page(self.findings)

    def save(self, folder: StrPath) -> None:
        """Write `report.html`, `results.json`, `trials.csv` and a table's `model.npz`: all, or on failure none."""
        from downslope.tables.predictions import inert

        Path(folder).mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            report, results, trials = (stack.enter_context(replacing(Path(folder, name))) for name in FILES[:3])
            report.write_text(self.report(), encoding="utf-8")
            results.write_text(json.dumps(self.results, indent=1, allow_nan=False), encoding="utf-8")
            self.trials.assign(label=inert(self.trials["label"])).to_csv(trials, index=False)
            if self.model is not None:
                self.model.save(stack.enter_context(replacing(Path(folder, FILES[3]))))

    @property
    def _reporter(self) -> Any:
        return table_report if isinstance(self.findings, TableResults) else experiment_report

    @property
    def _test_scores(self) -> dict[str, dict[str, Any]]:
        if not isinstance(self.findings, TableResults):
            raise AttributeError("Only a comparison on a table has test scores. An experiment's are in `table`.")
        return self.findings.test

    def __repr__(self) -> str:
        return f"{self.verdict}\n\n{self.table[_COLUMNS[:7]].dropna(axis=1, how='all')}"

    def _repr_html_(self) -> str:
        # A frame keeps the report's style sheet out of the notebook.
        frame = f'<iframe sandbox srcdoc="{html.escape(self.report())}" style="width:100%;height:48rem;border:0">'
        return f"{frame}{html.escape(self.verdict)}</iframe>"
