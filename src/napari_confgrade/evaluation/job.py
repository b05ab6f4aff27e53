"""Evaluating a run: its metrics, its report, and the folder that holds them."""

import json
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from napari_confgrade.evaluation import runs
from napari_confgrade.evaluation.contradicted import COLUMNS, by_contradiction, second_look_row
from napari_confgrade.evaluation.figures import plot_all
from napari_confgrade.evaluation.metrics import CONFOUNDING, evaluate_cohort
from napari_confgrade.evaluation.report import Plots, render_report
from napari_confgrade.evaluation.runs import Run
from napari_confgrade.files import outputs, write_atomically
from napari_confgrade.progress import Job, Notice, Progress
from napari_confgrade.tables.writing import write_table
from napari_confgrade.wording import counted

METRICS, REPORT, SECOND_LOOK = "metrics.json", "report.html", "second-look.csv"
EVALUATION_FILES = METRICS, REPORT, SECOND_LOOK, runs.DESCRIPTION, runs.COHORT, runs.PREDICTIONS
_HEADLINE = {
    "auc": "mean AUC",
    "accuracy": "accuracy",
    "kappa": "kappa",
    "ece": "ECE",
    "error_auroc": "error AUROC",
}


@dataclass(frozen=True)
class Evaluation:
    """A cohort's metrics, as in metrics.json, and its report as HTML."""

    metrics: dict[str, Any]
    report: str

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
    """A run's metrics, as `evaluate_cohort` gives them."""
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
    return Evaluation(metrics | {"notes": list(run.info.notes), "study": study}, report)
