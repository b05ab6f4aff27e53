"""Reading predictions that are given as arrays, with the same checks as a table's."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from napari_confgrade.cohorts.columns import Columns
from napari_confgrade.cohorts.predictions import PredictionTable, read_predictions
from napari_confgrade.cohorts.scores import Kind
from napari_confgrade.cohorts.spelling import grades_named
from napari_confgrade.confidence.scale import Scale, load_scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.progress import Notice
from napari_confgrade.tables import limits
from napari_confgrade.tables.sheets import Frame
from napari_confgrade.tables.workbooks import cell_text
from napari_confgrade.wording import listed, option

_NAME = "the table of predictions"
_NO_PATIENTS = Notice(
    "Each row counts as its own patient. If a patient has several, the intervals are too narrow "
    "and the figures look too good: give --patients.",
    code="no_patients",
)


def read_arrays(
    truth: Any,
    scores: Any,
    *,
    patients: Any,
    scale: Scale | None,
    kind: Kind | None,
    sites: Any = None,
) -> PredictionTable:
    """Read true grades and scores from arrays, tensors or DataFrames, with a row for each slide.

    Numbers in `truth` are positions from 0. A DataFrame's headings may name the scores' grades.
    Raises ConfgradeError for whatever is wrong or ambiguous.
    """
    _check_same_order(truth, scores, patients, sites)
    values = _array("probabilities", scores)
    values = values.reshape(len(values), -1)
    count, width = values.shape
    limits.check(_NAME, cells=values.size)
    grades = _array("truth", truth, count).tolist()
    if scale and width not in (1, len(scale)):
        raise ConfgradeError(
            f"--probabilities has {width} columns, and --scale {len(scale)} grades: match them.",
            code="score_count",
        )

    headings = list(getattr(scores, "columns", ()))
    if not all(isinstance(heading, str) for heading in headings):
        headings = [] if headings == list(range(width)) else list(map(str, headings))
    if width == 1:
        headings = headings if headings and headings != ["truth"] else ["score"]
    numbers = {grade for grade in grades if isinstance(grade, Real) and grade == grade}
    if scale is None and not headings:
        if not numbers:
            raise ConfgradeError(
                "The columns of --probabilities have no names: give their grades with --scale, "
                "and put both in order from mildest to worst.",
                code="unknown_scale",
            )
        scale = load_scale([str(position) for position in range(width)])
    notes: list[Notice] = []
    if scale and numbers and not any(isinstance(grade, str) for grade in grades):
        names, notes = _names_of(numbers, scale)
        grades = [names.get(grade) for grade in grades]
    if scale and not headings:
        headings = [f"p_{grade}" for grade in scale.grades]

    ids = getattr(scores, "index", None) if hasattr(scores, "columns") else None
    columns = {"slide": ids if ids is not None and ids.is_unique else range(count), "truth": grades}
    if patients is not None:
        columns["patient"] = _array("patients", patients, count)
    if sites is not None:
        columns["site"] = _array("sites", sites, count)
    rows = [
        list(map(cell_text, [*cells, *row]))
        for *cells, row in zip(*columns.values(), values, strict=True)
    ]
    table = read_predictions(
        Frame(_NAME, [*columns, *headings], rows),
        scale=scale,
        truth="truth",
        scores=headings if scale or width == 1 else (),
        kind=kind,
        columns=Columns(site=None if sites is None else "site"),
    )
    for note in table.notes:
        if note.code == "no_patients" and patients is None:
            notes.append(_NO_PATIENTS)
        # The caller said that they are probabilities, so only sums other than 1 are news.
        elif note.code != "probabilities_assumed" or "sums run" in note.stage:
            notes.append(note)
    return replace(table, notes=tuple(notes))


def _array(name: str, given: Any, count: int | None = None) -> np.ndarray:
    """An argument as an array of shape (`count`,), or with no `count` as 1-D or 2-D scores."""
    given = given.tolist() if hasattr(given, "detach") else given  # a tensor, on any device
    values = np.array(given, dtype=object)
    if count is None:
        fits, wanted = values.size > 0 and values.ndim in (1, 2), "(slides, grades) or (slides,)"
    else:
        fits = values.shape == (count,)
        wanted = f"({count},), or transpose the scores if their rows are not the slides"
    if not fits:
        problem = f"{option(name)} has the shape {values.shape}: give it the shape {wanted}."
        raise ConfgradeError(problem, code="bad_shape")
    return values


def _check_same_order(*given: Any) -> None:
    """Refuse pandas objects whose indexes differ in order, since rows are paired by position."""
    first, *others = [each.index for each in given if hasattr(each, "iloc")] or [None]
    if any(not index.equals(first) and set(index) == set(first) for index in others):
        raise ConfgradeError(
            "--truth, --probabilities and --patients have one index in different orders: sort "
            "them alike.",
            code="rows_out_of_order",
        )


def _names_of(numbers: set[Any], scale: Scale) -> tuple[dict[Any, str], list[Notice]]:
    """Map the numbers in `truth` to grade names, as positions from 0 or as numbered grades."""
    texts = {number: cell_text(float(number)) for number in sorted(numbers)}
    named = grades_named(texts.values(), scale)
    as_names = {n: scale.grades[named[text]] for n, text in texts.items() if text in named}
    as_positions = {n: scale.grades[int(n)] for n in texts if n in range(len(scale))}
    options = [names for names in (as_positions, as_names) if len(names) == len(numbers)]
    if not options or options[0] != options[-1]:
        raise ConfgradeError(
            f"The numbers {listed(texts.values())} in --truth are not clearly the grades "
            f"{listed(scale.grades)} or their positions from 0: give the grades' names as text, "
            "or another --scale.",
            code="unnamed_numbers" if options else "unknown_grades",
        )
    # Without a 0 they may count from 1, and beside numbered grades they may be misspelt names.
    if as_names == options[0] or (0 in numbers and not as_names):
        return options[0], []
    meanings = listed(f"{texts[number]} as {name}" for number, name in options[0].items())
    note = Notice(f"Read --truth as positions from 0: {meanings}.", code="grades_numbered")
    return options[0], [note]
