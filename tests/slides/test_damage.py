import os
import shutil
from functools import partial

import numpy as np
import pytest
import tifffile

from napari_confgrade import load_model
from napari_confgrade.bags.images import read_whole
from napari_confgrade.progress import finish
from napari_confgrade.results.result import Settings
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.slide import choose_pixel_size
from napari_confgrade.slides.tiling import Tiling
from napari_confgrade.training.pretrain.pool import store_tiles
from tests.slides import files
from tests.slides.steps import read_all, refusal, tiles_of

SMALL = files.stain(500, 300)
SECTION = files.section()


def lay(path):
    with open_slide(path) as slide:
        given = 1.0 if slide.format in ("PNG", "JPEG") else None
        return tiles_of(slide, choose_pixel_size(slide, given).mpp)


def assert_damaged(call, *arguments):
    error = refusal(call, *arguments)
    assert error.status == "unreadable"
    assert "damaged" in str(error) and "copy" in str(error)


@pytest.mark.parametrize(
    ("name", "write", "part"),
    [
        ("a.tif", files.write_tiff, ""),
        ("a.svs", partial(files.write_svs, label=files.stain(40, 40)), ""),
        ("a.ome.tif", files.write_ome_tiff, ""),
        ("a.png", files.write_picture, ""),
        ("a.jpg", files.write_picture, ""),
        ("a", files.write_dicom, "a/s1-1.dcm"),
        ("a", files.write_dicom, "a/s1-4.dcm"),
        ("a", partial(files.write_dicom, colours="YBR_FULL"), "a/s1-1.dcm"),
        ("a.mrxs", files.write_mirax, "a/Data0000.dat"),
    ],
)
def test_a_file_cut_anywhere_is_refused_as_damaged(tmp_path, name, write, part):
    path = write(tmp_path / name, SMALL)
    assert len(lay(path))
    file = tmp_path / (part or name)
    size = file.stat().st_size
    for missing in np.geomspace(1, size - 600, 8).astype(int):
        os.truncate(file, size - missing)
        assert_damaged(lay, path)


@pytest.mark.parametrize("name", ["CMU-1-Small-Region.svs", "OS-1-detail.ome.tif"])
def test_a_scanners_file_that_lacks_its_last_bytes_is_refused(real_data, tmp_path, name):
    path = shutil.copyfile(real_data / "slides" / name, tmp_path / name)
    size = path.stat().st_size
    for missing in 2, 30, 300, 3000, size // 2:
        os.truncate(path, size - missing)
        assert_damaged(lay, path)


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_bytes_after_a_picture_do_no_harm_and_zeros_in_place_of_its_end_do(tmp_path, opened, name):
    path = files.write_picture(tmp_path / name, SMALL)
    content = path.read_bytes()
    path.write_bytes(content + b"a camera's notes")
    assert len(lay(path))
    path.write_bytes(content[:-500] + bytes(500))
    assert_damaged(finish, read_whole(opened(path), Tiling()))


def test_a_file_that_is_cut_short_can_still_be_viewed(tmp_path, opened):
    path = files.write_tiff(tmp_path / "a.tif", SMALL, factors=[1])
    os.truncate(path, path.stat().st_size - 10)
    assert (opened(path).read(0, 0, 0, 99, 99) == SMALL[:99, :99]).all()


@pytest.mark.parametrize("factors", [(1,), (1, 4)])
def test_one_bad_tile_of_six_is_lost_and_two_are_damage(tmp_path, factors):
    path = files.write_tiff(tmp_path / "a.tif", SECTION, tile=224, factors=factors)
    model, archive = load_model("demo", device="cpu"), tmp_path / "tiles.zip"
    result = model.grade(files.damage_tile(path, 224, 224))
    assert (result.observations.lost, result.flag) == (1, "review")
    assert_damaged(model.grade, files.damage_tile(path, 448, 224))
    assert_damaged(finish, store_tiles(str(path), Settings(), Tiling(), 99, archive))
    assert not archive.exists()


def test_a_gap_in_the_overview_is_made_good_from_a_finer_level(tmp_path):
    path = files.write_tiff(tmp_path / "a.tif", SECTION)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        counts = tiff.pages[1].tags["TileByteCounts"]
        counts.overwrite((0, *counts.value[1:]))
    assert lay(path).xy.tolist() == files.SECTION_TILES


def remove_chunks(path, pattern):
    chunks = list(path.glob(pattern))
    assert chunks
    for chunk in chunks:
        chunk.unlink()


@pytest.mark.parametrize("channels", ["?", "1"])
def test_a_missing_zarr_chunk_is_never_taken_for_glass(tmp_path, opened, channels):
    path = files.write_ome_zarr(tmp_path / "a.zarr", SECTION)
    remove_chunks(path, f"y/0.{channels}.0.*")
    assert lay(path).xy.tolist() == files.SECTION_TILES

    path = files.write_ome_zarr(tmp_path / "b.zarr", SECTION)
    remove_chunks(path, f"z/0.{channels}.0.2.3")
    assert read_all(opened(path), lay(path)).lost.tolist() == [False] * 5 + [True]


def test_a_half_copied_zarr_is_refused(tmp_path):
    path = files.write_ome_zarr(tmp_path / "a.zarr", SECTION)
    remove_chunks(path, "y/0.*")
    remove_chunks(path, "z/0.[12].*")
    assert_damaged(lay, path)


def test_zarr_chunks_that_were_left_out_for_being_blank_are_no_damage(tmp_path, opened):
    path = files.write_ome_zarr(tmp_path / "a.zarr", np.pad(SECTION, [(0, 0), (0, 1200), (0, 0)]))
    assert not (path / "z" / "0.0.0.0.8").exists()
    assert lay(path).xy.tolist() == files.SECTION_TILES
    assert not opened(path).read(0, 1200, 0, 1000, 800).any()
