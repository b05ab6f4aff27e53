"""Whether to apply ICC profiles to tiles: python -m benchmarks.accuracy.colour_profile WORK

No labelled slide at hand has a profile. So the other hospital's images are written as a real
scanner would have recorded them, with its profile, and graded with and without applying it.
"""

import io
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from PIL import Image, ImageCms, ImageFilter
from scipy.spatial import KDTree

import napari_confgrade as cg
from benchmarks.accuracy.cohorts import DATA, print_table, read
from benchmarks.accuracy.figures import figures, row_of
from napari_confgrade.bags.slides import encode_slide
from napari_confgrade.progress import finish
from napari_confgrade.records import changed
from napari_confgrade.slides.opening import open_slide


def inverse_of(profile: bytes) -> ImageFilter.Color3DLUT:
    """From sRGB to the scanner's colours. A scanner's profile only leads the other way."""
    own = (np.indices((128,) * 3).reshape(3, -1).T * 255 / 127).round().astype(np.uint8)
    image, srgb = Image.fromarray(own.reshape(2048, -1, 3)), ImageCms.createProfile("sRGB")
    shown = np.asarray(ImageCms.profileToProfile(image, io.BytesIO(profile), srgb))
    wanted = np.indices((33,) * 3).reshape(3, -1).T[:, ::-1] * 255 / 32
    nearest = KDTree(shown.reshape(-1, 3)).query(wanted)[1]
    return ImageFilter.Color3DLUT(33, (own[nearest] / 255).ravel().tolist())


def main(work: Path) -> None:
    warnings.simplefilter("ignore")
    with tifffile.TiffFile(DATA / "slides" / "1065626.svs") as scanned:
        profile = scanned.pages.first.iccprofile
    to_scanner = inverse_of(profile)
    labels, folder = read("colorectal-external"), work / "profiled"
    folder.mkdir(parents=True, exist_ok=True)
    for slide in labels.slide:
        image = Image.open(DATA / "colorectal-external" / "images" / f"{slide}.jpg")
        pixels = np.asarray(image.filter(to_scanner))
        tifffile.imwrite(folder / f"{slide}.tif", pixels, iccprofile=profile)
    model, found = cg.load_model("colorectal"), {}
    for name, icc in ("Ignored", False), ("Applied", True):
        tiling = changed(model.info.tiling, icc=icc)
        started = time.perf_counter()
        rows = []
        for row in labels.itertuples():
            with open_slide(folder / f"{row.slide}.tif") as slide:
                bag = finish(encode_slide(slide, row.mpp, tiling, model.encoder))
            rows.append(row_of(model.result_of(bag, row.slide), row.grade))
        found[name] = figures(pd.DataFrame(rows)) | {"Seconds": time.perf_counter() - started}
    print_table(["Figure", *found], pd.DataFrame(found).itertuples())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
