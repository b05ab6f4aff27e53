"""The cohort report's figures. `metrics` is always what `evaluate_cohort` returns."""

import base64
import io
import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from napari_confgrade.confidence.measures import MEASURES
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.confidence.scoring import Scored
from napari_confgrade.confidence.summary import error_curve
from napari_confgrade.evaluation.canvas import GREY, house_style, short
from napari_confgrade.evaluation.measures import KEPT, REMOVED, surer_half
from napari_confgrade.wording import percent

Metrics = dict[str, Any]
Style = dict[str, Any]
_WIDTH = 9.0  # inches
_MOST_VECTOR_POINTS = 300  # more are plotted as pixels, to keep the file small
_FEW_SLIDES = 5  # a rate among fewer is mostly chance
_UNIT = (-0.03, 1.03)
# Okabe and Ito's colours stay apart under every common colour blindness.
_BLUE, _SKY, _GREEN = "#0072b2", "#56b4e9", "#009e73"
_RED, _ORANGE, _PINK = "#d55e00", "#e69f00", "#cc79a7"
_GUIDE: Style = {"color": GREY, "linestyle": ":", "linewidth": 1}
_LINES = {
    "confidence": ("black", "o"),
    "raw_risk": (_ORANGE, "s"),
    "top_probability": (_SKY, "^"),
    "entropy": (_GREEN, "v"),
    "mc_dropout": (_PINK, "D"),
    "ensemble": (_BLUE, "P"),
    "predictive_variance": (_RED, "X"),
    "aleatoric": (_BLUE, "*"),  # such models have no ensemble
}


def plot_all(metrics: Metrics, scored: Scored, policy: Policy) -> dict[str, str]:
    """Every figure as an SVG data URI, by the name that the report's template uses."""
    with house_style():
        figures = {
            "measures": measures_compared(metrics),
            "removal": removal(metrics),
            "workload": workload(metrics, scored, policy),
            "reliability": reliability(metrics),
            "by_threshold": by_threshold(metrics, scored),
            "roc": roc_of_halves(scored),
            "by_grade": by_grade(metrics),
            "keeping": keeping(metrics),
            "scatter": scatter(scored, policy),
        }
        if metrics["raters"]:
            figures["agreement"] = agreement(metrics, scored)
        if metrics.get("learning_curve"):
            figures["learning"] = learning(metrics["learning_curve"])
        return {name: _as_data_uri(figure) for name, figure in figures.items()}


def measures_compared(metrics: Metrics) -> Figure:
    """Each measure's error AUROC, and the accuracy of its less sure and surer halves."""
    measures = metrics["measures"].values()
    figure, (left, right) = _panels(2, 2, 0.8 + 0.3 * len(measures), shared=True)
    for row, found in enumerate(measures):
        low, high = (found["halves"][half]["accuracy"] for half in ("low", "high"))
        _dot(left, row, found["error_auroc"], "black", marker="o")
        _dot(right, row - 0.12, low, _RED, marker="s", mfc="white", label="Less sure half")
        _dot(right, row + 0.12, high, _BLUE, marker="o", label="Surer half")
    left.axvline(0.5, **_GUIDE)
    left.set(xlabel="Error AUROC", xlim=(min(0.45, left.get_xlim()[0]), 1.01))
    right.set(xlabel="Accuracy", xlim=(max(-0.01, right.get_xlim()[0]), 1.01))
    for ax in (left, right):
        _name_rows(ax, [found["label"] for found in measures])
    return figure


def removal(metrics: Metrics) -> Figure:
    """The metrics as the least sure slides are removed (Lubrano et al., figures 1, 4 and 5)."""
    grades = metrics["grades"]
    # Plot the mildest "grade k or worse" whose NPV is defined: some slide must be graded below k.
    npvs = [found["npv"]["value"] for found in metrics["or_worse"][:-1]]
    first = next((k for k, npv in enumerate(npvs) if npv is not None), 0)
    shown: list[tuple[str, str, Any]] = [
        ("Accuracy", "accuracy", ...),
        ("Mean AUC", "auc", ...),
        ("Quadratic kappa" if metrics["ordered"] else "Kappa", "kappa", ...),
    ]
    if metrics["ordered"]:
        shown += [
            ("Mean cost", "mean_cost", ...),
            (f"NPV, {short(grades[first + 1])} or worse", "or_worse_npv", first),
            (f"NPV, {short(grades[-1])}", "or_worse_npv", -1),
        ][: len(grades)]
    curves = [(found["removal"], line_of(name)) for name, found in metrics["measures"].items()]
    curves.append((metrics["random_removal"], _GUIDE | {"label": "At random", "linewidth": 1.6}))
    figure, axes = _panels(len(shown), 3, 2.4, x="Least sure slides removed")
    for ax, (title, key, row) in zip(axes, shown, strict=True):
        for curve, line in curves:
            values = _numbers(curve[key])[row]
            if key == "kappa":  # it is 0 by definition once every slide gets the same grade
                values[abs(values) < 1e-9] = np.nan
            ax.plot(REMOVED, values, **line)
        ax.set(title=title, xlim=(-0.03, 0.93))
        ax.xaxis.set_major_formatter(_in_percent)
    return figure


