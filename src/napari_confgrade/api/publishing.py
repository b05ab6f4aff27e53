"""Comparing models, and writing what a paper needs."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from napari_confgrade.api.arguments import Folder, Names, ScaleLike, Takes, checked, conflict
from napari_confgrade.api.calibrating import Rate
from napari_confgrade.api.reporting import as_text
from napari_confgrade.files import check_output
from napari_confgrade.progress import Notice, OnProgress, Progress, Summary, finish, ignore
from napari_confgrade.wording import counted, html_card

if TYPE_CHECKING:
    from pandas import DataFrame

    from napari_confgrade.evaluation.runs import Run


def _source(value: Any) -> tuple[str, Any]:
    """Open a source as (its name, a Run or a ModelFolder). A table is left for `_runs` to read."""
    from napari_confgrade.evaluation import job, runs
    from napari_confgrade.models.folder import is_model, open_model
    from napari_confgrade.tables.frames import frame_of

    value = value._run if isinstance(value, job.Evaluation) else value
    if isinstance(value, runs.Run):
        model = value.info.study and value.info.study.model
        return model.name if model else value.info.title, value
    if hasattr(value, "itertuples"):
        return "the DataFrame", frame_of(value, "the DataFrame")
    if hasattr(value, "folder"):
        return value.info.name, value.folder
    path = Path(value).expanduser()
    path = path.parent if path.name in (job.METRICS, job.REPORT, runs.DESCRIPTION) else path
    address = value if is_model(value) else path  # a built-in model's name is no path
    if is_model(address):
        return path.resolve().name, open_model(address)
    return path.resolve().name, runs.open_run(path) if path.is_dir() else path


_WANTED = "a model, an evaluation or a table of predictions"
Source = Annotated[Any, Takes(_source, _WANTED, "SOURCE")]
Sources = Annotated[Any, Takes(lambda v: list(map(_source, v)), _WANTED, "SOURCE...", list[str])]
Width = Annotated[float, Field(ge=80, le=300)]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """How models differ on the same slides. Printed, it is a table of the differences.

    `notes` are warnings, such as on slides that only some of the sources have.
    """

    _title: str
    _rows: list[dict[str, Any]]
    notes: list[str]

    @property
    def differences(self) -> "DataFrame":
        """A row for each metric and pair: `b` minus `a`, with its 95% interval `low` to `high`."""
        import pandas as pd

        return pd.DataFrame(self._rows)

    def _facts(self) -> dict[str, str]:
        from napari_confgrade.evaluation.templating import number

        facts = {}
        for row in self._rows:
            a, b, low, high = (number(row[key]) for key in ("value_a", "value_b", "low", "high"))
            said = f"{a} to {b}: {number(row['difference'], '+.3f')} ({low} to {high})"
            facts[f"{row['metric']}, {row['a']} to {row['b']}"] = f"{said}, p {number(row['p'])}"
        return facts

    def __repr__(self) -> str:
        return f"{self._title}\n{as_text(self._facts())}"

    def _repr_html_(self) -> str:
        return html_card(self._title, self._facts(), self.notes)


@checked
def compare(
    *sources: Sources,
    out: Folder | None = None,
    names: Names = (),
    error_rate: Rate | None = None,
    figures: Literal["svg", "pdf"] = "svg",
    width_mm: Width = 89,
    truth: str | None = None,
    scores: Names = (),
    kind: Literal["probabilities", "logits", "risks", "grade"] | None = None,
    scale: ScaleLike | None = None,
    slide_column: str | None = None,
    patient_column: str | None = None,
    on_progress: OnProgress = ignore,
) -> Comparison:
    """Compare models on the same slides: paired differences, by bootstrap over patients.

    A model is judged on its test set if it has one, and else on its out-of-fold predictions.

    Args:
        sources: Two or more models, evaluations or tables of predictions.
        out: The folder for the report, the text and the figures. Without it, nothing is written.
        names: What to call each of them.
        error_rate: Compare the workload at this share of errors. By default, at 5, 10 and 20%.
        figures: The figures' format.
        width_mm: The figures' width. The default is a journal's single column.
        truth: The heading of the true grades in the tables.
        scores: The headings of the tables' scores.
        kind: What those scores are.
        scale: The tables' grades. By default, those of a model or evaluation among the sources.
        slide_column: The heading of the slides' names, if it is unusual.
        patient_column: The heading of the patients' ids.
        on_progress: Called with each step, in place of the progress bar.
    """
    from napari_confgrade.cohorts.columns import Columns
    from napari_confgrade.evaluation.differences import ERROR_RATES, paired_differences
    from napari_confgrade.evaluation.pairing import pair
    from napari_confgrade.evaluation.paper import COMPARISON_REPORT, write_comparison

    if len(sources) < 2:
        raise conflict("A comparison takes two or more models, evaluations or tables: add one.")
    if names and not len(names) == len(set(names)) == len(sources):
        raise conflict(f"--names takes {len(sources)} different names: give one for each.")
    if out:
        check_output(out)
    names = names or [name for name, _ in sources]
    if len(set(names)) < len(names):
        names = [f"{name} ({number})" for number, name in enumerate(names, 1)]
    columns = Columns(slide=slide_column, patient=patient_column)
    given = [source for _, source in sources]
    opened = _runs(given, scale, truth=truth, scores=scores, kind=kind, columns=columns)
    runs = dict(zip(names, opened, strict=True))
    models, notices = pair(runs)
    for name, run in runs.items():
        notices += [Notice(f"{name}: {note}", code="source_note") for note in run.info.notes]
    for step in *notices, Progress("Comparing"):
        on_progress(step)
    rows = paired_differences(models, [error_rate] if error_rate else ERROR_RATES)
    cohort, notes = models[names[0]].cohort, list(map(str, notices))
    slides, patients = counted(len(cohort), "slide"), counted(cohort.patient_count, "patient")
    comparison = Comparison(f"{slides} of {patients}, with 95% intervals", rows, notes)
    said = repr(comparison)
    if out:
        finish(write_comparison(out, models, rows, notes, figures, width_mm), on_progress)
        said += f"\nReport  {out / COMPARISON_REPORT}"
    on_progress(Summary(said))
    return comparison


@checked
def paper(
    source: Source,
    *,
    out: Folder,
    figures: Literal["svg", "pdf"] = "svg",
    width_mm: Width = 89,
    truth: str | None = None,
    scores: Names = (),
    kind: Literal["probabilities", "logits", "risks", "grade"] | None = None,
    scale: ScaleLike | None = None,
    slide_column: str | None = None,
    patient_column: str | None = None,
    on_progress: OnProgress = ignore,
) -> Path:
    """Write a run's methods, results, TRIPOD+AI checklist, and figures with their data.

    Returns `out`. A model is judged on its test set if it has one, and else on its out-of-fold
    predictions.

    Args:
        source: A model, an evaluation, or a table of predictions.
        out: The folder for the files.
        figures: The figures' format.
        width_mm: The figures' width. The default is a journal's single column.
        truth: The heading of the true grades in a table.
        scores: The headings of a table's scores.
        kind: What those scores are.
        scale: A table's grades, mildest first.
        slide_column: The heading of the slides' names, if it is unusual.
        patient_column: The heading of the patients' ids.
        on_progress: Called with each step, in place of the progress bar.
    """
    from napari_confgrade.cohorts.columns import Columns
    from napari_confgrade.evaluation.paper import PAPER_TEXTS, write_paper

    columns = Columns(slide=slide_column, patient=patient_column)
    (run,) = _runs([source[1]], scale, truth=truth, scores=scores, kind=kind, columns=columns)
    for note in run.info.notes:
        on_progress(Notice(note, code="source_note"))
    finish(write_paper(out, run, figures, width_mm), on_progress)
    methods, results, checklist = (out / name for name in PAPER_TEXTS)
    facts = {"Of": run.info.title, "Methods": methods, "Results": results, "Checklist": checklist}
    on_progress(Summary(as_text(facts)))
    return out


def _runs(sources: list[Any], scale: Any, **table_options: Any) -> list["Run"]:
    """Each source as a Run. Tables are read on the `scale`, or else on that of another source."""
    from napari_confgrade.cohorts.predictions import read_predictions
    from napari_confgrade.evaluation.runs import Run, run_of_model, run_of_table, run_tested
    from napari_confgrade.models.folder import ModelFolder

    # If one source is a cross-validation, models give theirs too: a test set has other slides.
    out_of_fold = any(isinstance(each, Run) and each.cohort.folds is not None for each in sources)
    scales = [each.info.scale for each in sources if isinstance(each, Run | ModelFolder)]
    scale = scale or next(iter(scales), None)

    def run_of(source: Any) -> Run:
        if isinstance(source, Run):
            return source
        if isinstance(source, ModelFolder):
            return run_of_model(source) if out_of_fold else run_tested(source)
        return run_of_table(source.name, read_predictions(source, scale=scale, **table_options))

    return list(map(run_of, sources))
