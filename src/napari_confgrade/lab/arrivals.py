"""Noticing slides that a scanner adds to a folder while its worklist is open."""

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
    """Polls folders for new slides. A file is ready once it stays unchanged and can be opened."""

    folders: list[Path]
    features: Path | None
    _last_seen: dict[str, tuple[str, float]] = field(default_factory=dict)
    _reported: dict[str, str] = field(default_factory=dict)

    def look(self, listed: Collection[str], failed: Collection[str]) -> list[Source]:
        """Poll once. Returns the ready slides that are not `listed`, or have changed since.

        Slides that `failed` are checked again, since they may have been read while half written.
        """
        try:
            sources = find_sources(self.folders, self.features)[0]
        except ConfgradeError:  # emptied, or on a drive that has gone for now
            return []
        complete = []
        for source in sources:
            path = source.path
            if path in listed and path not in failed and path not in self._reported:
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


def _is_whole(source: Source) -> bool:
    try:
        if source.slide:
            with open_slide(source.slide) as slide:
                slide.thumbnail(64)
    except ConfgradeError:
        return False
    return True
