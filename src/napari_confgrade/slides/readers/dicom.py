"""DICOM slides: their regions, focal planes and colours, where OpenSlide would misread them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import parse_basic_offsets, parse_fragments

from napari_confgrade.slides.chunks import Box, Pixels
from napari_confgrade.slides.parts import slide_files
from napari_confgrade.slides.readers.base import Incomplete, Level, Reader, fit_levels, plane_name
from napari_confgrade.slides.readers.chunked import (
    ChunkedReader,
    decode_jpeg,
    from_ycbcr,
    stays_ycbcr,
)
from napari_confgrade.slides.readers.scenes import as_one

_PIXEL_DATA_HEADER_BYTES = 12
_LARGEST_STEP = 8.5  # from one level to the next


class Instance:
    """One file of a series: a level, a part of one, a label or an overview."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        with path.open("rb") as file:
            self.header = header = pydicom.dcmread(file, stop_before_pixels=True)
            self._start = file.tell() + _PIXEL_DATA_HEADER_BYTES
        self.kinds = tuple(header.get("ImageType") or ())
        self.size = header.get("TotalPixelMatrixColumns", 0), header.get("TotalPixelMatrixRows", 0)
        self.tile = header.get("Columns", 0), header.get("Rows", 0)
        origin = (header.get("TotalPixelMatrixOriginSequence") or [{}])[0]
        self.origin = [float(origin.get(f"{a}OffsetInSlideCoordinateSystem") or 0) for a in "XYZ"]

    @property
    def mpp(self) -> tuple[float, float]:
        (measures,) = self.header.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence
        return 1000 * float(measures.PixelSpacing[1]), 1000 * float(measures.PixelSpacing[0])

    @property
    def extent_mm(self) -> np.ndarray:
        return np.multiply(self.size, self.mpp) / 1000

    def shows_the_same_area(self, other: "Instance") -> bool:
        pyramids = self.header.get("PyramidUID"), other.header.get("PyramidUID")
        slack = max(self.mpp) / 500 + 0.01 * other.extent_mm.max()
        if math.dist(self.origin[:2], other.origin[:2]) > slack:
            return False
        # A coarse level may be padded to whole tiles.
        padding = np.multiply(self.tile, self.mpp) / 1000 * (self.mpp[0] > 1.1 * other.mpp[0])
        is_alike = (abs(self.extent_mm - other.extent_mm) <= slack + padding).all()
        return bool(is_alike) and (pyramids[0] == pyramids[1] or self.origin[2] != other.origin[2])

    @cached_property
    def places(self) -> list[tuple[float, int, int]]:
        """For each frame: its focal plane's depth, and its tile's column and row."""
        header, (width, height) = self.header, self.tile
        columns, rows = math.ceil(self.size[0] / width), math.ceil(self.size[1] / height)
        groups = header.get("PerFrameFunctionalGroupsSequence") or [{}]
        if (
            header.get("DimensionOrganizationType") != "TILED_FULL"
            and "PlanePositionSlideSequence" in groups[0]
        ):
            return [
                (
                    float(at.get("ZOffsetInSlideCoordinateSystem") or 0),
                    (at.ColumnPositionInTotalImagePixelMatrix - 1) // width,
                    (at.RowPositionInTotalImagePixelMatrix - 1) // height,
                )
                for at in (group.PlanePositionSlideSequence[0] for group in groups)
            ]
        shared = header.SharedFunctionalGroupsSequence[0].get("PlanePositionSlideSequence") or [{}]
        depth = float(shared[0].get("ZOffsetInSlideCoordinateSystem") or self.origin[2])
        first, count = header.get("ConcatenationFrameOffsetNumber", 0), header.NumberOfFrames
        return [
            (depth + number // (columns * rows), number % columns, number // columns % rows)
            for number in range(first, first + count)
        ]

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
        syntax, (width, height) = self.header.file_meta.TransferSyntaxUID, self.tile
        is_rgb = self.header.PhotometricInterpretation == "RGB"
        if self.header.SamplesPerPixel != 3 or self.header.get("BitsAllocated", 8) != 8:
            raise ValueError("its tiles are not of 8-bit colour")
        if not syntax.is_compressed:
            return pydicom.pixels.pixel_array(self._path, index=number)
        with self._path.open("rb") as file:
            file.seek(self._offsets[number] + 4)
            data = file.read(int.from_bytes(file.read(4), "little"))
        if syntax == uid.JPEGBaseline8Bit:
            return decode_jpeg(data, (width, height), rgb=is_rgb)
        if syntax not in uid.JPEG2000TransferSyntaxes:
            raise ValueError(f"its tiles are coded as {syntax.name}")
        pixels = imagecodecs.jpeg2k_decode(data)
        return from_ycbcr(pixels) if not is_rgb and stays_ycbcr(data) else pixels


class Series:
    """A slide's files, sorted into its regions. Raises Incomplete if a level is missing."""

    def __init__(self, path: Path) -> None:
        instances = [Instance(file) for file in slide_files(path)]
        self.label = next((each for each in instances if "LABEL" in each.kinds), None)
        volumes = [each for each in instances if "VOLUME" in each.kinds]
        # Without an ImageType, the levels are the images that span what the largest one does.
        untyped = [
            e
            for e in instances
            if not e.kinds and e.size[0] and e.header.get("SpecimenLabelInImage") != "YES"
        ]
        self.is_typed = not untyped
        largest = max(volumes + untyped, key=lambda each: each.size[0], default=None)
        volumes += [each for each in untyped if largest and each.shows_the_same_area(largest)]
        self.regions: list[list[Instance]] = []
        for each in sorted(volumes, key=lambda each: each.mpp):
            region = next((r for r in self.regions if each.shows_the_same_area(r[0])), None)
            if region:
                region.append(each)
            else:
                self.regions.append([each])
        if not self.regions:
            raise Incomplete("the files with its levels are missing")
        for region in self.regions:
            _check_levels(region)

    @property
    def suits_openslide(self) -> bool:
        """It shows one region and one plane without a word, and trusts the colour tag."""
        region, *others = self.regions
        finest = region[0]
        is_flat = len({depth for depth, *_ in finest.places}) == 1
        is_flat &= len({each.size for each in region}) == len(region)
        syntax = finest.header.file_meta.TransferSyntaxUID
        is_sure = (
            syntax == uid.JPEGBaseline8Bit and finest.header.PhotometricInterpretation != "RGB"
        )
        return self.is_typed and is_flat and is_sure and not others

    def open(self) -> Reader:
        regions = sorted(
            self.regions, key=lambda region: region[0].header.get("InstanceNumber") or 0
        )
        return as_one([DicomReader(region, self.label) for region in regions])


def _check_levels(region: Sequence[Instance]) -> None:
    steps = [coarser.mpp[0] / finer.mpp[0] for finer, coarser in pairwise(region)]
    if "RESAMPLED" in region[0].kinds and steps:  # alone, it is an overview
        raise Incomplete("the file with its finest level is missing")
    if max(steps, default=1) > _LARGEST_STEP:
        raise Incomplete("the file with one of its levels is missing")
    for each in region:
        joined = [
            e
            for e in region
            if e.header.get("ConcatenationUID") == each.header.get("ConcatenationUID")
        ]
        if len(joined) < (each.header.get("InConcatenationTotalNumber") or 0):
            raise Incomplete("a file with a part of one of its levels is missing")


class DicomReader(ChunkedReader):
    """One region's levels, each at its middle focal plane."""

    format = "DICOM"

    def __init__(self, region: Sequence[Instance], label: Instance | None) -> None:
        self._label, by_size = label, defaultdict(list)
        for each in region:
            by_size[each.size].append(each)
        self._frames: list[dict[tuple[int, int], tuple[Instance, int]]] = []
        stored = []
        for index, (size, files) in enumerate(by_size.items()):
            planes: dict[float, dict] = defaultdict(dict)
            for each in files:
                for number, (depth, *cell) in enumerate(each.places):
                    planes[depth][tuple(cell)] = each, number
            # A sparse scan may give each tile the depth that it was in focus at.
            if len({cell for plane in planes.values() for cell in plane}) == sum(
                map(len, planes.values())
            ):
                planes = {
                    0: {cell: frame for plane in planes.values() for cell, frame in plane.items()}
                }
            middle = len(planes) // 2
            self._frames.append(planes[sorted(planes)[middle]])
            self.plane = self.plane if index else plane_name("focal plane", middle, len(planes))
            stored.append(Level(*size, 0, files[0].tile, index))
        header = region[0].header
        full = len(stored[0].box.cells(*stored[0].tile))
        if header.get("DimensionOrganizationType") == "TILED_FULL" and len(self._frames[0]) < full:
            raise Incomplete("some of its tiles are missing")
        super().__init__(stored)
        self.levels, self.mpp = fit_levels(stored), region[0].mpp
        self.icc_profile = (header.get("OpticalPathSequence") or [{}])[0].get("ICCProfile")
        region[0].frame(0)  # an unknown coding is refused now, and not at the first read

    def decode(self, index: int, cell: Box) -> Pixels | None:
        found = self._frames[index].get((cell.x // cell.width, cell.y // cell.height))
        return found[0].frame(found[1]) if found else None

    def label(self) -> Pixels | None:
        return self._label.frame(0) if self._label else None
