"""OME-Zarr 0.4 and 0.5, in a folder or at a URL."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from napari_confgrade.slides.chunks import Box, Pixels
from napari_confgrade.slides.names import signed
from napari_confgrade.slides.readers.base import MICROMETRES, Level, fit_levels
from napari_confgrade.slides.readers.chunked import MAX_CHANNELS, ChunkedReader, check_whole
from napari_confgrade.slides.readers.web import WebStore


class ZarrReader(ChunkedReader):
    """The store's first image, at its first time point and middle focal plane."""

    format = "OME-Zarr"

    def __init__(self, source: str | Path, *, image: str = "") -> None:
        self._source = source
        group = _open_group(source, image)
        if "bioformats2raw.layout" in _metadata(group):
            group = _open_group(source, "0")
        if not _metadata(group).get("multiscales"):
            raise ValueError("it is zarr, but holds no OME-Zarr image")
        multiscale = _metadata(group)["multiscales"][0]
        self._name = str(multiscale.get("name", ""))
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
            check_whole(array.chunks[x], math.prod(array.chunks) // array.chunks[x] // 3)
            across, down = (array.chunks[n] * math.ceil(128 / array.chunks[n]) for n in (x, y))
            declared = float(scale[x] / scales[0][x]) if scales[0][x] else 0
            stored.append(Level(array.shape[x], array.shape[y], declared, (across, down), index))
        super().__init__(stored)
        self.levels = fit_levels(stored)
        base = self._arrays[0]
        if not base.size or base.dtype.kind not in "buif":
            raise ValueError("it holds no image")
        channels = base.shape[self._axes.index("c")] if "c" in self._axes else 1
        self.rgb = channels == 3 and base.dtype == np.uint8
        if not self.rgb:
            self.background = (0, 0, 0)
        units = [MICROMETRES.get(axes[n].get("unit", "")) for n in (x, y)]
        if units[0] and units[1]:
            self.mpp = float(scales[0][x] * units[0]), float(scales[0][y] * units[1])

    def decode(self, index: int, cell: Box) -> Pixels:
        pixels = self._select(index, *cell.slices())
        if self.rgb and self._is_missing(index, cell, pixels):
            raise ValueError("a chunk is missing")
        return pixels

    def _is_missing(self, index: int, cell: Box, pixels: Pixels) -> bool:
        """An absent chunk reads as blank, and may be: the other channels and levels tell."""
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
            if (np.abs(self._select(other.index, rows, columns)[..., blank] - fill) > 40).any():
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
        for image in "1", "2", "3":  # where bioformats2raw puts a slide's other pictures
            try:
                other = ZarrReader(self._source, image=image)
            except (OSError, ValueError):
                break
            if "label" in other._name.lower():
                check_whole(*other.levels[0].box[2:])
                return other.read(0, other.levels[0].box)
        return None


def _open_group(source: str | Path, path: str) -> zarr.Group:
    source = signed(source) if isinstance(source, str) else source
    web = WebStore(str(source)) if str(source).startswith(("http://", "https://")) else None
    try:
        return zarr.open_group(web or source, mode="r", path=path)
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
