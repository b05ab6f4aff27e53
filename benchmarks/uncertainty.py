"""What the whole ensemble and its MC passes add to grading a 5,000-tile slide with ResNet-50.

python -m benchmarks.uncertainty [--encoded N]

The head reads all 5,000 tiles. The time to read and encode them is scaled up from a synthetic
slide of N tiles; --encoded 5000 measures all of it.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.stand_ins import write_model, write_tissue
from napari_confgrade.api.reporting import as_text
from napari_confgrade.bags.slides import encode_slide
from napari_confgrade.encoders.encoder import Encoder
from napari_confgrade.encoders.runtime import choose_runtime
from napari_confgrade.models.folder import open_model
from napari_confgrade.models.heads.attention import AttentionHead
from napari_confgrade.progress import finish
from napari_confgrade.slides.opening import open_slide

TILES = 5000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--encoded", type=int, default=200)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, os.environ["CONFGRADE_CACHE"] = Path(name), name
        model = open_model(write_model(folder / "cohort", "resnet50.a1_in1k"))
        info, runtime = model.info, choose_runtime()
        head = AttentionHead.join([model.arrays("head")], dropout=info.head.dropout)
        encoder = Encoder(info.encoder, runtime)
        encoder(np.zeros((runtime.tiles_at_once, 224, 224, 3), np.uint8))
        with open_slide(write_tissue(folder / "slide.tif", options.encoded)) as slide:
            started = time.perf_counter()
            bag = finish(encode_slide(slide, slide.mpp, info.tiling, encoder))
            encoding = (time.perf_counter() - started) * TILES / len(bag)

    vectors = np.resize(bag.vectors, (TILES, info.encoder.width))
    started = time.perf_counter()
    output = head.run(vectors, 50)
    ensemble = time.perf_counter() - started
    passes = output.outputs(np.arange(TILES), folds=info.head.folds).passes
    dropout = time.perf_counter() - started - ensemble
    print(
        as_text(
            {
                f"Reading and encoding {TILES:,} tiles": (
                    f"{encoding:.1f} s ({runtime}; from {len(bag):,} tiles)"
                ),
                f"The ensemble of {len(head)}": f"{ensemble:.2f} s",
                f"{passes.shape[1] * passes.shape[2]} MC passes": f"{dropout:.2f} s",
                "Together they add": f"{(ensemble + dropout) / encoding:.1%}",
            }
        )
    )


if __name__ == "__main__":
    main()
