"""Encoding a labelled cohort into a BagStore, with the outlines that lie beside its slides."""

from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import shapely

from napari_confgrade.bags import slides
from napari_confgrade.bags.bag import Bag
from napari_confgrade.bags.features import read_features
from napari_confgrade.cohorts.labelled import Labelled, LabelledSlide
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.encoders.description import FeaturesInfo, NetworkInfo
from napari_confgrade.encoders.encoder import Encoder
from napari_confgrade.encoders.views import MOVED
from napari_confgrade.errors import SlideError
from napari_confgrade.evaluation.graded import for_each_slide
from napari_confgrade.grading.cluster import map_jobs
from napari_confgrade.progress import Job, Notice, Progress
from napari_confgrade.results.outlines import ImportedOutlines, grade_named, outlines_beside
from napari_confgrade.results.regions import Shape, kept_tiles
from napari_confgrade.slides.fingerprint import fingerprint
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.slide import choose_pixel_size
from napari_confgrade.slides.tiling import Tiles, Tiling
from napari_confgrade.training.bag_store import UNKNOWN, BagStore

_ENOUGH_AUGMENTED = 300  # tiles, after which a slide gets no further view
# Shares of a tile's tissue: an outline that covers _ENOUGH labels it, and up to _TRACE is ignored.
_TRACE, _ENOUGH = 0.05, 0.3
Views = tuple[list[Bag], list[np.ndarray] | None]  # a slide's views, and their tile labels


@dataclass
class Gatherer:
    """Encodes up to `views` views of each slide into the store, or reads its file of features.

    With `outlined`, only the tiles inside a slide's outlines are kept. With a `scale`, outlines
    whose class is one of its grades label their tiles.
    """

    store: BagStore
    encoder: Encoder | None
    tiling: Tiling
    views: int
    outlined: bool = False
    scale: Scale | None = None
    fingerprints: list[str] = field(default_factory=list)  # of the slides in the store
    _features: FeaturesInfo | None = None  # the first file's, which all others must match

    @property
    def info(self) -> NetworkInfo | FeaturesInfo:
        """The description of the encoder, or of the features that were read."""
        info = self.encoder.info if self.encoder else self._features
        assert info, "gather() comes first"
        return info

    def __getstate__(self) -> dict[str, object]:
        """Pickle without the store, since a cluster's workers only encode."""
        return vars(self) | {"store": None, "fingerprints": []}

    def gather(self, labelled: Labelled, scheduler: str | None = None) -> Job[Labelled]:
        """Fill the store, and return the slides in it. Those that fail are named and left out."""
        tasks = ((item,) for item in labelled.items)
        with closing(map_jobs(self._encode, tasks, scheduler if self.encoder else None)) as jobs:
            stored, self.fingerprints = yield from for_each_slide(
                labelled, "Encoding", lambda _: next(jobs), self._add
            )
        return stored

    def _encode(self, item: LabelledSlide) -> Job[tuple[Views, str]]:
        yield Progress("Opening")
        return (yield from self._views(item)), item.source.path

    def _add(self, encoded: tuple[Views, str]) -> str:
        views, path = encoded
        identity = fingerprint(path)  # first, so that a slide that has gone is not stored
        self.store.add(*views)
        return identity

    def _views(self, item: LabelledSlide) -> Job[Views]:
        if self.encoder is None:
            features = read_features(Path(item.source.path))
            self._features = self._features or features.info
            slides.check_features(item.source.name, features, self._features)
            return [slides.place_features(features, (0, 0), 1.0)], None
        with open_slide(item.source.path) as slide:
            size = choose_pixel_size(slide, item.settings.mpp, override=item.settings.override_mpp)
            views: list[Bag] = []
            while len(views) < self.views and sum(map(len, views[MOVED + 1 :])) < _ENOUGH_AUGMENTED:
                job = slides.encode_slide(
                    slide, size.mpp, self.tiling, self.encoder, view=len(views)
                )
                views.append((yield from job))
            outlines = outlines_beside(slide)
        for note in outlines.notes:
            yield Notice(f"In the outlines of {slide.name}: {note}", code="outlines_read")
        shapes = tuple(shape for shape in outlines.shapes if shape.exclude or self.outlined)
        views = [_inside(view, shapes, slide.name) if shapes else view for view in views]
        areas = graded_areas(outlines, self.scale) if self.scale else {}
        if not (self.scale and areas):
            return views, None
        if max(areas) > item.case.grade:
            raise SlideError(
                f"{slide.name} has an outline of {self.scale.grades[max(areas)]}, and the label "
                f"{self.scale.grades[item.case.grade]}: correct the one or the other.",
                "mismatch",
            )
        return views, [tile_labels(view.tiles, areas) for view in views if view.tiles]


def graded_areas(outlines: ImportedOutlines, scale: Scale) -> dict[int, shapely.Geometry]:
    """For each grade's index, the union of the outlines whose class names that grade."""
    grades = [grade_named(name, scale.grades) for name in outlines.classes]
    areas = shapely.from_wkt([shape.wkt for shape in outlines.shapes])
    return {
        grade: shapely.union_all(areas[[each == grade for each in grades]])
        for grade in grades
        if grade is not None
    }


def tile_labels(tiles: Tiles, areas: dict[int, shapely.Geometry]) -> np.ndarray:
    """Each tile's worst outlined grade, or UNKNOWN if that grade covers too little of the tile."""
    labels = np.full(len(tiles), UNKNOWN, np.int8)
    for grade, area in sorted(areas.items()):
        share = tiles.share_in(area)
        labels[share > _TRACE] = UNKNOWN
        labels[share >= _ENOUGH] = grade
    return labels


def _inside(bag: Bag, shapes: tuple[Shape, ...], slide: str) -> Bag:
    """The tiles within the outlines, less those that they exclude. Raises SlideError if none."""
    assert bag.tiles
    kept = kept_tiles(bag.tiles, len(bag), shapes)
    wanted = [shape.covers(bag.tiles) for shape in shapes if not shape.exclude]
    if wanted:
        kept = np.intersect1d(kept, np.concatenate(wanted))
    if not len(kept):
        raise SlideError(
            f"The outlines beside {slide} hold no tissue: check that they are this slide's, "
            "in its full-size pixels.",
            "no_tissue",
        )
    return bag.only(kept)
