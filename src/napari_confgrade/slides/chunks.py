"""Rectangles of pixels, and the joining, caching and threaded reading of an image's chunks."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

T = TypeVar("T")
R = TypeVar("R")
Pixels = NDArray[Any]

THREADS = min(max(os.cpu_count() or 1, 2), 16)


class Box(NamedTuple):
    """A rectangle of whole pixels."""

    x: int
    y: int
    width: int
    height: int

    def overlap(self, other: "Box") -> "Box":
        x, y = max(self.x, other.x), max(self.y, other.y)
        right = min(self.x + self.width, other.x + other.width)
        bottom = min(self.y + self.height, other.y + other.height)
        return Box(x, y, max(right - x, 0), max(bottom - y, 0))

    def grown(self, by: int) -> "Box":
        return Box(self.x - by, self.y - by, self.width + 2 * by, self.height + 2 * by)

    def slices(self, within: "Box | None" = None) -> tuple[slice, slice]:
        """The rows and columns of this box, in the whole image or in an array of `within`."""
        x, y = (self.x - within.x, self.y - within.y) if within else (self.x, self.y)
        return slice(y, y + self.height), slice(x, x + self.width)

    def cells(self, width: int, height: int) -> list["Box"]:
        """The width × height cells that this box touches, row by row, in a grid from (0, 0)."""
        return [
            Box(x, y, width, height)
            for y in range(self.y - self.y % height, self.y + self.height, height)
            for x in range(self.x - self.x % width, self.x + self.width, width)
        ]


def join(box: Box, chunks: Iterable[tuple[Box, Pixels]]) -> Pixels:
    """Assemble the pixels of `box` from the (position, pixels) chunks that cover it.

    Where only some chunks have an alpha channel, the others are opaque.
    """
    chunks = list(chunks)
    depths = {pixels.shape[2] for _, pixels in chunks}
    joined = np.empty((box.height, box.width, max(depths)), chunks[0][1].dtype)
    if len(depths) > 1:
        joined[..., -1] = 255
    for cell, pixels in chunks:
        part = box.overlap(cell)
        joined[*part.slices(box), : pixels.shape[2]] = pixels[part.slices(cell)]
    return joined


class ChunkCache:
    """A thread-safe LRU cache of decoded chunks, of `capacity` bytes. Failures are not cached."""

    def __init__(self, capacity: int) -> None:
        self._chunks: LRUCache[tuple[Hashable, Hashable], Pixels] = LRUCache(
            capacity, getsizeof=lambda pixels: pixels.nbytes
        )
        self._condition = threading.Condition()
        once = cached(
            self._chunks, key=lambda owner, key, _: (owner, key), condition=self._condition
        )
        self._get = once(lambda owner, key, make: make())

    def get(self, owner: Hashable, key: Hashable, make: Callable[[], Pixels]) -> Pixels:
        """The cached chunk, or else `make()`, which runs once however many threads ask."""
        return self._get(owner, key, make)

    def holds(self, owner: Hashable, key: Hashable) -> bool:
        with self._condition:
            return (owner, key) in self._chunks

    def forget(self, owner: Hashable) -> None:
        with self._condition:
            for key in [key for key in self._chunks if key[0] is owner]:
                del self._chunks[key]


# Two caches, so that grading, which streams through a slide, never evicts what is on screen.
DECODED = ChunkCache(160 << 20)
SHOWN = ChunkCache(256 << 20)


def read_ahead(read: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
    """Map `read` over `items` in threads, in order, staying only a few items ahead."""
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(THREADS, "confgrade-read")
    try:
        for item in items:
            pending.append(pool.submit(read, item))
            if len(pending) > 2 * THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
