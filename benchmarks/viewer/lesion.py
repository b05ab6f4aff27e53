"""From Run to a real slide's first outline and its finished map, with no model loaded yet.

    python -m benchmarks.viewer.lesion SLIDE [SCREENSHOT]

It empties the cache's vectors first, so give it a CONFGRADE_CACHE of its own. With an earlier
release on PYTHONPATH, it times that.
"""

import os
import shutil
import sys
from pathlib import Path

import napari

from benchmarks.viewer.common import seconds_until
from napari_confgrade.viewer.launch import arrange


def main(slide: str, screenshot: str = "") -> None:
    shutil.rmtree(Path(os.environ["CONFGRADE_CACHE"], "vectors"), ignore_errors=True)
    viewer = napari.Viewer()
    dock = arrange(viewer, worklist=False)
    workspace = dock.workspace
    workspace.grading.use_model("colorectal")
    seconds_until(lambda: workspace.slides.open(Path(slide)), lambda: not workspace.busy)
    first = seconds_until(dock.run.click, lambda: "regions" in viewer.layers or not workspace.busy)
    if screenshot:
        dock.window().grab().save(screenshot)
    rest = seconds_until(lambda: None, lambda: not workspace.busy)
    print(f"First outline: {first:.1f} s after Run; finished map: {first + rest:.1f} s")
    viewer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
