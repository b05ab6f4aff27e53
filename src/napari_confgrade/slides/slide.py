"""An open slide, whatever its format."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image, ImageCms

from napari_confgrade.errors import SlideError, cause_of
from napari_confgrade.slides.chunks import DECODED, SHOWN, Box, ChunkCache, Pixels, join, read_ahead
from napari_confgrade.slides.damage import damaged, file_cut_short
from napari_confgrade.slides.fingerprint import fingerprint
from napari_confgrade.slides.names import is_url
from napari_confgrade.slides.pixel_size import PixelSize, believable, check_mpp
from napari_confgrade.slides.readers.base import Level, Reader

LAST_LEVEL_PX = 1024
# Built levels up to this size stay for the slide's life: making them again reads the whole file.
_KEPT_PIXELS = 16_000_000


class Slide:
    """A pyramid of 8-bit RGB pixels that any number of threads may read. Use `open_slide`.

    All positions count from the corner of the scanned bounds, which lies at `origin` in the file.
    `stated_mpp` is the µm/px in the file's header. `mpp` is that value, or None if implausible.
    Oblong pixels are enlarged by `stretch` to be square, and several `scenes` lie side by side.
    """

    def __init__(self, reader: Reader, *, source: str, name: str) -> None:
        self._reader = reader
        self._kept = ChunkCache(8 * _KEPT_PIXELS)
        self.closed = False
        self.source = source
        self.name = name
        self.format = reader.format
        self.origin = reader.origin
        self.scenes, self.plane = reader.scenes, reader.plane
        self.stretch, self.glass_centre = reader.stretch, reader.glass_centre
        self.rgb = reader.rgb
        self.background = reader.background
        self.has_icc = bool(reader.icc_profile)
        self.levels = _pyramid(reader.levels)
        self.width, self.height = self.levels[0].width, self.levels[0].height
        stated = reader.mpp if reader.mpp and math.isfinite(sum(reader.mpp)) else None
        self.stated_mpp = stated[0] if stated else None
        self.mpp = stated[0] if stated and believable(stated, self.width, self.height) else None

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.source)

    def check_whole(self) -> None:
        """Raise SlideError if one of the slide's files is truncated. It can still be viewed."""
        if self._cut_short:
            part = "the file" if self._cut_short == Path(self.source) else self._cut_short.name
            raise damaged(self.name, f"{part} is cut short")

    @cached_property
    def _cut_short(self) -> Path | None:
        with self._reading():
            return None if is_url(self.source) else file_cut_short(Path(self.source))

    def level_for(self, downsample: float) -> int:
        """The number of the coarsest stored level with at most this downsample, give or take 5%."""
        return max(
            number
            for number, level in enumerate(self.levels)
            if level.index is not None and level.downsample <= max(downsample * 1.05, 1)
        )

    def read(
        self, level: int, x: int, y: int, width: int, height: int, *, icc: bool = False
    ) -> Pixels:
        """RGB of a rectangle in that level's pixels, with background where nothing was scanned.

        `icc` converts it to sRGB. A failed read raises SlideError, and later reads still work.
        """
        box = Box(int(x), int(y), int(width), int(height))
        inside = box.overlap(self.levels[level].box)
        if not inside.width or not inside.height:
            return np.full((box.height, box.width, 3), self.background, np.uint8)
        scanned = self.read_scanned(level, inside)
        transform = self._to_srgb if icc else None
        if inside == box and scanned.shape[2] == 3 and not transform:
            return np.require(scanned, requirements=["C", "W"])
        image = Image.fromarray(scanned)
        colours = transform.apply(image.convert("RGB")) if transform else image
        canvas = Image.new("RGB", box[2:], self.background)
        corner = inside.x - box.x, inside.y - box.y
        canvas.paste(colours, corner, image if image.mode == "RGBA" else None)
        return np.array(canvas)

    def read_scanned(self, level: int, box: Box) -> Pixels:
        """The raw pixels of a box inside a level: RGB, or RGBA with unscanned parts transparent."""
        about = self.levels[level]
        with self._reading():
            if about.index is not None:
                return self._reader.read(about.index, box)
            cache = self._kept if about.width * about.height <= _KEPT_PIXELS else DECODED
            chunks = [
                (cell, cache.get(self, (level, cell), partial(self._halve, level - 1, cell)))
                for cell in box.cells(*about.tile)
            ]
            return join(box, chunks)

    def _halve(self, level: int, cell: Box) -> Pixels:
        finer = Box(*(2 * value for value in cell)).overlap(self.levels[level].box)
        return np.asarray(Image.fromarray(self.read_scanned(level, finer)).reduce(2))

    def thumbnail(self, longest_px: int) -> Pixels:
        """The whole slide in sRGB, at most `longest_px` a side. Raises SlideError like `read`."""
        large = [n for n, level in enumerate(self.levels) if max(level.box) >= longest_px]
        number = max(large, default=0)
        level = self.levels[number]
        cells = [cell.overlap(level.box) for cell in level.box.cells(512, 512)]
        parts = read_ahead(lambda cell: (cell, self.read(number, *cell, icc=True)), cells)
        image = Image.fromarray(join(level.box, parts))
        image.thumbnail((longest_px, longest_px))
        return np.array(image)

    def label_image(self) -> Pixels | None:
        """The photograph of the label, or else of the whole glass. It may name the patient."""
        with self._reading():
            return self._reader.label()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        if self.closed:
            raise SlideError(f"{self.name} has been closed: open it again.")
        try:
            yield
        except SlideError:
            raise
        except Exception as error:  # each decoder has error types of its own
            raise damaged(self.name, cause_of(error)) from error

    @cached_property
    def _to_srgb(self) -> ImageCms.ImageCmsTransform | None:
        if not self._reader.icc_profile:
            return None
        try:
            profile = ImageCms.ImageCmsProfile(io.BytesIO(self._reader.icc_profile))
            return ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), "RGB", "RGB")
        except (OSError, ImageCms.PyCMSError):
            return None  # a damaged profile, or one for grey or CMYK, says nothing about RGB

    def close(self) -> None:
        """Release the file and the cached chunks. Reads in other threads end or fail cleanly."""
        self.closed = True
        self._reader.close()
        for cache in self._kept, DECODED, SHOWN:
            cache.forget(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Slide {self.name!r}: {self.format}, {self.width} × {self.height} px>"


def _pyramid(stored: list[Level]) -> tuple[Level, ...]:
    """Drop coarse levels, or add halved ones, to end at the first that fits in LAST_LEVEL_PX."""
    levels = [stored[0]]
    while max(levels[-1].box) > LAST_LEVEL_PX:
        if len(levels) < len(stored):
            levels.append(stored[len(levels)])
            continue
        last, downsample = levels[-1], 2 * levels[-1].downsample
        width = min(round(stored[0].width / downsample), math.ceil(last.width / 2)) or 1
        height = min(round(stored[0].height / downsample), math.ceil(last.height / 2)) or 1
        levels.append(Level(width, height, downsample))
    return tuple(levels)


def choose_pixel_size(
    slide: Slide, given: float | None = None, *, override: bool = False
) -> PixelSize:
    """The file's pixel size, or `given` where the file has no believable one or `override` is set.

    Raises SlideError if there is neither, and ConfgradeError if `given` cannot be right.
    """
    if given is not None:
        check_mpp(given)
        if override or slide.mpp is None:
            return PixelSize(mpp=given, source="user")
    if slide.mpp is not None:
        return PixelSize(mpp=slide.mpp, source="file")
    slide.check_whole()  # the pixel size is often the last thing in a file
    stated = slide.stated_mpp
    if stated is None:
        claim = "does not state its pixel size"
    elif believable((stated, stated), slide.width, slide.height):
        claim = f"states {stated:.4g} µm/px across, and a pixel size down that cannot be right"
    else:
        claim = f"states a pixel size of {stated:.4g} µm/px, which cannot be right"
    raise SlideError(
        f"{slide.name} {claim}: give the true µm/px with --mpp, or in an mpp column (about 0.25 "
        "for a 40× scan, 0.5 for 20×).",
        "no_mpp",
    )
