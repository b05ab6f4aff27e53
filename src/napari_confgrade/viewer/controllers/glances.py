"""A slide's thumbnail and tissue, which are found once: for the next slide, ahead of time."""

from contextlib import suppress
from weakref import WeakKeyDictionary

import numpy as np

from napari_confgrade.errors import SlideError
from napari_confgrade.progress import Job, Progress
from napari_confgrade.slides.slide import Slide
from napari_confgrade.slides.tissue import Tissue, find_tissue

THUMBNAIL_PX = 320
_USUAL_MPP = 0.5
Glance = tuple[np.ndarray | None, Tissue | None]
_KNOWN: WeakKeyDictionary[Slide, tuple[float | None, float, Glance]] = WeakKeyDictionary()


def known_glance(slide: Slide, mpp: float | None, sensitivity: float) -> Glance | None:
    known = _KNOWN.get(slide)
    return known[2] if known and known[:2] == (mpp, sensitivity) else None


def take_glance(slide: Slide, mpp: float | None, sensitivity: float) -> Job[Glance]:
    thumbnail = tissue = None
    with suppress(SlideError):
        thumbnail = slide.thumbnail(THUMBNAIL_PX)
    yield Progress("Finding the tissue")
    with suppress(SlideError):
        tissue = find_tissue(slide, mpp or _USUAL_MPP, sensitivity=sensitivity)
    _KNOWN[slide] = mpp, sensitivity, (thumbnail, tissue)
    return thumbnail, tissue