def by_threshold(metrics: Metrics, scored: Scored) -> Figure:
    """The mean AUC and the share of slides left, against each measure's threshold."""
    label = "Threshold, from the least sure slide (0) to the surest (1)"
    figure, (left, right) = _panels(2, 2, 2.8, x=label)
    for name, found in metrics["measures"].items():
        sureness = MEASURES[name].sureness(scored.measures[name])
        scaled = (np.quantile(sureness, REMOVED) - sureness.min()) / (np.ptp(sureness) or 1)
        left.plot(scaled, _numbers(found["removal"]["auc"]), **line_of(name))
        right.plot(scaled, 1 - REMOVED, **line_of(name))
    left.set(title="Mean AUC of the slides that remain", xlim=_UNIT)
    right.set(title="Slides that remain", xlim=_UNIT, ylim=_UNIT)
    right.yaxis.set_major_formatter(_in_percent)
    return figure


def roc_of_halves(scored: Scored) -> Figure:
    """Each grade's ROC curve, within the less sure and the surer half by each measure."""
    grades, truth = scored.cohort.scale.grades, scored.cohort.truth
    columns = min(len(grades), 6)
    layout = 2 * len(grades), columns, min(2.3, _WIDTH / columns + 0.3)
    figure, axes = _panels(*layout, x="False positive rate", y="True positive rate", shared=True)
    for index, ax in enumerate(axes):
        is_surer, k = divmod(index, len(grades))
        for name, values in scored.measures.items():
            half = surer_half(MEASURES[name].sureness(values)) == is_surer
            positive, line = truth[half] == k, line_of(name)
            if positive.all() or not positive.any():
                ax.plot([], [], **line)
                continue
            line["markevery"] = line["markevery"][0] / 10, 0.4  # by length: points are uneven
            ax.plot(*roc_curve(positive, scored.probabilities[half, k])[:2], **line)
        _unit_square(ax, f"{short(grades[k])}\n{'surer' if is_surer else 'less sure'} half")
    return figure


def by_grade(metrics: Metrics) -> Figure:
    """Box plots of each measure by true grade."""
    names, measures = [short(grade) for grade in metrics["grades"]], metrics["measures"]
    figure, axes = _panels(len(measures), 4, 1 + 0.2 * len(names), y="True grade", shared=True)
    for ax, (name, found) in zip(axes, measures.items(), strict=True):
        for row, box in enumerate(found["by_grade"]):
            if box:
                ax.plot([box["p5"], box["p95"]], [row, row], color=GREY, linewidth=1)
                ax.barh(row, box["p75"] - box["p25"], 0.55, box["p25"], color=_SKY, zorder=2)
                ax.plot(box["median"], row, "|", color="black", markersize=9)
        ax.use_sticky_edges = False  # a box must not hide in the frame
        _name_rows(ax, names)
        ax.set_title(_title(name))
        ax.locator_params("x", nbins=4, min_n_ticks=3)
    return figure


def learning(curve: Metrics) -> Figure:
    """Each grade's recall against the number of training slides."""
    recall = curve["recall"]
    figure, axes = _panels(len(recall), 4, 2, x="Training slides", y="Graded right", shared=True)
    for ax, (grade, recalls) in zip(axes, recall.items(), strict=True):
        ax.plot(curve["slides"], recalls, "o-", color=_BLUE)
        ax.set(title=short(grade), ylim=(0, 1.03), xlim=(0, None))
        ax.yaxis.set_major_formatter(_in_percent)
    return figure


