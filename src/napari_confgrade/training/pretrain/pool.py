"""A sample of each slide's tiles on disk, for training to read in any order."""

import zipfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import simplejpeg

from napari_confgrade.files import atomic
from napari_confgrade.progress import Job, Progress
from napari_confgrade.results.result import Settings
from napari_confgrade.slides.damage import check_lost
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.slide import choose_pixel_size
from napari_confgrade.slides.tiling import Tiling, check_gradable, lay_tiles, read_tiles
from napari_confgrade.slides.tissue import find_tissue

_JPEG_QUALITY = 95


def store_tiles(
    source: str, settings: Settings, tiling: Tiling, limit: int, archive: Path
) -> Job[None]:
    """Write at most `limit` random tiles of a slide into a zip of JPEGs. Raises SlideError."""
    with open_slide(source) as slide:
        yield Progress("Finding the tissue")
        mpp = choose_pixel_size(slide, settings.mpp, override=settings.override_mpp).mpp
        check_gradable(slide, tiling, mpp)
        tissue = find_tissue(slide, mpp, sensitivity=tiling.sensitivity)
        tiles = lay_tiles(slide, tissue, tiling, mpp)
        chosen = np.random.default_rng(0).permutation(len(tiles))[:limit]
        tiles = tiles[np.sort(chosen)]
        with (
            atomic(archive) as draft,
            zipfile.ZipFile(draft, "w") as stored,
            closing(read_tiles(slide, tiles, tiling, batch_size=32)) as batches,
        ):
            for batch in batches:
                for pixels in batch.pixels[~batch.lost]:
                    jpeg = simplejpeg.encode_jpeg(pixels, _JPEG_QUALITY)
                    stored.writestr(f"{len(stored.filelist)}.jpg", jpeg)
                yield Progress("Tile", int(batch.indices[-1]) + 1, len(tiles))
            check_lost(slide.name, len(tiles) - len(stored.filelist), len(tiles))


class Pool:
    """The tiles in the archives that `store_tiles` wrote, indexed as one long sequence."""

    def __init__(self, archives: Sequence[Path]) -> None:
        self._archives = archives
        self._starts = np.cumsum([0, *map(_count, archives)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self, numbers: np.ndarray) -> np.ndarray:
        return np.stack([self._tile(number) for number in numbers])

    def _tile(self, number: int) -> np.ndarray:
        slide = int(np.searchsorted(self._starts, number, side="right")) - 1
        with zipfile.ZipFile(self._archives[slide]) as stored:
            return simplejpeg.decode_jpeg(stored.read(f"{number - self._starts[slide]}.jpg"))


def _count(archive: Path) -> int:
    with zipfile.ZipFile(archive) as stored:
        return len(stored.filelist)
