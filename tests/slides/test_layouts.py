"""One picture gives the same tiles, however a scanner or a converter has laid it out."""

import struct
from functools import partial

import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from napari_confgrade.slides.opening import open_slide
from tests.slides import files
from tests.slides.files import SECTION_TILES, glass, section
from tests.slides.steps import difference, read_all, refusal, tiles_of, whole


def after(name, first, mpp):
    return lambda path, pixels: files.write_scenes(path, {name: (first, mpp), "scan": (pixels, 1)})


def among_focal_planes(path, pixels):
    return files.write_dicom(path, [pixels[::-1], pixels, pixels[:, ::-1]])


def in_a_file_for_each_plane(path, pixels):
    for depth, plane in enumerate([pixels[::-1], pixels, pixels[:, ::-1]]):
        files.write_dicom(path, plane, part=str(depth), at=(0, 0, depth))
    return path


# Each layout's suffix, its writer, and the mean error that its coding may make, of 255.
LAYOUTS = {
    "tiff": (".tif", files.write_tiff, 0),
    "svs": (".svs", files.write_svs, 0),
    "ome-tiff": (".ome.tif", files.write_ome_tiff, 0),
    "zarr 0.4": (".zarr", files.write_ome_zarr, 0),
    "zarr 0.5": (".zarr", partial(files.write_ome_zarr, version="0.5"), 0),
    "mirax": (".mrxs", files.write_mirax, 0),
    "named planes": (".ome.tif", partial(files.write_planes, names=("Blue", "Green", "Red")), 0),
    "12 bits": (".ome.tif", partial(files.write_planes, names=(), bits=12), 0),
    "16 bits": (".ome.tif", partial(files.write_planes, bits=16), 0),
    "label first": (".ome.tif", after("label", glass(300, 200), 1), 0),
    "large overview first": (".ome.tif", after("A", section(mpp=0.7), 12), 0),
    "tall pixels": (".tif", partial(files.write_oblong, across=2, down=1), 4),
    "wide pixels": (".tif", files.write_oblong, 4),
    "dicom": ("", files.write_dicom, 4),
    "dicom 4:4:4": ("", partial(files.write_dicom, colours="YBR_FULL"), 4),
    "dicom wrongly tagged RGB": ("", partial(files.write_dicom, colours="RGB"), 4),
    "dicom JPEG 2000": ("", partial(files.write_dicom, colours="YBR_ICT"), 2),
    "dicom planes": ("", among_focal_planes, 4),
    "dicom planes in files": ("", in_a_file_for_each_plane, 4),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=2, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(0, 1000), stain=st.tuples(*[st.integers(-20, 20)] * 3))
def test_every_layout_gives_the_same_tiles(tmp_path_factory, layout, seed, stain):
    suffix, write, error = LAYOUTS[layout]
    pixels = section(seed=seed, colours=np.add([files.EOSIN, files.HAEMATOXYLIN], stain))
    with open_slide(write(tmp_path_factory.mktemp("layout") / f"a{suffix}", pixels)) as slide:
        tiles = tiles_of(slide)
        read = read_all(slide, tiles).pixels
        assert tiles.xy * slide.mpp == pytest.approx(np.array(SECTION_TILES))
    expected = np.array([pixels[y : y + 224, x : x + 224] for x, y in SECTION_TILES])
    assert difference(read, expected) <= error


def scenes_in_zarr(path, first, second):
    zarr.create_group(path, zarr_format=2).attrs["bioformats2raw.layout"] = 3
    for number, pixels in enumerate([first, second]):
        files.write_ome_zarr(path / str(number), pixels)
    return path


def regions_in_dicom(path, first, second):
    return files.write_dicom(files.write_dicom(path, first), second, part="2", at=(9, 0, 0))


def scenes_in_tiff(path, first, second):
    return files.write_scenes(path, {"left": (first, 1), "right": (second, 1)})


SCENES = {"a.ome.tif": scenes_in_tiff, "a.zarr": scenes_in_zarr, "a": regions_in_dicom}


@pytest.mark.parametrize("name", SCENES)
def test_each_scene_has_the_tiles_that_it_has_alone(tmp_path, opened, name):
    pictures = section(seed=1), section(seed=2)
    slide = opened(SCENES[name](tmp_path / name, *pictures))
    tiles = tiles_of(slide)
    for scene, pixels in zip(slide.scenes, pictures, strict=True):
        own = tiles[(tiles.xy[:, 0] >= scene.box.x) & (tiles.xy[:, 0] < scene.box.x + 1120)]
        assert (own.xy - scene.box[:2]).tolist() == SECTION_TILES
        assert difference(read_all(slide, own).pixels[0], pixels[224:448, 224:448]) < 4


@pytest.mark.parametrize("write", [among_focal_planes, in_a_file_for_each_plane])
def test_the_slide_says_which_focal_plane_is_read(tmp_path, opened, write):
    assert opened(write(tmp_path / "a", section())).plane == "focal plane 2 of 3"


def test_three_deep_planes_on_a_dark_ground_are_fluorescence(tmp_path, opened):
    slide = opened(files.write_planes(tmp_path / "a.ome.tif", 243 - section(), names=(), bits=12))
    assert refusal(tiles_of, slide).status == "not_brightfield"


def test_black_fill_is_glass_in_the_mask_and_in_the_tiles(tmp_path, opened):
    pixels = section()
    pixels[:, 840:] = pixels[:200] = 0
    slide = opened(files.write_tiff(tmp_path / "a.tif", pixels))
    tiles = tiles_of(slide)
    assert tiles.xy.tolist() == SECTION_TILES
    assert read_all(slide, tiles).pixels[2, :, 172:].min() > 230


@pytest.mark.parametrize("factors", [(2, 4), (1, 16)])
def test_a_dicom_series_without_one_of_its_levels_is_damaged(tmp_path, factors):
    folder = files.write_dicom(tmp_path / "a", section(), factors=factors)
    assert "missing" in str(error := refusal(open_slide, folder)) and "damaged" in str(error)


def test_a_czi_that_is_cut_short_is_damaged(tmp_path):
    def segment(name, content):
        return name.ljust(16, b"\0") + struct.pack("<2q", len(content), len(content)) + content

    header = bytearray(512)
    struct.pack_into("<q", header, 52, 544 + 4128)  # where the directory lies
    content = segment(b"ZISRAWFILE", bytes(header)) + segment(b"ZISRAWSUBBLOCK", bytes(4096))
    (tmp_path / "a.czi").write_bytes((content + segment(b"ZISRAWDIRECTORY", bytes(256)))[:-100])
    assert "cut short" in str(refusal(open_slide, tmp_path / "a.czi"))


def test_a_sparse_tiff_keeps_qupaths_coordinates(tmp_path, opened):
    pixels = section()
    tiles = (tile.tobytes() if x and y else b"" for x, y, tile in files._tiles(pixels, 224))
    options = {"shape": pixels.shape, "dtype": "uint8", "tile": (224, 224), "photometric": "rgb"}
    tifffile.imwrite(tmp_path / "a.tif", tiles, resolution=(1e4, 1e4), resolutionunit=3, **options)
    slide = opened(tmp_path / "a.tif")
    assert slide.origin == (0, 0) and tiles_of(slide).xy.tolist() == SECTION_TILES
    assert difference(whole(slide)[224:, 224:], pixels[224:, 224:]) == 0
