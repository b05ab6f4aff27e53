"""Which readings count. Chance picks each slide, and the count waits until that one is read.

A reader who could choose, or pass over, slides could earn a certificate on the easy ones.
"""

import heapq
from collections import deque
from collections.abc import Sequence
from datetime import datetime

from napari_confgrade.adaptation.readings import NEVER, GradedSlide
from napari_confgrade.records import digest


def lot(fingerprint: str, seed: str) -> float:
    """From 0 to 1, and the same on every machine."""
    return int(digest(seed, fingerprint)[:12], 16) / 16**12


def draw(slides: Sequence[GradedSlide], seed: str) -> tuple[list[GradedSlide], GradedSlide | None]:
    """The slides that were read when their turn came, one a patient, and the one that is due.

    The past is played again, so that slides which join later do not move earlier draws.
    """
    arriving = deque(sorted(slides, key=lambda slide: slide.graded_at))
    waiting: list[tuple[float, int, GradedSlide]] = []
    counted: list[GradedSlide] = []
    patients: set[str] = set()
    due = None
    for now in sorted({NEVER, *(_read_at(slide) for slide in slides if slide.reading)}):
        while arriving and arriving[0].graded_at <= now:
            slide = arriving.popleft()
            heapq.heappush(waiting, (lot(slide.fingerprint, seed), len(arriving), slide))
        while due or waiting:
            due = due or heapq.heappop(waiting)[-1]
            if due.patient not in patients:
                if not due.reading or _read_at(due) > now:
                    break
                counted.append(due)
                patients.add(due.patient)
            due = None
    return counted, due


def _read_at(slide: GradedSlide) -> datetime:
    if not (slide.reading and slide.reading.time):
        return NEVER
    end_of_second = slide.reading.time.replace(microsecond=999_999)  # the log has whole seconds
    return max(end_of_second, slide.graded_at)
