"""A slide as its readers signed it out: their findings laid over the model's regions.

The canvas, the Grade dock, the report, the tables and the GeoJSON all show these parts.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np
import shapely

from napari_confgrade.confidence.scale import Scale
from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.lab.findings import Finding, span
from napari_confgrade.lab.verdicts import Decision
from napari_confgrade.results.regions import Region, Shape, neighbours
from napari_confgrade.results.result import Result
from napari_confgrade.slides.fingerprint import is_other_file
from napari_confgrade.slides.tiling import CELLS, Tiles

IN_DISPUTE, NOT_GRADED = "in dispute", "not graded"
_SAME_REGION = 0.7  # a finding replaces a model's region if it was made on this share of it
_LISTED_ORDER = "drawn", "excluded", "lesion", "unfamiliar", "fragment"
_WHY_UNGRADED = {"excluded": "left out", "unfamiliar": "cannot judge"}


@dataclass(frozen=True)
class SignOut:
    """All that readers have said about one slide. `log` holds the pictures of its snapshots."""

    decision: Decision | None = None
    findings: tuple[Finding, ...] = ()
    marks: tuple[Finding, ...] = ()
    log: DecisionLog | None = field(default=None, compare=False)

    @classmethod
    def read(
        cls, log: DecisionLog, slide: str, fingerprint: str, decision: Decision | None
    ) -> "SignOut":
        """Load the findings and marks that were made on the file with this fingerprint.

        `decision` is kept even if made on an earlier file. Raises ConfgradeError for a damaged log.
        """
        findings, marks = (
            tuple(each for each in found if not is_other_file(each.fingerprint, fingerprint))
            for found in (log.findings(slide), log.marks(slide))
        )
        return cls(decision, findings, marks, log)

    @property
    def measurements(self) -> list[Finding]:
        return [mark for mark in self.marks if mark.kind == "measurement"]

    def contradictions(self, scale: Scale) -> list[str]:
        """A sentence for each region that a reader graded worse than the same file's diagnosis."""
        decision = self.decision
        if not (decision and decision.grade in scale.grades and scale.ordered):
            return []
        worse = scale.grades[scale.grades.index(decision.grade) + 1 :]
        same = (f for f in self.findings if not is_other_file(f.fingerprint, decision.fingerprint))
        found = dict.fromkeys((f.name, f.grade) for f in same if f.grade in worse)
        return [f"Check: {name} is {grade}, worse than the diagnosis." for name, grade in found]


UNREAD = SignOut()


