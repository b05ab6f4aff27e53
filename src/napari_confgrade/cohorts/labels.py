"""Reading which slide has which grade and patient, from a table or from a folder per grade."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from natsort import natsorted

from napari_confgrade.cohorts.columns import (
    Columns,
    find,
    headed,
    is_ours,
    merge_spellings,
    read_patients,
    read_sites,
    read_with_roles,
)
from napari_confgrade.cohorts.flow import Flow, table_flow
from napari_confgrade.cohorts.given_splits import find_split, read_splits, unused_splits
from napari_confgrade.cohorts.grades import (
    add_grade_column,
    find_labels,
    find_raters,
    leave_out_ungraded,
    read_grades,
)
from napari_confgrade.cohorts.linking import link_rows
from napari_confgrade.cohorts.matching import SourceIndex
from napari_confgrade.cohorts.spelling import grade_key, grades_named, is_ungraded, scale_of_labels
from napari_confgrade.confidence.scale import DEFAULT_SCALE, MAX_GRADES, Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.progress import Notice
from napari_confgrade.slides.pixel_size import MAX_MPP, MIN_MPP
from napari_confgrade.slides.scan import find_slides
from napari_confgrade.tables.sheets import Frame
from napari_confgrade.tables.table import Table, duplicates, fold, is_missing, number
from napari_confgrade.wording import counted, listed, quoted

_YES = ("yes", "y", "true", "1")
_MICRONS = re.compile(r" ?(mpp|([uμ]m|microns?)( ?/ ?(px|pixel))?)$")
# Inner folders may be subtypes, not patients, if they have no digit in their names and typically
# hold 5 images or more, or if there are under 10 of them with 50 images or more.
_MANY_FOR_A_WORD, _MANY_FOR_A_PATIENT, _FEW_FOLDERS = 5, 50, 10


@dataclass(frozen=True)
class LabelRow:
    """One slide's label. Grades are positions on the scale, and `mpp` is in µm/px."""

    slide: str
    patient: str
    grade: int
    mpp: float | None
    ratings: tuple[int | None, ...]
    row: int  # as a spreadsheet numbers it
    overrides: bool = False  # whether `mpp` replaces the file's own pixel size
    fingerprint: str = ""  # of the file that was graded, if the table says
    site: str = ""
    fold: str = ""  # the given fold's name, TEST, or "" if training may choose


@dataclass(frozen=True)
class Labels:
    """A label table's rows, the headings of its raters' columns, and notes for the user.

    `blind` is false if the table's "blind" column shows that a reader saw the model's grade.
    `scale` is the one given, or the labels' own if the default was given and does not fit them.
    """

    cases: tuple[LabelRow, ...]
    raters: tuple[str, ...]
    notes: tuple[Notice, ...]
    blind: bool
    scale: Scale
    flow: Flow = ()
    unused_splits: str = ""  # headings that look like a split


