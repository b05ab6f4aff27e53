"""Evaluating a run: its metrics, its report, and the folder that holds them."""

import json
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from napari_confgrade.evaluation import runs
from napari_confgrade.evaluation.contradicted import COLUMNS, by_contradiction, second_look_row
from napari_confgrade.evaluation.figures import plot_all
from napari_confgrade.evaluation.metrics import CONFOUNDING, evaluate_cohort
from napari_confgrade.evaluation.report import Plots, render_report
from napari_confgrade.evaluation.runs import Run
from napari_confgrade.files import outputs, write_atomically
from napari_confgrade.models.description import DISCLAIMER
from napari_confgrade.progress import Job, Notice, Progress
from napari_confgrade.tables.frames import data_frame
from napari_confgrade.tables.writing import write_table
from napari_confgrade.wording import counted, html_card

if TYPE_CHECKING:
    from pandas import DataFrame

METRICS, REPORT, SECOND_LOOK = "metrics.json", "report.html", "second-look.csv"
EVALUATION_FILES = METRICS, REPORT, SECOND_LOOK, runs.DESCRIPTION, runs.COHORT, runs.PREDICTIONS
_HEADLINE = {
    "auc": "mean AUC",
    "accuracy": "accuracy",
    "kappa": "kappa",
    "ece": "ECE",
    "error_auroc": "error AUROC",
}


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """How a model did on a labelled cohort.

    `metrics` is the dict of metrics.json, and `report` the text of report.html.
    """

    metrics: dict[str, Any]
    report: str
    _run: Run

    @classmethod
    def read(cls, folder: Path, run: Run) -> Self | None:
        """Load the run's metrics.json and report.html from a folder; None if one is missing."""
        metrics, report = folder / METRICS, folder / REPORT
        if not (metrics.is_file() and report.is_file()):
            return None
        return cls(json.loads(metrics.read_bytes()), report.read_text("utf-8"), run)

    @property
    def predictions(self) -> "DataFrame":
        """The rows of predictions.csv."""
        rows = runs.prediction_rows(self._run)
        return data_frame(rows, list(rows[0]))

    @property
    def second_look(self) -> "DataFrame":
        """The slides whose label the model firmly contradicts, the firmest first."""
        return data_frame(second_look_rows(self._run), COLUMNS)

    @property
    def notes(self) -> list[str]:
        """The warnings that stand at the top of the report."""
        return list(self.metrics.get("notes", ()))

    def __repr__(self) -> str:
        facts = "; ".join(f"{name}: {value}" for name, value in self.headline().items())
        return f"<Evaluation {self._run.info.title}. {facts}>"

    def _repr_html_(self) -> str:
        return html_card(self._run.info.title, self.headline(), [*self.notes, DISCLAIMER])

    @property
    def files(self) -> dict[str, str]:
        """The text of metrics.json and report.html, by file name."""
        return {METRICS: json.dumps(self.metrics, indent=1) + "\n", REPORT: self.report}

    def headline(self, prefix: str = "") -> dict[str, str]:
        """The main metrics as text, with 95% intervals, under labels that start with `prefix`."""
        metrics = self.metrics
        facts = {"slides": f"{metrics['n']:,}, of {counted(metrics['patients'], 'patient')}"}
        for key, name in _HEADLINE.items():
            value, interval = metrics[key], metrics["intervals"][key]
            facts[name] = "undefined" if value is None else f"{value:.3f}"
            if value is not None and interval:
                facts[name] += " ({:.3f} to {:.3f})".format(*interval)
        counts = metrics["flags"]["counts"]
        facts["flags"] = ", ".join(f"{count:,} {flag}" for flag, count in counts.items())
        labels = [f"{prefix} {name}".strip() for name in facts]
        return {n[0].upper() + n[1:]: v for n, v in zip(labels, facts.values(), strict=True)}


def evaluate_run(run: Run) -> Job[Evaluation]:
    """Compute a run's metrics and report, without writing any file."""
    metrics, plots = yield from _with_plots(run)
    return _with_report(run, metrics, plots)


def evaluate_training(run: Run, studies: Mapping[str, Any]) -> Job[tuple[Evaluation, Evaluation]]:
    """A new model's evaluation, and a copy to share that names no slide, patient or site."""
    metrics, plots = yield from _with_plots(run, studies)
    shared = deepcopy(metrics)
    sites = shared["sites"]["each"] if shared.get("sites") else []
    for number, site in enumerate([site for site in sites if site["site"]], 1):
        site["site"] = f"Site {number}"
    nameless = replace(run, slides=(), patients=(), paths=())
    return _with_report(run, metrics, plots), _with_report(nameless, shared, plots)


def evaluate_into(folder: Path, run: Run) -> Job[Evaluation]:
    """Evaluate a run, and write its predictions, metrics and report into a folder."""
    with outputs(folder, EVALUATION_FILES) as draft:
        evaluation = yield from evaluate_run(run)
        runs.save_run(draft, run)
        write_second_look(draft / SECOND_LOOK, run)
        for name, text in evaluation.files.items():
            write_atomically(draft / name, text)
    return evaluation


def second_look_rows(run: Run) -> list[dict[str, Any]]:
    """A row for each slide whose label the model firmly contradicts, the firmest first."""
    wrong, firm = by_contradiction(run.scored)
    rows = runs.prediction_rows(run)
    return [second_look_row(rows[slide]) for slide in wrong[:firm]]


def write_second_look(path: Path, run: Run) -> None:
    write_table(path, second_look_rows(run), COLUMNS)


def measure(run: Run, studies: Mapping[str, Any] | None = None) -> Job[dict[str, Any]]:
    """Compute a run's metrics, and warn if site and grade are confounded."""
    yield Progress("Measuring")
    metrics = evaluate_cohort(
        run.reported, run.info.policy, ratings=run.ratings, sites=run.sites, studies=studies
    )
    if metrics.get("sites") and metrics["sites"]["confounded"]:
        yield Notice(CONFOUNDING, code="confounded")
    return metrics


def _with_plots(run: Run, studies: Mapping[str, Any] | None = None) -> Job[tuple[dict, Plots]]:
    """A run's metrics, and a function that draws its figures the first time that it is called."""
    metrics = yield from measure(run, studies)
    yield Progress("Writing the report")
    return metrics, cache(lambda: plot_all(metrics, run.scored, run.info.policy))


def _with_report(run: Run, metrics: dict[str, Any], plots: Plots) -> Evaluation:
    report = render_report(metrics, run, plots, title=run.info.title, notes=run.info.notes)
    study = run.info.study and run.info.study.model_dump(mode="json")
    return Evaluation(metrics | {"notes": list(run.info.notes), "study": study}, report, run)
