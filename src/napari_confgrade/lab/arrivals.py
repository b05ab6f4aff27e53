"""Slides that a scanner writes into a folder while it is being read."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from napari_confgrade.cohorts.sources import Source, find_sources
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.slides.fingerprint import fingerprint_if_there
from napari_confgrade.slides.opening import open_slide

PATIENCE_SECONDS = 120  # after which a file that rests but does not open is taken as damaged


@dataclass
class Arrivals:
    """A file is complete once it has rested between two looks, and can be read."""

    folders: list[Path]
    features: Path | None
    _resting: dict[str, tuple[str, float]] = field(default_factory=dict)
    _taken: dict[str, str] = field(default_factory=dict)

    def look(self, listed: Collection[str], failed: Collection[str]) -> list[Source]:
        """The complete slides whose paths are not `listed`, or that have changed since they came.

        Those that `failed` may have been caught half written when the folder was opened.
        """
        try:
            sources = find_sources(self.folders, self.features)[0]
        except ConfgradeError:  # emptied, or on a drive that has gone for now
            return []
        complete = []
        for source in sources:
            path = source.path
            if path in listed and path not in failed and path not in self._taken:
                continue
            if not (now := fingerprint_if_there(path)) or self._taken.get(path) == now:
                continue
            before, since = self._resting.get(path, ("", 0))
            if now != before:
                self._resting[path] = now, time.monotonic()
            elif _is_whole(source) or time.monotonic() - since > PATIENCE_SECONDS:
                self._taken[path] = now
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
