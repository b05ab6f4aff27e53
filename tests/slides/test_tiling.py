import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter
from pydantic import ValidationError

from napari_confgrade.slides.tiling import Tiles, Tiling, check_gradable, lay_tiles, read_tiles
from napari_confgrade.slides.tissue import Tissue
from tests.slides import files
from tests.slides.steps import difference, read_all, refusal, tiles_of

SECTION = files.section()


@pytest.mark.parametrize(
    ("mpp", "factors"), [(0.25, (1, 4)), (0.5, (1, 4)), (0.5, (1, 2)), (0.7, (1,)), (2, (1,))]
)
def test_one_tissue_gets_the_same_tiles_at_any_pixel_size(tmp_path, opened, mpp, factors):
    pixels = files.section(mpp=mpp)
    slide = opened(files.write_tiff(tmp_path / "a.tif", pixels, mpp=mpp, factors=factors))
    tiles = tiles_of(slide)
    assert tiles.size * mpp == pytest.approx(224)
    assert (tiles.xy * mpp).round().tolist() == files.SECTION_TILES
    batch = read_all(slide, tiles)
    assert batch.indices.tolist() == list(range(6))
    assert not batch.blurred.any()
    for (x, y), tile in zip(files.SECTION_TILES, batch.pixels, strict=True):
        assert difference(tile, SECTION[y : y + 224, x : x + 224]) < 8


def test_a_moved_grid_holds_the_same_tissue(tmp_path, opened):
    slide, mask = (
        opened(files.write_tiff(tmp_path / "a.tif", files.glass(448, 448))),
        np.zeros((56, 56), bool),
    )
    mask[:28, :42] = True
    tissue = Tissue(mask, 8, np.zeros_like(mask), np.zeros_like(mask), 0, 0)
    tiles = lay_tiles(slide, tissue, Tiling(min_tissue=0.1), 1, shift=(0.5, 0.25))
    assert tiles.xy.tolist() == [[-112, -56], [112, -56], [-112, 168], [112, 168]]
    assert tiles.shares.tolist() == [0.375, 0.75, 0.125, 0.25]


def test_the_share_of_tissue_is_exact_for_any_grid(tmp_path, opened):
    slide = opened(files.write_tiff(tmp_path / "a.tif", files.glass(210, 140)))

    @given(st.integers(0, 99), st.integers(16, 90), st.floats(0.05, 0.6))
    def check(seed, side, share):
        mask = np.random.default_rng(seed).random((20, 30)) < 0.6
        mask[:13, :13] = True
        none = np.zeros_like(mask)
        tiling = Tiling(size_px=side, min_tissue=share)
        tiles = lay_tiles(slide, Tissue(mask, 7, none, none, 0, 0), tiling, 1)
        fine = np.kron(mask, np.ones((7, 7)))
        assert tiles.xy.tolist() == [
            [x, y]
            for y in range(0, 140, side)
            for x in range(0, 210, side)
            if fine[y : y + side, x : x + side].sum() / side**2 > share - 1e-6
        ]

    check()


def test_border_tiles_are_padded_and_never_stretched(tmp_path, opened):
    pixels = files.stain(700, 448, mpp=0.5)
    slide = opened(files.write_tiff(tmp_path / "a.tif", pixels, mpp=0.5))
    border = read_all(slide, tiles_of(slide)).pixels[1]
    assert (border[:, :126] == files.shrink(pixels, 2)[:, 224:]).all()
    assert (border[:, 126:] == 255).all()


def test_fine_patterns_are_averaged_and_not_aliased(tmp_path, opened):
    pixels = files.glass(600, 600, (0, 0, 0))
    pixels[:, ::2] = 255
    slide = opened(files.write_tiff(tmp_path / "a.tif", pixels, factors=[1]))
    tile = read_all(slide, Tiles(np.zeros((1, 2)), 590.3)).pixels
    assert np.abs(tile[:, :, 1:-1] - 127.5).max() < 10


def test_a_tile_does_not_depend_on_its_neighbours_or_their_order(tmp_path, opened):
    slide = opened(files.write_tiff(tmp_path / "a.tif", SECTION, mpp=0.83))
    tiles = tiles_of(slide)
    backwards = read_all(slide, Tiles(tiles.xy[::-1], tiles.size))
    assert (backwards.pixels[::-1] == read_all(slide, tiles).pixels).all()


def test_a_lost_tile_is_marked_and_its_neighbours_are_read(tmp_path, opened):
    path = files.write_tiff(tmp_path / "a.tif", SECTION, tile=224, compression="jpeg")
    slide = opened(files.damage_tile(path, 448, 224))
    batch = read_all(slide, tiles_of(slide))
    assert batch.lost.tolist() == [False, True, False, False, False, False]
    assert difference(batch.pixels[2], SECTION[224:448, 672:896]) < 4


def test_blurred_tiles_are_marked_despite_noise(tmp_path, opened):
    soft = np.asarray(Image.fromarray(SECTION).filter(ImageFilter.GaussianBlur(4)))
    noise = np.random.default_rng(0).normal(0, 1.5, soft.shape)
    pixels = (np.vstack([SECTION[:448], soft[448:]]) + noise).clip(0, 255).astype(np.uint8)
    slide = opened(files.write_tiff(tmp_path / "a.tif", pixels))
    assert read_all(slide, tiles_of(slide)).blurred.tolist() == [False] * 3 + [True] * 3


def test_stopping_early_leaves_no_thread_behind(tmp_path, opened):
    slide = opened(files.write_tiff(tmp_path / "a.tif", SECTION))
    before = set(threading.enumerate())
    batches = read_tiles(slide, tiles_of(slide, size_px=32), Tiling(size_px=32), batch_size=2)
    next(batches)
    batches.close()
    assert set(threading.enumerate()) <= before


def test_closing_the_slide_is_an_error_and_not_a_run_of_lost_tiles(tmp_path, opened):
    slide = opened(files.write_tiff(tmp_path / "a.tif", SECTION))
    tiles = tiles_of(slide)
    slide.close()
    assert "closed" in str(refusal(read_all, slide, tiles))


def test_what_cannot_be_graded_is_refused_up_front(tmp_path, opened):
    tile = files.stain(1024, 1024)
    slide = opened(files.write_repeated_tiff(tmp_path / "a.tif", tile, width=30_000, height=20_000))
    assert refusal(check_gradable, slide, Tiling(), 4).status == "too_coarse"
    assert refusal(check_gradable, slide, Tiling(mpp=10), 10).status == "too_large"
    assert refusal(check_gradable, slide, Tiling(size_px=16, mpp=0.5), 1).status == "too_large"


def test_an_image_much_smaller_than_a_tile_says_so(tmp_path, opened):
    slide = opened(files.write_tiff(tmp_path / "a.tif", files.stain(100, 80)))
    assert "100 × 80 µm" in str(refusal(tiles_of, slide))


@pytest.mark.parametrize("settings", [{"size_px": 10**6}, {"mpp": float("nan")}, {"overlap": 1}])
def test_settings_are_bounded(settings):
    with pytest.raises(ValidationError):
        Tiling(**settings)
