"""The demo's six synthetic slides, seeded so that the demo model gives every kind of flag."""

from pathlib import Path
from typing import Any

from napari_confgrade.demo.synthetic import write_slide
from napari_confgrade.files import cache_folder
from napari_confgrade.progress import Job, Progress

BIOPSY: dict[str, Any] = {"size_um": (8000, 5500), "fragments": 4, "mpp": 0.75}
CASES: dict[str, dict[str, Any]] = {
    "synthetic-1": {"severity": 3.6, "seed": 9001},
    "synthetic-2": {"severity": 1.98, "seed": 9002},
    "synthetic-3": {"severity": 0.3, "seed": 9003},
    "synthetic-4": {"severity": 2.5, "seed": 9004},
    "synthetic-5": {"severity": 1.5, "seed": 9005},
    "synthetic-6-ihc": {"severity": 1.5, "seed": 9006, "stain": "ihc"},
}


def _write_case(name: str, folder: Path) -> Path:
    path = folder / f"{name}.tif"
    if not path.exists():
        write_slide(path, **BIOPSY | CASES[name])
    return path


def draw_cases(folder: Path) -> Job[list[Path]]:
    """Write the demo's slides into a folder, unless they are there, and return their paths."""
    paths = []
    for done, name in enumerate(CASES):
        yield Progress("Drawing synthetic slides", done, len(CASES))
        paths.append(_write_case(name, folder))
    return paths


def sample_path() -> Path:
    """The path of the slide for napari's Open Sample menu. It is generated on first use."""
    return _write_case(next(iter(CASES)), cache_folder() / "samples")
