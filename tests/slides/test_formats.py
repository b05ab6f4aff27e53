import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from napari_confgrade.slides.fingerprint import fingerprint
from napari_confgrade.slides.opening import looks_like_slide, open_slide
from napari_confgrade.slides.readers.scanner import ScannerReader
from napari_confgrade.slides.readers.tiff import TiffReader
from tests.slides import files
from tests.slides.steps import difference, read_all, refusal, tiles_of, whole

SECTION = files.section()
SMALL = files.stain(300, 200)


def flat(path, pixels, **options):
    tifffile.imwrite(path, pixels, **options)
    return path


@pytest.mark.parametrize(
    ("name", "write", "options", "kind"),
    [
        ("a.tif", files.write_tiff, {}, "TIFF"),
        ("a.tif", files.write_tiff, {"compression": "jpeg"}, "TIFF"),
        ("a.tif", files.write_tiff, {"compression": "webp"}, "TIFF"),
        ("a.svs", files.write_svs, {}, "Aperio SVS"),
        ("a.ome.tiff", files.write_ome_tiff, {}, "OME-TIFF"),
        ("a.ome.zarr", files.write_ome_zarr, {"version": "0.4"}, "OME-Zarr"),
        ("a", files.write_dicom, {}, "DICOM"),
        ("a", files.write_dicom, {"colours": "YBR_FULL"}, "DICOM"),
        ("a.mrxs", files.write_mirax, {}, "MIRAX"),
        ("a.png", files.write_picture, {"dpi": (25_400, 25_400)}, "PNG"),
        ("a.jpg", files.write_picture, {"dpi": (25_400, 25_400), "quality": 95}, "JPEG"),
    ],
)
def test_every_format_gives_the_same_tiles(tmp_path, opened, name, write, options, kind):
    folder = tmp_path / "é 病理 [x]"
    folder.mkdir()
    path = write(folder / name, SECTION, **options)
    slide = opened(path)
    assert looks_like_slide(path)
    assert (slide.name, slide.format, slide.width, slide.height) == ("a", kind, 1120, 896)
    assert slide.mpp == pytest.approx(1)
    tiles = tiles_of(slide)
    assert tiles.xy.round().tolist() == files.SECTION_TILES
    assert difference(read_all(slide, tiles).pixels[-1], SECTION[448:672, 672:896]) < 4


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr_opens_by_url(tmp_path, opened, version):
    files.write_ome_zarr(tmp_path / "a b.ome.zarr", SMALL, mpp=0.5, version=version)
    files.write_ome_zarr(tmp_path / "other.zarr", SMALL[::-1], mpp=0.5, version=version)
    with files.serve(tmp_path) as url:
        slide = opened(f"{url}/a%20b.ome.zarr/")
        assert looks_like_slide(slide.source)
        assert (slide.name, slide.mpp) == ("a b", 0.5)
        assert (whole(slide) == SMALL).all()
        assert slide.fingerprint == fingerprint(slide.source) != fingerprint(f"{url}/other.zarr")
        assert "check the address" in str(refusal(open_slide, f"{url}/absent.zarr"))


def test_ome_zarr_may_be_sharded_with_its_channels_last(tmp_path, opened):
    group = zarr.create_group(tmp_path / "a.zarr")
    group.create_array("0", data=SMALL, chunks=(64, 64, 3), shards=(128, 128, 3))
    axes = [{"name": "y"}, {"name": "x"}, {"name": "rgb", "type": "channel"}]
    group.attrs["ome"] = {"multiscales": [{"axes": axes, "datasets": [{"path": "0"}]}]}
    assert (whole(opened(tmp_path / "a.zarr")) == SMALL).all()


