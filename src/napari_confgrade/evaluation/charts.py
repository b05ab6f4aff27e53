"""Single figures for a journal's column. Each is drawn from the rows that are saved beside it."""

import io
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from napari_confgrade.cohorts.flow import Flow
from napari_confgrade.confidence.calibration import reliability
from napari_confgrade.confidence.scoring import Scored
from napari_confgrade.confidence.summary import confusion_matrix
from napari_confgrade.evaluation.canvas import GREY, house_style, short
from napari_confgrade.evaluation.clinical import BinaryTask
from napari_confgrade.evaluation.differences import coverage_curve
from napari_confgrade.files import write_atomically
from napari_confgrade.progress import Job, Progress
from napari_confgrade.tables.writing import write_table

COLUMN_MM = 89
Rows = list[dict[str, Any]]
_PRINT: Any = {
    **dict.fromkeys(["font.size", "legend.fontsize", "xtick.labelsize", "ytick.labelsize"], 7),
    "lines.linewidth": 1.1,
    "lines.markersize": 3,
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
}
_COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "black"
_DASHES = "-", "--", "-.", ":"  # for print in grey
_FEWEST_ACCEPTED = 10  # slides: one error among fewer would set the scale of the curve


@dataclass(frozen=True)
class Chart:
    """A figure's file name, caption and data. `height` is a share of its width."""

    name: str
    caption: str
    rows: Rows
    draw: Callable[[Axes], object]
    height: float = 0.85

    def render(self, kind: str, width_mm: float = COLUMN_MM) -> bytes:
        """The figure as "svg" or "pdf". The same data give the same bytes."""
        width, content = width_mm / 25.4, io.BytesIO()
        with house_style(), matplotlib.rc_context(_PRINT):
            figure = Figure(figsize=(width, width * self.height), layout="constrained")
            self.draw(figure.add_subplot())
            undated = {"Date" if kind == "svg" else "CreationDate": None}
            figure.savefig(content, format=kind, metadata=undated)
        return content.getvalue()


def save_all(
    figures: Sequence[Chart], folder: Path, kind: str, width_mm: float
) -> Job[list[Chart]]:
    """Save each figure that has data, with that data as CSV, and return those figures."""
    figures = [chart for chart in figures if chart.rows]
    for done, chart in enumerate(figures):
        yield Progress("Drawing", done, len(figures))
        write_atomically(folder / f"{chart.name}.{kind}", chart.render(kind, width_mm))
        write_table(folder / f"{chart.name}.csv", chart.rows, list(chart.rows[0]))
    return figures


def roc(name: str, subject: str, curves: Mapping[str, BinaryTask]) -> Chart:
    """A ROC curve for each finding that has both positive and negative slides."""
    rows = [
        {"curve": label, "1 - specificity": x, "sensitivity": y, "threshold": min(threshold, 1)}
        for label, found in curves.items()
        if 0 < found.present.mean() < 1
        for x, y, threshold in zip(*roc_curve(found.present, found.probability), strict=True)
    ]
    return _curves(name, f"ROC curves for {subject}. The dotted line is chance.", rows)


def workload(name: str, models: Mapping[str, Scored]) -> Chart:
    """A chart of each model's error rate among accepted slides, against the share accepted."""
    rows = []
    for label, scored in models.items():
        count = len(scored.cohort)
        thresholds, accepted, errors = coverage_curve(scored, np.ones((count, 1)))
        rows += [
            {"curve": label, "share accepted": x, "errors among accepted": y, "confidence": least}
            for least, x, y in zip(thresholds, accepted[:, 0], errors[:, 0], strict=True)
            if round(x * count) >= min(_FEWEST_ACCEPTED, count)
        ]
    caption = (
        "Errors among the accepted slides, as the threshold on confidence falls. The workload is "
        "the share that is not accepted. Curves start at ten slides."
    )
    return _curves(name, caption, rows, square=False)


def calibration(name: str, models: Mapping[str, Scored]) -> Chart:
    """Each model's reliability diagram."""
    rows = []
    for label, scored in models.items():
        bins = reliability(scored.probabilities, scored.cohort.truth)
        rows += [
            {"curve": label, "probability given": x, "share right": y, "slides": count}
            for x, y, count in zip(bins.predicted, bins.observed, bins.counts, strict=True)
            if count
        ]
    caption = (
        "Calibration of the predicted grade's probability, in ten bins. Larger points hold more "
        "slides, and points under the dotted line are overconfident."
    )
    return _curves(name, caption, rows)


