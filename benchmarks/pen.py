"""How much ink and clean tissue the mask leaves out: python -m benchmarks.pen DATA

Clean tissue is what is stained, at least 225 µm across, and over 125 µm from the ink's mask.
The other colours are the real green strokes, recoloured.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.tissue import Tissue, find_tissue

PEN_MPP = 25
GLASS = 243
DYES = {"violet": (0.45, 1, 0.25), "purple": (0.6, 1, 0.42), "red": (0.1, 1, 0.9)}  # densities
UNMARKED = {
    "colorectal/slides/*": 1.0,
    "colorectal-external/images/*": 0.62,
    "colorectal-tissues/images/*": 1.0,
    "slides/1065626.svs": 0.5026,
    "slides/CMU-1-Small-Region.svs": 0.499,
    "slides/camelyon_jpeg.dcm": 29,
}


def tissue_of(path: Path, mpp: float) -> Tissue:
    with open_slide(path) as slide:
        return find_tissue(slide, mpp)


def print_pen(title: str, path: Path, inked: np.ndarray) -> None:
    left_out = ~tissue_of(path, PEN_MPP).mask
    stained = np.ptp(np.asarray(Image.open(path)), axis=2) > 20
    clean = ndimage.binary_opening(stained, np.ones((9, 9))) & ~ndimage.maximum_filter(inked, 11)
    lost = f"{left_out[clean].mean():.1%}" if clean.any() else "there is none"
    print(f"| {title} | {left_out[inked].mean():.1%} | {lost} |")


def recoloured(path: Path, inked: np.ndarray, dye: tuple[float, ...]) -> Image.Image:
    pixels, strokes = np.array(Image.open(path)), ndimage.maximum_filter(inked, 5)
    transmitted = pixels[strokes][:, :1].clip(8, GLASS) / GLASS
    pixels[strokes] = GLASS * transmitted ** np.array(dye)
    return Image.fromarray(pixels)


def main(data: Path) -> None:
    print("| Pen | Ink left out | Clean tissue left out |\n| --- | --- | --- |")
    masks = {}
    for colour in "red", "green", "black":
        masks[colour] = np.asarray(Image.open(data / f"pen/pen_{colour}_mask.png")) > 0
        print_pen(colour, data / f"pen/pen_{colour}.png", masks[colour])
    with tempfile.TemporaryDirectory() as folder:
        for colour, dye in DYES.items():
            path = Path(folder, f"{colour}.png")
            recoloured(data / "pen/pen_green.png", masks["green"], dye).save(path)
            print_pen(f"green, recoloured {colour}", path, masks["green"])

    print("\n| No pen | Files | Reported as left out |\n| --- | --- | --- |")
    for pattern, mpp in UNMARKED.items():
        found = [tissue_of(path, mpp) for path in data.glob(pattern)]
        excluded = sum(tissue.excluded_mm2 for tissue in found)
        kept = sum(tissue.area_mm2 for tissue in found)
        print(f"| {pattern} | {len(found)} | {excluded / (excluded + kept):.2%} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
