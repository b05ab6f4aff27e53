"""Finding which column of a table has which role.

A role's column is the one that the user named, or else the one with a heading from ROLES. Where
several could be meant, or none, the error lists the candidates and the option that settles it.
"""

import re
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from napari_confgrade.progress import Notice
from napari_confgrade.tables.reading import read_table
from napari_confgrade.tables.sheets import Frame
from napari_confgrade.tables.table import (
    Table,
    fold,
    heading_key,
    is_missing,
    patient_key,
    rows_named,
)
from napari_confgrade.wording import listed, quoted

TRUTH = (
    "truth true ytrue truegrade truelabel trueclass groundtruth gt gtlabel gtgrade referencegrade "
    "gradetrue labeltrue trueisup isuptrue truediagnosis actualgrade"
)
DIAGNOSIS = "diagnosis diagnose diagnostic dx category"
_CASE = "case caseid casename caseno casenumber"
_ACCESSION = "accession accessionno accessionnr accessionnumber accessionid labid"

# Each role's known headings, as `heading_key` spells them. Earlier groups take priority.
ROLES: dict[str, Sequence[str]] = {
    "slide": (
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
    ),
    "patient": (
        "patient patientid",
        "patientno patientnr patientnumber patientcode patid pid patients mrn paciente paziente",
        "patientbarcode bcrpatientbarcode patientidentifier casesubmitterid casessubmitterid",
        "subject subjectid participant participantid donor donorid patientname",
        _CASE,
        _ACCESSION,
    ),
    "case": (f"{_CASE} {_ACCESSION}",),
    "grade": (
        f"{TRUTH} grade grades grad grado grading finalgrade consensus consensusgrade label labels "
        "class y target actual reference slidegrade slidelabel tumorgrade tumourgrade "
        "histologicgrade histologicalgrade neoplasmhistologicgrade whograde differentiation "
        f"dysplasia dysplasiagrade isup isupgrade isupscore gradegroup isupgradegroup {DIAGNOSIS}",
        "gleason gleasonscore gleasonsum gleasongradegroup",
    ),
    "mpp": (
        "mpp",
        "pixelsize pixelsizeum umpx umpixel umperpx umperpixel micronsperpixel micronperpixel",
        "mppum mppx spacing pixelspacing",
    ),
    "site": (
        "hospital hospitalid hospitalname hospitalcode",
        "institution institutionid institute clinic klinik hopital",
        "centre centreid centrename center centerid centername medicalcentre medicalcenter zentrum",
        "tissuesourcesite sourcesite studysite tss dataprovider",
        "site siteid sitename sitecode",
        "lab laboratory",
        "scanner scannerid scannername scannermodel",
    ),
}
_ROUNDED_ID = re.compile(r"\d([.,]\d+)?[eE]\+\d\d+")
_PUNCTUATION = re.compile(r"(?<!\d)[.,_-]|[.,_-](?!\d)")  # 1.1 and 1-1 are codes
_FEW_SITES = 5


@dataclass(frozen=True)
class Columns:
    """The headings that the user gave for each role, and the sheet and slide table to read.

    `subfolders` says what the folders inside a grade's folder stand for, where there is no table.
    `splits` is one of CLAM's split files.
    """

    slide: str | None = None
    grade: str | None = None
    patient: str | None = None
    mpp: str | None = None
    raters: tuple[str, ...] = ()
    site: str | None = None
    sheet: str | None = None
    slide_table: Path | Frame | None = None
    fold: str | None = None
    split: str | None = None
    subfolders: Literal["patients", "subtypes"] | None = None
    splits: Path | Frame | None = None


def read_with_roles(source: str | Path | Frame, columns: Columns, *more: str | None) -> Table:
    """Read a table, taking for its header the row with the most known or user-given headings."""
    known = [group for role in ("slide", "patient", "grade", "mpp") for group in ROLES[role]]
    given = [columns.slide, columns.grade, columns.patient, columns.mpp, columns.site]
    return read_table(source, known, [*given, *columns.raters, *more], columns.sheet)


def headed(table: Table, *groups: str) -> list[int]:
    """The columns that have one of these headings. Each group is a space-separated list."""
    known = " ".join(groups).split()
    return [column for column, name in enumerate(table.header) if heading_key(name) in known]


