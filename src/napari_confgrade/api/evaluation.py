"""A cohort's figures, predictions and report, as Python gets them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from napari_confgrade.api.reporting import html_card
from napari_confgrade.evaluation import job
from napari_confgrade.evaluation.contradicted import COLUMNS
from napari_confgrade.evaluation.runs import Run, prediction_rows
from napari_confgrade.models.description import DISCLAIMER
from napari_confgrade.tables.frames import data_frame

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(job.Evaluation):
    """How a model did on a labelled cohort.

    `metrics` is the dict of metrics.json, and `report` the text of report.html.
    """

    metrics: dict[str, Any]
    report: str
    _run: Run

    @classmethod
    def read(cls, folder: Path, run: Run) -> Self | None:
        """The figures that were written for this run, or None if they are not there."""
        metrics, report = folder / job.METRICS, folder / job.REPORT
        if not (metrics.is_file() and report.is_file()):
            return None
        return cls(json.loads(metrics.read_bytes()), report.read_text("utf-8"), run)

    @property
    def predictions(self) -> "DataFrame":
        """The rows of predictions.csv."""
        rows = prediction_rows(self._run)
        return data_frame(rows, list(rows[0]))

    @property
    def second_look(self) -> "DataFrame":
        """The slides whose label the model firmly contradicts, the firmest first."""
        return data_frame(job.second_look_rows(self._run), COLUMNS)

    @property
    def notes(self) -> list[str]:
        """The warnings that stand at the top of the report."""
        return list(self.metrics.get("notes", ()))

    def __repr__(self) -> str:
        facts = "; ".join(f"{name}: {value}" for name, value in self.headline().items())
        return f"<Evaluation {self._run.info.title}. {facts}>"

    def _repr_html_(self) -> str:
        return html_card(self._run.info.title, self.headline(), [*self.notes, DISCLAIMER])