def keeping(metrics: Metrics) -> Figure:
    """The metrics when thresholds keep a share Z of the slides (Carneiro et al., figures 7–9)."""
    titles = {"accuracy": "Accuracy", "mean_average_precision": "Mean average precision"}
    titles["kept"] = "Share actually kept"
    figure, axes = _panels(6, 3, 2.4, x="Z, the share that each threshold is set to keep")
    for row, rule, label in (axes[:3], "alone", "alone"), (axes[3:], "both", "and confidence"):
        for ax, (key, title) in zip(row, titles.items(), strict=True):
            for name, found in metrics["measures"].items():
                ax.plot(KEPT, _numbers(found["keep"][rule][key]), **line_of(name))
            ax.set(title=title, xlim=(0.05, 1.03))
        row[0].set_ylabel(f"The measure {label}")
        row[2].plot([0, 1], [0, 1], **_GUIDE)
    return figure


def scatter(scored: Scored, policy: Policy) -> Figure:
    """Each slide's confidence against its other measures, with the thresholds."""
    pairs = [("confidence", name) for name in scored.measures if name != "confidence"]
    if "predictive_variance" in scored.measures:
        pairs.append(("entropy", "predictive_variance"))
    columns, height = (3, 2.7) if len(pairs) < 7 else (4, 2.3)
    figure, axes = _panels(len(pairs), columns, height)
    thresholds = policy.thresholds
    for ax, (x, y) in zip(axes, pairs, strict=True):
        _plot_slides(ax, scored.measures[x], scored.measures[y], scored.wrong)
        ax.set(xlabel=MEASURES[x].label, title=_title(y))
        if (x, y) == ("confidence", thresholds.measure):
            ax.axvline(thresholds.confidence, color="black", linestyle="--", linewidth=1)
            if thresholds.uncertainty is not None:
                ax.axhline(thresholds.uncertainty, color="black", linestyle="--", linewidth=1)
    return figure


def agreement(metrics: Metrics, scored: Scored) -> Figure:
    """Each measure against how well the human raters agreed on the slide."""
    label = "Raters who gave the slide's commonest grade"
    figure, axes = _panels(len(scored.measures), 4, 2.3, x=label)
    for ax, (name, values) in zip(axes, scored.measures.items(), strict=True):
        _plot_slides(ax, _numbers(metrics["raters"]["agreement"]), values, scored.wrong)
        ax.set_title(_title(name))
        ax.xaxis.set_major_formatter(_in_percent)
    return figure


def workload(metrics: Metrics, scored: Scored, policy: Policy) -> Figure:
    """The error rate among accepted slides against the share of slides accepted."""
    figure, (ax,) = _panels(1, 1, 2.6)
    curve = error_curve(scored, policy.thresholds.moved(uncertainty=None))
    # One error among the first few slides would set the scale for all the rest.
    steady = curve.accepted * metrics["n"] > min(2 * _FEW_SLIDES, metrics["n"] / 5) - 0.5
    if steady.any():
        line = line_of("confidence")
        line.update(label="Confidence threshold alone", markevery=[0, -1])
        ax.plot(curve.accepted[steady], curve.errors[steady], **line)
    basis, errors = policy.thresholds.basis, metrics["flags"]["errors"]
    if basis.kind in ("error", "certified") and basis.errors == "any":
        ax.axhline(basis.level, label="Target", **_GUIDE)
    if errors["total"]:
        share = errors["total"] / metrics["n"]
        ax.plot([share, share], errors["interval"], color=_RED)
        ax.plot(share, errors["value"], "D", color=_RED, label="These flags, with 95% interval")
    ax.set(xlabel="Slides accepted", ylabel="Errors among them", xlim=(0, 1.01))
    ax.set_ylim(np.array([-0.02, 1]) * max(ax.get_ylim()[1], 0.05))
    ax.xaxis.set_major_formatter(_in_percent)
    ax.yaxis.set_major_formatter(_in_percent)
    return figure


def reliability(metrics: Metrics) -> Figure:
    """Reliability diagrams, for the predicted grade and for each grade."""
    diagrams = [("Predicted grade", metrics["reliability"])]
    diagrams += [(short(found["grade"]), found["reliability"]) for found in metrics["per_grade"]]
    layout = len(diagrams), 5 if len(diagrams) == 5 else 4, 2.2
    y_label = "Share truly of that grade"
    figure, axes = _panels(*layout, x="Probability given", y=y_label, shared=True)
    for ax, (title, diagram) in zip(axes, diagrams, strict=True):
        x, y, counts = (_numbers(diagram[key]) for key in ("predicted", "observed", "counts"))
        area, full = 10 + 160 * counts / metrics["n"], counts >= _FEW_SLIDES
        ax.plot(x, np.where(full, y, np.nan), color=_BLUE, linewidth=0.8)
        ax.scatter(x, y, area, np.where(full, _BLUE, "white"), edgecolors=_BLUE, clip_on=False)
        _unit_square(ax, f"{title}\nECE {diagram['ece']:.3f}")
    return figure


