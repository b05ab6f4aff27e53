"""Opening a slide, a feature file or a table of tile scores, so that all are graded alike."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from PIL import Image

from napari_confgrade.bags.bag import Bag
from napari_confgrade.bags.features import read_features
from napari_confgrade.bags.images import read_whole
from napari_confgrade.bags.ordering import Priority
from napari_confgrade.bags.screening import ScreeningModel
from napari_confgrade.bags.slides import check_features, encode_slide, place_features
from napari_confgrade.encoders.description import FeaturesInfo
from napari_confgrade.encoders.encoder import Encoder
from napari_confgrade.errors import SlideError
from napari_confgrade.progress import Job, Notice
from napari_confgrade.records import changed
from napari_confgrade.results.outlines import outlines_beside
from napari_confgrade.results.result import Settings
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.pixel_size import PixelSize
from napari_confgrade.slides.slide import Slide, choose_pixel_size
from napari_confgrade.slides.tiling import Tiling

THUMBNAIL_PX = 128


@dataclass(frozen=True)
class Input:
    """What is to be graded: an open slide, the path of its features, or both.

    `settings` includes the shapes of the slide's annotation files, and `notices` are about those.
    """

    name: str
    settings: Settings
    slide: Slide | None = None
    features: str | None = None
    pixel_size: PixelSize | None = None
    notices: tuple[Notice, ...] = ()

    def bag(
        self,
        encoder: Encoder | FeaturesInfo,
        tiling: Tiling,
        priority: Priority | None,
        screening: ScreeningModel | None,
    ) -> Job[Bag]:
        """Encode the slide, or read its features if `encoder` describes another tool's."""
        slide, size = self.slide, self.pixel_size
        if isinstance(encoder, FeaturesInfo):
            features = read_features(str(self.features))
            check_features(self.name, features, encoder)
            if slide is None:
                return place_features(features, (0, 0), self.settings.mpp or 1.0)
            return place_features(features, slide.origin, size.mpp if size else None)
        assert slide
        if size is None:  # a whole-image model: the image is one tile, with no position
            pixels = yield from read_whole(slide, tiling)
            yield from encoder.load()
            return Bag(encoder(pixels[None]), None)
        tiling = changed(tiling, sensitivity=self.settings.sensitivity)
        job = encode_slide(slide, size.mpp, tiling, encoder, priority=priority, screening=screening)
        return (yield from job)

    def scan_facts(self) -> dict[str, Any]:
        """The fields of a result's Provenance that describe the slide's geometry."""
        if self.slide is None:
            return {"origin": (0, 0)}
        return {
            "origin": self.slide.origin,
            "stretch": self.slide.stretch,
            "plane": self.slide.plane,
            "scenes": len(self.slide.scenes) or 1,
        }

    def thumbnail(self) -> bytes:
        """A small JPEG of the slide. It is empty if there is no slide or it cannot be read."""
        buffer = io.BytesIO()
        if self.slide:
            with suppress(SlideError):  # a slide with lost tiles is still graded
                Image.fromarray(self.slide.thumbnail(THUMBNAIL_PX)).save(buffer, "JPEG", quality=85)
        return buffer.getvalue()


@contextmanager
def open_input(
    name: str, path: str | None, features: str | None, settings: Settings, *, whole_image: bool
) -> Iterator[Input]:
    """Open the slide at `path`, if any, with its pixel size and outlines. Raises SlideError."""
    if not path:
        yield Input(name, settings, None, features)
        return
    with open_slide(path) as slide:
        size = None
        # Features can be graded with no pixel size, and a whole image never uses one.
        if not whole_image and (slide.mpp or settings.mpp or not features):
            size = choose_pixel_size(slide, settings.mpp, override=settings.override_mpp)
        settings, notices = _with_outlines(slide, settings)
        yield Input(name, settings, slide, features, size, notices)


def _with_outlines(slide: Slide, settings: Settings) -> tuple[Settings, tuple[Notice, ...]]:
    """The settings plus the shapes from outline files beside the slide, and notices on those.

    Excluded areas are always added, and other regions only if `settings.outlines` is set.
    """
    found, all_wanted = outlines_beside(slide), settings.outlines
    drawn = [shape for shape in settings.shapes if not shape.in_file]
    known = {shape.wkt for shape in drawn}
    added = [s for s in found.shapes if (s.exclude or all_wanted) and s.wkt not in known]
    notes = [*found.notes] if added else []
    if all_wanted and all(shape.exclude for shape in found.shapes):
        notes.append("No region is outlined in a file of the same name.")
    prefix = f"In the outlines of {slide.name}: "
    notices = tuple(Notice(prefix + note, code="outlines_read") for note in notes)
    return changed(settings, shapes=(*drawn, *added)), notices
