"""LazySlide's side of grading.py, which runs it with the peers' Python.

It finds its best documented settings on a trial slide, one setting at a time, and then answers each
line of its input with the tiles a second on the slide that the line names.
"""

import json
import sys
import time
from functools import cache, partial

import lazyslide
import torch
from lazyslide_models import TimmModel
from wsidata import open_wsi


@cache
def load(encoder: str, *, compiled: bool) -> dict:
    """Compiling changes a model in place, and it then fails to give its transform."""
    model = TimmModel(encoder)
    return {"model": model, "transform": model.get_transform()}


def extract(encoder: str, device: str, slide: str, settings: dict) -> float:
    network = load(encoder, compiled=settings.get("compile", False))
    started = time.perf_counter()
    wsi = open_wsi(slide)
    lazyslide.pp.find_tissues(wsi)
    lazyslide.pp.tile_tissues(wsi, 224, mpp=1.0)
    vectors = lazyslide.tl.feature_extraction(
        wsi, device=device, pbar=False, return_features=True, **network, **settings
    )
    return len(vectors) / (time.perf_counter() - started)


def main(encoder: str, device: str, precision: str, trial: str) -> None:
    answer = partial(print, file=sys.stdout, flush=True)
    sys.stdout = sys.stderr  # what the libraries print is no answer
    rate = partial(extract, encoder, device)
    half = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision)
    changes = [{"amp": True, "autocast_dtype": half}] if half else []
    changes += [{"batch_size": size} for size in ((4, 8) if device == "cpu" else (128, 256))]
    changes += [{"num_workers": min(torch.get_num_threads(), 8)}, {"compile": True}]
    best, record = {}, 0.0
    for change in {}, *changes:
        # The better of two runs, as the first may compile.
        if (found := max(rate(trial, best | change) for _ in range(2))) > record:
            best, record = best | change, found
    answer(json.dumps({"version": lazyslide.__version__, "best": str(best)}))
    for line in sys.stdin:
        which, slide = json.loads(line)
        answer(rate(slide, best if which == "best" else {}))


if __name__ == "__main__":
    main(*sys.argv[1:])
