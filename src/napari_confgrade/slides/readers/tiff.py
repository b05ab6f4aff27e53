"""Plain TIFF, OME-TIFF and Aperio's SVS, read with tifffile.

For SVS it is preferred to OpenSlide, which interpolates when a level's downsample is not whole.
"""

import logging
import math
import re
import threading
import weakref
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, fromstring

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC, TiffPageSeries

from napari_confgrade.slides.chunks import Box, Pixels, join
from napari_confgrade.slides.parts import head
from napari_confgrade.slides.readers.base import (
    MAX_IMAGES,
    MICROMETRES,
    Level,
    Reader,
    TooLarge,
    Unreadable,
    check_size,
    fit_levels,
    plane_name,
)
from napari_confgrade.slides.readers.chunked import (
    MAX_CHANNELS,
    ChunkedReader,
    check_decodable,
    decode_jpeg,
    from_ycbcr,
    jpeg2000_to_rgb,
)
from napari_confgrade.slides.readers.scenes import join_scans

# Without a handler, tifffile's warnings on a damaged file would be printed beside our error.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_COLOUR = PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED
_GREY = PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE
_AXES_OF_A_SCENE = "TZCYXS"  # any other axis, such as a plain sequence of pages, counts scenes
_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}


def is_tiff(path: Path) -> bool:
    return head(path, 4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def open_tiff(path: Path) -> Reader:
    """Open every scan in the file, as one reader."""
    with tifffile.TiffFile(path) as file:
        images = _images(file)
        in_files = [pixels for pixels in _ome_images(file) if pixels.findall(".//{*}UUID")]
        if len(in_files) > len(file.series):  # tifffile leaves out an image whose files are absent
            raise Unreadable("the file with one of its images is missing")
    try:
        return join_scans([TiffReader(path, image) for image in images])
    except Exception as error:
        if len(images) == 1 or isinstance(error, TooLarge):
            raise
        raise Unreadable(error) from error  # OpenSlide would show the first image alone


def open_svs(path: Path) -> Reader:
    """Open an Aperio slide. Raises ValueError if coarse tiles are missing: OpenSlide fills them."""
    reader = TiffReader(path)
    if reader.has_gaps:
        reader.close()
        raise ValueError("tiles of its coarse levels are missing")
    return reader


class TiffReader(ChunkedReader):
    """One image of a TIFF, by default the largest, at its first time point and middle plane.

    `image` is the number of a tifffile series, and of a scene within that series.
    """

    def __init__(self, path: Path, image: tuple[int, int] | None = None) -> None:
        self._lock = threading.Lock()
        self._file = tifffile.TiffFile(path)
        weakref.finalize(self, self._file.close)
        try:
            self._read_header(*image or (_largest(self._file), 0))
        except BaseException:
            self._file.close()
            raise

    def _read_header(self, number: int, scene: int) -> None:
        main = self._file.series[number]
        key = main.keyframe
        series = list(main.levels)
        if len(_images(self._file)) == 1:  # then any level that tifffile did not place is its own
            for other in self._file.series:
                is_level = other.keyframe.is_reduced and other.keyframe.is_tiled
                is_alike = (other.axes, other.dtype) == (main.axes, main.dtype)
                if is_level and is_alike and other is not main:
                    series += other.levels
        self._pages = [_channel_pages(level, scene) for level in series]
        stored = [_level(index, level.keyframe) for index, level in enumerate(series)]
        super().__init__(stored)
        self.levels = fit_levels(stored)
        self.format = {"ome": "OME-TIFF", "svs": "Aperio SVS"}.get(main.kind, "TIFF")
        self.name = "" if re.fullmatch(r"Image ?\d*", main.name) else main.name
        ome = _ome_pixels(self._file, number)
        if key.photometric not in _COLOUR or len(self._pages[0]) > 1:
            count = len(self._pages[0]) * key.samplesperpixel
            self.identify_channels(count, main.dtype, _ome_channels(ome))
        self.icc_profile = key.iccprofile
        self.mpp = _ome_mpp(ome) or _tagged_mpp(self._file, key)
        self.plane = plane_name(main.sizes.get("depth", 1), main.sizes.get("time", 1))
        self.is_stack = math.prod(main.shape) > len(self._pages[0]) * key.size
        self.has_gaps = any(0 in pages[0].databytecounts for pages in self._pages[1:])

    def decode(self, index: int, cell: Box) -> Pixels | None:
        pages = self._pages[index]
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
        if self.rgb and len(present) < len(planes):
            raise ValueError("a tile lacks one of its colours")
        filled = [np.zeros_like(present[0]) if plane is None else plane for plane in planes]
        samples = filled[0] if len(filled) == 1 else np.dstack(filled)
        return _interpret(samples, key)[..., : 4 if self.rgb else MAX_CHANNELS]

    def _is_scanned(self, index: int, cell: Box) -> bool:
        """Whether the finest level has stored tiles for over half of the area of `cell`."""
        finest, page = self._pages[0][0], self._pages[index][0]
        scale = finest.keyframe.imagewidth / page.keyframe.imagewidth
        area = Box(*(int(value * scale) for value in cell)).overlap(self.levels[0].box)
        parts = area.cells(*_segment_size(finest.keyframe))
        stored = sum(finest.databytecounts[_segment_number(finest, 0, part)] > 0 for part in parts)
        return 2 * stored > len(parts)

    def _read_plane(self, page: Any, plane: int, cell: Box) -> Pixels | None:
        key = page.keyframe
        if _is_raw(key):
            return self._read_raw(page, plane, cell)
        segments = []
        for part in cell.cells(*_segment_size(key)):
            number = _segment_number(page, plane, part)
            if page.databytecounts[number]:
                segments.append((part, self._decode_segment(page, number)))
            elif not key.is_tiled:
                raise ValueError("a strip of pixels is missing")
        return join(cell, segments) if segments else None

    def _read_raw(self, page: Any, plane: int, cell: Box) -> Pixels:
        """Read uncompressed strips line by line, as one strip may hold the whole image."""
        key = page.keyframe
        dtype = key.dtype.newbyteorder(self._file.byteorder)
        pixel_bytes = dtype.itemsize * key.shaped[-1]
        width, height = _segment_size(key)
        lines = []
        for y in range(cell.y, cell.y + cell.height):
            strip = page.dataoffsets[_segment_number(page, plane, Box(0, y, 1, 1))]
            start = strip + (y % height * width + cell.x) * pixel_bytes
            lines.append(self._bytes(page, start, cell.width * pixel_bytes))
        return np.frombuffer(b"".join(lines), dtype).reshape(cell.height, cell.width, -1)

    def _decode_segment(self, page: Any, number: int) -> Pixels:
        key = page.keyframe
        data = self._bytes(page, page.dataoffsets[number], page.databytecounts[number])
        plain = (key.compression, key.bitspersample, key.shaped[-1]) == (COMPRESSION.JPEG, 8, 3)
        if plain and not key.jpegheader:
            try:
                rgb = key.photometric != PHOTOMETRIC.YCBCR
                return decode_jpeg(data, _segment_size(key), tables=page.jpegtables or b"", rgb=rgb)
            except ValueError as error:
                if "subsampl" not in str(error):  # rare samplings are left to tifffile
                    raise
        volume, *_ = key.decode(data, number, jpegtables=page.jpegtables, jpegheader=key.jpegheader)
        if key.compression == COMPRESSION.APERIO_JP2000_YCBC and key.shaped[-1] == 3:
            return jpeg2000_to_rgb(volume[0], data)
        return volume[0]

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
                key = series.keyframe
                if word in series.name.lower() and key.photometric in _COLOUR:
                    check_decodable(key.imagewidth, key.imagelength)
                    with self._lock:
                        return np.moveaxis(key.asarray(), key.axes.index("S"), -1)[..., :3]
        return None

    def close(self) -> None:
        with self._lock:
            self._file.close()
        super().close()


def _area(series: TiffPageSeries) -> int:
    return series.keyframe.imagewidth * series.keyframe.imagelength


def _largest(file: tifffile.TiffFile) -> int:
    """The number of the series with the most pixels."""
    if not file.series:
        raise ValueError("it holds no image")
    return max(range(len(file.series)), key=lambda number: _area(file.series[number]))


def _images(file: tifffile.TiffFile) -> list[tuple[int, int]]:
    """The series number and scene number of each image that may be a scan."""
    largest = file.series[_largest(file)]
    found = []
    for number, series in enumerate(file.series):
        key = series.keyframe
        is_colour = key.photometric in _COLOUR
        # Labels and previews are stored in strips, and are small unless a scanner wrote the file.
        is_plain = series.kind in ("generic", "shaped", "uniform")
        is_sizeable = key.is_tiled or (is_plain and 20 * _area(series) > _area(largest))
        may_be_scan = is_colour and is_sizeable and not key.is_reduced
        if may_be_scan or series is largest or series.kind == "ome":
            axes = zip(series.axes, series.shape, strict=True)
            scenes = math.prod(size for axis, size in axes if axis not in _AXES_OF_A_SCENE)
            found += [(number, scene) for scene in range(scenes if is_colour else 1)]
    if len(found) > MAX_IMAGES:
        raise TooLarge(f"holds {len(found):,} images, over the limit of {MAX_IMAGES}")
    return found


def _channel_pages(series: TiffPageSeries, scene: int) -> list[Any]:
    """The pages that hold a scene's channels, at its first time point and middle focal plane."""
    key, shape = series.keyframe, series.shape
    outer = next(n for n in range(len(shape) + 1) if math.prod(shape[n:]) <= key.size)
    if len(series) != math.prod(shape[:outer]) or key.imagedepth > 1:
        if key.photometric in _COLOUR:  # which would be graded, as if it were all there is
            raise Unreadable("only the first of its planes can be read")
        return [key]
    numbers, stride = [0], 1
    for axis, size in reversed([*zip(series.axes[:outer], shape, strict=False)]):
        if axis in "CS":
            picks = list(range(min(size, MAX_CHANNELS)))
        elif axis in _AXES_OF_A_SCENE:
            picks = [size // 2 if axis == "Z" else 0]
        else:
            picks, scene = [scene % size], scene // size
        numbers = [pick * stride + number for pick in picks for number in numbers]
        stride *= size
    pages = [series[number] for number in numbers]
    if any(page is None for page in pages):
        raise Unreadable("one of its files is missing")
    return pages


def _segment_size(key: Any) -> tuple[int, int]:
    """The width and height of a page's tiles or strips."""
    if key.is_tiled:
        return key.tilewidth, key.tilelength
    return key.imagewidth, key.rowsperstrip or key.imagelength


def _segment_number(page: Any, plane: int, at: Box) -> int:
    """The number of the tile or strip that holds the corner of a box, in one colour plane."""
    key = page.keyframe
    width, height = _segment_size(key)
    first = plane * len(page.dataoffsets) // key.shaped[0]
    return first + at.y // height * math.ceil(key.imagewidth / width) + at.x // width


def _is_raw(key: Any) -> bool:
    whole_bytes = key.bitspersample == 8 * key.dtype.itemsize and key.predictor == 1
    return key.compression == COMPRESSION.NONE and not key.is_tiled and whole_bytes


def _level(index: int, key: Any) -> Level:
    """Describe a page as a level. Raises ValueError if it cannot be decoded."""
    width, height = key.imagewidth, key.imagelength
    if not width or not height or key.dtype is None or key.dtype.kind == "c":
        raise ValueError("it holds no image")
    jpeg = "JP" in getattr(key.compression, "name", "")
    if key.photometric not in _COLOUR + _GREY or (key.is_subsampled and not jpeg):
        raise ValueError("its colours are neither RGB nor grey")
    tifffile.TIFF.DECOMPRESSORS[key.compression]  # raises now, not at the first read
    across, down = _segment_size(key)
    needed = math.ceil(width / across) * math.ceil(height / down) * key.shaped[0]
    raw_bytes = key.nbytes if _is_raw(key) else 0
    if len(key.dataoffsets) < needed or raw_bytes > 100 * key.parent.filehandle.size:
        check_size([Level(width, height, 1)])
        raise Unreadable(f"it claims {width:,} × {height:,} pixels and holds far fewer")
    if raw_bytes:
        return Level(width, height, 0, (min(width, 4096), 128), index)
    check_decodable(across, down * max(key.shaped[-1] // 4, 1))
    if not key.is_tiled:
        down = min(down * math.ceil(64 / down), height)
    return Level(width, height, 0, (across, down), index)


def _interpret(samples: Pixels, key: Any) -> Pixels:
    """Convert palette, inverted, CMYK or YCbCr samples to plain grey, RGB or RGBA values."""
    if key.photometric == PHOTOMETRIC.PALETTE:
        colours = key.colormap >> (8 if key.colormap.max() > 255 else 0)
        return colours.T.astype(np.uint8)[samples[..., 0].astype(int)]
    if key.photometric == PHOTOMETRIC.MINISWHITE and samples.dtype.kind in "ub":
        return ~samples
    if key.photometric == PHOTOMETRIC.SEPARATED:
        light = (~samples).astype(np.uint32)
        rgb = light[..., :3] * light[..., 3:4] // np.iinfo(samples.dtype).max
        return rgb.astype(samples.dtype)
    if key.photometric == PHOTOMETRIC.YCBCR and "JP" not in key.compression.name:
        return from_ycbcr(samples)
    if key.photometric in _COLOUR and not any(key.extrasamples[:1]):
        return samples[..., :3]  # a fourth sample is opacity only where the file says so
    return samples


def _tagged_mpp(file: tifffile.TiffFile, key: Any) -> tuple[float, float] | None:
    """The µm/px across and down, from an Aperio description or else the resolution tags."""
    if match := re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+([eE][-+]?\d+)?)", key.description):
        return (float(match[1].replace(",", ".")),) * 2
    unit = (file.imagej_metadata or {}).get("unit") or _UNITS.get(key.resolutionunit)
    size = MICROMETRES.get(str(unit).lower())
    across = key.tags.valueof("XResolution")
    if not size or not across:
        return None
    down = key.tags.valueof("YResolution", across)
    x, y = (size * length / count if count else 0.0 for count, length in (across, down))
    return x, y


def _ome_images(file: tifffile.TiffFile) -> list[Element]:
    """The Pixels element of each image in an OME-TIFF's metadata."""
    if file.series[0].kind != "ome":
        return []
    return fromstring(file.ome_metadata or "").findall(".//{*}Pixels")


def _ome_pixels(file: tifffile.TiffFile, number: int) -> Element:
    """The Pixels element that describes a series, or an empty one."""
    described = _ome_images(file)
    width = str(file.series[number].keyframe.imagewidth)
    fitting = (each for each in described[number:] + described if each.get("SizeX") == width)
    return next(fitting, Element("Pixels"))


def _ome_channels(pixels: Element) -> list[tuple[str, str]]:
    """Each channel's name and its display colour in hex. OME stores that as a signed RGBA."""
    return [
        (channel.get("Name", ""), f"{int(channel.get('Color', -1)) >> 8 & 0xFFFFFF:06X}")
        for channel in pixels.findall("{*}Channel")
    ]


def _ome_mpp(pixels: Element) -> tuple[float, float] | None:
    def size(axis: str) -> float:
        unit = pixels.get(f"PhysicalSize{axis}Unit", "µm")
        return float(pixels.attrib[f"PhysicalSize{axis}"]) * MICROMETRES[unit]

    try:
        return size("X"), size("Y" if pixels.get("PhysicalSizeY") else "X")
    except (KeyError, ValueError):
        return None
