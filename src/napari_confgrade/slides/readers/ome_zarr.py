"""OME-Zarr 0.4 and 0.5, in a folder or at a URL."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from napari_confgrade.slides.chunks import Box, Pixels
from napari_confgrade.slides.names import signed
from napari_confgrade.slides.readers.base import (
    MAX_IMAGES,
    MICROMETRES,
    Level,
    Reader,
    TooLarge,
    fit_levels,
    plane_name,
)
from napari_confgrade.slides.readers.chunked import MAX_CHANNELS, ChunkedReader, check_decodable
from napari_confgrade.slides.readers.scenes import SceneReader, join_scans
from napari_confgrade.slides.readers.web import WebStore


def open_zarr(source: str | Path) -> Reader:
    """Open every scan in the store, as one reader."""
    root = _open_group(source)
    if "bioformats2raw.layout" not in _metadata(root):
        count = max(len(_metadata(root).get("multiscales") or ()), 1)
        return join_scans([ZarrReader(root, number) for number in range(count)])
    images: list[ZarrReader] = []
    while isinstance(group := root.get(str(len(images))), zarr.Group):  # named "0", "1" and so on
        if len(images) == MAX_IMAGES:
            raise TooLarge(f"holds over {MAX_IMAGES} images")
        images.append(ZarrReader(group))
    if not images:
        raise ValueError("no OME-Zarr image is there")
    label = next((image for image in images if "label" in image.name.lower()), None)
    for image in images:
        image.label_image = label
    return join_scans(images)


class ZarrReader(ChunkedReader):
    """Reads one OME-Zarr image, at its first time point and middle focal plane."""

    format = "OME-Zarr"
    label_image: "ZarrReader | None" = None

    def __init__(self, group: zarr.Group, number: int = 0) -> None:
        if not _metadata(group).get("multiscales"):
            raise ValueError("it is zarr, but holds no OME-Zarr image")
        multiscale = _metadata(group)["multiscales"][number]
        self.name = str(multiscale.get("name", ""))
        found = [(_open_array(group, entry["path"]), entry) for entry in multiscale["datasets"]]
        listed: Any = multiscale.get("axes") or list("tczyx")[-found[0][0].ndim :]
        axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in listed]
        self._axes = ["c" if a.get("type") == "channel" else a["name"].lower() for a in axes]
        if not {"x", "y"} <= {*self._axes} or len(axes) != found[0][0].ndim:
            raise ValueError("its axes do not describe an image")
        x, y = self._axes.index("x"), self._axes.index("y")
        found.sort(key=lambda pair: -pair[0].shape[x])
        self._arrays = [array for array, _ in found]
        scales = [_scale(entry, len(axes)) * _scale(multiscale, len(axes)) for _, entry in found]
        stored = []
        for index, (array, scale) in enumerate(zip(self._arrays, scales, strict=True)):
            check_decodable(array.chunks[x], math.prod(array.chunks) // array.chunks[x] // 3)
            across, down = (array.chunks[n] * math.ceil(128 / array.chunks[n]) for n in (x, y))
            declared = float(scale[x] / scales[0][x]) if scales[0][x] else 0
            stored.append(Level(array.shape[x], array.shape[y], declared, (across, down), index))
        super().__init__(stored)
        self.levels = fit_levels(stored)
        base = self._arrays[0]
        if not base.size or base.dtype.kind not in "buif":
            raise ValueError("it holds no image")
        sizes = dict(zip(self._axes, base.shape, strict=True))
        described = (_metadata(group).get("omero") or {}).get("channels", ())
        channels = [(each.get("label") or "", str(each.get("color"))) for each in described]
        self.identify_channels(sizes.get("c", 1), base.dtype, channels)
        self.plane = plane_name(sizes.get("z", 1), sizes.get("t", 1))
        units = [MICROMETRES.get(axes[n].get("unit", "")) for n in (x, y)]
        if units[0] and units[1]:
            self.mpp = float(scales[0][x] * units[0]), float(scales[0][y] * units[1])

    def decode(self, index: int, cell: Box) -> Pixels:
        pixels = self._select(index, *cell.slices())
        if self.rgb and pixels.dtype == np.uint8 and self._is_missing(index, cell, pixels[..., :3]):
            raise ValueError("a chunk is missing")
        return pixels

    def _is_missing(self, index: int, cell: Box, pixels: Pixels) -> bool:
        """Whether a chunk is blank where other channels or levels have content.

        Zarr leaves out blank chunks by design, so a lost chunk can be noticed only in this way.
        """
        fill = np.int16(self._arrays[index].fill_value or 0)
        blank = (pixels[::8, ::8] == fill).all(axis=(0, 1))
        if not blank.any() or not (pixels[..., blank] == fill).all():
            return False
        if not blank.all() and np.median(np.abs(pixels[..., ~blank] - fill)) > 100:
            return True
        own = next(level for level in self.levels if level.index == index)
        for other in reversed(self.levels):
            scale = own.downsample / other.downsample
            x, y, width, height = (round(value * scale) for value in cell.overlap(own.box))
            if other is own or other.index is None or min(width, height) < 16:
                continue
            rows = slice(y + height // 8, y + height, height // 4 + 1)
            columns = slice(x + width // 8, x + width, width // 4 + 1)
            there = self._select(other.index, rows, columns)[..., :3]
            if (np.abs(there[..., blank] - fill) > 40).any():
                return True
        return False

    def _select(self, index: int, rows: slice, columns: slice) -> Pixels:
        array = self._arrays[index]
        picks = {"y": rows, "x": columns, "c": slice(MAX_CHANNELS)}
        selection = tuple(
            picks.get(axis, size // 2 if axis == "z" else 0)
            for axis, size in zip(self._axes, array.shape, strict=True)
        )
        kept = [axis for axis in self._axes if axis in picks]
        order = [kept.index(axis) for axis in "yxc" if axis in kept]
        return np.ascontiguousarray(np.atleast_3d(np.transpose(array[selection], order)))

    def label(self) -> Pixels | None:
        if not self.label_image:
            return None
        check_decodable(*self.label_image.levels[0].box[2:])
        return self.label_image.read(0, self.label_image.levels[0].box)


def _open_group(source: str | Path) -> zarr.Group:
    source = signed(source) if isinstance(source, str) else source
    web = WebStore(str(source)) if str(source).startswith(("http://", "https://")) else None
    try:
        return zarr.open_group(web or source, mode="r")
    except (zarr.errors.GroupNotFoundError, zarr.errors.ContainsArrayError) as error:
        refused = ", or the server refuses access with 403" if web and web.was_refused else ""
        raise ValueError(f"no OME-Zarr image is there{refused}") from error


def _open_array(group: zarr.Group, path: str) -> zarr.Array:
    array = group.get(path)
    if not isinstance(array, zarr.Array):
        raise ValueError(f"its level {path} is missing")
    return array


def _metadata(group: zarr.Group) -> dict[str, Any]:
    attributes: dict[str, Any] = group.attrs.asdict()
    return attributes.get("ome", attributes)


def _scale(entry: dict[str, Any], dimensions: int) -> Pixels:
    for transformation in entry.get("coordinateTransformations", []):
        if "scale" in transformation:
            return np.array(transformation["scale"], float)
    return np.ones(dimensions)


def sample_of(source: str) -> bytes:
    """The bytes that a remote store is fingerprinted by: its scans' shapes and sampled pixels."""
    reader = open_zarr(source)
    scans = reader.scans if isinstance(reader, SceneReader) else [reader]
    return b"".join(
        repr((scan.levels, scan.mpp)).encode() + scan.sample().tobytes()
        for scan in scans
        if isinstance(scan, ZarrReader)
    )
