import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
import zarr
from PIL import ImageCms

from napari_confgrade.errors import SlideError
from napari_confgrade.slides.chunks import ChunkCache
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.pyramid import as_zarr, warm
from tests.slides import files
from tests.slides.steps import difference, read_all, refusal, tiles_of, whole

SECTION = files.section()


@pytest.mark.parametrize(
    ("name", "write", "factors", "downsamples"),
    [
        ("a.svs", files.write_svs, (1, 4), [1, 4, 8]),
        ("a.ome.tif", files.write_ome_tiff, (1, 3, 9), [1, 3, 9]),
        ("a.zarr", files.write_ome_zarr, (1, 2, 4), [1, 2, 4, 8]),
        ("flat.tif", files.write_tiff, (1,), [1, 2, 4, 8]),
    ],
)
def test_a_marker_in_the_far_corner_stays_put_at_every_level(
    tmp_path, opened, name, write, factors, downsamples
):
    pixels = files.glass(4403, 703, (255, 255, 255))
    pixels[576:648, 4248:4320] = 0
    slide = opened(write(tmp_path / name, pixels, factors=factors))
    assert [level.downsample for level in slide.levels] == downsamples
    assert 400 < slide.levels[-1].width <= 1024
    for level, array in zip(slide.levels, as_zarr(slide), strict=True):
        red = array[:, :, 0]
        assert set(np.unique(red)) == {0, 255}, "no read lands between pixels"
        centre = np.argwhere(red == 0).mean(axis=0) + 0.5
        assert (centre * level.downsample).tolist() == [612, 4284]
        as_napari = centre * np.divide((703, 4403), red.shape)
        assert np.abs(as_napari - (612, 4284)).max() < level.downsample


def test_a_level_is_chosen_with_some_tolerance(tmp_path, opened):
    slide = opened(files.write_svs(tmp_path / "a.svs", files.glass(1203, 803)))
    assert [slide.level_for(wanted) for wanted in (0.5, 3.5, 3.96, 4, 100)] == [0, 0, 1, 1, 1]


def test_a_levels_size_is_trusted_over_its_declared_factor(tmp_path, opened):
    levels = [SECTION, files.shrink(SECTION, 4)]
    slide = opened(files.write_ome_zarr(tmp_path / "a.zarr", None, factors=(1, 2), levels=levels))
    assert slide.levels[1].downsample == 4


@pytest.mark.parametrize(("side", "stored"), [(512, True), (700, False)])
def test_a_padded_level_is_cropped_and_a_misshapen_one_dropped(tmp_path, opened, side, stored):
    padded = np.zeros((256, side, 3), np.uint8)
    padded[:224, :280] = files.shrink(SECTION, 4)
    path = files.write_ome_zarr(tmp_path / "a.zarr", None, levels=[SECTION, padded])
    slide = opened(path)
    assert (slide.levels[1].index is not None) == stored
    assert (whole(slide, 1) == files.shrink(SECTION, int(slide.levels[1].downsample))).all()


def test_reads_past_the_edge_are_padded_with_the_background(tmp_path, opened):
    slide = opened(files.write_tiff(tmp_path / "a.tif", SECTION))
    expected = np.pad(SECTION, [(10, 20), (30, 40), (0, 0)], constant_values=255)
    assert (slide.read(0, -30, -10, 1190, 926) == expected).all()
    assert (slide.read(1, 5000, 0, 3, 2) == 255).all()
    assert slide.thumbnail(100).shape == (80, 100, 3)


