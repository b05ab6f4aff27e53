"""A file's scans as one slide with square pixels: side by side, at the finest pixel size."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from napari_confgrade.slides.chunks import Box, Pixels
from napari_confgrade.slides.pixel_size import believable
from napari_confgrade.slides.readers.base import Level, Reader, Scene

_NO_SCAN = re.compile("label|macro|overview|thumbnail|preview|mask|barcode", re.IGNORECASE)
_COARSEST_SCAN = 2.5  # µm/px
_GAP_UM = 448
_GRID_UM = 1792  # a scene starts on this grid, and so gets the tiles that it would get alone
_SQUARE, _MOST_OBLONG = 1.02, 4.1  # ratios of a pixel's sides


class _Part(NamedTuple):
    reader: Reader
    box: Box


def as_one(images: Sequence[Reader]) -> Reader:
    """The scans among a file's images, as one reader. Labels and overviews are closed."""
    scans = _scans(images)
    for image in images:
        if image not in scans:
            image.close()
    size = _pixel_size(scans[0])
    is_oblong = size and max(size) > _SQUARE * min(size)
    return SceneReader(scans) if len(scans) > 1 or is_oblong else scans[0]


def _scans(images: Sequence[Reader]) -> list[Reader]:
    found = [image for image in images if not _NO_SCAN.search(image.name)] or list(images)
    found = [image for image in found if image.rgb] or [max(found, key=_area)]
    sizes = {image: min(size) for image in found if (size := _pixel_size(image))}
    finest = min(found, key=lambda image: (sizes.get(image, math.inf), -_area(image)))

    def is_scan(image: Reader) -> bool:
        zoom = finest.levels[0].width / image.levels[0].width
        is_smaller_copy = (
            zoom > 1.5 and abs(finest.levels[0].height / zoom - image.levels[0].height) < 2
        )
        if image not in sizes:
            return not is_smaller_copy and 20 * _area(image) > _area(finest)
        if is_smaller_copy and math.isclose(sizes[image] / sizes[finest], zoom, rel_tol=0.02):
            return False
        return sizes[image] <= max(_COARSEST_SCAN, 1.5 * sizes[finest])

    return list(filter(is_scan, found))


def _area(image: Reader) -> int:
    return image.levels[0].width * image.levels[0].height


def _pixel_size(image: Reader) -> tuple[float, float] | None:
    """Across and down, if the image states one that can be true."""
    size, (*_, width, height) = image.mpp, image.levels[0].box
    if not size or not all(believable((side, side), width, height) for side in size):
        return None
    return size if max(size) < _MOST_OBLONG * min(size) else None


class SceneReader(Reader):
    """Resamples any scan whose pixels are coarser than the finest, or not square."""

    def __init__(self, scans: Sequence[Reader]) -> None:
        self.scans = scans
        first, sizes = scans[0], [_pixel_size(scan) for scan in scans]
        mpp = min((min(size) for size in sizes if size), default=None)
        unit, left, self._parts = mpp or 1.0, 0, list[_Part]()
        for scan, size in zip(scans, sizes, strict=True):
            across, down = size or (unit, unit)
            width, height = scan.levels[0].width * across, scan.levels[0].height * down
            self._parts.append(_Part(scan, Box(left, 0, round(width / unit), round(height / unit))))
            left = round(math.ceil((left * unit + width + _GAP_UM) / _GRID_UM) * _GRID_UM / unit)
        last, height = self._parts[-1].box, max(part.box.height for part in self._parts)
        # A level that some scan lacks is built by the slide, which takes less memory.
        coarsest = min(box.width / reader.levels[-1].width for reader, box in self._parts)
        zooms = sorted(
            {
                1.0,
                *(
                    self._parts[0].box.width / first.levels[0].width * each.downsample
                    for each in first.levels
                ),
            }
        )
        self._zooms = [zoom for zoom in zooms if zoom <= 4 * coarsest]
        self.levels = [
            Level(
                math.ceil((last.x + last.width) / zoom), math.ceil(height / zoom), zoom, index=index
            )
            for index, zoom in enumerate(self._zooms)
        ]
        self.format, self.rgb, self.background = first.format, first.rgb, first.background
        self.icc_profile, self.plane = first.icc_profile, first.plane
        self.mpp = (mpp, mpp) if mpp else None
        self.stretch = (sizes[0][0] / unit, sizes[0][1] / unit) if sizes[0] else (1.0, 1.0)
        self.origin = (
            round(first.origin[0] * self.stretch[0]),
            round(first.origin[1] * self.stretch[1]),
        )
        if len(scans) > 1:
            names = [scan.name for scan in scans]
            if not all(names) or len(set(names)) < len(names):
                names = [f"scene {number}" for number in range(1, len(scans) + 1)]
            self.scenes = tuple(map(Scene, names, (part.box for part in self._parts)))

    def read(self, index: int, box: Box) -> Pixels:
        zoom, canvas = self._zooms[index], np.zeros((box.height, box.width, 4), np.uint8)
        for reader, whole in self._parts:
            place = Box(*(round(value / zoom) for value in whole))
            shown = box.overlap(place)
            if shown.width and shown.height:
                canvas[shown.slices(box)] = _resampled(reader, place, shown)
        return canvas

    def label(self) -> Pixels | None:
        return self._parts[0].reader.label()

    def close(self) -> None:
        for part in self._parts:
            part.reader.close()


def _resampled(reader: Reader, place: Box, shown: Box) -> Pixels:
    """RGBA for the part `shown` of a scan that is drawn to fill `place`."""
    fine_enough = (
        each
        for each in reversed(reader.levels)
        if min(each.width / place.width, each.height / place.height) > 0.95
    )
    level = next(fine_enough, reader.levels[0])
    assert level.index is not None
    across, down = level.width / place.width, level.height / place.height
    left, top = (shown.x - place.x) * across, (shown.y - place.y) * down
    width, height = shown.width * across, shown.height * down
    margin = math.ceil(2 * max(across, down, 1))  # for the filter, so that chunks show no seams
    source = Box(
        int(left) - margin,
        int(top) - margin,
        int(width) + 2 * margin + 2,
        int(height) + 2 * margin + 2,
    )
    source = source.overlap(level.box)
    image = Image.fromarray(reader.read(level.index, source))
    left, top = left - source.x, top - source.y
    area = left, top, min(left + width, source.width), min(top + height, source.height)
    return np.asarray(image.resize(shown[2:], Image.Resampling.BICUBIC, area).convert("RGBA"))
