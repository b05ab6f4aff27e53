"""Scanners' own formats, through OpenSlide."""

from pathlib import Path

import numpy as np
from openslide import OpenSlide, OpenSlideCache, OpenSlideError

from napari_confgrade.slides.chunks import Box, Pixels
from napari_confgrade.slides.readers.base import Level, Reader

_FORMATS = {
    "aperio": "Aperio SVS",
    "dicom": "DICOM",
    "generic-tiff": "TIFF",
    "mirax": "MIRAX",
    "zeiss": "Zeiss CZI",
}
_CACHE = OpenSlideCache(128 << 20)


def vendor_of(path: Path) -> str | None:
    """OpenSlide's name for the file's format, if it knows it."""
    return OpenSlide.detect_format(path) if path.is_file() else None


class ScannerReader(Reader):
    """Reads a slide with OpenSlide, cropped to its scanned bounds. It reopens after a bad tile."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        handle = self._open()
        self._handle: OpenSlide | None = handle
        properties = handle.properties
        vendor = properties["openslide.vendor"]

        def number(name: str, default: float = 0) -> float:
            # QuPath does not crop a plain TIFF to its bounds, and outlines must agree with it.
            if vendor == "generic-tiff" and name.startswith("bounds"):
                return default
            return float(properties.get(f"openslide.{name}", default))

        self.format = _FORMATS.get(vendor, vendor.title())
        self.origin = int(number("bounds-x")), int(number("bounds-y"))
        width = number("bounds-width", handle.dimensions[0])
        height = number("bounds-height", handle.dimensions[1])
        self.levels = []
        for index, downsample in enumerate(handle.level_downsamples):
            size = max(round(width / downsample), 1), max(round(height / downsample), 1)
            tile_width = int(number(f"level[{index}].tile-width", 512))
            tile_height = int(number(f"level[{index}].tile-height", 512))
            self.levels.append(Level(*size, downsample, (tile_width, tile_height), index))
        if "openslide.mpp-x" in properties:
            self.mpp = number("mpp-x"), number("mpp-y", number("mpp-x"))
        offsets = [properties.get(f"hamamatsu.{axis}OffsetFromSlideCentre", "") for axis in "XY"]
        if self.mpp and all(offsets):  # of the scan's centre, in nanometres
            across, down = np.array(offsets, float) / 1000 / self.mpp
            self.glass_centre = width / 2 - across, height / 2 - down
        self.rgb = "FLUORESCENCE" not in properties.get("mirax.GENERAL.SLIDE_TYPE", "")
        red, green, blue = bytes.fromhex(properties.get("openslide.background-color", "FFFFFF"))
        self.background = (red, green, blue) if self.rgb else (0, 0, 0)
        if profile := handle.color_profile:
            self.icc_profile = profile.tobytes()

    def _open(self) -> OpenSlide:
        handle = OpenSlide(self._path)
        handle.set_cache(_CACHE)
        return handle

    def read(self, index: int, box: Box) -> Pixels:
        downsample = self.levels[index].downsample
        x, y = self.origin
        corner = x + round(box.x * downsample), y + round(box.y * downsample)
        try:
            image = (self._handle or self._open()).read_region(corner, index, box[2:])
        except OpenSlideError:
            # One bad tile spoils a handle for good, and for every thread. A handle that nobody
            # else holds yet tells whether the bad tile is in this box.
            handle = self._open()
            image = handle.read_region(corner, index, box[2:])
            if self._handle:
                self._handle = handle
        opaque = image.getchannel("A").getextrema()[0] == 255
        return np.asarray(image.convert("RGB") if opaque else image)

    def label(self) -> Pixels | None:
        with self._open() as handle:
            image = handle.associated_images.get("label") or handle.associated_images.get("macro")
        return np.asarray(image.convert("RGB")) if image else None

    def close(self) -> None:
        # Closing under a running read would crash; the last reference closes the handle.
        self._handle = None