@dataclass(eq=False)
class Part:
    """A lesion, fragment or region: the model's `regions`, and each reader's finding on it.

    `grade` is the readers' if they gave one, or else the model's, and `by` says which. It is empty
    if readers differ, or if their milder grade for the tissue around it "overruled" the model's.
    """

    result: Result
    regions: list[Region]
    findings: list[Finding]
    grade: str = ""
    by: Literal["reader", "model", "dispute", "overruled"] = "model"
    name: str = field(init=False)

    def __post_init__(self) -> None:
        self.name = self.findings[-1].name if self.findings else self.regions[0].name
        given = {each.grade for each in self.findings if _opinion(each)}
        if len(given) > 1:
            self.by = "dispute"
        elif given:
            self.grade, self.by = given.pop(), "reader"
        else:
            self.grade = self.model_grade

    @property
    def severity(self) -> int:
        """The index of `grade` on the scale, or -1 if it is empty or not on the scale."""
        grades = self.result.scale.grades
        return grades.index(self.grade) if self.grade in grades else -1

    @property
    def kind(self) -> str:
        return self.regions[0].kind if self.regions else self.findings[0].kind

    @property
    def shape(self) -> Shape | None:
        return self.regions[0].shape if self.regions else None

    @property
    def deleted(self) -> bool:
        return bool(self.findings) and all(each.deleted for each in self.findings)

    @cached_property
    def outline(self) -> shapely.Geometry:
        if self.findings:
            return shapely.from_wkt(self.findings[0].wkt)
        return self.regions[0].outline(self.grid)

    @cached_property
    def tiles(self) -> np.ndarray:
        if self.findings and not self.shape:
            return Shape(name="", wkt=self.findings[0].wkt).covers(self.grid)
        return self.regions[0].tiles

    @property
    def grid(self) -> Tiles:
        assert self.result.maps.tiles is not None
        return self.result.maps.tiles

    @cached_property
    def size_px(self) -> tuple[float, float]:
        """The area and longest length: of the outline if it was drawn, or else of the tissue."""
        if self.findings:
            return self.findings[0].size_px
        if self.shape:
            return self.outline.area, span(self.outline)
        own = self.grid[self.tiles]
        area = float(own.shares.sum()) * own.size**2
        if self.kind == "lesion":
            return area, span(self.outline)
        rim = own[neighbours(own).min(axis=1) < 0].tissue_cells()
        corners = rim.xy[:, None] + rim.size * np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
        return area, span(shapely.linestrings(corners.reshape(-1, 2)))

    @property
    def size(self) -> tuple[float, float] | None:
        """The area in mm² and the longest length in mm, if the pixel size is known."""
        unit, (area, length) = (self.result.mpp or 0) / 1000, self.size_px
        return (area * unit**2, length * unit) if unit else None

    @cached_property
    def worst_region(self) -> Region | None:
        graded = [region for region in self.regions if region.grade is not None]
        return max(graded, key=lambda region: region.grade or 0, default=None)

    @cached_property
    def is_guess(self) -> bool:
        return bool(self.worst_region and self.result.is_guess(self.worst_region))

    @property
    def model_grade(self) -> str:
        worst = self.worst_region
        return self.result.scale.grades[worst.grade or 0] if worst else ""

    @property
    def model_says(self) -> str:
        """The model's grade, or why it has none."""
        if not self.model_grade:
            return _WHY_UNGRADED.get(self.kind, "no tissue") if self.regions else ""
        return f"guess: {self.model_grade}" if self.is_guess else self.model_grade

    @property
    def readers_say(self) -> str:
        """The readers' grade, or words such as "deleted". Empty if the model's grade stands."""
        if self.deleted:
            return "deleted"
        if self.by == "dispute" and self.findings:
            return " or ".join(dict.fromkeys(filter(None, map(_opinion, self.findings))))
        words = {"reader": self.grade, "dispute": IN_DISPUTE, "overruled": "overruled"}
        return words.get(self.by, "" if self.regions else NOT_GRADED)

    @property
    def note(self) -> str:
        """One reader's note. With several readers, each one's name, grade and note."""
        if len(self.findings) == 1:
            return self.findings[0].note
        return "; ".join(
            f"{each.reviewer}: {', '.join(filter(None, [_opinion(each), each.note]))}"
            for each in self.findings
        )

    @property
    def reviewers(self) -> str:
        return ", ".join(each.reviewer for each in self.findings)

    def finding_by(self, reviewer: str) -> Finding | None:
        return next((each for each in self.findings if each.is_by(reviewer)), None)


def _opinion(finding: Finding) -> str:
    return finding.grade or ("deleted" if finding.deleted else "")


def signed_parts(result: Result, signout: SignOut = UNREAD) -> list[Part]:
    """A slide's regions, lesions and fragments, with the readers' grades put over the model's."""
    if result.maps.tiles is None:
        return []
    parts = _matched(result, signout.findings)
    if not result.scale.ordered:  # no grade caps or outweighs another
        return parts
    ceiling = _ceilings(result, signout, parts)
    fragments = [part for part in parts if part.kind == "fragment"]
    owner, held = np.full(len(ceiling), -1), defaultdict(list)
    for number, fragment in enumerate(fragments):
        owner[fragment.tiles] = number
    for part in parts:
        if part.kind in ("lesion", "drawn") and len(part.tiles):
            if part.by == "model":
                _overrule(part, float(np.median(ceiling[part.tiles])))
            for number in set(owner[part.tiles].tolist()):
                held[number].append(part)
    for number, fragment in enumerate(fragments):
        if fragment.by == "model" and len(fragment.tiles):
            _take_worst_finding(fragment, held[number], float(ceiling[fragment.tiles].max()))
    return parts


