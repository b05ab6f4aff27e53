"""DICOM slides, with their regions, focal planes and colour spaces."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
from openslide import OpenSlideError
from pydicom import uid
from pydicom.encaps import parse_basic_offsets, parse_fragments

from napari_confgrade.slides.chunks import Box, Pixels
from napari_confgrade.slides.parts import slide_files
from napari_confgrade.slides.readers.base import Level, Reader, Unreadable, fit_levels, plane_name
from napari_confgrade.slides.readers.chunked import ChunkedReader, decode_jpeg, jpeg2000_to_rgb
from napari_confgrade.slides.readers.scanner import ScannerReader
from napari_confgrade.slides.readers.scenes import join_scans

_PIXEL_DATA_HEADER_BYTES = 12
_LARGEST_STEP = 8.5  # of the pixel size, from one level to the next

Cell = tuple[int, int]  # a tile's column and row
Depth = tuple[float, int]  # a focal plane's Z offset, and its number among those at that offset


def open_dicom(path: Path) -> Reader:
    """Open every region of the series that a file belongs to, as one reader."""
    files = [Instance(file) for file in slide_files(path)]
    label = next((file for file in files if "LABEL" in file.kinds), None)
    regions = _regions([file for file in files if file.is_level])
    readers = [DicomReader(region, label) for region in regions]
    if len(readers) == 1 and readers[0].suits_openslide:
        with suppress(OpenSlideError):
            return ScannerReader(path)  # which opens a large slide sooner
    for region in regions:
        region[0].frame(0)  # an unknown compression is refused now, and not at the first read
    return join_scans(readers)


class Instance:
    """One DICOM file of a slide: a pyramid level, a part of one, a label or an overview."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        with path.open("rb") as file:
            header = pydicom.dcmread(file, stop_before_pixels=True)
            self._start = file.tell() + _PIXEL_DATA_HEADER_BYTES
        self.header = header
        self.kinds = tuple(header.get("ImageType") or ())
        self.size = header.get("TotalPixelMatrixColumns", 0), header.get("TotalPixelMatrixRows", 0)
        self.tile = header.get("Columns", 0), header.get("Rows", 0)
        origin = _first(header, "TotalPixelMatrixOriginSequence")
        self.origin = _offset(origin, "X"), _offset(origin, "Y")
        self.z = _offset(origin, "Z")
        may_be_level = self.size[0] and header.get("SpecimenLabelInImage") != "YES"
        self.is_level = "VOLUME" in self.kinds if self.kinds else may_be_level

    @cached_property
    def mpp(self) -> tuple[float, float]:
        measures = self.header.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
        down, across = measures.PixelSpacing
        return 1000 * float(across), 1000 * float(down)

    @property
    def extent_mm(self) -> np.ndarray:
        return np.multiply(self.size, self.mpp) / 1000

    def belongs_with(self, finest: "Instance") -> bool:
        """Whether this is a level or a focal plane of the region whose finest level is `finest`."""
        slack_mm = 2 * max(self.mpp) / 1000 + 0.01 * finest.extent_mm.max()
        if math.dist(self.origin, finest.origin) > slack_mm:
            return False
        if self.mpp[0] > 1.1 * finest.mpp[0]:  # a coarser level may be padded to whole tiles
            slack_mm += np.multiply(self.tile, self.mpp) / 1000
        if (abs(self.extent_mm - finest.extent_mm) > slack_mm).any():
            return False
        # Each focal plane may be a pyramid of its own.
        return (
            self.header.get("PyramidUID") == finest.header.get("PyramidUID") or self.z != finest.z
        )

    @property
    def is_sparse(self) -> bool:
        """Whether each frame states its position. If not, the frames fill the grid in order."""
        frame = _first(self.header, "PerFrameFunctionalGroupsSequence")
        is_full = self.header.get("DimensionOrganizationType") == "TILED_FULL"
        return not is_full and "PlanePositionSlideSequence" in frame

    def positions(self) -> list[tuple[Cell, Depth]]:
        """For each frame in the file, its tile's (column, row) and its focal plane."""
        header = self.header
        if (header.get("NumberOfOpticalPaths") or 1) > 1:
            raise Unreadable("it has several optical paths")
        if self.is_sparse:
            return [self._stated_position(each) for each in header.PerFrameFunctionalGroupsSequence]
        shared = _first(header.SharedFunctionalGroupsSequence[0], "PlanePositionSlideSequence")
        z = _offset(shared, "Z") or self.z
        columns = math.ceil(self.size[0] / self.tile[0])
        rows = math.ceil(self.size[1] / self.tile[1])
        first = header.get("ConcatenationFrameOffsetNumber", 0)
        return [
            ((number % columns, number // columns % rows), (z, number // (columns * rows)))
            for number in range(first, first + header.NumberOfFrames)
        ]

    def _stated_position(self, frame: pydicom.Dataset) -> tuple[Cell, Depth]:
        stated = frame.PlanePositionSlideSequence[0]
        # Positions count from 1, though some converters count from 0.
        column, x = divmod(stated.ColumnPositionInTotalImagePixelMatrix, self.tile[0])
        row, y = divmod(stated.RowPositionInTotalImagePixelMatrix, self.tile[1])
        if x > 1 or y > 1:
            raise Unreadable("its tiles do not lie on a grid")
        return (column, row), (_offset(stated, "Z"), 0)

    @cached_property
    def _offsets(self) -> list[int]:
        with self._path.open("rb") as file:
            file.seek(self._start)
            parse_basic_offsets(file)
            count, offsets = parse_fragments(file)
        if count != self.header.NumberOfFrames:
            raise ValueError("its tiles are not one full grid")
        return offsets

    def frame(self, number: int) -> Pixels:
        """Decode one frame to RGB."""
        if self.header.SamplesPerPixel != 3 or self.header.get("BitsAllocated", 8) != 8:
            raise ValueError("its tiles are not of 8-bit colour")
        syntax = self.header.file_meta.TransferSyntaxUID
        if not syntax.is_compressed:
            return pydicom.pixels.pixel_array(self._path, index=number)
        with self._path.open("rb") as file:
            file.seek(self._offsets[number] + 4)
            data = file.read(int.from_bytes(file.read(4), "little"))
        is_rgb = self.header.PhotometricInterpretation == "RGB"
        if syntax == uid.JPEGBaseline8Bit:
            return decode_jpeg(data, self.tile, rgb=is_rgb)
        if syntax not in uid.JPEG2000TransferSyntaxes:
            raise ValueError(f"its tiles are coded as {syntax.name}")
        pixels = imagecodecs.jpeg2k_decode(data)
        return pixels if is_rgb else jpeg2000_to_rgb(pixels, data)


def _first(dataset: pydicom.Dataset, sequence: str) -> pydicom.Dataset:
    """The first item of a sequence, or an empty one."""
    return (dataset.get(sequence) or [pydicom.Dataset()])[0]


def _offset(position: pydicom.Dataset, axis: str) -> float:
    return float(position.get(f"{axis}OffsetInSlideCoordinateSystem") or 0)


def _regions(levels: Sequence[Instance]) -> list[list[Instance]]:
    """Group level files by scanned region, finest first. Raises Unreadable if one is missing."""
    if not levels:
        raise Unreadable("the files with its levels are missing")
    regions: list[list[Instance]] = []
    without_copies = {file.header.get("SOPInstanceUID", file): file for file in levels}
    for file in sorted(without_copies.values(), key=lambda file: file.mpp):
        region = next((region for region in regions if file.belongs_with(region[0])), None)
        if region:
            region.append(file)
        else:
            regions.append([file])
    for region in regions:
        others = (other[0].extent_mm.prod() for other in regions if other is not region)
        is_overview = len(region) == 1 and region[0].extent_mm.prod() > 1.2 * max(others, default=0)
        if "RESAMPLED" in region[0].kinds and not is_overview:
            raise Unreadable("the file with its finest level is missing")
        if any(coarse.mpp[0] > _LARGEST_STEP * fine.mpp[0] for fine, coarse in pairwise(region)):
            raise Unreadable("the file with one of its levels is missing")
    return sorted(regions, key=lambda region: region[0].header.get("InstanceNumber") or 0)


def _frames(level: Sequence[Instance]) -> dict[Cell, dict[Depth, tuple[Instance, int]]]:
    """The file and frame number of each tile of a level, in each of the tile's focal planes."""
    frames: dict[Cell, dict[Depth, tuple[Instance, int]]] = defaultdict(dict)
    concatenations = [file.header.get("ConcatenationUID") for file in level]
    for file, name in zip(level, concatenations, strict=True):
        if concatenations.count(name) < (file.header.get("InConcatenationTotalNumber") or 0):
            raise Unreadable("a file with a part of one of its levels is missing")
        for number, (cell, depth) in enumerate(file.positions()):
            if depth in frames[cell]:
                raise Unreadable("it holds two images of the same place and focal plane")
            frames[cell][depth] = file, number
    grid = Box(0, 0, *level[0].size).cells(*level[0].tile)
    if not level[0].is_sparse and sum(map(len, frames.values())) % len(grid):
        raise Unreadable("some of its tiles are missing")
    return frames


class DicomReader(ChunkedReader):
    """Reads one scanned region of a DICOM series, taking each tile's middle focal plane."""

    format = "DICOM"

    def __init__(self, region: Sequence[Instance], label: Instance | None) -> None:
        by_size = defaultdict(list)
        for file in region:
            by_size[file.size].append(file)
        levels = list(by_size.values())
        stored = [Level(*files[0].size, 0, files[0].tile, n) for n, files in enumerate(levels)]
        super().__init__(stored)
        self._label = label
        self._frames = [_frames(files) for files in levels]
        self.levels = fit_levels(stored)
        self.mpp = region[0].mpp
        self.plane = plane_name(focal_planes=max(map(len, self._frames[0].values())))
        header = region[0].header
        self.icc_profile = _first(header, "OpticalPathSequence").get("ICCProfile")
        # OpenSlide reads one file of each level and one focal plane, and trusts a tag of RGB.
        self.suits_openslide = (
            len(levels) == len(region)
            and not self.plane
            and all(file.kinds for file in region)
            and header.file_meta.TransferSyntaxUID == uid.JPEGBaseline8Bit
            and header.PhotometricInterpretation != "RGB"
        )

    def decode(self, index: int, cell: Box) -> Pixels | None:
        planes = self._frames[index].get((cell.x // cell.width, cell.y // cell.height))
        if not planes:
            return None
        file, number = planes[sorted(planes)[len(planes) // 2]]
        return file.frame(number)

    def label(self) -> Pixels | None:
        return self._label.frame(0) if self._label else None
