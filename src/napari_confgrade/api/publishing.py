"""Comparing models, and writing what a paper needs."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from napari_confgrade.api.arguments import Folder, Names, ScaleLike, Takes, checked, conflict
from napari_confgrade.api.calibrating import Rate
from napari_confgrade.api.reporting import as_text, html_card
from napari_confgrade.files import check_output
from napari_confgrade.progress import Notice, OnProgress, Summary, finish, ignore
from napari_confgrade.wording import counted

if TYPE_CHECKING:
    from pandas import DataFrame

    from napari_confgrade.evaluation.paper import Compared
    from napari_confgrade.evaluation.runs import Run


def _source(value: Any) -> Any:
    """A Run or a table that Python holds, or else the address of one."""
    from napari_confgrade.api.evaluation import Evaluation
    from napari_confgrade.evaluation.runs import Run, run_tested
    from napari_confgrade.tables.frames import frame_of

    if isinstance(value, Run | Evaluation):
        return value if isinstance(value, Run) else value._run
    if hasattr(value, "itertuples"):
        return frame_of(value, "the DataFrame")
    if hasattr(value, "folder"):
        return run_tested(value.folder)
    return os.path.expanduser(value)  # noqa: PTH111 (a built-in model's name is no path)


_WANTED = "a model, an evaluation or a table of predictions"
Source = Annotated[Any, Takes(_source, _WANTED, "SOURCE")]
Sources = Annotated[Any, Takes(lambda v: list(map(_source, v)), _WANTED, "SOURCE...", list[str])]
Width = Annotated[float, Field(ge=80, le=300)]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """How models differ on the same slides. Printed, it is a table of the differences."""

    _compared: "Compared"

    @property
    def differences(self) -> "DataFrame":
        """The rows of comparison.csv: each `difference` is `b` minus `a`, from `low` to `high`."""
        import pandas as pd

        return pd.DataFrame(self._compared.rows)

    @property
    def notes(self) -> list[str]:
        """Warnings on the pairing, and those of each evaluation."""
        return list(self._compared.notes)

    def _facts(self) -> dict[str, str]:
        from napari_confgrade.evaluation.report import number

        facts = {}
        for row in self._compared.rows:
            a, b, low, high, p = (
                number(row[k]) for k in ("value_a", "value_b", "low", "high", "p")
            )
            said = f"{a} to {b}: {number(row['difference'], '+.3f')} ({low} to {high}), p {p}"
            facts[f"{row['metric']}, {row['a']} to {row['b']}"] = said
        return facts

    def _title(self) -> str:
        slides, patients = self._compared.slides, self._compared.patients
        return f"{counted(slides, 'slide')} of {counted(patients, 'patient')}, with 95% intervals"

    def __repr__(self) -> str:
        return f"{self._title()}\n{as_text(self._facts())}"

    def _repr_html_(self) -> str:
        return html_card(self._title(), self._facts(), self.notes)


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

    A model stands for its test set if it has one, and else for its out-of-fold predictions.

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
    from napari_confgrade.evaluation import paper as writing
    from napari_confgrade.evaluation.differences import ERROR_RATES

    if len(sources) < 2:
        raise conflict("A comparison takes two or more models, evaluations or tables: add one.")
    if names and not len(names) == len(set(names)) == len(sources):
        raise conflict(f"--names takes {len(sources)} different names: give one for each.")
    if out:
        check_output(out)
    ours = [_open(source) if _is_ours(source) else None for source in sources]
    scale = scale or next((run.info.scale for run in ours if run), None)
    columns = Columns(slide=slide_column, patient=patient_column)
    options = {"truth": truth, "scores": scores, "kind": kind, "scale": scale, "columns": columns}
    runs = [
        run or _open(source, on_progress, **options)
        for source, run in zip(sources, ours, strict=True)
    ]
    names = names or _names(sources, runs)
    for name, run in zip(names, ours, strict=True):  # the tables' notes were given on reading them
        for note in run.info.notes if run else ():
            on_progress(Notice(f"{name}: {note}", code="source_note"))
    rates = [error_rate] if error_rate else ERROR_RATES
    compared = finish(writing.compare_runs(dict(zip(names, runs, strict=True)), rates), on_progress)
    said = repr(Comparison(compared))
    if out:
        finish(compared.write(out, writing.Figures(figures, width_mm)), on_progress)
        said += f"\nReport  {out / writing.COMPARISON_REPORT}"
    on_progress(Summary(said))
    return Comparison(compared)


@checked
def paper(
    source: Source,
    *,
    out: Folder,
    figures: Literal["svg", "pdf"] = "svg",
    width_mm: Width = 89,
    on_progress: OnProgress = ignore,
) -> Path:
    """Write a run's methods, results, TRIPOD+AI checklist, and figures with their data.

    Returns `out`. A model stands for its test set if it has one, and else for its out-of-fold
    predictions.

    Args:
        source: A model, an evaluation, or a table of predictions.
        out: The folder for the files.
        figures: The figures' format.
        width_mm: The figures' width. The default is a journal's single column.
        on_progress: Called with each step, in place of the progress bar.
    """
    from napari_confgrade.evaluation.paper import PAPER_TEXTS, Figures, write_paper

    run = _open(source, on_progress)
    finish(write_paper(out, run, Figures(figures, width_mm)), on_progress)
    texts = zip(
        ("Methods", "Results", "Checklist"), (out / name for name in PAPER_TEXTS), strict=True
    )
    on_progress(Summary(as_text({"Of": run.info.title, **dict(texts)})))
    return out


def _is_ours(source: Any) -> bool:
    """Whether a source brings its own scale, as a table does not."""
    from napari_confgrade.models.folder import is_model

    if isinstance(source, str):
        return is_model(source) or Path(source).is_dir()
    return hasattr(source, "cohort")


def _open(source: Any, on_progress: OnProgress = ignore, **table_options: Any) -> "Run":
    from napari_confgrade.cohorts.predictions import read_predictions
    from napari_confgrade.evaluation.runs import Run, open_run, run_of_table, run_tested
    from napari_confgrade.models.folder import is_model, open_model

    if isinstance(source, Run):
        return source
    if _is_ours(source):
        return run_tested(open_model(source)) if is_model(source) else open_run(source)
    source = Path(source) if isinstance(source, str) else source
    table = read_predictions(source, **table_options)
    for note in table.notes:
        on_progress(note)
    return run_of_table(source.name, table)


def _names(sources: tuple[Any, ...], runs: list["Run"]) -> list[str]:
    """The files' or models' names, with numbers if they are not all different."""
    names = []
    for source, run in zip(sources, runs, strict=True):
        model = run.info.study and run.info.study.model
        own = model.name if model else run.info.title
        names.append(Path(source).resolve().name if isinstance(source, str) else own)
    numbered = [f"{name} ({number})" for number, name in enumerate(names, 1)]
    return names if len(set(names)) == len(names) else numbered