def _swapped_profile():
    """sRGB with its red and blue primaries exchanged."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, blue = profile.index(b"rXYZ"), profile.index(b"bXYZ")
    struct.pack_into("4s", profile, red, b"bXYZ")
    struct.pack_into("4s", profile, blue, b"rXYZ")
    return bytes(profile)


def test_the_viewer_applies_the_colour_profile_and_tiles_follow_the_setting(tmp_path, opened):
    slide = opened(files.write_tiff(tmp_path / "a.tif", SECTION, iccprofile=_swapped_profile()))
    tiles, first = tiles_of(slide), SECTION[224:448, 224:448]
    assert slide.has_icc
    assert difference(as_zarr(slide)[0][:], SECTION[..., ::-1]) < 1
    assert difference(read_all(slide, tiles, icc=True).pixels[0], first[..., ::-1]) < 1
    assert difference(read_all(slide, tiles, icc=False).pixels[0], first) == 0


def test_a_damaged_colour_profile_is_ignored(tmp_path, opened):
    slide = opened(files.write_tiff(tmp_path / "a.tif", SECTION, iccprofile=b"no profile"))
    assert (whole(slide, icc=True) == SECTION).all()


def _damaged_tiff(folder):
    path = files.write_tiff(folder / "a.tif", SECTION, tile=224, compression="jpeg")
    return files.damage_tile(path, 1000, 800)


def _damaged_mirax(folder):
    path = files.write_mirax(folder / "a.mrxs", SECTION)
    data = folder / "a" / "Data0000.dat"
    data.write_bytes(data.read_bytes()[:-300] + bytes(300))
    return path


@pytest.mark.parametrize("write", [_damaged_tiff, _damaged_mirax])
def test_eight_threads_read_what_one_reads_around_a_bad_tile(tmp_path, opened, write):
    path = write(tmp_path)
    corners = [(x, y) for y in range(0, 896, 224) for x in range(0, 1120, 224)]

    def read(slide, corner):
        try:
            return slide.read(0, *corner, 224, 224).tobytes()
        except SlideError:
            return None

    alone, shared = opened(path), opened(path)
    expected = [read(alone, corner) for corner in corners[::-1]][::-1]
    assert [tile is None for tile in expected] == [False] * 19 + [True]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(read, [shared] * 100, corners * 5)) == expected * 5


def test_a_failed_chunk_is_hatched_and_read_again_later(tmp_path, opened):
    path = files.write_tiff(tmp_path / "a.tif", SECTION)
    sound = path.read_bytes()
    array = as_zarr(opened(files.damage_tile(path, 300, 300)))[0]
    assert array[256:512, 256:512, 2].max() < 100
    assert (array[512:] == SECTION[512:]).all()
    path.write_bytes(sound)
    assert (array[:] == SECTION).all()


def test_a_closed_slide_fails_cleanly_and_never_into_the_viewer(tmp_path, opened):
    slide = opened(files.write_tiff(tmp_path / "a.tif", SECTION))
    arrays = as_zarr(slide)
    slide.close()
    assert "closed" in str(refusal(whole, slide))
    assert arrays[0][:9, :9].shape == (9, 9, 3)


@pytest.fixture(scope="module")
def array(tmp_path_factory):
    with open_slide(files.write_svs(tmp_path_factory.mktemp("svs") / "a.svs", SECTION)) as slide:
        yield as_zarr(slide)[0]


@pytest.mark.parametrize(
    "selection",
    [
        np.s_[:],
        np.s_[100:700, 470:1100],
        np.s_[800:2000, -50:, :],
        np.s_[470:490, 479:961, :],
        np.s_[5:5, :, :],
        np.s_[::2, :, :],
        np.s_[:9, :9, ::2],
        np.s_[::3, 7::5],
        np.s_[300, 400],
        np.s_[..., 1],
        np.s_[:9, :9, 1:],
    ],
)
def test_the_arrays_slice_like_numpy(array, selection):
    assert isinstance(array, zarr.Array)
    assert array.chunks == (240, 240, 3)
    np.testing.assert_array_equal(array[selection], SECTION[selection], strict=True)


def test_nothing_is_decoded_until_it_is_shown_and_then_only_once(tmp_path, opened, monkeypatch):
    tifffile.imwrite(tmp_path / "flat.tif", SECTION)
    slide = opened(tmp_path / "flat.tif")
    reads, read = [], slide.read
    monkeypatch.setattr(slide, "read", lambda *a, **k: reads.append(a) or read(*a, **k))
    arrays = as_zarr(slide)
    assert not reads
    warm(slide)
    assert (np.asarray(arrays[-1]) == files.shrink(SECTION, 2)).all()
    assert sorted(reads) == sorted((1, *cell) for cell in slide.levels[1].box.cells(256, 256))


def test_the_cache_keeps_only_the_latest_chunks():
    cache, made = ChunkCache(200), []
    for key in "abacab":
        cache.get("slide", key, lambda key=key: made.append(key) or np.zeros(100, np.uint8))
    assert made == list("abcb")
