"""A pan step beside an in-memory pyramid's and napari-wsi's, each in a new process."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.stand_ins import write_tissue
from napari_confgrade.api.reporting import as_text


def compare(python: Path, folder: Path, rounds: int) -> None:
    slide = write_tissue(folder / "panned.tif", 1600)
    readers = {"in memory": sys.executable, "ConfGrade": sys.executable, "napari-wsi": python}

    def tour(reader: str) -> list[float]:
        command = [readers[reader], "-m", "benchmarks.viewer.tour", reader, slide]
        answer = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        return json.loads(answer.splitlines()[-1])

    times = np.array([[tour(reader) for reader in readers] for _ in range(rounds)])
    ms, ratios = np.median(times, axis=0), np.median(times / times[:, :1], axis=0)
    print(
        as_text(
            {"A pan step": "first pass; second pass"}
            | {
                f"  {reader}": "; ".join(f"{ms[n, p]:.0f} ms ({ratios[n, p]:.2f}×)" for p in (0, 1))
                for n, reader in enumerate(readers)
            }
        )
    )