def find(
    table: Table,
    role: str,
    given: str | None = None,
    *,
    among: Collection[int] | None = None,
    meaning: Callable[[str], Hashable] = str,
    keyword: str = "",
) -> int | None:
    """The column for a role in ROLES: the one named `given`, else one with a known heading.

    Returns None if no column in `among` has one. Raises ConfgradeError, naming the option
    `keyword`, if several do and their cells differ in `meaning`.
    """
    keyword = keyword or f"{role}_column"
    if given is not None:
        return table.named(given, keyword)
    for group in ROLES[role]:
        found = [column for column in headed(table, group) if among is None or column in among]
        if found:
            return table.only(found, keyword, meaning)
    return None


def find_ids(table: Table, columns: Columns) -> tuple[int | None, int | None]:
    """The slide and patient columns, each None if absent. Raises as `find` and `check_ids` do."""
    slide, patient = find(table, "slide", columns.slide), find(table, "patient", columns.patient)
    check_ids(table, {slide, patient})
    return slide, None if patient == slide and columns.patient is None else patient


def check_ids(table: Table, columns: Collection[int | None]) -> None:
    """Raise ConfgradeError if a spreadsheet may have rounded these columns' ids, as 2.023E+12."""
    changed = [
        (row, column)
        for column in columns
        if column is not None
        for row, cell in enumerate(table.cells(column))
        if cell in table.unformatted or _ROUNDED_ID.fullmatch(cell)
    ]
    cause = "ids that a spreadsheet took for numbers, and may have rounded"
    table.refuse(changed, "rounded_ids", cause, "export them again, with that column as text")


def is_ours(table: Table) -> bool:
    """Whether the table is one of our result files, whose "grade" column is a prediction."""
    keys = set(map(heading_key, table.header))
    return bool(keys & {"runnerup", "rangelow"}) or keys >= {"confidence", "flag"}


def merged_note(merged: Mapping[str, str], table: str) -> Notice:
    """The note that each of these pairs of differently spelt ids was taken for one patient."""
    pairs = listed(f"{quoted(one)} and {quoted(other)}" for one, other in merged.items())
    return Notice(f"Took {pairs} in {table} for the same patient.", code="patients_merged")


def read_patients(table: Table, column: int | None, slides: list[str]) -> list[str]:
    """Each row's patient, with spellings merged. A row with none is its own patient."""
    cells = ["" if is_missing(c) or re.fullmatch("#.*[!?]", c) else c for c in table.cells(column)]
    blank = [row for row, cell in zip(table.numbers, cells, strict=True) if not cell]
    if blank:
        where = "column" if column is None else f"in {rows_named(blank)}"
        table.note(
            f"{table.name} has no patient {where}, so each such slide counts as its own patient. "
            "If a patient has several, the figures look too good: to prevent this leakage, give "
            "every row a patient, or name their column with --patient-column.",
            "no_patients",
        )
    patients, notes = merge_spellings(cells, table.name)
    table.notes.extend(notes)
    return [patient or slide for patient, slide in zip(patients, slides, strict=True)]


def merge_spellings(ids: Sequence[str], source: str) -> tuple[list[str], list[Notice]]:
    """Each patient's id as it is first spelled, with a notice if that changes any."""
    spelling: dict[str, str] = {}
    patients = [spelling.setdefault(patient_key(each), each) for each in ids]
    merged = {each: first for each, first in zip(ids, patients, strict=True) if each != first}
    return patients, [merged_note(merged, source)] if merged else []


def read_sites(table: Table, given: str | None, taken: Collection[int | None]) -> list[str]:
    """Each row's hospital, lab or scanner, or "" where there is none."""
    # A column with another value in most rows holds ids, whatever its heading.
    most = max(_FEW_SITES, len(table.rows) / 2)
    free = set(table.besides(taken)).intersection(headed(table, *ROLES["site"]))
    plausible = [column for column in free if len(set(_sites(table, column)) - {""}) <= most]
    return _sites(table, find(table, "site", given, among=plausible))


def _sites(table: Table, column: int | None) -> list[str]:
    """The column's cells with one spelling for each site, so that a split cannot divide one."""
    spelling: dict[str, str] = {}

    def usual(cell: str) -> str:
        key = patient_key(_PUNCTUATION.sub(" ", re.sub("['’]", "", fold(cell))))
        return "" if is_missing(cell) else spelling.setdefault(key, cell)

    return list(map(usual, table.cells(column)))