@pytest.mark.parametrize(("write", "level"), [(files.write_tiff, 0), (files.write_svs, 1)])
def test_an_absent_tile_is_glass_unless_aperio_left_it_to_the_finer_level(
    tmp_path, opened, write, level
):
    path = write(tmp_path / "a.tif", SECTION, compression="jpeg")
    with tifffile.TiffFile(path, mode="r+") as tiff:
        page = tiff.series[0].levels[level].keyframe
        page.tags["TileByteCounts"].overwrite((0, *page.databytecounts[1:]))
    expected = files.shrink(SECTION, 4)[:200, :200] if level else files.glass(200, 200, 255)
    assert difference(opened(path).read(level, 0, 0, 200, 200), expected) < 4


def test_a_servers_error_is_a_failed_read_and_not_a_blank_chunk(tmp_path, opened):
    files.write_ome_zarr(tmp_path / "a.zarr", SMALL, version="0.5")
    failing = ["z/c/0/0/0/0/0"]
    with files.serve(tmp_path, failing) as url:
        slide = opened(f"{url}/a.zarr")
        assert refusal(whole, slide).status == "unreadable"
        failing.clear()
        assert (whole(slide) == SMALL).all()


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "zlib"},
        {"compression": "jpeg"},
        {"compression": "jpeg", "compressionargs": {"outcolorspace": "rgb"}, "subsampling": (1, 1)},
    ],
)
def test_openslide_and_tifffile_decode_to_the_same_colours(tmp_path, options):
    path = files.write_tiff(tmp_path / "a.tif", SMALL, **options)
    readers = ScannerReader(path), TiffReader(path)
    first, second = (reader.read(0, reader.levels[0].box) for reader in readers)
    for reader in readers:
        reader.close()
    assert difference(first, second) < 0.5
    assert difference(first, SMALL) < 6


