import csv
from collections import defaultdict

import numpy as np
import pytest
from openslide import OpenSlide
from PIL import Image
from scipy import ndimage

from napari_confgrade.errors import SlideError
from napari_confgrade.slides.opening import looks_like_slide, open_slide
from napari_confgrade.slides.pyramid import as_zarr
from napari_confgrade.slides.scan import find_slides
from napari_confgrade.slides.slide import choose_pixel_size
from napari_confgrade.slides.tissue import find_tissue
from tests.slides.steps import difference, read_all, refusal, tiles_of, whole

CMU = "CMU-1-Small-Region"
OUTCOMES = {
    f"{CMU}.svs": "ok",
    "CMU-1-dicom": "ok",
    "CMU-1-dicom-ybr": "ok",
    f"{CMU}.ome.zarr": "ok",
    f"{CMU}.jpeg.tiff": "no_mpp",
    f"{CMU}.webp.tiff": "no_mpp",
    "1065626.svs": "ok",
    "OS-1-detail.ome.tif": "ok",
    "BRACS_1640_N_3_cropped.tiff": "no_mpp",
    "boxes.tiff": "no_mpp",
    "kidney-48-5.tif": "no_mpp",
    "bfconvert-jpeg.ome.tiff": "no_mpp",
    "qupath-cells.ome.tif": "no_tissue",
    "camelyon_jpeg.dcm": "too_coarse",
    "test3-TRITC 2 (560).ndpi": "not_brightfield",
    "Mirax2-Fluorescence-2.mrxs": "not_brightfield",
    "small.svs": "no_tissue",
    "unreadable.svs": "unreadable",
    "RGB-8bit.czi": "unreadable",
}


@pytest.mark.parametrize(("name", "expected"), OUTCOMES.items())
def test_each_scanner_file_is_shown_and_tiled_or_refused(real_data, name, expected):
    assert looks_like_slide(real_data / "slides" / name)
    try:
        with open_slide(real_data / "slides" / name) as slide:
            assert difference(as_zarr(slide)[-1][:], slide.thumbnail(max(slide.levels[-1].box))) < 1
            tiles = tiles_of(slide, choose_pixel_size(slide).mpp)
            batch = read_all(slide, tiles)
            assert not (batch.lost | batch.blurred).any()
        outcome = "ok"
    except SlideError as error:
        outcome = error.status
    assert outcome == expected


def test_the_scan_finds_each_scanner_file_once(real_data):
    scan = find_slides([real_data / "slides"])
    assert sorted(scan.slides.values()) == sorted(str(real_data / "slides" / n) for n in OUTCOMES)
    assert not scan.passed_over


def test_one_slide_has_the_same_tiles_in_all_its_formats(real_data, opened):
    original = opened(real_data / "slides" / f"{CMU}.svs")
    tiles = tiles_of(original)
    pixels = read_all(original, tiles).pixels
    for name, tolerance in {
        "CMU-1-dicom": 4,
        f"{CMU}.ome.zarr": 0,
        "CMU-1-dicom-ybr": 0,
        f"{CMU}.jpeg.tiff": 5,
        f"{CMU}.webp.tiff": 7,
    }.items():
        slide = opened(real_data / "slides" / name)
        assert tiles_of(slide, 0.499).xy.tolist() == tiles.xy.tolist(), name
        assert difference(read_all(slide, tiles).pixels, pixels) <= tolerance, name


@pytest.mark.parametrize(
    ("name", "x", "y"), [(f"{CMU}.svs", 900, 900), ("1065626.svs", 4700, 6200)]
)
def test_aperio_files_have_the_colours_that_openslide_gives(real_data, opened, name, x, y):
    with OpenSlide(real_data / "slides" / name) as other:
        expected = np.asarray(other.read_region((x, y), 0, (400, 400)))[..., :3]
    assert expected.std() > 10
    assert difference(opened(real_data / "slides" / name).read(0, x, y, 400, 400), expected) < 1


def test_missing_mirax_levels_do_not_break_later_reads(real_data, opened):
    slide = opened(real_data / "slides" / "Mirax2-Fluorescence-2.mrxs")
    assert slide.origin == (9153, 102664)
    refusal(slide.read, 0, 5000, 4000, 64, 64)
    assert slide.read(2, 1250, 1000, 64, 64).std() > 5


def test_every_colorectal_field_becomes_a_tile_and_no_glass_does(real_data):
    fields = defaultdict(set)
    with (real_data / "colorectal" / "fields.csv").open() as table:
        for row in csv.DictReader(table):
            fields[row["slide"]].add((int(row["x"]), int(row["y"])))
    found = 0
    for name, corners in fields.items():
        with open_slide(real_data / "colorectal" / "slides" / f"{name}.tif") as slide:
            tiles = set(map(tuple, tiles_of(slide).xy.tolist()))
        assert tiles <= corners, name
        found += len(tiles)
    assert found == sum(map(len, fields.values()))


@pytest.mark.parametrize(
    "name", ["slides/OS-1-detail.ome.tif", "colorectal-external/images/testA_41.jpg"]
)
def test_real_images_with_no_glass_keep_all_their_tissue(real_data, opened, name):
    slide = opened(real_data / name)
    assert find_tissue(slide, slide.mpp or 0.62).mask.mean() > 0.99


@pytest.mark.parametrize("colour", ["red", "green", "black"])
def test_real_pen_is_left_out_and_the_tissue_beside_it_is_not(real_data, opened, colour):
    slide = opened(real_data / "pen" / f"pen_{colour}.png")
    inked = np.asarray(Image.open(real_data / "pen" / f"pen_{colour}_mask.png")) > 0
    mask = find_tissue(slide, 25).mask
    stained = ndimage.binary_opening(np.ptp(whole(slide), axis=2) > 20, np.ones((9, 9)))
    clean = stained & ~ndimage.maximum_filter(inked, 11)
    assert mask[inked].sum() <= 0.1 * inked.sum()
    assert (~mask)[clean].sum() <= 0.02 * clean.sum()


def test_pale_bloody_and_lymphoid_tissue_is_no_ink(real_data, opened):
    assert find_tissue(opened(real_data / "slides" / "1065626.svs"), 0.5026).excluded_mm2 == 0
    nodes = find_tissue(opened(real_data / "slides" / "camelyon_jpeg.dcm"), 29)
    assert nodes.excluded_mm2 < 0.005 * nodes.area_mm2
    for path in sorted((real_data / "colorectal-tissues" / "images").iterdir())[::4]:
        with open_slide(path) as slide:
            assert find_tissue(slide, 1).excluded_mm2 == 0, path.name