def confusion(scored: Scored) -> Chart:
    grades = scored.cohort.scale.grades
    counts = confusion_matrix(scored.cohort.truth, scored.grades, len(grades))
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)

    def draw(ax: Axes) -> None:
        edges = np.arange(len(grades) + 1) - 0.5
        ax.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1)
        for (y, x), count in np.ndenumerate(counts):
            colour = "white" if shares[y, x] > 0.6 else "black"
            ax.text(x, y, f"{count:,}", ha="center", va="center", color=colour)
        names = list(map(short, grades))
        ax.set_xticks(range(len(grades)), names, rotation=30, ha="right", rotation_mode="anchor")
        ax.set_yticks(range(len(grades)), names)
        ax.set(xlabel="Predicted", ylabel="True")
        ax.invert_yaxis()

    rows = [
        {"true": grades[y], "predicted": grades[x], "slides": count}
        for (y, x), count in np.ndenumerate(counts)
    ]
    return Chart("confusion", "Confusion matrix, shaded by the share of each row.", rows, draw)


def flow(steps: Flow) -> Chart:
    def draw(ax: Axes) -> None:
        ax.set_axis_off()
        ax.set(xlim=(0, 1), ylim=(len(steps) - 0.5, -0.5))
        ax.plot([0.25, 0.25], [0, len(steps) - 1], color=GREY)
        for y, step in enumerate(steps):
            x = 0.72 if step.left_out else 0.25
            text = step.describe().replace(" = ", "\N{NBSP}=\N{NBSP}")
            ax.plot([0.25, x], [y, y], color=GREY)
            box = {"boxstyle": "square,pad=0.5", "fc": "white", "ec": GREY}
            ax.text(x, y, textwrap.fill(text, 28), ha="center", va="center", bbox=box)

    rows = [step._asdict() for step in steps]
    return Chart("flow", "Flow from the table to the analysis.", rows, draw, 0.18 * len(steps))


def forest(name: str, rows: Rows) -> Chart:
    """A forest plot of two models' rows from `paired_differences`."""
    a, b = rows[0]["a"], rows[0]["b"]

    def draw(ax: Axes) -> None:
        ax.axvline(0, color=GREY, linestyle=":")
        for y, row in enumerate(rows):
            ax.plot([row["low"], row["high"]], [y, y], color="black")
            ax.plot(row["difference"], y, "o", color="black")
        ax.set_yticks(range(len(rows)), [row["metric"] for row in rows])
        ax.set_xlabel(textwrap.fill(f"{b} minus {a}", 32))
        ax.invert_yaxis()

    return Chart(name, f"Paired differences, {b} minus {a}, with 95% intervals.", rows, draw, 0.7)


def _curves(name: str, caption: str, rows: Rows, *, square: bool = True) -> Chart:
    """A line chart of rows whose columns are "curve" (the line's name), x, y and one more."""

    def draw(ax: Axes) -> None:
        _, x, y, extra = rows[0]
        labels, lines = list(dict.fromkeys(row["curve"] for row in rows)), []
        for label, colour, dashes in zip(labels, cycle(_COLOURS), cycle(_DASHES)):
            xs, ys, more = np.array([[r[x], r[y], r[extra]] for r in rows if r["curve"] == label]).T
            lines += ax.plot(xs, ys, color=colour, linestyle=dashes)
            if extra == "slides":
                ax.scatter(xs, ys, 4 + 80 * more / more.sum(), color=colour)
        ax.set(xlabel=x.capitalize().replace("-", "−"), ylabel=y.capitalize(), xlim=(-0.02, 1.02))
        ax.set_ylim(-0.02 * ax.get_ylim()[1], None)
        if square:
            ax.plot([0, 1], [0, 1], color=GREY, linestyle=":", linewidth=0.7, zorder=0)
            ax.set_ylim(-0.02, 1.02)
        if labels[1:] or labels[0]:
            ax.legend(lines, [textwrap.fill(label, 30) for label in labels])

    return Chart(name, caption, rows, draw)
