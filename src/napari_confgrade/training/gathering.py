"""Encoding a labelled cohort into the store."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from napari_confgrade.bags.cache import Bag
from napari_confgrade.bags.features import read_features
from napari_confgrade.bags.slides import (
    check_features,
    describe_features,
    encode_slide,
    place_features,
)
from napari_confgrade.cohorts.labelled import Labelled, LabelledSlide
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.encoders.description import FeaturesInfo, NetworkInfo
from napari_confgrade.encoders.encoder import Encoder
from napari_confgrade.encoders.views import MOVED
from napari_confgrade.errors import SlideError
from napari_confgrade.grading.batch import isolated
from napari_confgrade.grading.cluster import spread
from napari_confgrade.progress import Job, Notice, Progress, as_part
from napari_confgrade.results.outlines import outlines_beside
from napari_confgrade.slides.fingerprint import fingerprint
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.slide import choose_pixel_size
from napari_confgrade.slides.tiling import Tiling
from napari_confgrade.training.bag_store import BagStore
from napari_confgrade.training.outlines import graded_areas, inside, tile_labels

_ENOUGH_RESTAINED = 300  # tiles, after which a slide gets no further view
Views = tuple[list[Bag], list[np.ndarray] | None]  # and each one's labels from outlines


@dataclass
class Gatherer:
    """Without an encoder it reads features, which must all be like the first slide's.

    With a `scale`, outlines that are classed as its grades label their tiles.
    """

    store: BagStore
    encoder: Encoder | None
    tiling: Tiling
    views: int
    outlined: bool = False
    scale: Scale | None = None
    fingerprints: list[str] = field(default_factory=list)
    _features: FeaturesInfo | None = None

    @property
    def info(self) -> NetworkInfo | FeaturesInfo:
        info = self.encoder.info if self.encoder else self._features
        assert info, "gather() comes first"
        return info

    def __getstate__(self) -> dict[str, object]:
        """A cluster's workers only encode: the store stays here."""
        return vars(self) | {"store": None, "fingerprints": []}

    def gather(self, labelled: Labelled, scheduler: str | None = None) -> Job[Labelled]:
        """Return the cases that are in the store. The others are named and left out."""
        tasks = ((item,) for item in labelled.items)
        with closing(spread(self._views, tasks, scheduler if self.encoder else None)) as jobs:
            return (yield from self._store(labelled, jobs))

    def _store(self, labelled: Labelled, jobs: Iterator[Job[Views]]) -> Job[Labelled]:
        kept = []
        for done, (item, encoding) in enumerate(zip(labelled.items, jobs, strict=True)):
            name = item.source.name
            job = as_part(encoding, "Encoding", done, len(labelled.items), name)
            try:
                views, labels = yield from isolated(job, name)
                self.fingerprints.append(fingerprint(item.source.path))
            except SlideError as error:
                kept.append(False)
                yield Notice(error.message, code=error.code)
            else:
                kept.append(True)
                self.store.add(views, labels)
        return labelled.only(kept)

    def _views(self, item: LabelledSlide) -> Job[Views]:
        yield Progress("Opening")
        if self.encoder is None:
            features = read_features(Path(item.source.path))
            self._features = self._features or describe_features(features)
            check_features(item.source.name, features, self._features)
            return [place_features(features, (0, 0), 1.0)], None
        with open_slide(item.source.path) as slide:
            size = choose_pixel_size(slide, item.settings.mpp, override=item.settings.override_mpp)
            views: list[Bag] = []
            while len(views) < self.views and sum(map(len, views[MOVED + 1 :])) < _ENOUGH_RESTAINED:
                job = encode_slide(slide, size.mpp, self.tiling, self.encoder, view=len(views))
                views.append((yield from job))
            outlines = outlines_beside(slide)
        for note in outlines.notes:
            yield Notice(f"In the outlines of {slide.name}: {note}", code="outlines_read")
        shapes = tuple(shape for shape in outlines.shapes if shape.exclude or self.outlined)
        views = [inside(view, shapes, slide.name) if shapes else view for view in views]
        if not (self.scale and (areas := graded_areas(outlines, self.scale))):
            return views, None
        if max(areas) > item.case.grade:
            raise SlideError(
                f"{slide.name} has an outline of {self.scale.grades[max(areas)]}, and the label "
                f"{self.scale.grades[item.case.grade]}: correct the one or the other.",
                "mismatch",
            )
        return views, [tile_labels(view.tiles, areas) for view in views if view.tiles]
