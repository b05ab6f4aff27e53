"""The built-in recipe on the rest of the bowel wall: python -m benchmarks.accuracy.tissues WORK"""

import contextlib
import sys
import warnings
from collections import defaultdict
from pathlib import Path

import napari_confgrade as cg
from benchmarks.accuracy.cohorts import held_out, print_table


def main(work: Path) -> None:
    warnings.simplefilter("ignore")
    severe = defaultdict(list)
    for model, images in held_out(work, "built-in", ("colorectal-tissues",)):
        for row in images.itertuples():
            with contextlib.suppress(cg.SlideError):  # fat may show too little tissue
                grade = model.grade(row.file, mpp=row.mpp).grade
                severe[row.tissue].append(grade in ("high-grade", "carcinoma"))
    rows = ([name, len(each), sum(each)] for name, each in severe.items())
    print_table(["Tissue", "Images", "High-grade or carcinoma"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
