"""The cohort report: one HTML file that needs nothing else."""

from collections.abc import Sequence
from typing import Any

from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.fitting import cross_fit
from napari_confgrade.confidence.measures import MEASURES
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.evaluation import figures
from napari_confgrade.evaluation.canvas import data_uri, house_style
from napari_confgrade.evaluation.templating import load_template
from napari_confgrade.wording import counted


def render_report(
    metrics: dict[str, Any],
    cohort: Cohort,
    policy: Policy,
    *,
    title: str,
    notes: Sequence[str] = (),
) -> str:
    """The report on what evaluate_cohort found for this cohort and policy.

    `notes` are warnings that stand above everything else.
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
        images = {name: data_uri(figure) for name, figure in drawn.items()}
    template = load_template(
        __package__, "report.html", number=_number, whole="{:,}".format, counted=counted
    )
    return template.render(
        m=metrics, title=title, notes=notes, images=images, known_measures=MEASURES
    )


def _number(value: float | None, style: str = ".3f") -> str:
    if value is None:
        return "undefined"
    return format(value, "z" + style).replace("-", "−")
