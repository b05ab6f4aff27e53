"""The open slide at a glance: its thumbnail, its tissue, and what has been looked at."""

from collections import defaultdict
from functools import partial

import numpy as np
from PIL import Image
from psygnal import Signal

from napari_confgrade.slides.slide import Slide
from napari_confgrade.slides.tissue import Tissue
from napari_confgrade.viewer.controllers.glances import Glance, known_glance, take_glance
from napari_confgrade.viewer.controllers.session import Session
from napari_confgrade.viewer.controllers.workers import EventLoop

CLOSE_POWER = 5
_CELLS = 160  # along the slide's longer side


class Survey:
    """A slide that cannot be surveyed just has no overview: grading it tells the cause."""

    changed = Signal()

    def __init__(self, session: Session, loop: EventLoop) -> None:
        self._session, self._worker = session, loop.worker(yields=True)
        self.thumbnail: np.ndarray | None = None
        self.tissue: Tissue | None = None
        self._subject: object = None
        self._tissue_shares = np.ones(1)
        self._seen: defaultdict[str, list[tuple[slice, slice]]] = defaultdict(list)
        for field in "slide", "settings", "model":
            session.events[field].connect(self._follow)

    @property
    def seen(self) -> np.ndarray:
        """Which cells of a grid over the slide have been on screen at CLOSE_POWER or more."""
        slide = self._session.slide
        assert slide
        seen = np.zeros(_grid(slide)[::-1], bool)
        for view in self._seen[slide.source]:
            seen[view] = True
        return seen

    @property
    def share_seen(self) -> float:
        """Of the tissue; of the whole slide where none was found."""
        seen = self.seen
        return float(np.average(seen, weights=np.broadcast_to(self._tissue_shares, seen.shape)))

    def look_at(self, left: float, top: float, right: float, bottom: float) -> None:
        """Count the cells whose middles lie in a rectangle of level-0 pixels as seen."""
        if not (slide := self._session.slide):
            return
        corners = np.array([[left, top], [right, bottom]]) / (slide.width, slide.height)
        across, down = np.rint(corners.clip(0, 1) * _grid(slide)).astype(int).T
        view = slice(*down), slice(*across)
        if not self.seen[view].all():
            self._seen[slide.source].append(view)

    def _follow(self) -> None:
        session, slide = self._session, self._session.slide
        subject = slide and (slide, session.mpp, session.sensitivity)
        if subject == self._subject:
            return
        self._subject = subject
        self._worker.cancel()
        known = slide and known_glance(slide, session.mpp, session.sensitivity)
        self._take(slide, known or (None, None))
        if slide and not known:
            job = take_glance(slide, session.mpp, session.sensitivity)
            self._worker.start(job, done=partial(self._take, slide), failed=lambda _: None)

    def _take(self, slide: Slide | None, found: Glance) -> None:
        self.thumbnail, self.tissue = found
        self._tissue_shares = np.ones(1)
        if slide and self.tissue and self.tissue.mask.any():
            mask = Image.fromarray(self.tissue.mask.astype(np.float32))
            self._tissue_shares = np.asarray(mask.resize(_grid(slide), Image.Resampling.BOX))
        self.changed.emit()


def _grid(slide: Slide) -> tuple[int, int]:
    cell = max(slide.width, slide.height) / _CELLS
    return max(round(slide.width / cell), 1), max(round(slide.height / cell), 1)
