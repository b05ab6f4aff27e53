"""The cohort report: one HTML file that needs nothing else."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.fitting import cross_fit
from napari_confgrade.confidence.measures import MEASURES
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.confidence.scoring import Scored
from napari_confgrade.evaluation import figures
from napari_confgrade.evaluation.canvas import data_uri, house_style
from napari_confgrade.evaluation.contradicted import ODDS, by_contradiction, described, picture
from napari_confgrade.evaluation.sites import CONFOUNDING
from napari_confgrade.evaluation.templating import load_template
from napari_confgrade.wording import counted

_PICTURED = 8
_MOST_LISTED = 30


def render_report(
    metrics: dict[str, Any],
    cohort: Cohort,
    policy: Policy,
    rows: Sequence[dict[str, Any]] = (),
    *,
    title: str,
    notes: Sequence[str] = (),
) -> str:
    """The report on what evaluate_cohort found for this cohort and policy.

    `notes` are warnings that stand above everything else. `rows` are the predictions table's, from
    which the worst errors take their names and pictures.
    """
    scored = cross_fit(cohort, policy, seed=metrics["seed"])
    with house_style():
        drawn = {
            "measures": figures.measures_compared(metrics),
            "removal": figures.removal(metrics),
            "workload": figures.workload(metrics, scored, policy),
            "reliability": figures.reliability(metrics),
            "by_threshold": figures.by_threshold(metrics, scored),
            "roc": figures.roc_of_halves(scored),
            "by_grade": figures.by_grade(metrics),
            "keeping": figures.keeping(metrics),
            "scatter": figures.scatter(scored, policy),
        }
        if metrics["raters"]:
            drawn["agreement"] = figures.agreement(metrics, scored)
        if metrics.get("learning_curve"):
            drawn["learning"] = figures.learning(metrics["learning_curve"])
        images = {name: data_uri(figure) for name, figure in drawn.items()}
    template = load_template(
        __package__, "report.html", number=_number, whole="{:,}".format, counted=counted
    )
    return template.render(
        m=metrics,
        title=title,
        notes=notes,
        images=images,
        known_measures=MEASURES,
        errors=_worst_errors(scored, rows) if rows else [],
        odds=ODDS,
        confounding=CONFOUNDING,
    )


def _worst_errors(scored: Scored, rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    wrong, firm = by_contradiction(scored)
    listed = wrong[: np.clip(firm, _PICTURED, _MOST_LISTED)]
    return [
        row | {"row": slide + 1, "picture": picture(row["path"]) if place < _PICTURED else ""}
        for place, (slide, row) in enumerate(zip(listed, described(rows, listed), strict=True))
    ]


def _number(value: float | None, style: str = ".3f") -> str:
    if value is None:
        return "undefined"
    return format(value, "z" + style).replace("-", "−")
