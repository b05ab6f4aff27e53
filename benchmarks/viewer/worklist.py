"""A worklist of 5,000 graded slides: opening it, and going through 200 of them.

    python -m benchmarks.viewer.worklist

The slides are links to one synthetic slide, and share its result.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import napari
import numpy as np
import psutil
from qtpy.QtTest import QTest

from benchmarks.viewer.common import megabytes, seconds_until
from benchmarks.viewer.tour import draw
from napari_confgrade import load_model
from napari_confgrade.demo.synthetic import write_slide
from napari_confgrade.results.store import ResultStore
from napari_confgrade.viewer.launch import arrange, hasten_layer_removal

SLIDES, CHANGES, WARMING = 5000, 200, 20


def graded_folder(folder: Path) -> Path:
    write_slide(folder / "slide.tif", severity=2.5, seed=1)
    model, store = load_model("demo"), ResultStore(folder / "results")
    result = model.grade(folder / "slide.tif")
    store.remember(model.folder.address)
    for number in range(SLIDES):
        link = folder / f"{number}.tif"
        link.hardlink_to(folder / "slide.tif")
        origin = result.provenance.model_copy(update={"slide": link.stem, "path": str(link)})
        store.put(replace(result, provenance=origin), "key")
    return store.folder


def main(scratch: Path) -> None:
    results = graded_folder(scratch)
    viewer = napari.Viewer()
    dock = arrange(viewer, worklist=True)
    hasten_layer_removal(viewer)
    worklist, decisions, session = dock.workspace.worklist, dock.workspace.decisions, dock.session
    listed = seconds_until(lambda: worklist.open([results]), lambda: worklist.rows)
    first = seconds_until(lambda: None, lambda: session.result)
    print(f"{len(worklist.rows):,} rows: {listed:.2f} s; the first slide {first:.2f} s later")
    times, process = [], psutil.Process()
    for change in range(WARMING + CHANGES + 1):
        QTest.qWait(300)  # a decision that comes sooner is refused
        times.append(seconds_until(decisions.agree, lambda: session.result and not draw(viewer)))
        if change in (WARMING, WARMING + CHANGES // 2, WARMING + CHANGES):
            print(f"After {change} slides: {megabytes():.0f} MB, {process.num_fds()} open files")
    print(f"From a decision to the next slide: median {np.median(times):.2f} s, ", end="")
    print(f"slowest {max(times):.2f} s")
    viewer.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        main(Path(folder))