def _matched(result: Result, findings: Sequence[Finding]) -> list[Part]:
    """Pair the readers' findings with the model's regions, which may have changed since."""
    by_outline = defaultdict(list)
    for finding in findings:
        by_outline[finding.kind, finding.wkt].append(finding)
    parts = []
    for region in result.regions:
        own = by_outline.pop(("drawn", region.shape.wkt), []) if region.shape else []
        parts.append(Part(result, [region], own))
    place = {id(part.regions[0]): number for number, part in enumerate(parts)}
    corrected = [
        Part(result, [part.regions[0] for part in parts if _replaces(own[0], part)], own)
        for own in by_outline.values()
    ]
    replaced = {id(region) for part in corrected for region in part.regions}
    parts = [part for part in parts if id(part.regions[0]) not in replaced]
    taken = {part.name for part in corrected}
    for part in parts:  # a taught model numbers its lesions afresh
        if part.name in taken and not part.shape:
            part.name += " (new)"

    def order(part: Part) -> tuple[int, int]:
        unmatched = len(place) if part.deleted else -1
        within = place[id(part.regions[0])] if part.regions else unmatched
        return _LISTED_ORDER.index(part.kind), within

    return sorted(parts + corrected, key=order)


def _replaces(finding: Finding, part: Part) -> bool:
    """Whether most of the model's part lies in the outlines that the finding was made on."""
    if part.kind != finding.kind or part.shape:
        return False
    originals = _originals(finding.replaces)
    corners = part.grid.xy[part.tiles]
    around = shapely.box(*corners.min(axis=0), *corners.max(axis=0) + part.grid.size)
    if not shapely.intersects(originals, around).any():  # far quicker than making its outline
        return False
    shared = shapely.area(shapely.intersection(originals, part.outline)).sum()
    return bool(shared > _SAME_REGION * part.outline.area)


@lru_cache(maxsize=64)
def _originals(replaces: str) -> np.ndarray:
    return shapely.get_parts(shapely.from_wkt(replaces or None))


def _current_decision(result: Result, signout: SignOut) -> Decision | None:
    """The readers' decision, unless it was made on another version of the slide's file."""
    decision = signout.decision
    is_old = decision and is_other_file(decision.fingerprint, result.provenance.fingerprint)
    return None if is_old else decision


def _ceilings(result: Result, signout: SignOut, parts: Sequence[Part]) -> np.ndarray:
    """For each tile, the mildest grade index that readers gave its slide or a region, or inf."""
    decision, grades = _current_decision(result, signout), result.scale.grades
    ceiling = np.full(len(result.fragment_of_tile), np.inf)
    if decision and decision.grade in grades:
        ceiling[:] = grades.index(decision.grade)
    for part in parts:
        is_limit = part.by == "reader" and (part.deleted or part.severity >= 0)
        if is_limit and part.findings and part.kind != "excluded":
            ceiling[part.tiles] = np.minimum(ceiling[part.tiles], part.severity)
    return ceiling


def _overrule(part: Part, ceiling: float) -> None:
    if part.severity > ceiling:
        part.grade, part.by = "", "overruled"


def _take_worst_finding(fragment: Part, held: Sequence[Part], allowed: float) -> None:
    """Regrade a fragment by the worst part that it holds, once readers have corrected those."""
    read = [part for part in held if part.by != "model"]
    standing = [p for p in held if p.by == "reader" or (p.grade and p.kind == "lesion")]
    worst = max(standing, key=lambda p: (p.severity, p.by == "reader"), default=None)
    if any(part.by == "dispute" for part in held):
        fragment.grade, fragment.by = "", "dispute"
    elif worst and worst.by == "reader" and worst.severity > 0:
        fragment.grade, fragment.by = worst.grade, "reader"
    elif allowed == 0:
        fragment.grade, fragment.by = fragment.result.scale.grades[0], "reader"
    elif worst and worst.by == "model" and read:
        fragment.grade = worst.grade
    elif worst and read and all(part.kind == "lesion" and part.deleted for part in held):
        fragment.grade, fragment.by = worst.grade, "reader"
    else:
        _overrule(fragment, allowed)


