"""Whose slides they are, from any table with a slide column and a patient column."""

from collections.abc import Callable, Mapping
from pathlib import Path

from napari_confgrade.cohorts.columns import PATIENT, SLIDE, Columns, find_ids, read_patients
from napari_confgrade.cohorts.matching import SourceIndex
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.messages import Message
from napari_confgrade.tables.reading import read_table
from napari_confgrade.tables.sheets import Frame
from napari_confgrade.wording import listed, quoted


def read_patients_table(
    path: str | Path | Frame,
    slides: Mapping[str, str],
    on_note: Callable[[Message], object] | None = None,
) -> dict[str, str]:
    """The patient of each slide that the table names. `slides` maps names to their files.

    `on_note` is told what was assumed, such as that 7 and 007 are one patient.
    Raises ConfgradeError if it names none, gives one two patients, or could mean several by a row.
    """
    table = read_table(path, [*SLIDE, *PATIENT], ())
    slide, patient = find_ids(table, Columns())
    if slide is None or patient is None:
        raise ConfgradeError(
            f"{table.name} has the columns {table.headings()}: "
            'head one "slide" and another "patient".'
        )
    index, patients = SourceIndex(slides), dict[str, str]()
    owners = read_patients(table, patient, [""] * len(table.rows))
    for cell, owner, row in zip(table.cells(slide), owners, table.numbers, strict=True):
        names = index.find(cell) if cell and owner else []
        if len(names) > 1:
            raise ConfgradeError(
                f"Row {row} of {table.name} could mean "
                f"{listed(map(quoted, names), separator=' or ')}: add the folder or the extension."
            )
        if names and patients.setdefault(names[0], owner) != owner:
            raise ConfgradeError(
                f"Row {row} of {table.name} gives {quoted(names[0])} a second patient: "
                "keep one row for each slide."
            )
    if not patients:
        raise ConfgradeError(
            f"{table.name} gives none of these slides a patient: write each slide as its file is "
            f"named, such as {listed(map(quoted, list(slides)[:3]))}."
        )
    for note in table.notes:
        if on_note and note.code != "no_patients":  # a blank cell just leaves its slide as it was
            on_note(note)
    return patients