def read_labels(
    path: str | Path | Frame,
    scale: Scale,
    columns: Columns = Columns(),  # noqa: B008
    files: Mapping[str, str] | None = None,
) -> Labels:
    """Read a table of grades by slide or by patient. `files` maps slides' names to their files.

    Rows with no grade or no file get a note. Raises ConfgradeError, naming the rows and the cause,
    for whatever is wrong or ambiguous.
    """
    table = read_with_roles(path, columns)
    # Checked before rows are dropped: skipping a slide with the model in view is a bias too.
    saw_model_grade = any(fold(cell) not in ("", *_YES) for cell in table.optional("blind") or ())
    ids = link_rows(table, columns, files)
    mpp = find(table, "mpp", columns.mpp)
    free = table.besides({ids.slide, ids.patient, mpp})
    grade = find_labels(table, columns.grade, scale)
    if grade is None:
        grade = add_grade_column(table, scale, free)
    if grade is None:
        raise table.ask("no single grade column", "grade_column", free)
    _check_not_predictions(table, grade, is_chosen=columns.grade is not None)
    scale, assumed = scale_of_labels(table.cells(grade), scale, table.name)
    table.notes += assumed
    leave_out_ungraded(table, grade, scale)
    split = find_split(table, columns, ids.slide)
    raters = find_raters(table, columns.raters, scale, grade, free)
    grades = read_grades(table, [grade, *raters], scale).tolist()
    slides = table.cells(ids.slide)
    patients, sizes = read_patients(table, ids.patient, slides), pixel_sizes(table, mpp)
    sites = read_sites(table, columns.site, {ids.slide, ids.patient, grade, mpp, *raters})
    folds = read_splits(table, columns, split, patients)
    overrides = table.optional("overridempp") or table.cells(None)
    fingerprints = table.optional("fingerprint") or table.cells(None)
    cases = tuple(
        LabelRow(
            slide=slides[index],
            patient=patients[index],
            grade=truth,
            mpp=sizes[index],
            ratings=tuple(None if rating < 0 else rating for rating in ratings),
            row=table.numbers[index],
            overrides=fold(overrides[index]) in _YES,
            fingerprint=fingerprints[index],
            site=sites[index],
            fold=folds[index],
        )
        for index, (truth, *ratings) in enumerate(grades)
    )
    if ids.shared:  # registries repeat a patient's row for each treatment
        cases = tuple({(case.slide, case.grade): case for case in cases}.values())
    blind = not saw_model_grade and all(table.optional("blind") or ())
    panel = tuple(table.header[column] for column in raters)
    flow, unused = table_flow(table), unused_splits(table, columns)
    return Labels(cases, panel, tuple(table.notes), blind, scale, flow, unused)


def read_grade_folders(root: Path, scale: Scale, columns: Columns) -> tuple[Labels, list[str]]:
    """The labels and files of images laid out as `root`/grade/patient/ or `root`/grade/.

    Raises ConfgradeError if an image lies in no grade's folder, or if the inner folders may be
    subtypes and the user has not said.
    """
    if columns.fold or columns.split or columns.splits:
        raise ConfgradeError(
            f"{root} is a folder, and a given split needs a label table: give one.",
            code="conflicting_settings",
        )
    scan = find_slides([root])
    paths = {name: Path(file).relative_to(root).parts for name, file in scan.slides.items()}
    if not paths or any(len(parts) < 2 for parts in paths.values()):
        raise ConfgradeError(
            f"{root} is a folder, but does not hold its images in a folder for each grade: "
            "sort them into such folders, or give a label table."
        )
    folders = {parts[0] for parts in paths.values()}
    scale, notes = scale_of_labels(folders, scale, str(root))
    grades = grades_named(folders, scale)
    if unknown := sorted(folders - grades.keys()):
        raise ConfgradeError(
            f"The folders {listed(map(quoted, unknown))} in {root} are not on the scale "
            f"{listed(scale.grades, most=MAX_GRADES)}: rename them, or give another --scale, "
            "such as unordered:a,b,c for classes with no order.",
            code="unknown_grades",
        )
    if columns.subfolders is None:
        _check_patient_folders(root, list(paths.values()))
    depth = 2 if columns.subfolders == "subtypes" else 1  # of the patients' folders
    named = [parts[depth] if parts[depth + 1 :] else "" for parts in paths.values()]
    patients, merged = merge_spellings(named, str(root))
    notes += merged
    owners = [p or "/".join(parts) for p, parts in zip(patients, paths.values(), strict=True)]
    cases = tuple(
        LabelRow(name, owner, grades[paths[name][0]], None, (), row)
        for row, (name, owner) in enumerate(zip(paths, owners, strict=True), 1)
    )
    if scan.passed_over:
        skipped = f"Passed over, as no images: {listed(scan.passed_over)}."
        notes.append(Notice(skipped, code="files_passed_over"))
    if any(len(parts) <= depth + 1 for parts in paths.values()):
        leakage = (
            "Images that lie in no patient's folder count as a patient each. If a patient has "
            "several, the figures flatter the model: sort them as "
            f"grade/{'subtype/' * (depth - 1)}patient/image."
        )
        notes.append(Notice(leakage, code="no_patients"))
    return Labels(cases, (), tuple(notes), blind=True, scale=scale), list(scan.slides.values())


