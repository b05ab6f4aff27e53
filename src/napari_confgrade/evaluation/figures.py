"""The cohort report's figures. `metrics` is what evaluate_cohort returns."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from napari_confgrade.confidence.measures import MEASURES
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.confidence.scoring import Scored
from napari_confgrade.confidence.summary import error_curve
from napari_confgrade.evaluation.canvas import (
    BLUE,
    GREY,
    GUIDE,
    RED,
    SKY,
    add_legend,
    in_percent,
    line_of,
    panels,
    short,
)
from napari_confgrade.evaluation.comparison import surer_half

Metrics = dict[str, Any]
MAX_VECTOR_POINTS = 300  # more are drawn as pixels, to keep the file small
FEW_SLIDES = 5  # a rate among fewer is mostly chance
UNIT = (-0.03, 1.03)
_RIGHT: dict[str, Any] = {
    "label": "Graded right",
    "color": BLUE,
    "marker": "o",
    "markeredgewidth": 0,
}
_WRONG: dict[str, Any] = {"label": "Graded wrongly", "color": RED, "marker": "x"}


def measures_compared(metrics: Metrics) -> Figure:
    measures = metrics["measures"].values()
    figure, (left, right) = panels(2, columns=2, height=0.8 + 0.3 * len(measures), shared=True)
    low = {"label": "Less sure half", "color": RED, "marker": "s", "markerfacecolor": "white"}
    high = {"label": "Surer half", "color": BLUE, "marker": "o"}
    for row, found in enumerate(measures):
        _dot(left, row, found["error_auroc"], {"color": "black", "marker": "o"})
        _dot(right, row - 0.12, found["halves"]["low"]["accuracy"], low)
        _dot(right, row + 0.12, found["halves"]["high"]["accuracy"], high)
    left.axvline(0.5, **GUIDE)
    left.set(xlabel="Error AUROC", xlim=(min(0.45, left.get_xlim()[0]), 1.01))
    right.set(xlabel="Accuracy", xlim=(max(-0.01, right.get_xlim()[0]), 1.01))
    for ax in (left, right):
        ax.set_yticks(range(len(measures)), [found["label"] for found in measures])
        ax.set_ylim(len(measures) - 0.5, -0.5)
    add_legend(figure, [low, high])
    return figure


def removal(metrics: Metrics) -> Figure:
    grades, removed = metrics["grades"], metrics["removed_shares"]
    # Where no slide is given the mildest grade, there is no NPV for the second.
    npvs = [found["npv"]["value"] for found in metrics["or_worse"][:-1]]
    first = next((k for k, npv in enumerate(npvs) if npv is not None), 0)
    shown: list[tuple[str, str, Any]] = [
        ("Accuracy", "accuracy", ...),
        ("Mean AUC", "auc", ...),
        ("Quadratic kappa", "kappa", ...),
        ("Mean cost", "mean_cost", ...),
        (f"NPV, {short(grades[first + 1])} or worse", "or_worse_npv", first),
        (f"NPV, {short(grades[-1])}", "or_worse_npv", -1),
    ][: 6 if len(grades) > 2 else 5]
    curves = [(found["removal"], line_of(name)) for name, found in metrics["measures"].items()]
    curves.append((metrics["random_removal"], GUIDE | {"label": "At random", "linewidth": 1.6}))
    figure, axes = panels(len(shown), columns=3, height=2.4)
    for ax, (title, key, row) in zip(axes, shown, strict=True):
        for curve, line in curves:
            values = _numbers(curve[key])[row]
            if key == "kappa":  # it is 0 by definition once every slide gets the same grade
                values[abs(values) < 1e-9] = np.nan
            ax.plot(removed, values, **line)
        ax.set(title=title, xlim=(-0.03, 0.93))
        in_percent(ax.xaxis)
        _mark_if_empty(ax)
    figure.supxlabel("Least sure slides removed", size="medium")
    add_legend(figure, [line for _, line in curves])
    return figure


def by_threshold(metrics: Metrics, scored: Scored) -> Figure:
    figure, (left, right) = panels(2, columns=2, height=2.8)
    for name, found in metrics["measures"].items():
        turn = MEASURES[name].sureness
        sureness = turn(scored.measures[name])
        threshold = turn(_numbers(found["removal"]["threshold"]))
        scaled = (threshold - sureness.min()) / (np.ptp(sureness) or 1)
        left.plot(scaled, _numbers(found["removal"]["auc"]), **line_of(name))
        right.plot(scaled, 1 - _numbers(metrics["removed_shares"]), **line_of(name))
    left.set(title="Mean AUC of the slides that remain", xlim=UNIT)
    right.set(title="Slides that remain", xlim=UNIT, ylim=UNIT)
    in_percent(right.yaxis)
    _mark_if_empty(left)
    figure.supxlabel("Threshold, from the least sure slide (0) to the surest (1)", size="medium")
    add_legend(figure, map(line_of, metrics["measures"]))
    return figure


def roc_of_halves(scored: Scored) -> Figure:
    grades, truth = scored.cohort.scale.grades, scored.cohort.truth
    columns = min(len(grades), 6)
    figure, axes = panels(
        2 * len(grades), columns=columns, height=min(2.3, 9 / columns + 0.3), shared=True
    )
    for name, values in scored.measures.items():
        surer = surer_half(MEASURES[name].sureness(values))
        for index, ax in enumerate(axes):
            row, k = divmod(index, len(grades))
            half = surer if row else ~surer
            curve = _roc(scored.probabilities[half, k], truth[half] == k)
            line = line_of(name)  # the points are unevenly spaced, so markers go by length
            line["markevery"] = (line["markevery"][0] / 10, 0.4) if len(curve[0]) else None
            ax.plot(*curve, **line)
    for index, ax in enumerate(axes):
        row, k = divmod(index, len(grades))
        _mark_if_empty(ax)
        _unit_square(ax, f"{short(grades[k])}\n{'surer' if row else 'less sure'} half")
    figure.supxlabel("False positive rate", size="medium")
    figure.supylabel("True positive rate", size="medium")
    add_legend(figure, map(line_of, scored.measures))
    return figure


def by_grade(metrics: Metrics) -> Figure:
    names = [short(grade) for grade in metrics["grades"]]
    height = 1 + 0.2 * len(names)
    figure, axes = panels(len(metrics["measures"]), columns=4, height=height, shared=True)
    for ax, (name, found) in zip(axes, metrics["measures"].items(), strict=True):
        for row, box in enumerate(found["by_grade"]):
            if box:
                ax.plot([box["p5"], box["p95"]], [row, row], color=GREY, linewidth=1)
                ax.barh(row, box["p75"] - box["p25"], 0.55, box["p25"], color=SKY, zorder=2)
                ax.plot(box["median"], row, "|", color="black", markersize=9)
        ax.use_sticky_edges = False  # a box must not hide in the frame
        ax.set_yticks(range(len(names)), names)
        ax.set(title=_titled(name), ylim=(len(names) - 0.5, -0.5))
        ax.locator_params("x", nbins=4, min_n_ticks=3)
    figure.supylabel("True grade", size="medium")
    return figure


def learning(curve: Metrics) -> Figure:
    figure, axes = panels(len(curve["recall"]), columns=4, height=2, shared=True)
    for ax, (grade, recalls) in zip(axes, curve["recall"].items(), strict=True):
        ax.plot(curve["slides"], recalls, "o-", color=BLUE)
        ax.set(title=short(grade), ylim=(0, 1.03), xlim=(0, None))
        in_percent(ax.yaxis)
    figure.supxlabel("Training slides", size="medium")
    figure.supylabel("Graded right", size="medium")
    return figure


def keeping(metrics: Metrics) -> Figure:
    titles = {"accuracy": "Accuracy", "mean_average_precision": "Mean average precision"}
    titles["kept"] = "Share actually kept"
    figure, axes = panels(6, columns=3, height=2.4)
    for row, (rule, label) in enumerate({"alone": "alone", "both": "and confidence"}.items()):
        for column, (key, title) in enumerate(titles.items()):
            ax = axes[3 * row + column]
            for name, found in metrics["measures"].items():
                ax.plot(metrics["kept_shares"], _numbers(found["keep"][rule][key]), **line_of(name))
            ax.set(title=title, xlim=(0.05, 1.03))
            _mark_if_empty(ax)
        axes[3 * row].set_ylabel(f"The measure {label}")
        axes[3 * row + 2].plot([0, 1], [0, 1], **GUIDE)
    figure.supxlabel("Z, the share that each threshold is set to keep", size="medium")
    add_legend(figure, map(line_of, metrics["measures"]))
    return figure


def scatter(scored: Scored, policy: Policy) -> Figure:
    pairs = [("confidence", name) for name in scored.measures if name != "confidence"]
    if "predictive_variance" in scored.measures:
        pairs.append(("entropy", "predictive_variance"))
    columns, height = (3, 2.7) if len(pairs) < 7 else (4, 2.3)
    figure, axes = panels(len(pairs), columns=columns, height=height)
    thresholds = policy.thresholds
    for ax, (x, y) in zip(axes, pairs, strict=True):
        _slides(ax, scored.measures[x], scored.measures[y], scored.wrong)
        ax.set(xlabel=MEASURES[x].label, title=_titled(y))
        if (x, y) == ("confidence", thresholds.measure):
            ax.axvline(thresholds.confidence, color="black", linestyle="--", linewidth=1)
            if thresholds.uncertainty is not None:
                ax.axhline(thresholds.uncertainty, color="black", linestyle="--", linewidth=1)
    add_legend(figure, [line | {"linestyle": ""} for line in (_RIGHT, _WRONG)])
    return figure


def agreement(metrics: Metrics, scored: Scored) -> Figure:
    agreed = _numbers(metrics["raters"]["agreement"])
    figure, axes = panels(len(scored.measures), columns=4, height=2.3)
    for ax, (name, values) in zip(axes, scored.measures.items(), strict=True):
        _slides(ax, agreed, values, scored.wrong)
        ax.set_title(_titled(name))
        in_percent(ax.xaxis)
    figure.supxlabel("Raters who gave the slide's commonest grade", size="medium")
    add_legend(figure, [line | {"linestyle": ""} for line in (_RIGHT, _WRONG)])
    return figure


def workload(metrics: Metrics, scored: Scored, policy: Policy) -> Figure:
    figure, (ax,) = panels(1, columns=1, height=2.6)
    curve = error_curve(scored, policy.thresholds.moved(uncertainty=None))
    accepted, errors = curve.accepted, curve.errors
    # One error among the first few slides would set the scale for all the rest.
    steady = accepted * metrics["n"] > min(2 * FEW_SLIDES, metrics["n"] / 5) - 0.5
    line = line_of("confidence")
    line.update(label="Confidence threshold alone", markevery=[0, -1])
    if steady.any():
        ax.plot(accepted[steady], errors[steady], **line)
    basis = policy.thresholds.basis
    if basis.kind in ("error", "certified") and basis.errors == "any":
        ax.axhline(basis.level, label="Target", **GUIDE)
    if (rate := metrics["flags"]["errors"])["total"]:
        share = rate["total"] / metrics["n"]
        ax.plot([share, share], rate["interval"], color=RED)
        ax.plot(share, rate["value"], "D", color=RED, label="These flags, with 95% interval")
    ax.set(xlabel="Slides accepted", ylabel="Errors among them", xlim=(0, 1.01))
    ax.set_ylim(np.array([-0.02, 1]) * max(ax.get_ylim()[1], 0.05))
    in_percent(ax.xaxis)
    in_percent(ax.yaxis)
    if ax.get_legend_handles_labels()[0]:
        figure.legend(loc="outside upper center", ncols=3)
    return figure


def reliability(metrics: Metrics) -> Figure:
    diagrams = [("Predicted grade", metrics["reliability"])]
    diagrams += [(short(found["grade"]), found["reliability"]) for found in metrics["per_grade"]]
    columns = 5 if len(diagrams) == 5 else 4
    figure, axes = panels(len(diagrams), columns=columns, height=2.2, shared=True)
    for ax, (title, diagram) in zip(axes, diagrams, strict=True):
        x, y, counts = (_numbers(diagram[key]) for key in ("predicted", "observed", "counts"))
        area, full = 10 + 160 * counts / metrics["n"], counts >= FEW_SLIDES
        ax.plot(x, np.where(full, y, np.nan), color=BLUE, linewidth=0.8)
        ax.scatter(x, y, area, np.where(full, BLUE, "white"), edgecolors=BLUE, clip_on=False)
        _unit_square(ax, f"{title}\nECE {diagram['ece']:.3f}")
    figure.supxlabel("Probability given", size="medium")
    figure.supylabel("Share truly of that grade", size="medium")
    return figure


def _numbers(values: list) -> np.ndarray:
    """None becomes NaN, which leaves a gap in a line."""
    return np.array(values, dtype=float)


def _titled(measure: str) -> str:
    surer = "higher" if MEASURES[measure].higher_is_surer else "lower"
    return f"{MEASURES[measure].label}\n{surer} is surer"


def _dot(ax: Axes, row: float, estimate: dict[str, Any], line: dict[str, Any]) -> None:
    if estimate["interval"]:
        ax.plot(estimate["interval"], [row, row], color=line["color"], linewidth=1.2)
    if estimate["value"] is not None:
        ax.plot(estimate["value"], row, markersize=5, **line)


def _slides(ax: Axes, x: np.ndarray, y: np.ndarray, wrong: np.ndarray) -> None:
    many = len(x) > MAX_VECTOR_POINTS
    size, alpha = (2.5, 0.5) if many else (4, 0.75)
    for some, line in ((~wrong, _RIGHT), (wrong, _WRONG)):
        ax.plot(x[some], y[some], linestyle="", ms=size, alpha=alpha, rasterized=many, **line)


def _unit_square(ax: Axes, title: str) -> None:
    ax.plot([0, 1], [0, 1], **GUIDE)
    ax.set(title=title, xlim=UNIT, ylim=UNIT, xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])


def _mark_if_empty(ax: Axes) -> None:
    if all(np.isnan(line.get_ydata()).all() for line in ax.lines):
        ax.text(0.6, 0.15, "undefined", color=GREY, ha="center", transform=ax.transAxes)
        ax.set_yticks([])


def _roc(scores: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """False and true positive rates, or nothing unless both kinds of slide are there."""
    if positive.all() or not positive.any():
        return np.empty(0), np.empty(0)
    return roc_curve(positive, scores)[:2]
