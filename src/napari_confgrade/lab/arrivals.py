"""Noticing slides that a scanner adds to a folder, or replaces, while its worklist is open."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from napari_confgrade.cohorts.sources import Source, find_sources
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.slides.fingerprint import fingerprint_if_there
from napari_confgrade.slides.opening import open_slide

PATIENCE_SECONDS = 120  # an unchanged file that still does not open is then taken as damaged


@dataclass
class Arrivals:
    """Polls folders for new and rewritten slides, and waits until each is completely written."""

    folders: list[Path]
    features: Path | None
    _began: float = field(default_factory=time.time)
    _first_stat: dict[str, tuple[int, float]] = field(default_factory=dict)  # size and mtime
    _last_seen: dict[str, tuple[str, float]] = field(default_factory=dict)  # fingerprint, since
    _reported: dict[str, str] = field(default_factory=dict)  # the fingerprint last returned

    def look(self, listed: Collection[str], failed: Collection[str]) -> list[Source]:
        """Poll once. Returns the new or rewritten slides that have stopped changing and open.

        A `listed` path costs one `stat` until it is rewritten. One that `failed` is treated as new,
        since it may have been read while half written. Each version of a file is returned once.
        """
        try:
            sources = find_sources(self.folders, self.features)[0]
        except ConfgradeError:  # emptied, or on a drive that has gone for now
            return []
        complete = []
        for source in sources:
            path = source.path
            is_settled = path in listed and path not in failed and path not in self._last_seen
            if is_settled and not self._was_rewritten(path):
                continue
            now = fingerprint_if_there(path)
            if not now or self._reported.get(path) == now:
                continue
            before, since = self._last_seen.get(path, ("", 0))
            if now != before:
                self._last_seen[path] = now, time.monotonic()
            elif _is_whole(source) or time.monotonic() - since > PATIENCE_SECONDS:
                self._reported[path] = now
                complete.append(source)
        return complete

    def _was_rewritten(self, path: str) -> bool:
        try:
            stat = Path(path).stat()
        except OSError:  # removed since the scan
            return False
        now = stat.st_size, stat.st_mtime
        return self._first_stat.setdefault(path, now) != now or stat.st_mtime > self._began


def _is_whole(source: Source) -> bool:
    try:
        if source.slide:
            with open_slide(source.slide) as slide:
                slide.thumbnail(64)
    except ConfgradeError:
        return False
    return True
