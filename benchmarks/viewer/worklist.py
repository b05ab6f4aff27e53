"""A worklist of graded slides: opening it, and going through it.

    python -m benchmarks.viewer.worklist [--slides 5000] [--changes 200] [--bare]

The slides are links to one synthetic slide, and share its result. With `--bare`, napari is as it
is when `confgrade view` did not start it. The last line is the median for the next slide.
"""

import argparse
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

WARMING, READING_MS = 5, 1000


def graded_folder(folder: Path, slides: int) -> Path:
    write_slide(folder / "slide.tif", severity=2.5, seed=1)
    model, store = load_model("demo"), ResultStore(folder / "results")
    result = model.grade(folder / "slide.tif")
    store.set_last_model(model.folder.address)
    for number in range(slides):
        link = folder / f"{number}.tif"
        link.hardlink_to(folder / "slide.tif")
        origin = result.provenance.model_copy(update={"slide": link.stem, "path": str(link)})
        store.put(replace(result, provenance=origin), "key")
    return store.folder


def main(scratch: Path, slides: int, changes: int, *, bare: bool) -> None:
    results = graded_folder(scratch, slides)
    viewer = napari.Viewer()
    dock = arrange(viewer, worklist=True)
    if not bare:
        hasten_layer_removal(viewer)
    worklist, session = dock.workspace.worklist, dock.session
    listed = seconds_until(lambda: worklist.open([results]), lambda: worklist.rows)
    first = seconds_until(lambda: None, lambda: session.result)
    print(f"{len(worklist.rows):,} rows: {listed:.2f} s; the first slide {first:.2f} s later")
    seconds_until(lambda: None, lambda: not dock.workspace.busy)
    times, process = [], psutil.Process()
    for change in range(WARMING + changes + 1):
        QTest.qWait(READING_MS)
        shown = lambda: session.result and not draw(viewer)  # noqa: E731
        times.append(seconds_until(dock.workspace.decisions.agree, shown))
        if change in (WARMING, WARMING + changes):
            print(f"After {change} slides: {megabytes():.0f} MB, {process.num_fds()} open files")
    print(f"Seconds to the next slide with its maps: slowest {max(times):.2f}, median")
    print(f"{np.median(times[WARMING:]):.3f}")
    viewer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--slides", type=int, default=5000)
    parser.add_argument("--changes", type=int, default=200)
    parser.add_argument("--bare", action="store_true")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        main(Path(folder), **vars(parser.parse_args()))