def line_of(measure: str) -> Style:
    """A measure's line style in every figure. Markers and dashes keep it apart in greyscale."""
    base, number = measure.removesuffix("_risk"), list(MEASURES).index(measure) % 4
    over_risks, main = base != measure and base in MEASURES, measure == "confidence"
    colour, marker = _LINES.get(base if over_risks else measure, (GREY, "<>hp"[number]))
    return {
        "label": MEASURES[measure].label,
        "color": colour,
        "marker": marker,
        "markersize": 3.5,
        "markevery": (number, 4),  # staggered, so that lines that coincide all show
        "markerfacecolor": "white" if over_risks else colour,
        "linestyle": "--" if over_risks else "-",
        "linewidth": 1.6 if main else 1,
        "zorder": 3 if main else 2,
    }


def _panels(
    count: int, columns: int, height: float, *, x: str = "", y: str = "", shared: bool = False
) -> tuple[Figure, list[Axes]]:
    """A figure with `count` axes, in rows `height` inches high. `x` and `y` label them all.

    With `shared`, only the first column has y tick labels: give every panel the same y limits.
    """
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(_WIDTH, rows * height + 0.4), layout="constrained")
    for index in range(count):
        ax = figure.add_subplot(rows, columns, index + 1)
        ax.locator_params(nbins=5)
        ax.tick_params(labelleft=not shared or index % columns == 0)
    if x:
        figure.supxlabel(x, size="medium")
    if y:
        figure.supylabel(y, size="medium")
    return figure, figure.axes


def _as_data_uri(figure: Figure) -> str:
    """The figure as SVG, with one legend, and "undefined" on each panel that has no values."""
    legend: dict[str, Any] = {}
    for ax in figure.axes:
        lines: list[Any] = ax.get_legend_handles_labels()[0]
        legend |= {line.get_label(): line for line in lines}
        if lines and all(np.isnan(line.get_ydata()).all() for line in lines):
            ax.text(0.6, 0.15, "undefined", color=GREY, ha="center", transform=ax.transAxes)
            if ax.get_autoscaley_on():
                ax.set_yticks([])
    if legend:
        columns = len(legend) if len(legend) <= 5 else 4
        figure.legend(handles=list(legend.values()), loc="outside upper center", ncols=columns)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _in_percent(share: float, position: float) -> str:
    return percent(round(share, 6) + 0)  # + 0: no "-0%"


def _numbers(values: list) -> np.ndarray:
    """The values as floats. None becomes NaN, which leaves a gap in a line."""
    return np.array(values, dtype=float)


def _title(measure: str) -> str:
    surer = "higher" if MEASURES[measure].higher_is_surer else "lower"
    return f"{MEASURES[measure].label}\n{surer} is surer"


def _name_rows(ax: Axes, names: list[str]) -> None:
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(len(names) - 0.5, -0.5)


def _dot(ax: Axes, row: float, estimate: Metrics, colour: str, **style: Any) -> None:
    if estimate["interval"]:
        ax.plot(estimate["interval"], [row, row], color=colour, linewidth=1.2)
    if estimate["value"] is not None:
        ax.plot(estimate["value"], row, color=colour, markersize=5, **style)


def _plot_slides(ax: Axes, x: np.ndarray, y: np.ndarray, wrong: np.ndarray) -> None:
    many = len(x) > _MOST_VECTOR_POINTS
    style: Style = {"ms": 2.5 if many else 4, "alpha": 0.5 if many else 0.75, "rasterized": many}
    ax.plot(x[~wrong], y[~wrong], "o", color=_BLUE, mew=0, label="Graded right", **style)
    ax.plot(x[wrong], y[wrong], "x", color=_RED, label="Graded wrongly", **style)


def _unit_square(ax: Axes, title: str) -> None:
    ax.plot([0, 1], [0, 1], **_GUIDE)
    ax.set(title=title, xlim=_UNIT, ylim=_UNIT, xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
