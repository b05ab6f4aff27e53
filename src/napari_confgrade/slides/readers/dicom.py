"""DICOM slides of JPEG tiles that OpenSlide refuses, such as those coded as YBR_FULL."""

import math
from contextlib import suppress
from pathlib import Path

import pydicom
from pydicom.encaps import parse_basic_offsets, parse_fragments
from pydicom.uid import JPEGBaseline8Bit

from napari_confgrade.slides.chunks import Box, Pixels
from napari_confgrade.slides.parts import slide_files
from napari_confgrade.slides.readers.base import Level, fit_levels
from napari_confgrade.slides.readers.chunked import ChunkedReader, decode_jpeg

_PIXEL_DATA_HEADER_BYTES = 12


class DicomReader(ChunkedReader):
    """The levels of one series, each fully tiled in one file."""

    format = "DICOM"

    def __init__(self, path: Path) -> None:
        instances = [_Instance(file) for file in slide_files(path)]
        self._labels = [each for each in instances if "LABEL" in each.kinds]
        self._volumes = sorted(
            [each for each in instances if "VOLUME" in each.kinds] + _untyped_levels(instances),
            key=lambda each: -each.header.TotalPixelMatrixColumns,
        )
        if not self._volumes:
            raise ValueError("the files with its levels are missing")
        stored = [volume.index_frames(index) for index, volume in enumerate(self._volumes)]
        super().__init__(stored)
        self.levels = fit_levels(stored)
        header = self._volumes[0].header
        down, across = (
            header.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing
        )
        self.mpp = 1000 * float(across), 1000 * float(down)
        self.icc_profile = header.get("OpticalPathSequence", [{}])[0].get("ICCProfile")

    def decode(self, index: int, cell: Box) -> Pixels:
        volume = self._volumes[index]
        columns = math.ceil(volume.header.TotalPixelMatrixColumns / cell.width)
        return volume.frame(cell.y // cell.height * columns + cell.x // cell.width)

    def label(self) -> Pixels | None:
        for instance in self._labels:
            instance.index_frames(0)
            return instance.frame(0)
        return None


class _Instance:
    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        with path.open("rb") as file:
            self.header = pydicom.dcmread(file, stop_before_pixels=True)
            self._start = file.tell() + _PIXEL_DATA_HEADER_BYTES
        self.kinds = self.header.get("ImageType") or ()

    @property
    def width_mm(self) -> float:
        (measures,) = self.header.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence
        return float(measures.PixelSpacing[1]) * self.header.TotalPixelMatrixColumns

    def index_frames(self, index: int) -> Level:
        header = self.header
        width, height = header.TotalPixelMatrixColumns, header.TotalPixelMatrixRows
        if header.file_meta.TransferSyntaxUID != JPEGBaseline8Bit or header.SamplesPerPixel != 3:
            raise ValueError("its tiles are not colour JPEG")
        with self._path.open("rb") as file:
            file.seek(self._start)
            parse_basic_offsets(file)
            count, self._offsets = parse_fragments(file)
        tiles = math.ceil(width / header.Columns) * math.ceil(height / header.Rows)
        in_order = header.get("DimensionOrganizationType") == "TILED_FULL" or tiles == 1
        if not in_order or count != tiles:
            raise ValueError("its tiles are not one full grid")
        return Level(width, height, 0, (header.Columns, header.Rows), index)

    def frame(self, number: int) -> Pixels:
        with self._path.open("rb") as file:
            file.seek(self._offsets[number] + 4)
            data = file.read(int.from_bytes(file.read(4), "little"))
        tile = self.header.Columns, self.header.Rows
        return decode_jpeg(data, tile, rgb=self.header.PhotometricInterpretation == "RGB")


def _untyped_levels(instances: list[_Instance]) -> list[_Instance]:
    """Without an ImageType, the levels are the images that span what the largest one does."""
    untyped = [
        each
        for each in instances
        if not each.kinds and each.header.get("SpecimenLabelInImage") != "YES"
    ]
    levels = [*untyped, *(each for each in instances if "VOLUME" in each.kinds)]
    largest = max(levels, key=lambda each: each.header.TotalPixelMatrixColumns, default=None)
    return [
        e for e in untyped if largest and math.isclose(e.width_mm, largest.width_mm, rel_tol=0.02)
    ]


def lacks_image_type(path: Path) -> bool:
    with suppress(Exception):  # a damaged header is reported as that
        return not all(_Instance(file).kinds for file in slide_files(path))
    return False
