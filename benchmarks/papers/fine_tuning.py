"""One short fine-tuning run, beside a frozen one: python -m benchmarks.papers.fine_tuning WORK

Both are scored on the fifth of the patients that the recipe holds out, and on the external cohort.
"""

import sys
from pathlib import Path

import napari_confgrade as cg
from benchmarks.papers import colorectal
from benchmarks.papers.comparing import compare, once

TRAIN = {"recipe": "carneiro", "encoder": "resnet18.a1_in1k", "pooling": "mean", "tile_px": 96}
RUNS = {"frozen": {"frozen": True}, "fine-tuned": {"epochs": 15}}


def main(work: Path) -> None:
    labels = colorectal.single_fields(work / "fields")
    for name, options in RUNS.items():
        once(cg.train, labels, out=work / name, **TRAIN, **options)
        once(cg.evaluate, work / name, colorectal.EXTERNAL, out=work / f"{name}.external")
    compare(*(work / name for name in RUNS))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
