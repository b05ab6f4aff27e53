from functools import cache

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

from napari_confgrade.slides.tiling import Tiling, lay_tiles
from napari_confgrade.slides.tissue import find_tissue
from tests.slides import files
from tests.slides.steps import read_all, refusal, tiles_of

SECTION = files.section()
SECTION_MM2 = 6 * 0.224**2
PENS = {
    "green": (30, 130, 80),
    "navy": (30, 50, 170),
    "blue": (20, 20, 200),
    "red": (210, 35, 55),
    "orange": (240, 120, 30),
    "violet": (120, 40, 170),
    "purple": (110, 60, 140),
    "black": (35, 35, 45),
    "pure black": (0, 0, 0),
    "coverslip edge": (160, 160, 160),
}


@pytest.fixture
def slide_of(tmp_path, opened):
    return lambda pixels, **options: opened(files.write_tiff(tmp_path / "a.tif", pixels, **options))


@pytest.mark.parametrize(
    "colours",
    [
        (files.EOSIN, files.HAEMATOXYLIN),
        ((234, 226, 236), (215, 205, 230)),
        ((232, 233, 240), (195, 200, 225)),
        ((70, 70, 220), (20, 20, 130)),
        ((90, 150, 210), (30, 40, 110)),
        ((210, 35, 55), (225, 90, 110)),
        ((230, 110, 170),) * 2,
    ],
    ids=["usual", "faded", "counterstain", "dark blue", "trichrome", "blood", "colloid"],
)
def test_pale_and_strongly_blue_stain_are_tissue(slide_of, colours):
    tissue = find_tissue(slide_of(files.section(colours=colours)), 1)
    assert tissue.area_mm2 == pytest.approx(SECTION_MM2, rel=0.03)
    assert tissue.excluded_mm2 == 0


@pytest.mark.parametrize("lamp", [(0.8, 0.8, 0.8), (1, 0.96, 0.86), (0.94, 0.92, 0.93)])
@pytest.mark.parametrize("padding", [0, 900])
def test_tissue_is_judged_against_the_slides_own_glass(slide_of, lamp, padding):
    pixels = (SECTION * lamp).astype(np.uint8)
    pixels = np.pad(pixels, [(0, 0), (0, padding), (0, 0)], constant_values=255)
    assert tiles_of(slide_of(pixels)).xy.tolist() == files.SECTION_TILES


@pytest.mark.parametrize("colours", [(files.EOSIN, files.HAEMATOXYLIN), [(232, 212, 228)] * 2])
def test_an_image_with_no_glass_keeps_all_its_tissue(slide_of, colours):
    assert find_tissue(slide_of(files.stain(600, 400, colours=colours)), 1).mask.all()


def test_sensitivity_finds_fainter_stain(slide_of):
    slide = slide_of(files.section(colours=[(240, 233, 241)] * 2))
    areas = [find_tissue(slide, 1, sensitivity=value).area_mm2 for value in (0, 0.5, 1)]
    assert areas == pytest.approx([0, 0, SECTION_MM2], rel=0.03)


@pytest.mark.parametrize("mpp", [0.5, 2])
def test_a_small_fragment_is_kept_and_a_speck_is_not(slide_of, mpp):
    pixels = files.glass(int(600 / mpp), int(400 / mpp))
    for corner, micrometres in (int(40 / mpp), 96), (int(304 / mpp), 24):
        side = int(micrometres / mpp)
        pixels[corner : corner + side, corner : corner + side] = files.stain(side, side, mpp=mpp)
    assert find_tissue(slide_of(pixels), mpp).area_mm2 == pytest.approx(0.096**2, rel=0.05)


@cache
def stroke(width):
    """How much of each pixel a blurred stroke around the tissue covers, and its mottle."""
    drawn = Image.new("L", SECTION.shape[1::-1])
    ImageDraw.Draw(drawn).rounded_rectangle((40, 40, 1080, 856), 150, outline=255, width=width)
    mottle = np.random.default_rng(0).normal(1, 0.05, (20, 25)).astype(np.float32)
    cover = np.asarray(drawn.filter(ImageFilter.GaussianBlur(5)), np.float32) / 255
    return cover, np.asarray(Image.fromarray(mottle).resize(drawn.size))


def marked(colour, width):
    """SECTION with a stroke of pen, which lets some light through."""
    cover, mottle = stroke(width)
    pixels, inked = SECTION.copy(), cover > 0
    light = 1 - cover[inked, None] * (1 - np.float32(colour) / 255)
    pixels[inked] = SECTION[inked] * light ** mottle[inked, None]
    return pixels


@pytest.mark.parametrize("width", [70, 150])
@pytest.mark.parametrize("colour", PENS.values(), ids=PENS)
def test_strokes_on_the_glass_change_no_tile_and_are_reported(slide_of, colour, width):
    slide = slide_of(marked(colour, width), compression="jpeg")
    tissue = find_tissue(slide, 1)
    assert tissue.area_mm2 == pytest.approx(SECTION_MM2, rel=0.06)
    assert tissue.excluded_mm2 > 3 * width / 1000 or colour == PENS["pure black"]  # as a fill is
    assert not (tissue.mask & tissue.excluded).any()
    assert lay_tiles(slide, tissue, Tiling(), 1).xy.tolist() == files.SECTION_TILES


