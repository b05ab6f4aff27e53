"""The columns that label and prediction tables share: slides, patients and raters."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from natsort import natsorted

from napari_confgrade.cohorts.grades import families, read_grades
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.messages import Message
from napari_confgrade.tables.sheets import Frame
from napari_confgrade.tables.table import (
    Table,
    heading_key,
    is_missing,
    patient_key,
    rows_named,
)
from napari_confgrade.wording import listed, quoted

SLIDE = (
    "slide",
    "slideid",
    "slidename wsi wsiid wsiname slides",
    "filename file slidefile slidefilename wsifile imagefile",
    "image imageid imagename img scan scanid",
    "path filepath slidepath wsipath imagepath",
    "slideno slidenumber lame schnitt",
    "sample sampleid samplename specimen specimenid spot tmaspot",
    "id",
    "name",
    "case caseid casename",
)
PATIENT = (
    "patient patientid",
    "patientno patientnr patientnumber patientcode patid pid patients mrn paciente paziente",
    "patientbarcode bcrpatientbarcode patientidentifier casesubmitterid casessubmitterid",
    "subject subjectid participant participantid donor donorid patientname",
    "case caseid casename caseno casenumber",
    "accession accessionno accessionnr accessionnumber accessionid",
)
TRUTH = (
    "truth true ytrue truegrade truelabel trueclass groundtruth gt gtlabel gtgrade "
    "referencegrade gradetrue labeltrue trueisup isuptrue truediagnosis actualgrade"
)
GRADE = (
    "grade grades grad grado grading finalgrade consensus consensusgrade",
    "label labels class y target actual reference slidegrade slidelabel tumorgrade tumourgrade "
    "dysplasia dysplasiagrade isup isupgrade gradegroup isupgradegroup",
    "diagnosis diagnose diagnostic dx category gleason gleasonscore gleasonsum",
)
_RATER = re.compile(
    r"(grade|label|isup)?(rater|reader|patho|pathologist|observer|annotator|expert)"
    r"(\d+|[a-h])(grade|label|isup)?"
)
_NO_RATER = re.compile(r"pred|model|member|seed|fold|run|top|rank|core|region|block|tile|gleason")


@dataclass(frozen=True)
class Columns:
    """The headings that the user gave, and where to find them. Others go by usual spellings."""

    slide: str | None = None
    grade: str | None = None
    patient: str | None = None
    mpp: str | None = None
    raters: tuple[str, ...] = ()
    site: str | None = None
    sheet: str | None = None
    slide_table: Path | Frame | None = None

    def given(self) -> list[str | None]:
        return [self.slide, self.grade, self.patient, self.mpp, self.site, *self.raters]


def find_ids(table: Table, columns: Columns) -> tuple[int | None, int | None]:
    """The slide column and the patient column, or None for one that is absent."""
    slide = table.find(columns.slide, SLIDE, "slide_column")
    patient = table.find(columns.patient, PATIENT, "patient_column")
    return slide, None if patient == slide and columns.patient is None else patient


def patient_columns(table: Table) -> list[int]:
    """All that are headed as a patient's or a case's id."""
    usual = " ".join(PATIENT).split()
    return [column for column, name in enumerate(table.header) if heading_key(name) in usual]


def merged_note(merged: Mapping[str, str], table: str) -> Message:
    pairs = listed(f"{quoted(one)} and {quoted(other)}" for one, other in merged.items())
    return Message(
        "patients_merged", "Took {pairs} in {table} for the same patient.", pairs=pairs, table=table
    )


def read_patients(table: Table, column: int | None, slides: list[str]) -> list[str]:
    """Each row's patient. Where the table gives none it is the slide, with a warning."""
    risk = "if a patient has several, they leak across splits and the figures look too good"
    if column is None:
        table.notes.append(
            Message(
                "no_patients",
                "{table} has no patient column, so each slide counts as its own patient; "
                "{risk}: add one, or name it with {patient_column} to prevent this leakage.",
                table=table.name,
                risk=risk,
            )
        )
        return slides
    cells = [
        "" if is_missing(cell) or re.fullmatch("#.*[!?]", cell) else cell
        for cell in table.cells(column)
    ]
    if blank := [row for row, cell in zip(table.numbers, cells, strict=True) if not cell]:
        table.notes.append(
            Message(
                "no_patients",
                "{table} has no patient in {rows}, so each of those slides counts as its own "
                "patient; {risk}: fill in every row to prevent this leakage.",
                table=table.name,
                rows=rows_named(blank),
                risk=risk,
            )
        )
    spelling: dict[str, str] = {}
    patients = [spelling.setdefault(patient_key(cell), cell) for cell in cells]
    if merged := {
        cell: first for cell, first in zip(cells, patients, strict=True) if cell != first
    }:
        table.notes.append(merged_note(merged, table.name))
    return [patient or slide for patient, slide in zip(patients, slides, strict=True)]


def find_raters(
    table: Table, columns: Columns, scale: Scale, grade: int, taken: Collection[int | None]
) -> list[int]:
    """The columns that the user named, else those that look like raters' and hold only grades."""
    if columns.raters:
        return table.all_named(columns.raters, "raters")
    free = table.besides(taken)
    called = [column for column in free if _RATER.fullmatch(heading_key(table.header[column]))]
    called = natsorted(called, key=lambda column: heading_key(table.header[column]))
    if called and _ratings(table, called, scale, grade) is None:
        table.notes.append(
            Message(
                "raters_passed_over",
                "Passed over {columns} in {table}, which hold more than grades: if they are "
                "raters, give them to {raters} to see which cells are wrong.",
                columns=table.headings(called),
                table=table.name,
            )
        )
        return []
    if called:
        return called
    for family in families(table, free):
        panel = list(family.numbered().columns)
        if len(panel) > 2 and not _NO_RATER.search(family.stem):
            ratings = _ratings(table, panel, scale, grade)
            # Counts and yes/no columns can pass for grades, but do not follow the true ones.
            if ratings is not None and _follow(ratings[:, 1:], ratings[:, :1]):
                table.notes.append(
                    Message(
                        "raters_assumed",
                        "Took {columns} in {table} for raters' grades: if they are not, name the "
                        "right columns with {raters}.",
                        columns=table.headings(panel),
                        table=table.name,
                    )
                )
                return panel
    return []


def _ratings(table: Table, raters: list[int], scale: Scale, grade: int) -> np.ndarray | None:
    try:
        return read_grades(replace(table, notes=[]), [grade, *raters], scale)
    except ConfgradeError:
        return None


def _follow(ratings: np.ndarray, truth: np.ndarray) -> bool:
    given = (ratings >= 0) & (truth >= 0)
    return len(np.unique(ratings[given])) > 2 and (ratings == truth)[given].mean() > 0.5
