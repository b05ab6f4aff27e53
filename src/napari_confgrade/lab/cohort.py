"""Opening a table that ConfGrade wrote as a cohort, by finding the results that it came from.

A table holds only scores. Flags also depend on the ensemble's spread and on quality checks, which
only the results hold.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_confgrade.cohorts.columns import Columns, is_ours, read_with_roles
from napari_confgrade.cohorts.predictions import read_predictions
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation.runs import (
    DESCRIPTION,
    PREDICTIONS,
    Run,
    RunInfo,
    gather_cohort,
    in_words,
    open_run,
    run_of_model,
)
from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.lab.worklist import RESULTS_FOLDER, last_model
from napari_confgrade.models.folder import ModelFolder, is_model, open_model
from napari_confgrade.progress import Notice
from napari_confgrade.results.store import ResultStore
from napari_confgrade.slides.fingerprint import fingerprint_code
from napari_confgrade.tables.table import Table, number
from napari_confgrade.wording import counted

_ROUNDING = 0.01  # how far a risk may differ once a spreadsheet has saved the table again


def open_cohort(
    path: Path, model: ModelFolder | None, results: Sequence[Path] = (), **table_options: Any
) -> tuple[Run, Notice | None]:
    """Open a table or an evaluation as a cohort, with a warning if its flags cannot be rebuilt.

    `model` is the one in use, and `results` are further folders in which to look for the results.
    """
    table = _own_table(path)
    if table is None:
        return open_run(path, **table_options), None
    for store in _stores(path, table, results):
        if run := _run_of_results(path, table, store, model, table_options):
            return run, None
    beside = Path(str(path.absolute().parent).removesuffix(".private"))
    owner = open_model(beside) if is_model(beside) else model
    if owner and (run := _run_of_validation(path, table, owner, table_options)):
        return run, None
    warning = Notice(
        f"The results that {path.name} was made from are gone, or have changed since. The flags "
        "here rest on its scores alone: they can differ from its own and the worklist's, and move "
        "no model's. Open those results in the Worklist, and then this table again.",
        code="results_not_found",
    )
    return open_run(path, **table_options), warning


def _own_table(path: Path) -> Table | None:
    """Read a table that ConfGrade wrote. None for others, and an evaluation's predictions."""
    if not (path.name == PREDICTIONS and path.with_name(DESCRIPTION).is_file()):
        with suppress(ConfgradeError):  # reading it as predictions will say why
            table = read_with_roles(path, Columns())
            return table if is_ours(table) and table.optional("slide") else None
    return None


def _stores(path: Path, table: Table, results: Sequence[Path]) -> Iterator[ResultStore]:
    """The results that the table may come from: those given, near it, or near its slides."""
    slides = [Path(slide).parent for slide in table.optional("path") or []]
    places = [*path.absolute().parents[:2], *dict.fromkeys(slides[:100])]
    return map(ResultStore, [*results, *places, *(place / RESULTS_FOLDER for place in places)])


def _risks(table: Table, scale: Scale) -> dict[str, np.ndarray]:
    """Each slide's risks as the table has them, or NaN if it has no such columns."""
    columns = [f"risk_{grade}" for grade in scale.grades]
    risks = np.full((len(table.rows), len(scale)), np.nan)
    if set(columns) <= set(table.header):
        cells = [table.cells(table.header.index(column)) for column in columns]
        risks = np.array([list(map(number, column)) for column in cells], float).T
    return dict(zip(table.optional("slide") or [], risks, strict=True))


def _run_of_validation(
    path: Path, table: Table, model: ModelFolder, options: dict[str, Any]
) -> Run | None:
    """The model's validation cohort with the table's labels, if both have the same risks."""
    run = run_of_model(model)
    written, risks = list(_risks(table, run.info.scale).values()), run.cohort.outputs.risks
    if len(written) != len(risks) or not np.allclose(written, risks, atol=_ROUNDING):
        return None
    options = {**options, "scale": run.info.scale}
    read = read_predictions(path, **options)
    if len(read.truth) != len(risks):
        return None
    cohort = replace(run.cohort, truth=read.truth)
    return Run(run.info, cohort, read.slides, read.patients, table.optional("path") or ())


def _run_of_results(
    path: Path, table: Table, store: ResultStore, model: ModelFolder | None, options: dict[str, Any]
) -> Run | None:
    """The table's cohort from stored results. None unless one model's results match every row."""
    entries = store.entries()
    known = (entries[slide] for slide in table.optional("slide") or [] if slide in entries)
    first = next(filter(None, map(store.load, known)), None)
    if not first:
        return None
    written, model_id = _risks(table, first.scale), first.provenance.model_id
    if not np.allclose(written[first.provenance.slide], first.outputs.risks, atol=_ROUNDING):
        return None
    options = {**options, "scale": first.scale}
    read = read_predictions(path, **options)
    graded, codes, screened = [], [], 0
    for slide in read.slides:
        result = store.load(entries[slide]) if slide in entries else None
        if not result or result.provenance.model_id != model_id:
            return None
        if not np.allclose(written[slide], result.outputs.risks, atol=_ROUNDING):
            return None
        graded.append((result.outputs, result.observations))
        codes.append(fingerprint_code(result.provenance.fingerprint))
        screened += result.maps.screened is not None
    owners = (each for each in (model, last_model(store)) if each and each.info.id == model_id)
    flaw = _why_uncertifiable(table, store, next(owners, None), codes)
    if screened and not flaw:
        flaw = (
            f"Screening may overstate the confidence of {counted(screened, 'slide')}, so these "
            "figures certify nothing: open each in the Worklist, and use the new results.csv."
        )
    info = RunInfo(
        title=f"{first.provenance.model} on {path.name}",
        scale=first.scale,
        policy=first.policy,
        model_id=model_id,
        uncertifiable=flaw,
        notes=tuple(filter(None, [flaw, *map(in_words, read.notes)])),
    )
    cohort = gather_cohort(first.scale, graded, read.truth, read.patients)
    paths = [store.locate(entries[slide]) for slide in read.slides]
    cohort = replace(cohort, codes=np.array(codes))
    return Run(info, cohort, read.slides, read.patients, paths, read.ratings)


def _why_uncertifiable(
    table: Table, store: ResultStore, model: ModelFolder | None, codes: list[int]
) -> str:
    if model is None:
        return "Choose the model that graded these slides, to rule out that it learned from them."
    if np.isin(codes, model.arrays("training")["slides"]).any():
        return (
            "The model was trained on some of these slides, so the figures flatter it and "
            "certify nothing: leave their patients out."
        )
    answers = table.optional("blind")
    # An answer that was withdrawn after the reveal leaves no trace in the table.
    withdrawn = answers and any(event.withdraws for event in DecisionLog(store.folder).history())
    if answers and (withdrawn or "no" in answers):
        return (
            "Some of these grades were given or withdrawn with the model's answer in view, so "
            "they certify nothing: the exported labels-blind.csv has the blind answers."
        )
    return ""
