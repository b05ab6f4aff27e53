"""What the lab knows about a folder's slides: pixel sizes, patients, sites and reference grades."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import Field

from napari_confgrade.cohorts.columns import (
    TRUTH,
    Columns,
    find,
    headed,
    is_ours,
    read_patients,
    read_sites,
    read_with_roles,
)
from napari_confgrade.cohorts.grades import find_labels, read_grades
from napari_confgrade.cohorts.labels import pixel_sizes
from napari_confgrade.cohorts.linking import link_rows
from napari_confgrade.cohorts.matching import SourceIndex
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.progress import Notice
from napari_confgrade.records import Record, changed
from napari_confgrade.tables.sheets import Frame
from napari_confgrade.tables.table import Table, is_missing
from napari_confgrade.wording import counted, listed, quoted

_SAME_KIND = {".jpeg": ".jpg", ".tiff": ".tif"}


class SlideFacts(Record):
    """One slide's metadata from the lab. `reference` is its known grade, from a table."""

    mpp: float | None = None
    case: str | None = None
    site: str | None = None
    reference: str | None = None
    unseen_grade: str | None = None  # from a model that had not learned from the slide


class Facts(Record):
    """A folder's metadata, by slide name. `pixel_sizes` has a default µm/px by file extension."""

    slides: dict[str, SlideFacts] = Field(default_factory=dict)
    pixel_sizes: dict[str, float] = Field(default_factory=dict)

    def of(self, slide: str, path: str) -> SlideFacts:
        """A slide's metadata, with the default pixel size for its extension if it has none."""
        own = self.slides.get(slide, _NONE)
        usual = self.pixel_sizes and not own.mpp and self.pixel_sizes.get(kind_of(path))
        return changed(own, mpp=usual) if usual else own

    def with_slides(self, slides: Mapping[str, SlideFacts]) -> Self:
        """A copy with these slides' metadata merged in. A field that is None keeps its value."""
        later = {
            name: changed(self.slides.get(name, _NONE), **facts.model_dump())
            for name, facts in slides.items()
        }
        return changed(self, slides=self.slides | later)


_NONE = SlideFacts()


@dataclass(frozen=True)
class TableOfFacts:
    """The metadata and patients that one table gives, by slide name, with notes on reading it."""

    slides: dict[str, SlideFacts]
    patients: dict[str, str]
    notes: list[Notice]

    def describe(self) -> str:
        slides, patients = self.slides.values(), len(set(self.patients.values()))
        counts = {
            "pixel size": sum(bool(facts.mpp) for facts in slides),
            "reference grade": sum(bool(facts.reference) for facts in slides),
            "site": len({facts.site for facts in slides} - {None}),
        }
        said = [f"Grouped by {counted(patients, 'patient')}."] if patients else []
        if any(counts.values()):
            said.append(f"Took {listed(counted(n, noun) for noun, n in counts.items() if n)}.")
        return " ".join([*said, *map(str, self.notes)])


def kind_of(path: str) -> str:
    """A file's extension in lower case, with .jpeg as .jpg and .tiff as .tif."""
    suffix = Path(path).suffix.lower()
    return _SAME_KIND.get(suffix, suffix)


def listed_slides(path: Path) -> dict[str, str]:
    """The files that a table's path column lists, by slide name and in the table's order."""
    table = read_with_roles(path, Columns())
    if not (paths := table.optional("path")):
        raise ConfgradeError(
            f"{table.name} has no path column: open the slides' folder first, and then this table."
        )
    names = table.optional("slide") or paths
    return {name: str(path.parent / file) for name, file in zip(names, paths, strict=True) if file}


def read_facts(path: Path | Frame, slides: Mapping[str, str], scale: Scale | None) -> TableOfFacts:
    """Read a table of metadata for `slides`, which maps names to files. Raises ConfgradeError."""
    table = read_with_roles(path, Columns())
    ids = link_rows(table, Columns(), slides)
    mpp, case = find(table, "mpp"), find(table, "case", keyword="patient_column")
    blank = [""] * len(table.rows)
    owners = blank if ids.patient is None else read_patients(table, ids.patient, blank)
    references, unseen = _grades(table, scale)
    columns: dict[str, list] = {
        "mpp": pixel_sizes(table, mpp),
        "case": blank if case in (None, ids.slide, ids.patient) else _filled(table.cells(case)),
        "site": read_sites(table, None, {ids.slide, ids.patient, mpp, case}),
        "reference": references,
        "unseen_grade": unseen,
    }
    index, found = SourceIndex(slides), dict[str, tuple[str, SlideFacts]]()
    for row, cell in enumerate(table.cells(ids.slide)):
        name, *others = index.find(cell)
        facts = SlideFacts(**{key: cells[row] or None for key, cells in columns.items()})
        if others:
            raise ConfgradeError(
                f"Row {table.numbers[row]} of {table.name} could mean "
                f"{listed(map(quoted, [name, *others]), separator=' or ')}: "
                "add the folder or the extension."
            )
        if found.setdefault(name, (owners[row], facts)) != (owners[row], facts):
            raise ConfgradeError(
                f"Row {table.numbers[row]} of {table.name} contradicts an earlier row on "
                f"{quoted(name)}: keep one row for each slide."
            )
    if all(each == ("", _NONE) for each in found.values()):
        raise ConfgradeError(
            f"{table.name} has the columns {table.headings()}: "
            'head some "patient", "mpp", "site" or "grade".'
        )
    return TableOfFacts(
        {name: facts for name, (_, facts) in found.items()},
        {name: owner for name, (owner, _) in found.items() if owner},
        [note for note in table.notes if note.code != "no_patients"],
    )


def _grades(table: Table, scale: Scale | None) -> tuple[list[str], list[str]]:
    """Each row's reference grade, and its held-out model grade if this is second-look.csv."""
    blank = [""] * len(table.rows)
    if table.optional("ptruth") and (truth := table.optional("truth")):
        return truth, table.optional("grade") or blank
    if is_ours(table):  # its grade is a model's
        column = find(table, "grade", among=headed(table, TRUTH))
    elif scale:
        column = find_labels(table, None, scale)
    else:
        column = find(table, "grade")
    if column is None:
        return blank, blank
    if not scale:
        return _filled(table.cells(column)), blank
    grades = read_grades(table, [column], scale)[:, 0]
    return [scale.grades[k] if k >= 0 else "" for k in grades], blank


def _filled(cells: list[str]) -> list[str]:
    return ["" if is_missing(cell) else cell for cell in cells]
