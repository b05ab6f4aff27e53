"""One short SimCLR run, and what it does to grading: python -m benchmarks.papers.simclr WORK

Three fifths of the patients pretrain the encoder and train the head. The others are only scored.
"""

import sys
from pathlib import Path

from benchmarks.papers import colorectal
from benchmarks.papers.comparing import compare, confgrade

START = "resnet18.a1_in1k"
# At 2 µm/px a field is 112 px: one whole tile for grading, and for cropping 75 px views from.
PRETRAIN = "--tile-mpp 2 --tile-px 75 --batch 64 --warm-up 2 --epochs 20"
TRAIN = "--tile-mpp 2 --tile-px 112 --pooling mean --views 1 --folds 3 --seeds 1"


def main(work: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    cases = colorectal.cases()
    seen = colorectal.folds(cases) < 3
    cases[seen].to_csv(work / "seen.csv", index=False)
    cases[~seen].to_csv(work / "unseen.csv", index=False)
    slides = [colorectal.SLIDES / f"{name}.tif" for name in cases.slide[seen]]
    confgrade(work / "encoder", "pretrain", *slides, "--encoder", START, *PRETRAIN.split())
    where = "--slides", colorectal.SLIDES
    for name, encoder in {"imagenet": START, "simclr": work / "encoder"}.items():
        model = "--model", work / name
        options = "--encoder", encoder, *TRAIN.split()
        confgrade(work / name, "train", work / "seen.csv", *where, *options)
        confgrade(work / f"{name}.holdout", "evaluate", work / "unseen.csv", *where, *model)
        confgrade(work / f"{name}.external", "evaluate", colorectal.EXTERNAL, *model)
    compare(work / "imagenet", work / "simclr")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
