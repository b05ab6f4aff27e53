"""Writing the files for a paper: on one run, or on a comparison of several."""

import base64
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from napari_confgrade.cohorts.flow import FlowStep
from napari_confgrade.cohorts.given_splits import TEST
from napari_confgrade.confidence.scoring import Scored
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation import charts, differences, job
from napari_confgrade.evaluation.clinical import binary_tasks
from napari_confgrade.evaluation.metrics import headline_labels
from napari_confgrade.evaluation.runs import Run
from napari_confgrade.evaluation.study import versions
from napari_confgrade.evaluation.templating import render
from napari_confgrade.files import outputs, write_atomically
from napari_confgrade.progress import Job
from napari_confgrade.tables.writing import write_table

PAPER_TEXTS = "methods.md", "results.md", "tripod-ai.md"
ESTIMATES = "estimates.csv"
COMPARISON_REPORT, COMPARISON_TEXT, DIFFERENCES = (f"comparison.{e}" for e in ("html", "md", "csv"))
# An earlier call's figures are all removed, so that none lies beside another run's numbers.
_FIGURE_SUFFIXES = ".svg", ".pdf", ".csv"


def write_paper(folder: Path, run: Run, kind: str, width_mm: float) -> Job[None]:
    """Write a run's methods, results, checklist, and figures of the `kind` "svg" or "pdf"."""
    study, scored = run.info.study, run.scored
    if study is None:
        raise ConfgradeError(
            f'There is no record of the methods behind "{run.info.title}": evaluate the model on '
            "new patients, and give that evaluation's folder.",
            code="no_study",
        )
    flow = *study.flow, FlowStep("slides analysed", len(run.cohort))
    figures = [
        charts.flow(flow),
        charts.roc("roc", "each finding", {each.name: each for each in binary_tasks(scored)}),
        charts.confusion(scored),
        charts.calibration("calibration", {"": scored}),
        charts.workload("workload", {"": scored}),
    ]
    earlier = [chart.name + suffix for chart in figures for suffix in _FIGURE_SUFFIXES]
    with outputs(folder, [*PAPER_TEXTS, ESTIMATES, *earlier]) as draft:
        metrics, labels = (yield from job.measure(run)), headline_labels(run.info.scale)
        estimates = _estimates(metrics, labels)
        write_table(draft / ESTIMATES, estimates, list(estimates[0]))
        facts = {
            "m": metrics,
            "info": run.info,
            "flow": flow,
            "labels": labels,
            "figures": (yield from charts.save_all(figures, draft, kind, width_mm)),
            "kind": kind,
            "folds": _folds(run),
            "now": versions(),
            "tested": run.cohort.codes is not None,  # a finished model graded these files
            "on_test_set": TEST in run.folds,
        }
        for name in PAPER_TEXTS:
            write_atomically(draft / name, render(name, study=study, **facts))


def write_comparison(
    folder: Path,
    models: Mapping[str, Scored],
    rows: charts.Rows,
    notes: Sequence[str],
    kind: str,
    width_mm: float,
) -> Job[None]:
    """Write a comparison as CSV, Markdown, HTML and figures. `rows` are `paired_differences`."""
    pairs = groupby(rows, lambda row: (row["a"], row["b"]))
    figures = [charts.forest(f"compared-{n}", list(own)) for n, (_, own) in enumerate(pairs, 1)]
    figures.append(charts.workload("compared-workload", models))
    figures.append(charts.calibration("compared-calibration", models))
    for number, found in enumerate(zip(*map(binary_tasks, models.values()), strict=True), 1):
        curves = dict(zip(models, found, strict=True))
        figures.append(charts.roc(f"compared-roc-{number}", found[0].name, curves))
    earlier = [path.name for path in folder.glob("compared-*") if path.suffix in _FIGURE_SUFFIXES]
    with outputs(folder, [COMPARISON_REPORT, COMPARISON_TEXT, DIFFERENCES, *earlier]) as draft:
        write_table(draft / DIFFERENCES, rows, list(rows[0]))
        figures = yield from charts.save_all(figures, draft, kind, width_mm)
        facts = {
            "cohort": next(iter(models.values())).cohort,
            "rows": rows,
            "notes": notes,
            "figures": figures,
            "kind": kind,
            "images": [base64.b64encode(chart.render("svg")).decode() for chart in figures],
            "resamples": differences.RESAMPLES,
            "now": versions(),
        }
        for name in COMPARISON_TEXT, COMPARISON_REPORT:
            write_atomically(draft / name, render(name, **facts))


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
