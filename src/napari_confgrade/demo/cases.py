"""The demo's slides. Their seeds were picked so that the demo model shows each flag."""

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


def draw_case(name: str, folder: Path) -> Path:
    """The case's file in a folder, drawn unless it is there."""
    path = folder / f"{name}.tif"
    if not path.exists():
        write_slide(path, **BIOPSY | CASES[name])
    return path


def draw_cases(folder: Path) -> Job[list[Path]]:
    """Every case's file in a folder."""
    paths = []
    for done, name in enumerate(CASES):
        yield Progress("Drawing synthetic slides", done, len(CASES))
        paths.append(draw_case(name, folder))
    return paths


def sample_path() -> Path:
    return draw_case(next(iter(CASES)), cache_folder() / "samples")
