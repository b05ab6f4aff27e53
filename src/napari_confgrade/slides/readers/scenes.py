"""Showing all the scans in a file as one slide: side by side, with square pixels of one size."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from napari_confgrade.slides.chunks import Box, Pixels
from napari_confgrade.slides.pixel_size import believable
from napari_confgrade.slides.readers.base import Level, Reader, Scene, words_in

_NOT_SCANS = {"label", "macro", "overview", "thumbnail", "preview", "mask", "barcode"}
_COARSEST_SCAN = 2.5  # µm/px
_GAP_UM = 448
_GRID_UM = 1792  # a scene starts on this grid, and so gets the tiles that it would get alone
_SQUARE, _MOST_OBLONG = 1.02, 4.1  # ratios of a pixel's sides


def join_scans(images: Sequence[Reader]) -> Reader:
    """Combine a file's scans into one reader with square pixels. Its other images are closed."""
    scans = [image for image in images if not words_in(image.name) & _NOT_SCANS] or list(images)
    scans = [image for image in scans if image.rgb] or [max(scans, key=_area)]
    finest = min(scans, key=lambda image: (min(_pixel_size(image) or [math.inf]), -_area(image)))
    scans = [image for image in scans if image is finest or _is_scan(image, finest)]
    for image in images:
        if image not in scans:
            image.close()
    size = _pixel_size(scans[0])
    is_oblong = size and max(size) > _SQUARE * min(size)
    return SceneReader(scans) if len(scans) > 1 or is_oblong else scans[0]


def _is_scan(image: Reader, finest: Reader) -> bool:
    """Whether an image is a scan in its own right, and no overview or smaller copy of `finest`."""
    zoom = finest.levels[0].width / image.levels[0].width
    may_be_copy = zoom > 1.5 and abs(finest.levels[0].height / zoom - image.levels[0].height) < 2
    size, finest_size = _pixel_size(image), _pixel_size(finest)
    if size and finest_size:
        if may_be_copy and math.isclose(min(size) / min(finest_size), zoom, rel_tol=0.02):
            return False
        return min(size) <= max(_COARSEST_SCAN, 1.5 * min(finest_size))
    if len(image.levels) == 1 and 20 * _area(image) <= _area(finest):
        return False
    return not (may_be_copy and _look_alike(image, finest))


def _look_alike(small: Reader, large: Reader) -> bool:
    """Whether two images of one aspect ratio show the same thing, comparing 25 small patches."""
    whole = small.levels[-1].box
    for row, column in np.ndindex(5, 5):
        x, y = whole.width * (column + 1) // 6, whole.height * (row + 1) // 6
        patch = Box(x, y, 32, 32).overlap(whole)
        one, other = (_resample(each, whole, patch)[..., :3].astype(int) for each in (small, large))
        if abs(one - other).mean() > 20:
            return False
    return True


def _area(image: Reader) -> int:
    return image.levels[0].width * image.levels[0].height


def _pixel_size(image: Reader) -> tuple[float, float] | None:
    """The image's stated µm/px across and down, or None if that is missing or implausible."""
    size, level = image.mpp, image.levels[0]
    if not size or not all(believable((side, side), level.width, level.height) for side in size):
        return None
    return size if max(size) < _MOST_OBLONG * min(size) else None


class SceneReader(Reader):
    """Lays scans out from left to right, resampled to the finest pixel size among them."""

    def __init__(self, scans: Sequence[Reader]) -> None:
        self.scans = scans
        first = scans[0]
        self.format, self.rgb, self.background = first.format, first.rgb, first.background
        self.icc_profile = first.icc_profile
        self.plane = next((scan.plane for scan in scans if scan.plane), "")
        stated = [min(size) for size in map(_pixel_size, scans) if size]
        mpp = min(stated, default=1.0)
        self.mpp = (mpp, mpp) if stated else None
        across, down = (side / mpp for side in _pixel_size(first) or (mpp, mpp))
        self.stretch = across, down
        self.origin = round(first.origin[0] * across), round(first.origin[1] * down)
        self._boxes = _lay_out(scans, mpp)

        enlargement = self._boxes[0].width / first.levels[0].width
        downsamples = sorted({1.0, *(enlargement * level.downsample for level in first.levels)})
        # A level far coarser than any of some scan is left for `Slide` to build, in less memory.
        pairs = zip(scans, self._boxes, strict=True)
        limit = 4 * min(box.width / scan.levels[-1].width for scan, box in pairs)
        width = self._boxes[-1].x + self._boxes[-1].width
        height = max(box.height for box in self._boxes)
        self.levels = [
            Level(math.ceil(width / factor), math.ceil(height / factor), factor, index=index)
            for index, factor in enumerate(downsamples)
            if factor <= limit
        ]
        if len(scans) > 1:
            names = [scan.name for scan in scans]
            if not all(names) or len(set(names)) < len(names):
                names = [f"scene {number}" for number in range(1, len(scans) + 1)]
            self.scenes = tuple(map(Scene, names, self._boxes))

    def read(self, index: int, box: Box) -> Pixels:
        canvas = np.zeros((box.height, box.width, 4), np.uint8)
        for scan, at_level_0 in zip(self.scans, self._boxes, strict=True):
            whole = Box(*(round(value / self.levels[index].downsample) for value in at_level_0))
            part = box.overlap(whole)
            if part.width and part.height:
                canvas[part.slices(box)] = _resample(scan, whole, part)
        return canvas

    def label(self) -> Pixels | None:
        return self.scans[0].label()

    def close(self) -> None:
        for scan in self.scans:
            scan.close()


def _lay_out(scans: Sequence[Reader], mpp: float) -> list[Box]:
    """Where each scan lies in the joined slide, in pixels of `mpp` µm."""
    boxes, left = [], 0
    for scan in scans:
        across, down = _pixel_size(scan) or (mpp, mpp)
        width_um, height_um = scan.levels[0].width * across, scan.levels[0].height * down
        boxes.append(Box(left, 0, round(width_um / mpp), round(height_um / mpp)))
        next_um = math.ceil((left * mpp + width_um + _GAP_UM) / _GRID_UM) * _GRID_UM
        left = round(next_um / mpp)
    return boxes


def _resample(scan: Reader, whole: Box, part: Box) -> Pixels:
    """The RGBA pixels of `part`, when the scan is stretched to fill `whole`."""
    level = scan.levels[0]
    for coarser in scan.levels[1:]:
        if min(coarser.width / whole.width, coarser.height / whole.height) > 0.95:
            level = coarser
    assert level.index is not None
    across, down = level.width / whole.width, level.height / whole.height
    left, top = (part.x - whole.x) * across, (part.y - whole.y) * down
    width, height = part.width * across, part.height * down
    margin = math.ceil(2 * max(across, down, 1))  # for the filter, so that chunks show no seams
    needed = Box(int(left), int(top), int(width) + 2, int(height) + 2)
    source = needed.grown(margin).overlap(level.box)
    image = Image.fromarray(scan.read(level.index, source))
    left, top = left - source.x, top - source.y
    area = left, top, min(left + width, source.width), min(top + height, source.height)
    return np.asarray(image.resize(part[2:], Image.Resampling.BICUBIC, area).convert("RGBA"))