@pytest.mark.parametrize("pen", ["red", "violet"])
def test_a_stroke_is_followed_from_the_glass_over_the_tissue(slide_of, pen):
    pixels = files.glass(1600, 1200)
    pixels[200:1000, 600:] = files.stain(1000, 800, mpp=2)
    pixels[560:640, 50:1200] = pixels[560:640, 50:1200] * (np.array(PENS[pen]) / 255)
    mask = find_tissue(slide_of(pixels), 2).mask
    assert mask[140:160, :300].mean() < 0.1
    assert mask[50:135, 150:].mean() > 0.98 and mask[165:250, 150:].mean() > 0.98


def test_packed_cells_that_look_even_from_afar_are_no_ink(slide_of):
    pixels = SECTION.copy()
    cells = np.add.outer(np.arange(448) // 4, np.arange(672) // 4) % 2
    pixels[224:672, 224:896] = np.uint8([(90, 20, 140), (150, 70, 200)])[cells]
    assert find_tissue(slide_of(pixels), 1).area_mm2 == pytest.approx(SECTION_MM2, rel=0.03)


def test_dense_dark_stain_with_no_glass_is_no_fluorescence(slide_of):
    pixels = files.stain(300, 300, colours=[(85, 28, 62), (50, 12, 45)])
    assert find_tissue(slide_of(pixels), 1).mask.all()


def test_ink_does_not_spread_into_blue_tissue_that_it_touches(slide_of):
    pixels = files.section(colours=[(70, 70, 220), (20, 20, 130)])
    pixels[100:224, 100:1000] = 30, 50, 170
    tissue = find_tissue(slide_of(pixels), 1)
    assert tissue.area_mm2 == pytest.approx(SECTION_MM2, rel=0.1)
    assert not tissue.mask[:28].any()


@pytest.mark.parametrize("alpha", [0, 255])
def test_unscanned_areas_are_no_tissue_whether_clear_or_black(slide_of, alpha):
    pixels = np.full((1400, 2000, 4), (0, 0, 0, alpha), np.uint8)
    pixels[:896, :1120] = np.dstack([SECTION, np.full((896, 1120), 255)])
    assert tiles_of(slide_of(pixels)).xy.tolist() == files.SECTION_TILES


@pytest.mark.parametrize(
    "pixels",
    [
        np.repeat(SECTION[..., 1:2], 3, axis=2),
        (~SECTION - 12) * np.uint8([0, 1, 0]),
        files.stain(600, 400, colours=[(5, 60, 10), (10, 20, 220)]),
    ],
    ids=["grey", "one dye", "dense"],
)
def test_grey_and_fluorescence_stored_as_rgb_are_refused(slide_of, pixels):
    assert refusal(find_tissue, slide_of(pixels), 1).status == "not_brightfield"


@pytest.mark.parametrize("colour", [files.GLASS, (255, 255, 255), (0, 0, 0), (200, 200, 200)])
def test_a_blank_slide_has_an_empty_mask_and_no_tiles(slide_of, colour):
    noise = np.random.default_rng(0).integers(-3, 4, (400, 600, 1))
    slide = slide_of((files.glass(600, 400, colour) + noise).clip(0, 255).astype(np.uint8))
    assert not find_tissue(slide, 1).mask.any()
    assert refusal(tiles_of, slide).status == "no_tissue"


def test_damage_in_the_overview_is_made_good_from_a_finer_level(tmp_path, opened):
    path = files.write_tiff(tmp_path / "a.tif", SECTION)
    slide = opened(files.damage_tile(path, 100, 100, level=1))
    assert tiles_of(slide).xy.tolist() == files.SECTION_TILES


def test_an_unread_part_of_the_glass_becomes_a_lost_tile(tmp_path, opened):
    path = files.write_tiff(tmp_path / "a.tif", SECTION, factors=[1], tile=64)
    slide = opened(files.damage_tile(path, 1000, 800))
    tiles = tiles_of(slide)
    lost = read_all(slide, tiles).lost
    assert tiles.xy[lost].tolist() == [[896, 672]]
    assert tiles.xy[~lost].tolist() == files.SECTION_TILES


def test_a_slide_with_nothing_readable_is_unreadable(tmp_path, opened):
    path = files.write_tiff(tmp_path / "a.tif", files.stain(200, 200), factors=[1])
    assert refusal(find_tissue, opened(files.damage_tile(path, 0, 0)), 1).status == "unreadable"


def test_a_huge_slide_gets_a_bounded_mask_and_too_many_tiles_are_refused(
    tmp_path, opened, monkeypatch
):
    monkeypatch.setattr("napari_confgrade.slides.tissue.MAX_MASK_PIXELS", 100_000)
    tile = files.stain(1024, 1024)
    path = files.write_repeated_tiff(tmp_path / "a.tif", tile, width=100_000, height=80_000)
    slide = opened(path)
    tissue = find_tissue(slide, 2)
    assert tissue.mask.size < 101_000
    assert tissue.area_mm2 == pytest.approx(200 * 160, rel=0.01)
    error = refusal(lay_tiles, slide, tissue, Tiling(), 2)
    assert error.status == "too_large"
    assert "250,000" in str(error)
