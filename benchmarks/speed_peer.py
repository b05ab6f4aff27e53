"""LazySlide's side of speed.py, which runs it with the peer's own Python."""

import json
import sys
import time
from itertools import product

import lazyslide
import torch
from lazyslide_models import TimmModel
from wsidata import open_wsi


def extract(slide: str, model: TimmModel, **settings: object) -> dict:
    started = time.perf_counter()
    wsi = open_wsi(slide)
    lazyslide.pp.find_tissues(wsi)
    lazyslide.pp.tile_tissues(wsi, 224, mpp=1.0)
    vectors = lazyslide.tl.feature_extraction(
        wsi, model, pbar=False, return_features=True, **settings
    )
    return {"tiles": len(vectors), "rate": len(vectors) / (time.perf_counter() - started)}


def main(encoder: str, device: str, precision: str, tiny: str, trial: str, slide: str) -> None:
    model = TimmModel(encoder)
    extract(tiny, model, device=device)
    half = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision)
    choices = [
        {"batch_size": batch, "num_workers": workers, "amp": bool(dtype), "autocast_dtype": dtype}
        for batch, workers, dtype in product(
            (8, 32), (0, min(torch.get_num_threads(), 8)), {None, half}
        )
    ]
    best = max(choices, key=lambda each: extract(trial, model, device=device, **each)["rate"])
    found = extract(slide, model, device=device, **best)
    print(json.dumps(found | {"settings": best, "version": lazyslide.__version__}, default=str))


if __name__ == "__main__":
    main(*sys.argv[1:])