PLANES = np.moveaxis(SMALL, 2, 0)
STACK = np.stack([PLANES // 2, PLANES, PLANES // 3], axis=1)[None]


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (SMALL, {}),
        (SMALL, {"rowsperstrip": 7, "compression": "lzw", "predictor": True}),
        (SMALL, {"bigtiff": True, "rowsperstrip": 9}),
        (PLANES, {"planarconfig": "separate", "photometric": "rgb"}),
        (PLANES, {"planarconfig": "separate", "photometric": "rgb", "tile": (64, 64)}),
        (STACK, {"ome": True, "photometric": "minisblack", "metadata": {"axes": "TCZYX"}}),
        (np.dstack([SMALL, SMALL[..., 0] | 255]), {"photometric": "rgb"}),
        (np.dstack([SMALL, SMALL[..., 0] * 0]), {"photometric": "rgb", "extrasamples": [0]}),
        (np.dstack([~SMALL, SMALL[..., 0] * 0]), {"photometric": "separated"}),
        (SMALL.astype(np.uint16) * 257, {"photometric": "rgb", "byteorder": ">"}),
        (SMALL.astype(np.uint16) * 16, {"photometric": "rgb"}),
        (SMALL.astype(np.float32) / 255, {"photometric": "rgb"}),
        (
            (SMALL[..., 0] < 128).astype(np.uint8),
            {
                "colormap": np.resize([files.EOSIN, files.HAEMATOXYLIN], (256, 3)).T.astype("u2")
                * 257
            },
        ),
    ],
)
def test_any_layout_of_colour_is_read_as_rgb(tmp_path, opened, pixels, options):
    slide = opened(flat(tmp_path / "a.tif", pixels, **options))
    assert slide.rgb
    assert difference(whole(slide), SMALL) <= 1
    assert difference(slide.read(0, 70, 130, 90, 60), SMALL[130:190, 70:160]) <= 1


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("grey.tif", SMALL[..., 0]),
        ("grey.png", SMALL[..., 0]),
        ("deep.png", SMALL[..., 0].astype(np.uint16) * 4),
        ("bits.tif", SMALL[..., 0] > 128),
        ("nine.ome.tif", np.tile(PLANES, (3, 1, 1))),
        ("two.zarr", SMALL[..., :2].astype(np.uint16)),
    ],
)
def test_grey_and_fluorescence_are_shown_but_not_graded(tmp_path, opened, name, pixels):
    path = tmp_path / name
    if path.suffix == ".zarr":
        files.write_ome_zarr(path, None, factors=[1], levels=[pixels])
    elif path.suffix == ".png":
        files.write_picture(path, pixels)
    else:
        flat(path, pixels, photometric="minisblack", metadata={"axes": "CYX"[-pixels.ndim :]})
    slide = opened(path)
    shown = whole(slide).mean(axis=2)
    assert shown.max() > 100
    assert np.corrcoef(shown.ravel(), SMALL[..., 0].ravel())[0, 1] > 0.99
    assert refusal(tiles_of, slide, 1.0).status == "not_brightfield"


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_a_photograph_is_turned_as_its_exif_says(tmp_path, opened, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = files.write_picture(tmp_path / f"a{suffix}", SMALL, exif=exif, quality=98, subsampling=0)
    assert difference(whole(opened(path)), np.rot90(SMALL, -1)) < 3


@pytest.mark.parametrize(("mode", "name"), [("P", "a.png"), ("RGBA", "a.png"), ("CMYK", "a.jpg")])
def test_a_picture_in_any_mode_keeps_its_colours(tmp_path, opened, mode, name):
    image = Image.fromarray(SMALL).convert(mode, palette=Image.Palette.ADAPTIVE)
    image.save(tmp_path / name, quality=98)
    assert difference(whole(opened(tmp_path / name)), SMALL) < 3


def test_transparency_is_laid_on_the_background(tmp_path, opened):
    pixels = np.zeros((1, 3, 4), np.uint8)
    pixels[0, :, 3] = 0, 128, 255
    slide = opened(files.write_picture(tmp_path / "a.png", pixels))
    assert whole(slide)[0, :, 0].tolist() == [255, 127, 0]


def test_a_mirax_slide_starts_at_its_bounds_and_its_gaps_are_glass(tmp_path, opened):
    slide = opened(files.write_mirax(tmp_path / "a.mrxs", SECTION, skip=[(2, 1), (4, 3)]))
    assert slide.origin == (672, 448)
    assert (slide.read(0, 448, 224, 224, 224) == 255).all()
    assert (slide.read(0, 224, 448, 224, 224) == SECTION[448:672, 224:448]).all()
    assert tiles_of(slide).xy.tolist() == [xy for xy in files.SECTION_TILES if xy != [448, 224]]


def test_the_label_and_the_header_are_given_only_on_request(tmp_path, opened):
    label = files.glass(70, 56, (255, 0, 0))
    path = files.write_svs(tmp_path / "a.svs", SECTION, label=label, header="Patient = Roe")
    slide = opened(path)
    assert "Roe" not in repr(vars(slide)) + repr(slide)
    assert all(whole(slide, n)[..., 1].min() > 0 for n in range(len(slide.levels)))
    assert (slide.label_image() == label).all()
    assert opened(files.write_svs(tmp_path / "b.svs", SMALL)).label_image() is None


def test_a_fourth_channel_is_alpha_only_if_it_is_all_or_nothing(tmp_path, opened):
    opaque = np.dstack([SMALL, np.full(SMALL.shape[:2], 255, np.uint8)])
    slide = opened(files.write_ome_zarr(tmp_path / "a.zarr", opaque))
    assert slide.rgb and (whole(slide) == SMALL).all()
    assert not opened(files.write_ome_zarr(tmp_path / "b.zarr", SMALL[..., [0, 1, 2, 0]])).rgb


@pytest.mark.parametrize("empty", [(255, 255, 255, 0), (0, 0, 0, 255), (0, 0, 0, 0)])
def test_empty_areas_of_a_zarr_with_alpha_are_no_damage(tmp_path, opened, empty):
    pixels = np.full((len(SECTION), SECTION.shape[1] + 1200, 4), empty, np.uint8)
    pixels[:, : SECTION.shape[1]] = np.dstack([SECTION, np.full(SECTION.shape[:2], 255)])
    path = files.write_ome_zarr(tmp_path / "a.zarr", pixels, levels=[pixels, pixels[::4, ::4]])
    assert (whole(opened(path))[:, : SECTION.shape[1]] == SECTION).all()
