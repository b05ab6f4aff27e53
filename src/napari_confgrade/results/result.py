"""A graded slide's `Result`, with the settings, provenance and tile maps that it holds."""

from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Literal, Protocol

import numpy as np
import shapely
from pydantic import Field, field_validator

from napari_confgrade.confidence.assessment import Assessment, assess
from napari_confgrade.confidence.flags import CohortObservations, Flag
from napari_confgrade.confidence.outputs import Outputs
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.files import printable
from napari_confgrade.progress import Progress
from napari_confgrade.records import Record
from napari_confgrade.results.regions import Region, Shape, group_by, unfamiliar_regions
from napari_confgrade.results.support import Support
from napari_confgrade.slides.names import without_token
from napari_confgrade.slides.pixel_size import PixelSize
from napari_confgrade.slides.tiling import Tiles
from napari_confgrade.wording import listed


class ModelIdentity(Protocol):
    """A model's id, name and policy, without importing the models package."""

    @property
    def id(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def policy(self) -> Policy: ...


class Settings(Record):
    """A user's options for grading one slide. `sensitivity` is that of the tissue mask."""

    mpp: float | None = None
    override_mpp: bool = False
    sensitivity: float | None = Field(default=None, ge=0, le=1)
    outlines: bool = False  # whether the regions in a file beside the slide are graded
    every_tile: bool = False  # whether even plainly benign tiles get the full encoder
    shapes: tuple[Shape, ...] = ()
    by_reviewer: tuple[str, ...] = ()  # the fields set for this slide, not for a whole run

    def pixel_size(self, own: float | None) -> float | None:
        """The µm/px to use for a file whose header states `own`."""
        return (self.mpp or own) if self.override_mpp else (own or self.mpp)


class Focus(Record):
    """A lesion that is worse than the slide's grade, which attention pooling can overlook."""

    grade: int
    name: str
    tile: int


class Provenance(Record):
    """Which file, model and settings gave a result. It holds no text from the slide's header."""

    slide: str
    path: str
    fingerprint: str
    origin: tuple[int, int]
    pixel_size: PixelSize | None
    settings: Settings
    model: str
    model_id: str
    runtime: str
    version: str
    graded_at: datetime
    notices: tuple[str, ...] = ()  # results of format 1 lack them
    plane: str = ""  # which of the file's focal planes was graded
    scenes: int = 1
    stretch: tuple[float, float] = (1, 1)  # level-0 pixels for each of the file's oblong ones
    outlines: str = ""  # a digest of the files of outlines that lay beside the slide

    _without_token = field_validator("path")(without_token)  # which older results may hold


class Observations(Record):
    """Quality checks from grading, which can force a review. `lost` and `blurred` count tiles."""

    retired = ("agreeing",)

    tiles: int
    lost: int
    blurred: int
    excluded_mm2: float
    novelty: float | None  # an imported classifier cannot tell
    focus: Focus | None
    # Results of format 1 lack these.
    deciding_novelty: float | None = None
    region_novelty: float | None = None
    scene: str = ""  # in a file of several scenes, the one that gave the grade

    @property
    def as_cohort(self) -> CohortObservations:
        return CohortObservations(
            tiles=np.array([self.tiles]),
            lost=np.array([self.lost]),
            blurred=np.array([self.blurred]),
            focus_grade=np.array([self.focus.grade if self.focus else -1]),
            novelty=np.array([self.novelty], float),
            deciding_novelty=np.array([self.deciding_novelty], float),
            region_novelty=np.array([self.region_novelty], float),
        )


@dataclass(frozen=True, eq=False)
class TileMaps:
    """Each tile's attention (tiles,) and risks (tiles, grades). NaN if excluded or not yet graded.

    `novelty` (tiles,) is None in previews and results of format 1. A tile is unfamiliar above
    `novelty_cut`. `full_bar` is the model's bar for lesions: see `Support`. `screened` marks the
    tiles whose values are a screen's estimates, and is None if every tile was encoded in full.
    """

    tiles: Tiles | None
    attention: np.ndarray
    risks: np.ndarray
    novelty: np.ndarray | None = None
    novelty_cut: float = 1.0
    full_bar: float = 0.0
    ordered: bool = True  # as the scale is
    screened: np.ndarray | None = None

    @cached_property
    def lesions(self) -> list[Region]:
        """The slide's lesions, worst first. They need the tiles' positions, and grades in order."""
        if not (self.tiles and self.ordered):
            return []
        return Support(self.tiles, self.risks, self.full_bar).lesions()


@dataclass(frozen=True, kw_only=True)
class Preview(Progress):
    """Progress of grading, with the maps so far and, for a large slide, a provisional grade."""

    maps: TileMaps
    grade: str | None = None
    outlines: tuple[shapely.Geometry, ...] = ()  # of the worst lesions so far


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A slide's grade and how far to trust it. The properties are the public interface."""

    provenance: Provenance
    scale: Scale
    policy: Policy
    observations: Observations
    outputs: Outputs
    maps: TileMaps
    fragment_of_tile: np.ndarray  # -1 where left out
    fragment_risks: np.ndarray
    shape_risks: np.ndarray  # a row per shape in the settings; NaN where it has no grade
    thumbnail: bytes = b""
    pooled: np.ndarray | None = None  # the tile vectors' mean, by attention; not in format 1

    def __post_init__(self) -> None:
        if not self.scale.ordered:  # no class is worse than another, so nothing is a lesion
            seen = self.observations.model_copy(update={"focus": None})
            object.__setattr__(self, "observations", seen)
            object.__setattr__(self, "maps", replace(self.maps, ordered=False))

    @property
    def grade(self) -> str:
        """The predicted grade: the one with the least risk, or expected cost."""
        return self.scale.grades[self.assessment.grade]

    @property
    def scene(self) -> str:
        """The scene that gave the grade, in a file of several; otherwise empty."""
        return self.observations.scene

    @property
    def runner_up(self) -> str:
        return self.scale.grades[self.assessment.runner_up]

    @property
    def confidence(self) -> float:
        """The grade's probability minus the runner-up's, from 0 to 1."""
        return self.assessment.confidence

    @property
    def flag(self) -> Flag:
        """Either "accept", "caution" or "review"."""
        return self.assessment.flag

    @property
    def unfamiliar(self) -> bool:
        """Whether the model cannot judge the slide, so that its grade is only a guess."""
        return self.assessment.unfamiliar

    @property
    def reasons(self) -> tuple[str, ...]:
        return self.assessment.reasons

    @property
    def range(self) -> tuple[str, ...]:
        """The lowest and the highest plausible grade; on a scale with no order, all of them."""
        return tuple(self.scale.grades[grade] for grade in self.assessment.range)

    @property
    def probabilities(self) -> dict[str, float]:
        return dict(zip(self.scale.grades, self.assessment.probabilities.tolist(), strict=True))

    @property
    def risks(self) -> dict[str, float]:
        """The model's raw outputs, lower for likelier grades. They are no percentages."""
        return dict(zip(self.scale.grades, self.assessment.risks.tolist(), strict=True))

    @property
    def measures(self) -> dict[str, float]:
        """Every measure of confidence and uncertainty that the model can give."""
        return self.assessment.measures

    @property
    def areas(self) -> dict[str, float]:
        """The mm² of tissue of each grade. Tissue outside the lesions has the mildest.

        It is empty if the tiles have no positions or no known size, or the scale has no order.
        """
        if not (self.maps.tiles and self.mpp and self.scale.ordered):
            return {}
        grades = np.zeros(len(self.maps.tiles), int)
        for lesion in self.maps.lesions:
            grades[lesion.tiles] = lesion.grade
        shares = self.maps.tiles.shares * (self.fragment_of_tile >= 0)
        mm2 = np.bincount(grades, shares, len(self.scale)) * (self.maps.tiles.size * self.mpp) ** 2
        return dict(zip(self.scale.grades, (mm2 / 1e6).round(6).tolist(), strict=True))

    @property
    def mpp(self) -> float | None:
        """The µm/px of the tiles' positions: the slide's, or else from the model's tile area."""
        if size := self.provenance.pixel_size:
            return size.mpp
        tiles, mm2 = self.maps.tiles, self.policy.detection.tile_mm2
        return 1000 * mm2**0.5 / tiles.size if tiles and mm2 else None

    def __repr__(self) -> str:
        if self.unfamiliar:
            return f"<Result {self.provenance.slide}: cannot judge (guess: {self.grade}), review>"
        return (
            f"<Result {self.provenance.slide}: {self.grade}, "
            f"confidence {self.confidence:.2f}, {self.flag}>"
        )

    @cached_property
    def assessment(self) -> Assessment:
        names = {}
        if self.observations.focus:
            names["focus_name"] = self.observations.focus.name
        if self._unfamiliar_regions:
            names["unfamiliar_name"] = listed((r.name for r in self._unfamiliar_regions), most=3)
        seen = self.observations.as_cohort
        assessment = assess(self.outputs, seen, self.scale, self.policy, **names)
        return assessment if self.maps.screened is None else assessment.of_screened_slide()

    @cached_property
    def _unfamiliar_regions(self) -> list[Region]:
        """The regions that the model cannot judge. Empty if the whole slide is unfamiliar."""
        seen, maps, (slide_cut, _, cut) = self.observations, self.maps, self.policy.novelty_cuts
        stands_out = (seen.novelty or 0) <= slide_cut and (seen.region_novelty or 0) > cut
        if not stands_out or maps.tiles is None or maps.novelty is None:
            return []
        return unfamiliar_regions(maps.tiles, maps.novelty, cut)

    @cached_property
    def regions(self) -> list[Region]:
        """The user's shapes, the lesions, the unfamiliar regions, and then the fragments."""
        tiles, regions = self.maps.tiles, []
        if tiles is None:
            return []
        for shape, risks in zip(self.provenance.settings.shapes, self.shape_risks, strict=True):
            kind: Literal["excluded", "drawn"] = "excluded" if shape.exclude else "drawn"
            known = None if np.isnan(risks).any() else risks
            regions.append(Region(shape.name, kind, shape.covers(tiles), known, shape))
        regions += self.maps.lesions + self._unfamiliar_regions
        kept = np.flatnonzero(self.fragment_of_tile >= 0)
        return regions + [
            Region(f"fragment {index + 1}", "fragment", members, self.fragment_risks[index])
            for index, members in enumerate(group_by(kept, self.fragment_of_tile[kept]))
        ]

    def is_guess(self, region: Region) -> bool:
        """Whether a region's grade is only a guess, because most of its tissue is unfamiliar."""
        unfamiliar = [tile for other in self._unfamiliar_regions for tile in other.tiles]
        overlap = int(np.isin(region.tiles, unfamiliar).sum())
        return self.unfamiliar or 2 * overlap > len(region.tiles)

    def under(self, policy: Policy) -> "Result":
        """This result with its flag and range recomputed under another policy."""
        return self if policy == self.policy else replace(self, policy=policy)

    def moved_to(self, path: str) -> "Result":
        """This result with the slide's new path."""
        provenance = self.provenance.model_copy(update={"path": printable(path)})
        return replace(self, provenance=provenance)

    def judged_by(self, model: ModelIdentity) -> "Result":
        """This result, with `model`'s name and flagged by its thresholds. Weights must match."""
        provenance = self.provenance.model_copy(update={"model": model.name})
        return replace(self, provenance=provenance, policy=model.policy)