def _check_patient_folders(root: Path, paths: Sequence[tuple[str, ...]]) -> None:
    """Raise ConfgradeError if the folders in each grade look like subtypes, not patients."""
    sizes = Counter(parts[:2] for parts in paths if parts[2:])
    if not sizes:
        return
    typical, is_mixed = median(sizes.values()), sizes.total() < len(paths)
    are_words = sum(not re.search(r"\d", name) for _, name in sizes) > len(sizes) / 2
    are_huge = len(sizes) < _FEW_FOLDERS and typical >= _MANY_FOR_A_PATIENT
    if are_huge or (are_words and (is_mixed or typical >= _MANY_FOR_A_WORD)):
        raise ConfgradeError(
            f"The folders {listed(quoted('/'.join(parts)) for parts in sizes)} in {root} hold "
            f"{counted(sizes.total(), 'image')}, and do not look like patients: set --subfolders "
            "to subtypes or to patients, or give a label table with each image's patient.",
            code="unlikely_patients",
        )


def unordered_grades(path: Path | Frame, columns: Columns) -> list[str]:
    """The grade names in a table or folder if their order cannot be inferred; otherwise []."""
    if isinstance(path, Path) and path.is_dir():
        cells = [child.name for child in path.iterdir() if child.is_dir() and child.name[0] != "."]
    else:
        table = read_with_roles(path, columns)
        cells = table.cells(find(table, "grade", columns.grade))
    names = list({grade_key(cell): cell for cell in cells if not is_ungraded(cell)}.values())
    scale, _ = scale_of_labels(names, DEFAULT_SCALE, "")
    is_known = scale is not DEFAULT_SCALE or len(grades_named(names, scale)) == len(names)
    return natsorted(names) if 2 <= len(names) <= MAX_GRADES and not is_known else []


def match_cases(cases: Sequence[LabelRow], sources: Mapping[str, str]) -> list[str]:
    """The file for each row of labels. `sources` maps the slides' names to their files.

    Raises one ConfgradeError for all the rows that match no file, several, or another row's.
    """
    index = SourceIndex(sources)
    unmatched, ambiguous, slides = [], [], []
    for case in cases:
        names = index.find(case.slide)
        if not names:
            unmatched.append((case.slide, case.row))
        if len(names) > 1:
            choices = listed(map(quoted, names), most=4, separator=" or ")
            ambiguous.append(f"{quoted(case.slide)} in row {case.row} ({choices})")
        slides.append(names[0] if len(names) == 1 else case.slide)
    problems = [index.complaint(unmatched)] if unmatched else []
    if ambiguous:
        places = listed(ambiguous, most=50)
        problems.append(f"Several files match {places}: add the folder or the extension.")
    if repeated := duplicates(slides, [case.row for case in cases]):
        places = listed(repeated, most=50)
        problems.append(f"The table has duplicates of {places}: keep one row for each slide.")
    if problems:
        raise ConfgradeError("\n".join(problems), code="unmatched_slides")
    return [sources[slide] for slide in slides]


def _check_not_predictions(table: Table, column: int, *, is_chosen: bool) -> None:
    """Refuse a grade column that may be a model's predictions, or warn if the user chose it."""
    scores = [name for name in table.header if re.match("(p|prob|risk)_", fold(name))]
    if column in headed(table, "grade") and (is_ours(table) or len(scores) > 1):
        doubt = (
            f"{table.name} holds a model's results, so its {table.headings([column])} may be the "
            "model's own: name the column of true grades with --grade-column."
        )
        if not is_chosen:
            raise ConfgradeError(doubt, code="truth_is_prediction")
        table.note(doubt, "truth_is_prediction")


def pixel_sizes(table: Table, column: int | None) -> list[float | None]:
    """Each row's pixel size in µm/px, or None. Raises ConfgradeError for an implausible one."""
    if column is None:
        return [None] * len(table.rows)
    cells = table.cells(column)
    sizes = [number(_MICRONS.sub("", fold(cell))) for cell in cells]
    wrong = [
        (index, column)
        for index, (cell, size) in enumerate(zip(cells, sizes, strict=True))
        if not is_missing(cell) and (size is None or not MIN_MPP <= size <= MAX_MPP)
    ]
    remedy = f"write µm/px from {MIN_MPP:g} to {MAX_MPP:g}, or leave them empty"
    table.refuse(wrong, "bad_mpp", "pixel sizes that cannot be right", remedy)
    return sizes
