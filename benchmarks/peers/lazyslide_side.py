"""LazySlide's side of grading.py, which runs it with the peers' Python.

It finds its best documented settings on a trial slide, one setting at a time, and then answers each
line of its input with the tiles a second on the slide that the line names.
"""

import json
import sys
import time
from functools import cache, partial

import lazyslide
import timm
import torch
from lazyslide_models import TimmModel
from wsidata import open_wsi


@cache
def load(encoder: str, *, compiled: bool) -> dict:
    """Compiling changes a model in place, and it then fails to give its transform."""
    if encoder.startswith("vit"):  # random weights take as long, and tiles stay at 224 px
        model = timm.create_model(encoder, img_size=224, num_classes=0).eval()
        return {"model": model, "transform": TimmModel("resnet18.a1_in1k").get_transform()}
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
    halves = [torch.bfloat16] * (precision == "bf16") + [torch.float16] * (device != "cpu")
    changes = [{"amp": True, "autocast_dtype": half} for half in halves]
    changes += [{"batch_size": size} for size in ((4, 8) if device == "cpu" else (128, 256))]
    changes += [{"num_workers": min(torch.get_num_threads(), 8)}, {"compile": True}]

    def try_out(settings: dict) -> float:
        return max(rate(trial, settings) for _ in range(2))  # the first run may compile

    best, record, failed = {}, try_out({}), []
    for change in changes:
        try:
            found = try_out(best | change)
        except Exception as error:  # LazySlide 0.13 cannot store a ResNet's bf16 vectors
            failed.append(f"{change}: {error!r:.100}")
            continue
        if found > record:
            best, record = best | change, found
    answer(json.dumps({"version": lazyslide.__version__, "best": str(best), "failed": failed}))
    for line in sys.stdin:
        which, slide = json.loads(line)
        answer(rate(slide, best if which == "best" else {}))


if __name__ == "__main__":
    main(*sys.argv[1:])
