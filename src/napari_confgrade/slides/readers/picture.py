"""PNG and JPEG files, which are decoded whole at the first read."""

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from napari_confgrade.slides.chunks import Box, Pixels
from napari_confgrade.slides.parts import head
from napari_confgrade.slides.readers.base import MICROMETRES, Level
from napari_confgrade.slides.readers.chunked import ChunkedReader

# Opened directly, because Image.open has a lower size limit that only a global setting lifts.
_KINDS = {b"\x89PN": PngImageFile, b"\xff\xd8\xff": JpegImageFile}


def is_picture(path: Path) -> bool:
    return head(path, 3) in _KINDS


class PictureReader(ChunkedReader):
    """Reads a PNG or JPEG file as a slide of one level, rotated by its EXIF orientation."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._kind = _KINDS[head(path, 3)]
        with self._kind(self._path) as image:
            self.format = str(image.format)
            self.rgb = image.mode not in ("1", "L", "LA", "I", "I;16")
            if image.mode != "CMYK":
                self.icc_profile = image.info.get("icc_profile")
            # A PNG's own getexif decodes all the pixels, in search of tags after them.
            self._orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
            turn = -1 if self._orientation in (5, 6, 7, 8) else 1  # these swap width and height
            width, height = image.size[::turn]
            across, down = map(float, image.info.get("dpi", (0, 0))[::turn])
        if across and down:
            self.mpp = MICROMETRES["inch"] / across, MICROMETRES["inch"] / down
        self.levels = [Level(width, height, 1.0, (width, height), 0)]
        super().__init__(self.levels)
        self._damage: Exception | None = None

    def decode(self, index: int, cell: Box) -> Pixels:
        if self._damage:  # or every retry of a small part would decode the whole again
            raise ValueError(self._damage)
        with self._kind(self._path) as image:
            try:
                image.load()
            except (OSError, SyntaxError) as error:
                self._damage = error.with_traceback(None)
                raise
            if self._orientation:
                ImageOps.exif_transpose(image, in_place=True)
            if image.mode.startswith("I"):
                return np.atleast_3d(np.asarray(image))
            colour_mode = "RGBA" if image.has_transparency_data else "RGB"
            mode = colour_mode if self.rgb else "L"
            return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
