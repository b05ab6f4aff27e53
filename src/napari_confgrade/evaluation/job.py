"""A run's figures, and the files that hold them."""

import json
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from napari_confgrade.confidence.fitting import cross_fit
from napari_confgrade.evaluation.contradicted import COLUMNS, by_contradiction, described
from napari_confgrade.evaluation.metrics import evaluate_cohort
from napari_confgrade.evaluation.report import render_report
from napari_confgrade.evaluation.runs import (
    COHORT,
    DESCRIPTION,
    PREDICTIONS,
    Run,
    prediction_rows,
    save_run,
)
from napari_confgrade.evaluation.sites import CONFOUNDING
from napari_confgrade.files import outputs, write_atomically
from napari_confgrade.progress import Job, Notice, Progress
from napari_confgrade.tables.writing import write_table
from napari_confgrade.wording import counted

METRICS, REPORT, SECOND_LOOK = "metrics.json", "report.html", "second-look.csv"
EVALUATION_FILES = METRICS, REPORT, SECOND_LOOK, DESCRIPTION, COHORT, PREDICTIONS
_HEADLINE = {
    "auc": "mean AUC",
    "accuracy": "accuracy",
    "kappa": "kappa",
    "ece": "ECE",
    "error_auroc": "error AUROC",
}


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, Any]
    report: str

    @property
    def files(self) -> dict[str, str]:
        """The contents, by file name. Only the report may name slides."""
        return {METRICS: json.dumps(self.metrics, indent=1) + "\n", REPORT: self.report}

    def headline(self, prefix: str = "") -> dict[str, str]:
        """The main figures in words, with their 95% intervals by patient."""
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


def evaluate_run(run: Run, studies: Mapping[str, Any] | None = None) -> Job[Evaluation]:
    yield Progress("Measuring")
    metrics = evaluate_cohort(
        run.reported, run.info.policy, ratings=run.ratings, sites=run.sites, studies=studies
    )
    if (metrics.get("sites") or {}).get("confounded"):
        yield Notice(CONFOUNDING, code="confounded")
    yield Progress("Writing the report")
    return Evaluation(metrics | {"notes": list(run.info.notes)}, report_on(run, metrics))


def report_on(run: Run, metrics: dict[str, Any]) -> str:
    """With the names and pictures of the worst errors, if the run knows its slides."""
    info, rows = run.info, prediction_rows(run)
    return render_report(
        metrics, run.reported, info.policy, rows, title=info.title, notes=info.notes
    )


def second_look_rows(run: Run) -> list[dict[str, Any]]:
    """The slides whose label the model firmly contradicts, the firmest first."""
    wrong, firm = by_contradiction(cross_fit(run.reported, run.info.policy))
    return described(prediction_rows(run), wrong[:firm])


def write_second_look(path: Path, run: Run) -> None:
    write_table(path, second_look_rows(run), COLUMNS)


def evaluate_into(folder: Path, run: Run) -> Job[Evaluation]:
    """Write the predictions, the metrics and the report."""
    with outputs(folder, EVALUATION_FILES) as draft:
        evaluation = yield from evaluate_run(run)
        save_run(draft, run)
        write_second_look(draft / SECOND_LOOK, run)
        for name, text in evaluation.files.items():
            write_atomically(draft / name, text)
    return evaluation


def anonymous(evaluation: Evaluation, run: Run) -> Evaluation:
    """The figures for a model's shareable folder, which name no slide, patient or site."""
    metrics = deepcopy(evaluation.metrics)
    named = (site for site in (metrics.get("sites") or {}).get("each", ()) if site["site"])
    for number, site in enumerate(named, 1):
        site["site"] = f"Site {number}"
    return Evaluation(metrics, report_on(replace(run, slides=(), patients=(), paths=()), metrics))
