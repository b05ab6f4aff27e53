"""Grading beside LazySlide and panning beside napari-wsi, on the same synthetic slides.

    python -m benchmarks.peers

The first run installs the peers from PyPI into an environment of their own, with this one's torch
and napari. Each side takes its turn in every round, and a figure is the median of the rounds.
"""

import argparse
import os
import subprocess
import tempfile
import venv
from importlib.metadata import version
from pathlib import Path

from benchmarks.peers import grading, panning

PEERS = "lazyslide", "napari-wsi", "openslide-python", "openslide-bin"


def install(folder: Path) -> Path:
    """The Python of the peers' environment."""
    python = folder.absolute() / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(folder, with_pip=True)
    torch = version("torch").partition("+")[0]
    shared = f"torch=={torch}", f"napari[pyqt6]=={version('napari')}"
    subprocess.run([python, "-m", "pip", "install", "--quiet", *PEERS, *shared], check=True)
    return python


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--environment", type=Path, default=Path("build/peers"))
    parser.add_argument("--encoders", nargs="*", default=["colorectal", "resnet50.a1_in1k"])
    parser.add_argument("--device")
    parser.add_argument("--tiles", type=int, default=600)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--best-only", action="store_true", help="leave out the peer's defaults")
    parser.add_argument("--panning-rounds", type=int, default=7, help="0 needs no display")
    options = parser.parse_args()
    python = install(options.environment)
    with tempfile.TemporaryDirectory() as folder:
        if options.panning_rounds:
            panning.compare(python, Path(folder), options.panning_rounds)
        for encoder in options.encoders:
            grading.compare(python, Path(folder), encoder, options)


if __name__ == "__main__":
    main()
