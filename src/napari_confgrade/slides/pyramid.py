"""A slide as lazy zarr arrays, one for each level, for a viewer."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest
from zarr.storage import MemoryStore, WrapperStore

from napari_confgrade.errors import SlideError
from napari_confgrade.slides.chunks import SHOWN, THREADS, Box, Pixels, join
from napari_confgrade.slides.prefetch import PREFETCHER
from napari_confgrade.slides.slide import Slide

_CHUNK_PX = 256  # napari uploads whole chunks, so larger ones make each pan slower
_AHEAD_PX = 512
_DECODERS = ThreadPoolExecutor(THREADS, "confgrade-view")


def as_zarr(slide: Slide) -> list[zarr.Array]:
    """A lazy (height, width, 3) sRGB array for each level. Unreadable chunks are striped."""
    return [_as_array(slide, level) for level in range(len(slide.levels))]


def warm(slide: Slide, side: int = 0) -> None:
    """Decode and cache the coarsest level, and every level of at most `side` px a side.

    napari then shows them at once. Call it off the GUI thread.
    """
    for number, level in enumerate(slide.levels):
        if level is slide.levels[-1] or max(level.width, level.height) <= side:
            _as_array(slide, number)[:, :, :]


def _as_array(slide: Slide, level: int) -> zarr.Array:
    about = slide.levels[level]
    width, height = map(_chunk_side, about.tile)
    header = MemoryStore()
    zarr.create_array(
        header,
        shape=(about.height, about.width, 3),
        chunks=(height, width, 3),
        dtype="uint8",
        compressors=None,
    )
    return _LevelArray.open(_LevelStore(header.with_read_only(True), slide, level))


def _chunk_side(tile: int) -> int:
    """The side of a viewer's chunk: near _CHUNK_PX, and a whole number of tiles if they fit."""
    return tile * max(round(_CHUNK_PX / tile), 1) if tile < 2 * _CHUNK_PX else _CHUNK_PX


class _LevelArray(zarr.Array):
    """A zarr array with a shortcut for reading a rectangle, which makes panning a tenth faster."""

    def __getitem__(self, selection: Any) -> Any:
        spans = selection if isinstance(selection, tuple) else ()
        if len(spans) == 3 and all(isinstance(span, slice) for span in spans):
            rows, columns, colours = (range(n)[s] for n, s in zip(self.shape, spans, strict=True))
            if rows and columns and rows.step == columns.step == 1 and colours == range(3):
                assert isinstance(self.store, _LevelStore)
                return self.store.read(Box(columns.start, rows.start, len(columns), len(rows)))
        return super().__getitem__(selection)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self[:, :, :], dtype)


class _LevelStore(WrapperStore):
    """A zarr store of one pyramid level, whose chunks are decoded from the slide on demand."""

    def __init__(self, header: MemoryStore, slide: Slide, level: int) -> None:
        super().__init__(header)
        self._slide, self._level = slide, level
        self._width, self._height = map(_chunk_side, slide.levels[level].tile)

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        if not key.startswith("c/"):
            return await super().get(key, prototype, byte_range)
        row, column, _ = map(int, key.split("/")[1:])
        cell = Box(column * self._width, row * self._height, self._width, self._height)
        self._prefetch_around(cell)
        pixels = await asyncio.get_running_loop().run_in_executor(_DECODERS, self._chunk, cell)
        return prototype.buffer.from_array_like(pixels.reshape(-1))

    def read(self, box: Box) -> Pixels:
        cells = box.cells(self._width, self._height)
        PREFETCHER.asked()
        each = map if all(map(self._is_decoded, cells)) else _DECODERS.map
        pixels = join(box, zip(cells, each(self._chunk, cells), strict=True))
        self._prefetch_around(box)
        return pixels

    def _prefetch_around(self, box: Box) -> None:
        near = box.grown(_AHEAD_PX).overlap(self._slide.levels[self._level].box)
        cells = near.cells(self._width, self._height)
        PREFETCHER.asked(then=[partial(self._decode, c) for c in cells if not self._is_decoded(c)])

    def _is_decoded(self, cell: Box) -> bool:
        return SHOWN.holds(self._slide, (self._level, cell))

    def _decode(self, cell: Box) -> Pixels:
        read = partial(self._slide.read, self._level, *cell, icc=True)
        return SHOWN.get(self._slide, (self._level, cell), read)

    def _chunk(self, cell: Box) -> Pixels:
        try:
            return self._decode(cell)
        except SlideError:
            stripes = np.add.outer(np.arange(cell.height), np.arange(cell.width)) // 16 % 2
            return np.array([[90, 90, 90], [230, 160, 0]], np.uint8)[stripes]
