"""TIFF in all its plain forms, OME-TIFF and Aperio's SVS among them, through tifffile.

For SVS it is preferred to OpenSlide, which interpolates when a level's downsample is not whole.
"""

import logging
import math
import re
import threading
import weakref
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC, TiffPageSeries

from napari_confgrade.slides.chunks import Box, Pixels, join
from napari_confgrade.slides.parts import head
from napari_confgrade.slides.readers.base import (
    MICROMETRES,
    Incomplete,
    Level,
    Reader,
    TooLarge,
    check_size,
    fit_levels,
    plane_name,
)
from napari_confgrade.slides.readers.chunked import (
    MAX_CHANNELS,
    ChunkedReader,
    check_whole,
    decode_jpeg,
    from_ycbcr,
    stays_ycbcr,
)
from napari_confgrade.slides.readers.scenes import as_one

# Without a handler, tifffile's remarks on a damaged file would be printed beside our sentence.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

MAX_IMAGES = 100
_COLOUR = PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED
_GREY = PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE
_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}


def is_tiff(path: Path) -> bool:
    return head(path, 4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def open_tiff(path: Path) -> Reader:
    """Every scan in the file, as one reader."""
    main = TiffReader(path)
    images = [main if image == main.image else TiffReader(path, image) for image in main.images()]
    return as_one(images)


class TiffReader(ChunkedReader):
    """One image of the file, by default its largest, at its first time point and middle plane.

    `image` is the number of its series, and of its page where those are a plain sequence.
    """

    def __init__(self, path: Path, image: tuple[int, int] | None = None) -> None:
        self._lock = threading.Lock()
        self._file = tifffile.TiffFile(path)
        weakref.finalize(self, self._file.close)
        try:
            areas = [s.keyframe.imagewidth * s.keyframe.imagelength for s in self._file.series]
            if not areas:
                raise ValueError("it holds no image")
            self.image = image or (areas.index(max(areas)), 0)
            self._read_header()
        except BaseException:
            self._file.close()
            raise

    def images(self) -> list[tuple[int, int]]:
        """Those of the file that may be scans. Labels and previews are small, and not tiled."""
        found = []
        for number, series in enumerate(self._file.series):
            key, is_main = series.keyframe, number == self.image[0]
            is_plain = series.kind in ("generic", "shaped", "uniform")
            is_scan = (
                is_plain and key.is_tiled and not key.is_reduced and key.photometric in _COLOUR
            )
            if is_main or is_scan or series.kind == "ome":
                pages = (
                    series.shape[0] if series.axes[0] in "IQ" and key.photometric in _COLOUR else 1
                )
                found += [(number, page) for page in range(pages)]
        if len(found) > MAX_IMAGES:
            raise TooLarge(f"holds {len(found):,} images, over the limit of {MAX_IMAGES}")
        return found

    def _read_header(self) -> None:
        main, ome = self._file.series[self.image[0]], _ome_pixels(self._file, self.image[0])
        key = main.keyframe
        is_alone = len(self.images()) == 1  # or a stray level could be another scan's
        strays = [
            other
            for other in self._file.series
            if is_alone
            and other is not main
            and other.keyframe.is_reduced
            and other.keyframe.is_tiled
            if (other.axes, other.dtype) == (main.axes, main.dtype)
        ]
        series = [level for each in [main, *strays] for level in each.levels]
        self._planes = [_planes(level, self.image[1]) for level in series]
        stored = [_level(index, level.keyframe) for index, level in enumerate(series)]
        super().__init__(stored)
        self.levels = fit_levels(stored)
        self.format = {"ome": "OME-TIFF", "svs": "Aperio SVS"}.get(main.kind, "TIFF")
        self.name = "" if re.fullmatch(r"Image ?\d*", main.name) else main.name
        if key.photometric not in _COLOUR or len(self._planes[0]) > 1:
            names = [] if ome is None else [c.get("Name", "") for c in ome.findall("{*}Channel")]
            self.find_colours(len(self._planes[0]) * key.samplesperpixel, main.dtype, names)
        self.icc_profile = key.iccprofile
        self.mpp = (None if ome is None else _ome_mpp(ome)) or self._stated_mpp(key)
        depth, times = main.sizes.get("depth", 1), main.sizes.get("time", 1)
        self.plane = plane_name("focal plane", depth // 2, depth) or plane_name(
            "time point", 0, times
        )
        self.is_stack = math.prod(main.shape) > len(self._planes[0]) * key.size
        self.has_gaps = any(0 in planes[0].databytecounts for planes in self._planes[1:])

    def _stated_mpp(self, key: Any) -> tuple[float, float] | None:
        if match := re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)", key.description):
            return (float(match[1].replace(",", ".")),) * 2
        unit = (self._file.imagej_metadata or {}).get("unit") or _UNITS.get(key.resolutionunit)
        size = MICROMETRES.get(str(unit).lower())
        across = key.tags.valueof("XResolution")
        if not size or not across:
            return None
        down = key.tags.valueof("YResolution", across)
        x, y = (size * length / count if count else 0.0 for count, length in (across, down))
        return x, y

    def decode(self, index: int, cell: Box) -> Pixels | None:
        pages = self._planes[index]
        key = pages[0].keyframe
        cell = cell.overlap(Box(0, 0, key.imagewidth, key.imagelength))
        planes = [
            self._read_plane(page, plane, cell)
            for page in pages
            for plane in range(min(key.shaped[0], MAX_CHANNELS))
        ]
        present = [plane for plane in planes if plane is not None]
        if not present:
            if self._is_scanned(index, cell):
                raise ValueError("a tile of a coarse level is missing")
            return None
        filled = [np.zeros_like(present[0]) if plane is None else plane for plane in planes]
        samples = filled[0] if len(filled) == 1 else np.dstack(filled)
        return _interpret(samples, key)[..., : 4 if self.rgb else MAX_CHANNELS]

    def _is_scanned(self, index: int, cell: Box) -> bool:
        """Whether the finest level holds tiles for most of a cell of another level."""
        finest, page = self._planes[0][0], self._planes[index][0]
        scale = finest.keyframe.imagewidth / page.keyframe.imagewidth
        area = Box(*(int(value * scale) for value in cell)).overlap(self.levels[0].box)
        width, height = _segment(finest.keyframe)
        columns = math.ceil(finest.keyframe.imagewidth / width)
        numbers = [c.y // height * columns + c.x // width for c in area.cells(width, height)]
        return 2 * sum(finest.databytecounts[number] > 0 for number in numbers) > len(numbers)

    def _read_plane(self, page: Any, plane: int, cell: Box) -> Pixels | None:
        key = page.keyframe
        width, height = _segment(key)
        columns = math.ceil(key.imagewidth / width)
        first = plane * len(page.dataoffsets) // key.shaped[0]
        if _is_raw(key):
            dtype, depth = key.dtype.newbyteorder(self._file.byteorder), key.shaped[-1]
            size = dtype.itemsize * depth
            lines = [
                self._bytes(
                    page,
                    page.dataoffsets[first + y // height] + (y % height * width + cell.x) * size,
                    cell.width * size,
                )
                for y in range(cell.y, cell.y + cell.height)
            ]
            return np.frombuffer(b"".join(lines), dtype).reshape(cell.height, cell.width, depth)
        segments = []
        for part in cell.cells(width, height):
            number = first + part.y // height * columns + part.x // width
            if page.databytecounts[number]:
                segments.append((part, self._decode_segment(page, number)))
            elif not key.is_tiled:
                raise ValueError("a strip of pixels is missing")
        return join(cell, segments) if segments else None

    def _decode_segment(self, page: Any, number: int) -> Pixels:
        key = page.keyframe
        data = self._bytes(page, page.dataoffsets[number], page.databytecounts[number])
        plain = (key.compression, key.bitspersample, key.shaped[-1]) == (COMPRESSION.JPEG, 8, 3)
        if plain and not key.jpegheader:
            try:
                rgb = key.photometric != PHOTOMETRIC.YCBCR
                return decode_jpeg(data, _segment(key), tables=page.jpegtables or b"", rgb=rgb)
            except ValueError as error:
                if "subsampl" not in str(error):  # rare samplings are left to tifffile
                    raise
        pixels = key.decode(data, number, jpegtables=page.jpegtables, jpegheader=key.jpegheader)[0][
            0
        ]
        is_aperios = key.compression == COMPRESSION.APERIO_JP2000_YCBC and key.shaped[-1] == 3
        return from_ycbcr(pixels) if is_aperios and stays_ycbcr(data) else pixels

    def _bytes(self, page: Any, offset: int, count: int) -> bytes:
        handle = page.parent.filehandle
        with self._lock:
            if self._file.filehandle.closed:
                raise ValueError("the file is closed")
            handle.open()  # tifffile leaves the other files of an OME-TIFF closed
            if offset + count > handle.size:
                raise ValueError("the file is cut short")
            handle.seek(offset)
            return handle.read(count)

    def label(self) -> Pixels | None:
        for word in "label", "macro":
            for series in self._file.series:
                if word in series.name.lower() and series.keyframe.photometric in _COLOUR:
                    check_whole(series.keyframe.imagewidth, series.keyframe.imagelength)
                    with self._lock:
                        samples = series.keyframe.asarray()
                    return np.moveaxis(samples, series.keyframe.axes.index("S"), -1)[..., :3]
        return None

    def close(self) -> None:
        with self._lock:
            self._file.close()
        super().close()


def _planes(series: TiffPageSeries, page: int) -> list[Any]:
    """The pages that hold the channels."""
    key, axes, shape = series.keyframe, series.axes, series.shape
    outer = next(n for n in range(len(shape) + 1) if math.prod(shape[n:]) <= key.size)
    if len(series) != math.prod(shape[:outer]):
        return [key]
    numbers = [0]
    for axis, size in zip(axes[:outer], shape[:outer], strict=True):
        one = {"Z": size // 2, "I": page, "Q": page}.get(axis, 0)
        picks = range(min(size, MAX_CHANNELS)) if axis in "CS" else [one]
        numbers = [number * size + pick for number in numbers for pick in picks]
    pages = [series[number] for number in numbers]
    if any(page is None for page in pages):
        raise ValueError("one of its files is missing")
    return pages


def _segment(key: Any) -> tuple[int, int]:
    if key.is_tiled:
        return key.tilewidth, key.tilelength
    return key.imagewidth, key.rowsperstrip or key.imagelength


def _is_raw(key: Any) -> bool:
    whole_bytes = key.bitspersample == 8 * key.dtype.itemsize and key.predictor == 1
    return key.compression == COMPRESSION.NONE and not key.is_tiled and whole_bytes


def _level(index: int, key: Any) -> Level:
    width, height = key.imagewidth, key.imagelength
    if not width or not height or key.dtype is None or key.dtype.kind == "c":
        raise ValueError("it holds no image")
    jpeg = "JP" in getattr(key.compression, "name", "")
    if key.photometric not in _COLOUR + _GREY or (key.is_subsampled and not jpeg):
        raise ValueError("its colours are neither RGB nor grey")
    tifffile.TIFF.DECOMPRESSORS[key.compression]  # raises now, not at the first read
    across, down = _segment(key)
    needed = math.ceil(width / across) * math.ceil(height / down) * key.shaped[0]
    raw_bytes = key.nbytes if _is_raw(key) else 0
    if len(key.dataoffsets) < needed or raw_bytes > 100 * key.parent.filehandle.size:
        check_size([Level(width, height, 1)])
        raise Incomplete(f"it claims {width:,} × {height:,} pixels and holds far fewer")
    if raw_bytes:
        return Level(width, height, 0, (min(width, 4096), 128), index)
    check_whole(across, down * max(key.shaped[-1] // 4, 1))
    if not key.is_tiled:
        down = min(down * math.ceil(64 / down), height)
    return Level(width, height, 0, (across, down), index)


def _interpret(samples: Pixels, key: Any) -> Pixels:
    """Samples as intensities: grey, channels, RGB or RGBA."""
    if key.photometric == PHOTOMETRIC.PALETTE:
        colours = key.colormap >> (8 if key.colormap.max() > 255 else 0)
        return colours.T.astype(np.uint8)[samples[..., 0].astype(int)]
    if key.photometric == PHOTOMETRIC.MINISWHITE and samples.dtype.kind in "ub":
        return ~samples
    if key.photometric == PHOTOMETRIC.SEPARATED:
        light = (~samples).astype(np.uint32)
        return (light[..., :3] * light[..., 3:4] // np.iinfo(samples.dtype).max).astype(
            samples.dtype
        )
    if key.photometric == PHOTOMETRIC.YCBCR and "JP" not in key.compression.name:
        return from_ycbcr(samples)
    if key.photometric in _COLOUR and not any(key.extrasamples[:1]):
        return samples[..., :3]  # a fourth sample is opacity only where the file says so
    return samples


def _ome_pixels(file: tifffile.TiffFile, number: int) -> ElementTree.Element | None:
    """What an OME-TIFF says of its series of this number."""
    if file.series[number].kind != "ome":
        return None
    described = ElementTree.fromstring(file.ome_metadata or "").findall(".//{*}Pixels")
    width = str(file.series[number].keyframe.imagewidth)
    fitting = (each for each in [*described[number:], *described] if each.get("SizeX") == width)
    return next(fitting, None)


def _ome_mpp(pixels: ElementTree.Element) -> tuple[float, float] | None:
    try:
        x, y = (
            float(pixels.get(f"PhysicalSize{axis}") or pixels.attrib["PhysicalSizeX"])
            * MICROMETRES[pixels.get(f"PhysicalSize{axis}Unit", "µm")]
            for axis in "XY"
        )
    except (KeyError, ValueError):
        return None
    return x, y
