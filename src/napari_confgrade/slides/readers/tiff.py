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
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC, TiffPageSeries

from napari_confgrade.slides.chunks import Box, Pixels, join
from napari_confgrade.slides.parts import head
from napari_confgrade.slides.readers.base import (
    MICROMETRES,
    Incomplete,
    Level,
    check_size,
    fit_levels,
)
from napari_confgrade.slides.readers.chunked import (
    MAX_CHANNELS,
    ChunkedReader,
    check_whole,
    decode_jpeg,
)

# Without a handler, tifffile's remarks on a damaged file would be printed beside our sentence.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_COLOUR = PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED
_GREY = PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE
_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}


def is_tiff(path: Path) -> bool:
    return head(path, 4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class TiffReader(ChunkedReader):
    """The file's largest image, at its first time point and middle focal plane."""

    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        self._file = tifffile.TiffFile(path)
        weakref.finalize(self, self._file.close)
        try:
            self._read_header()
        except BaseException:
            self._file.close()
            raise

    def _read_header(self) -> None:
        if not self._file.series:
            raise ValueError("it holds no image")
        main = max(self._file.series, key=lambda s: s.keyframe.imagewidth * s.keyframe.imagelength)
        key = main.keyframe
        strays = [
            other
            for other in self._file.series
            if other is not main and other.keyframe.is_reduced and other.keyframe.is_tiled
            if (other.axes, other.dtype) == (main.axes, main.dtype)
        ]
        series = [level for each in [main, *strays] for level in each.levels]
        self._planes = [_planes(level) for level in series]
        stored = [_level(index, level.keyframe) for index, level in enumerate(series)]
        super().__init__(stored)
        self.levels = fit_levels(stored)
        self.format = {"ome": "OME-TIFF", "svs": "Aperio SVS"}.get(main.kind, "TIFF")
        channels = len(self._planes[0]) * key.samplesperpixel
        coloured = key.photometric in _COLOUR and len(self._planes[0]) == 1
        self.rgb = coloured or (channels == 3 and main.dtype == np.uint8)
        if not self.rgb:
            self.background = (0, 0, 0)
        self.icc_profile = key.iccprofile
        self.mpp = self._stated_mpp(main)
        self.is_stack = math.prod(main.shape) > len(self._planes[0]) * key.size
        self.has_gaps = any(0 in planes[0].databytecounts for planes in self._planes[1:])

    def _stated_mpp(self, main: TiffPageSeries) -> tuple[float, float] | None:
        key = main.keyframe
        if main.kind == "ome" and (mpp := _ome_mpp(self._file.ome_metadata or "", key.imagewidth)):
            return mpp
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
        return _from_ycbcr(pixels) if is_aperios and _stays_ycbcr(data) else pixels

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
            for series in self._file.series[1:]:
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


def _planes(series: TiffPageSeries) -> list[Any]:
    """The pages that hold the channels."""
    key, axes, shape = series.keyframe, series.axes, series.shape
    outer = next(n for n in range(len(shape) + 1) if math.prod(shape[n:]) <= key.size)
    if len(series) != math.prod(shape[:outer]):
        return [key]
    numbers = [0]
    for axis, size in zip(axes[:outer], shape[:outer], strict=True):
        picks = (
            range(min(size, MAX_CHANNELS)) if axis in "CS" else [size // 2 if axis == "Z" else 0]
        )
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
        return _from_ycbcr(samples)
    if key.photometric in _COLOUR and not any(key.extrasamples[:1]):
        return samples[..., :3]  # a fourth sample is opacity only where the file says so
    return samples


def _from_ycbcr(samples: Pixels) -> Pixels:
    image = Image.frombytes("YCbCr", samples.shape[1::-1], samples.tobytes())
    return np.asarray(image.convert("RGB"))


def _stays_ycbcr(stream: bytes) -> bool:
    """A bare JPEG 2000 stream names no colours, and is turned into RGB only if it is subsampled."""
    components = stream[42:51]  # of its SIZ segment: the depth, and the steps across and down
    return stream[:4] == b"\xff\x4f\xff\x51" and components == b"\x07\x01\x01" * 3


def _ome_mpp(xml: str, width: int) -> tuple[float, float] | None:
    for pixels in ElementTree.fromstring(xml).iterfind(".//{*}Pixels"):
        if pixels.get("SizeX") == str(width) and (across := pixels.get("PhysicalSizeX")):
            try:
                x, y = (
                    float(pixels.get(f"PhysicalSize{axis}", across))
                    * MICROMETRES[pixels.get(f"PhysicalSize{axis}Unit", "µm")]
                    for axis in "XY"
                )
            except (KeyError, ValueError):
                return None
            return x, y
    return None
