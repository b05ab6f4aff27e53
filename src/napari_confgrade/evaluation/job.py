"""A run's figures, and the files that hold them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_confgrade.evaluation.metrics import evaluate_cohort
from napari_confgrade.evaluation.report import render_report
from napari_confgrade.evaluation.runs import Run, save_run
from napari_confgrade.files import write_atomically
from napari_confgrade.progress import Job, Progress
from napari_confgrade.wording import counted

METRICS, REPORT = "metrics.json", "report.html"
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
        """The contents, by file name. They name no slide or patient."""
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


def evaluate_run(run: Run) -> Job[Evaluation]:
    info, cohort = run.info, run.reported
    yield Progress("Measuring")
    metrics = evaluate_cohort(cohort, info.policy, ratings=run.ratings)
    yield Progress("Writing the report")
    report = render_report(metrics, cohort, info.policy, title=info.title, notes=info.notes)
    return Evaluation(metrics | {"notes": list(info.notes)}, report)


def evaluate_into(folder: Path, run: Run) -> Job[Evaluation]:
    """Write the predictions, the metrics and the report."""
    evaluation = yield from evaluate_run(run)
    save_run(folder, run)  # only now, or Ctrl-C would leave it beside an earlier run's report
    for name, text in evaluation.files.items():
        write_atomically(folder / name, text)
    return evaluation
