"""What the viewer's benchmarks share."""

import gc
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

from napari_confgrade.demo.section import Section
from tests.slides.files import write_repeated_tiff


def repeated_slide(path: Path, width: int, height: int, mpp: float) -> Path:
    """One JPEG tile of synthetic tissue from edge to edge, which is decoded at every place."""
    section = Section(severity=3.6, seed=1, size_um=(1400, 1000), fragments=1)
    drawn = (section.draw(x, y, 256, mpp=0.5) for x in (1024, 1280) for y in (768, 1024))
    tile = min((each for each in drawn if each is not None), key=np.mean)
    return write_repeated_tiff(path, tile, width=width, height=height, mpp=mpp)


def seconds_until(action: Callable[[], object], done: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    while not done():
        QTest.qWait(2)
    QApplication.processEvents()
    return time.perf_counter() - start


def megabytes() -> float:
    gc.collect()
    return psutil.Process().memory_info().rss / 1e6