def tissue_by_grade(result: Result, signout: SignOut, parts: Sequence[Part]) -> dict[str, float]:
    """The mm² of tissue of each grade: the readers' where they gave one, or else the model's.

    Tissue is NOT_GRADED where the model only guesses, or was overruled without a new grade. So is
    all that no reader graded, if the diagnosis is one that no part of the slide has.
    """
    tiles, grades = result.maps.tiles, result.scale.grades
    if not (tiles and result.mpp and result.scale.ordered):
        return {}
    names = [*grades, NOT_GRADED, IN_DISPUTE]
    unknown, counted = names.index(NOT_GRADED), result.fragment_of_tile >= 0
    of_tile = np.full(len(tiles), unknown if result.unfamiliar else 0, np.int8)
    for part in parts:
        if part.kind == "fragment" and part.deleted:
            counted[part.tiles] = False
        elif part.kind in ("lesion", "unfamiliar") and part.by in ("model", "overruled"):
            is_known = part.severity >= 0 and not part.is_guess
            of_tile[part.tiles] = part.severity if is_known else unknown
            for region in part.regions if is_known else ():  # merged ones keep their own grades
                of_tile[np.intersect1d(region.tiles, part.tiles)] = region.grade or 0
    if _is_unexplained(result, signout, parts):
        of_tile[:] = unknown
    of_tile[_ceilings(result, signout, parts) == 0] = 0
    cells = np.repeat(of_tile[:, None], CELLS**2, axis=1)
    given = np.zeros(cells.shape, bool)
    for own in _cells_by_reader(tiles, parts, grades):
        differs = given & (own >= 0) & (own != cells)
        cells[own >= 0], cells[differs] = own[own >= 0], names.index(IN_DISPUTE)
        given |= own >= 0
    tissue = cells[counted] if tiles.tissue is None else cells[tiles.tissue & counted[:, None]]
    cell_mm2 = (tiles.size / CELLS * result.mpp / 1000) ** 2
    return {names[k]: int(n) * cell_mm2 for k, n in enumerate(np.bincount(tissue.ravel())) if n}


def _is_unexplained(result: Result, signout: SignOut, parts: Sequence[Part]) -> bool:
    """Whether the diagnosis is off the scale, in dispute, or worse than every lesion and region."""
    decision, grades = _current_decision(result, signout), result.scale.grades
    if not decision or decision.verdict in (None, "second_opinion"):
        return False
    found = {grades[0], *(each.grade for each in signout.findings if each.kind != "fragment")}
    found |= {p.model_grade for p in parts if p.kind == "lesion" and p.by in ("model", "overruled")}
    return decision.grade not in grades or found.isdisjoint(grades[grades.index(decision.grade) :])


def _cells_by_reader(
    tiles: Tiles, parts: Sequence[Part], grades: Sequence[str]
) -> list[np.ndarray]:
    """Each reader's grade for each cell of each tile, or -1 outside their outlines."""
    readers: dict[str, np.ndarray] = defaultdict(lambda: np.full((len(tiles), CELLS**2), -1, "i1"))
    outlined = [part for part in parts if part.findings and part.kind in ("drawn", "lesion")]
    # The largest first, so that a focus that was drawn inside another region keeps its grade.
    for part in sorted(outlined, key=lambda part: -part.outline.area):
        start, end = np.reshape(part.outline.bounds, (2, 2))
        near = np.flatnonzero(((tiles.xy < end) & (tiles.xy + tiles.size > start)).all(axis=1))
        inside = shapely.contains_xy(part.outline, *np.moveaxis(tiles[near].cell_centres(), 2, 0))
        for each in part.findings:
            if each.grade in grades:
                own = readers[each.reviewer.casefold()]
                own[near] = np.where(inside, grades.index(each.grade), own[near])
    return list(readers.values())
