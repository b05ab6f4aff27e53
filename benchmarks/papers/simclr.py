"""One short SimCLR run, and what it does to grading: python -m benchmarks.papers.simclr WORK

Three fifths of the patients pretrain the encoder and train the head. The others are only scored.
"""

import sys
from pathlib import Path

import napari_confgrade as cg
from benchmarks.papers import colorectal
from benchmarks.papers.comparing import compare, once

START = "resnet18.a1_in1k"
# At 2 µm/px a field is 112 px: one whole tile for grading, and for cropping 75 px views from.
PRETRAIN = {"tile_mpp": 2, "tile_px": 75, "batch": 64, "warm_up": 2, "epochs": 20}
TRAIN = {"tile_mpp": 2, "tile_px": 112, "pooling": "mean", "views": 1, "folds": 3, "seeds": 1}


def main(work: Path) -> None:
    cases = colorectal.cases()
    seen = colorectal.folds(cases) < 3
    folder = colorectal.SLIDES
    slides = [folder / f"{name}.tif" for name in cases.slide[seen]]
    once(cg.pretrain, slides, out=work / "encoder", encoder=START, **PRETRAIN)
    for name, encoder in {"imagenet": START, "simclr": work / "encoder"}.items():
        model = work / name
        once(cg.train, cases[seen], slides=folder, out=model, encoder=encoder, **TRAIN)
        once(cg.evaluate, model, cases[~seen], slides=folder, out=work / f"{name}.holdout")
        once(cg.evaluate, model, colorectal.EXTERNAL, out=work / f"{name}.external")
    compare(work / "imagenet", work / "simclr")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
