"""The memory that panning over a 100,000 × 80,000 px slide takes.

python -m benchmarks.viewer.huge_slide
"""

import tempfile
from pathlib import Path

from benchmarks.viewer.common import megabytes, repeated_slide
from benchmarks.viewer.tour import open_window, show, tour

if __name__ == "__main__":
    viewer = open_window()
    empty = megabytes()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        huge = repeated_slide(Path(scratch, "huge.tif"), 100_000, 80_000, 0.25)
        show(viewer, "ConfGrade", str(huge))
        tour(viewer, steps=100)
        print(f"After 100 steps: {megabytes() - empty:.0f} MB over an empty viewer")
        viewer.close()
