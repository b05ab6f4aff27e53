"""The cache of bags on disk."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from napari_confgrade.bags.bag import Bag
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.files import atomic, cache_folder
from napari_confgrade.progress import Job, Notice
from napari_confgrade.results.arrays import unpack
from napari_confgrade.slides.tiling import Tiles

MAX_CACHE_BYTES = 50 * 2**30
# For each cache folder, the bytes that this process may still write before it prunes again.
_allowance: dict[Path, int] = {}


def load_bag(key: str) -> Bag | None:
    """The bag cached under `key`: complete, or else partly encoded. None if absent or damaged."""
    whole, part = _paths(key)
    try:
        path = whole if whole.exists() else part
        stored = unpack(path.read_bytes())
        bag = Bag(
            stored["vectors"],
            Tiles(stored["xy"], float(stored["size"]), stored["tissue"]),
            blurred=int(stored["blurred"]),
            excluded_mm2=float(stored["excluded_mm2"]),
            screened=stored.get("screened"),
        )
    except (OSError, ValueError, KeyError):
        return None
    with suppress(OSError):
        os.utime(path)  # pruning drops the least recently used first
    return bag


def save_bag(key: str, bag: Bag) -> None:
    """Cache a bag, unless it has unreadable tiles. Raises ConfgradeError if writing fails."""
    if bag.lost or bag.tiles is None:
        return
    counts: dict[str, Any] = {"blurred": bag.blurred, "excluded_mm2": bag.excluded_mm2}
    if bag.screened is not None:
        counts["screened"] = bag.screened
    folder, (whole, part) = _folder(), _paths(key)
    with atomic(whole if bag.screened is None else part) as draft, draft.open("wb") as file:
        # Straight to the file, as a resection's vectors are too large to hold twice.
        np.savez(file, vectors=bag.vectors, **vars(bag.tiles), **counts)
        written = file.tell()
    if bag.screened is None:
        with suppress(OSError):
            part.unlink()
    _allowance[folder] = _allowance.get(folder, 0) - written
    if _allowance[folder] < 0:
        _allowance[folder] = MAX_CACHE_BYTES // 100
        prune_cache(MAX_CACHE_BYTES - _allowance[folder])


def keep_bag(key: str, bag: Bag) -> Job[None]:
    """Cache a bag as `save_bag` does, but yield a warning if that fails, and do not raise."""
    try:
        save_bag(key, bag)
    except ConfgradeError:
        yield Notice(
            "The cache cannot be written, so slides will be encoded again each time: free some "
            "space, or set CONFGRADE_CACHE to another folder.",
            code="cache_unwritable",
        )


def prune_cache(limit: int) -> None:
    """Delete the least recently used bags until the rest fit in `limit` bytes."""
    with suppress(OSError):  # another run may be pruning too
        entries = [(path.stat(), path) for path in _folder().iterdir()]  # abandoned drafts too
        for stat, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            limit -= stat.st_size
            if limit < 0:
                path.unlink()


def _paths(key: str) -> tuple[Path, Path]:
    """The files of a whole bag and of a partial one, which must never replace it."""
    return _folder() / f"{key}.npz", _folder() / f"{key}.part.npz"


def _folder() -> Path:
    return cache_folder() / "vectors"
