"""The files for a paper: on one run, or on a comparison of several."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from napari_confgrade.cohorts.flow import Step
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation import charts, differences, job
from napari_confgrade.evaluation.clinical import findings
from napari_confgrade.evaluation.metrics import headline_labels
from napari_confgrade.evaluation.pairing import pair
from napari_confgrade.evaluation.report import FILTERS
from napari_confgrade.evaluation.runs import Run
from napari_confgrade.evaluation.study import versions
from napari_confgrade.evaluation.templating import load_template
from napari_confgrade.files import outputs, write_atomically
from napari_confgrade.progress import Job, Progress
from napari_confgrade.tables.writing import write_table

PAPER_TEXTS = "methods.md", "results.md", "tripod-ai.md"
ESTIMATES = "estimates.csv"
COMPARISON_REPORT, COMPARISON_TEXT, DIFFERENCES = (f"comparison.{e}" for e in ("html", "md", "csv"))


@dataclass(frozen=True)
class Figures:
    """How figures are saved: as "svg" or "pdf", and how wide."""

    kind: str = "svg"
    width_mm: float = charts.COLUMN_MM

    def write(self, folder: Path, figures: Sequence[charts.Chart]) -> Job[None]:
        for done, chart in enumerate(figures):
            yield Progress("Drawing", done, len(figures))
            chart.save(folder, self.kind, self.width_mm)


def write_paper(folder: Path, run: Run, figures: Figures) -> Job[None]:
    """Write a run's methods, results, checklist and figures. The figures name no slide."""
    study, scored = run.info.study, run.scored
    if study is None:
        raise ConfgradeError(
            f"There is no record of how {run.info.title} came about: evaluate the model on a "
            "labelled cohort, and give that evaluation.",
            code="no_study",
        )
    with outputs(folder, [*PAPER_TEXTS, ESTIMATES]) as draft:
        metrics = yield from job.measure(run)
        flow = *study.flow, Step("slides analysed", len(run.cohort))
        drawn = [
            charts.flow(flow),
            charts.roc("roc", "each finding", {each.name: each for each in findings(scored)}),
            charts.confusion(scored),
            charts.calibration("calibration", {"": scored}),
            charts.workload("workload", {"": scored}),
        ]
        drawn = [chart for chart in drawn if chart.rows]
        yield from figures.write(draft, drawn)
        labels = headline_labels(run.info.scale)
        estimates = _estimates(metrics, labels)
        write_table(draft / ESTIMATES, estimates, list(estimates[0]))
        facts = {"m": metrics, "info": run.info, "study": study, "flow": flow, "labels": labels}
        facts |= {"charts": drawn, "kind": figures.kind, "folds": _folds(run), "now": versions()}
        facts["tested"] = run.cohort.codes is not None  # a finished model graded these files
        for name in PAPER_TEXTS:
            write_atomically(draft / name, _render(name, **facts))


@dataclass(frozen=True, eq=False)
class Compared:
    """The rows of comparison.csv, the figures, and the facts that the texts state."""

    rows: charts.Rows
    figures: list[charts.Chart]
    slides: int
    patients: int
    notes: list[str]

    def text(self, name: str, **more: Any) -> str:
        facts = {"resamples": differences.RESAMPLES, "now": versions()}
        return _render(name, **vars(self), **facts, **more)

    def write(self, folder: Path, figures: Figures) -> Job[None]:
        with outputs(folder, [COMPARISON_REPORT, COMPARISON_TEXT, DIFFERENCES]) as draft:
            yield from figures.write(draft, self.figures)
            write_table(draft / DIFFERENCES, self.rows, list(self.rows[0]))
            write_atomically(draft / COMPARISON_TEXT, self.text(COMPARISON_TEXT, kind=figures.kind))
            images = [base64.b64encode(chart.render("svg")).decode() for chart in self.figures]
            write_atomically(draft / COMPARISON_REPORT, self.text(COMPARISON_REPORT, images=images))


def compare_runs(runs: Mapping[str, Run], error_rates: Sequence[float]) -> Job[Compared]:
    """Compare named runs on the slides that they share. Raises ConfgradeError if it cannot."""
    models, notices = pair(runs)
    yield from notices
    yield Progress("Comparing")
    rows = differences.paired_differences(models, error_rates)
    pairs = groupby(rows, lambda row: (row["a"], row["b"]))
    drawn = [charts.forest(f"compared-{n}", list(own)) for n, (_, own) in enumerate(pairs, 1)]
    drawn.append(charts.workload("compared-workload", models))
    drawn.append(charts.calibration("compared-calibration", models))
    for number, found in enumerate(zip(*map(findings, models.values()), strict=True), 1):
        curves = dict(zip(models, found, strict=True))
        drawn.append(charts.roc(f"compared-roc-{number}", found[0].name, curves))
    notes = [f"{name}: {note}" for name, run in runs.items() for note in run.info.notes]
    cohort, drawn = next(iter(models.values())).cohort, [chart for chart in drawn if chart.rows]
    return Compared(rows, drawn, len(cohort), cohort.patient_count, [*map(str, notices), *notes])


def _render(name: str, **facts: Any) -> str:
    return load_template(__package__, name, **FILTERS).render(**facts).strip() + "\n"


def _folds(run: Run) -> list[dict[str, Any]]:
    """The size and accuracy of each fold."""
    names, right = np.array(run.folds), ~run.scored.wrong
    return [
        {"name": name, "n": int((names == name).sum()), "accuracy": right[names == name].mean()}
        for name in sorted(set(run.folds), key=lambda name: (len(name), name))
    ]


def _estimates(metrics: dict[str, Any], labels: Mapping[str, str]) -> charts.Rows:
    """The rows of estimates.csv: the figures of results.md, unrounded."""
    found = [
        ("all", label, {"value": metrics[key], "interval": metrics["intervals"][key]})
        for key, label in labels.items()
    ]
    for each in metrics["per_grade"]:
        found += [(each["grade"], f"{key} of the grade", each[key]) for key in ("recall", "auc")]
    for each in metrics["clinical"]:
        keys = "auc", "sensitivity", "specificity", "ppv", "npv"
        found += [(each["finding"], key, each[key]) for key in keys]
        found += [
            (each["finding"], f"ruled out at {out['sensitivity']:.0%} sensitivity", out)
            for out in each["ruled_out"]
        ]
    return [
        {"of": subject, "metric": metric, "value": estimate["value"]}
        | dict(zip(("low", "high"), estimate["interval"] or (None, None), strict=True))
        for subject, metric, estimate in found
    ]
