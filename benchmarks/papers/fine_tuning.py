"""One short fine-tuning run, beside a frozen one: python -m benchmarks.papers.fine_tuning WORK

Both are scored on the fifth of the patients that the recipe holds out, and on the external cohort.
"""

import sys
from pathlib import Path

from benchmarks.papers import colorectal
from benchmarks.papers.comparing import compare, confgrade

TRAIN = "--recipe carneiro --encoder resnet18.a1_in1k --pooling mean --tile-px 96"
RUNS = {"frozen": "--frozen", "fine-tuned": "--epochs 15"}


def main(work: Path) -> None:
    labels = colorectal.single_fields(work / "fields")
    for name, options in RUNS.items():
        confgrade(work / name, "train", labels, *TRAIN.split(), *options.split())
        confgrade(
            work / f"{name}.external", "evaluate", colorectal.EXTERNAL, "--model", work / name
        )
    compare(*(work / name for name in RUNS))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
