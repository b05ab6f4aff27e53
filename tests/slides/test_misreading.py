"""Files that a careless reader would show wrongly, or only in part, without saying so."""

import shutil

import numpy as np
import pydicom
import pytest
import tifffile
import zarr
from pydicom import Dataset, encaps

from napari_confgrade.slides.opening import open_slide
from tests.slides import files
from tests.slides.steps import difference, refusal, whole

ONE, OTHER = files.stain(512, 256), files.stain(512, 256, seed=1)
PLANES = np.moveaxis(ONE, 2, 0)


def assert_scenes(slide, *pictures):
    for scene, pixels in zip(slide.scenes, pictures, strict=True):
        assert difference(slide.read(0, *scene.box), pixels) < 4


def write_pages(path, *pictures, **options):
    with tifffile.TiffWriter(path) as tiff:
        for pixels in pictures:
            tiff.write(pixels, photometric="rgb", metadata=None, **options)
    return path


@pytest.mark.parametrize(
    ("name", "is_scan"),
    [("unlabelled core", True), ("Macrophages", True), ("SlideLabel", False), ("MACRO_1", False)],
)
def test_only_a_whole_word_in_its_name_makes_an_image_no_scan(tmp_path, opened, name, is_scan):
    path = files.write_scenes(tmp_path / "a.ome.tif", {"first": (ONE, 1), name: (OTHER, 1)})
    assert [scene.name for scene in opened(path).scenes] == (["first", name] if is_scan else [])


def test_a_second_scene_in_strips_is_shown_and_a_thumbnail_is_not(tmp_path, opened):
    pictures = ONE, OTHER[:, :400], files.shrink(ONE, 8)
    assert_scenes(opened(write_pages(tmp_path / "a.tif", *pictures)), *pictures[:2])


def test_without_pixel_sizes_a_smaller_image_is_a_scene_unless_it_is_a_copy(tmp_path, opened):
    small, copy = OTHER[:128, :256], files.shrink(ONE, 2)
    path = files.write_scenes(tmp_path / "a.ome.tif", {"a": (ONE, 0), "b": (small, 0)})
    assert_scenes(opened(path), ONE, small)
    path = files.write_scenes(tmp_path / "b.ome.tif", {"a": (ONE, 0), "b": (copy, 0)})
    assert opened(path).width == 512


def test_every_image_of_a_grid_of_scenes_is_shown(tmp_path, opened):
    pictures = np.array([ONE, OTHER, ONE[::-1], OTHER[::-1]])
    tifffile.imwrite(tmp_path / "a.tif", pictures.reshape(2, 2, *ONE.shape), photometric="rgb")
    assert_scenes(opened(tmp_path / "a.tif"), *pictures)


def test_a_scene_that_cannot_be_decoded_refuses_the_file(tmp_path):
    path = files.write_scenes(tmp_path / "a.ome.tif", {"a": (ONE, 1), "b": (OTHER, 1)})
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages[1].tags["PhotometricInterpretation"].overwrite(tifffile.PHOTOMETRIC.CIELAB)
    assert "neither RGB nor grey" in str(refusal(open_slide, path))


def test_an_ome_tiff_without_the_file_of_one_scene_is_refused(tmp_path):
    def write(name, pixels):
        images = "".join(
            f'<Image ID="Image:{n}"><Pixels ID="Pixels:{n}" DimensionOrder="XYCZT" Type="uint8" '
            'SizeX="512" SizeY="256" SizeC="3" SizeZ="1" SizeT="1"><Channel SamplesPerPixel="3"/>'
            f'<TiffData><UUID FileName="{file}.ome.tif">{file}</UUID></TiffData></Pixels></Image>'
            for n, file in enumerate("ab")
        )
        description = f'<?xml version="1.0"?><OME UUID="{name}">{images}</OME>'
        return write_pages(tmp_path / f"{name}.ome.tif", pixels, description=description)

    first, second = write("a", ONE), write("b", OTHER)
    with open_slide(first) as slide:
        assert_scenes(slide, ONE, OTHER)
    second.unlink()
    assert "missing" in str(refusal(open_slide, first))


@pytest.mark.parametrize("options", [{"truncate": True}, {"volumetric": True, "tile": (64, 64)}])
def test_a_stack_of_which_only_the_first_image_can_be_read_is_refused(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", np.array([ONE, OTHER]), photometric="rgb", **options)
    assert "only the first" in str(refusal(open_slide, tmp_path / "a.tif"))


def test_the_slide_names_both_its_focal_plane_and_its_time_point(tmp_path, opened):
    stack = np.broadcast_to(ONE, (2, 3, *ONE.shape))
    tifffile.imwrite(tmp_path / "a.ome.tif", stack, metadata={"axes": "TZYXS"})
    assert opened(tmp_path / "a.ome.tif").plane == "focal plane 2 of 3, time point 1 of 2"


@pytest.mark.parametrize(
    "channels",
    [
        {"Name": ["TL Blue", "TL Green", "TL Red"]},
        {"Name": ["Brightfield_B", "Brightfield_G", "Brightfield_R"]},
        {"Color": [65535, 16711935, -16776961]},
    ],
)
def test_planes_are_ordered_by_a_word_in_their_names_or_by_colour(tmp_path, opened, channels):
    metadata = {"axes": "CYX", "Channel": channels}
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(path, PLANES[::-1], photometric="minisblack", metadata=metadata)
    assert (whole(opened(path)) == ONE).all()


def test_zarr_channels_are_ordered_by_their_display_colours(tmp_path, opened):
    path = files.write_ome_zarr(tmp_path / "a.zarr", ONE[..., [2, 1, 0]], factors=[1])
    channels = [{"color": colour} for colour in ("0000FF", "00FF00", "ff0000")]
    zarr.open_group(path).attrs["omero"] = {"channels": channels}
    assert (whole(opened(path)) == ONE).all()


def test_a_tile_that_lacks_one_colour_is_a_failed_read(tmp_path, opened):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, PLANES, photometric="rgb", planarconfig="separate", tile=(256, 256))
    with tifffile.TiffFile(path, mode="r+") as tiff:
        counts = tiff.pages[0].tags["TileByteCounts"]
        counts.overwrite((0, *counts.value[1:]))
    assert "lacks one of its colours" in str(refusal(whole, opened(path)))


def test_an_aperio_pixel_size_may_have_an_exponent(tmp_path, opened):
    assert opened(files.write_svs(tmp_path / "a.svs", ONE, mpp="2.5e-1")).mpp == 0.25


def dicom(folder, pixels, **options):
    """Write a series of one level, and return its file."""
    return files.write_dicom(folder, pixels, factors=[1], **options) / "s1-1.dcm"


def change(path, **values):
    instance = pydicom.dcmread(path)
    instance.update(values)
    instance.save_as(path)
    return path


def make_sparse(path, positions):
    """Give each frame an (x, y, z) of its own."""
    frames = [Dataset() for _ in positions]
    for frame, (x, y, z) in zip(frames, positions, strict=True):
        position = Dataset()
        position.ColumnPositionInTotalImagePixelMatrix = x
        position.RowPositionInTotalImagePixelMatrix = y
        position.ZOffsetInSlideCoordinateSystem = z
        frame.PlanePositionSlideSequence = [position]
    sparse = {"DimensionOrganizationType": "TILED_SPARSE"}
    return change(path, PerFrameFunctionalGroupsSequence=frames, **sparse)


@pytest.mark.parametrize("first", [0, 1])
def test_a_sparse_stack_whose_tiles_each_have_their_own_depths_has_no_gaps(tmp_path, opened, first):
    positions = [(x + first, first, z + x / 1000) for z in range(3) for x in (0, 256)]
    slide = opened(make_sparse(dicom(tmp_path / "a", [OTHER, ONE, OTHER]), positions))
    assert slide.plane == "focal plane 2 of 3"
    assert difference(whole(slide), ONE) < 4


def test_dicom_tiles_off_the_grid_are_refused(tmp_path):
    path = make_sparse(dicom(tmp_path / "a", ONE), [(1, 1, 0), (230, 1, 0)])
    assert "grid" in str(refusal(open_slide, path))


def test_two_dicom_images_of_one_place_are_refused_unless_one_is_a_copy(tmp_path, opened):
    path = dicom(tmp_path / "a", ONE, colours="YBR_FULL")
    shutil.copyfile(path, path.with_name("copy.dcm"))
    assert difference(whole(opened(path)), ONE) < 4
    dicom(tmp_path / "a", OTHER, part="2")
    assert "two images" in str(refusal(open_slide, path))


def test_optical_paths_are_not_taken_for_focal_planes(tmp_path):
    stack = dicom(tmp_path / "a", [ONE, OTHER])
    path = change(stack, NumberOfOpticalPaths=2, TotalPixelMatrixFocalPlanes=1)
    assert "optical paths" in str(refusal(open_slide, path))


def test_a_dicom_level_with_too_few_tiles_is_refused(tmp_path):
    path = dicom(tmp_path / "a", ONE)
    first = next(encaps.generate_frames(pydicom.dcmread(path).PixelData))
    pixels = {"NumberOfFrames": 1, "PixelData": encaps.encapsulate([first])}
    change(path, DimensionOrganizationType="", **pixels)
    assert "tiles are missing" in str(refusal(open_slide, path))


def test_a_region_without_its_finest_level_is_not_taken_for_an_overview(tmp_path):
    path = dicom(tmp_path / "a", ONE)
    files.write_dicom(path.parent, OTHER, factors=[4], part="2", at=(9, 0, 0))
    assert "finest level is missing" in str(refusal(open_slide, path))


def test_a_dicom_overview_of_the_whole_glass_is_left_out(tmp_path, opened):
    path = dicom(tmp_path / "a", ONE)
    files.write_dicom(path.parent, OTHER, mpp=10, factors=[2], part="2", at=(-2, -1, 0))
    assert difference(whole(opened(path)), ONE) < 4


def test_dicom_regions_with_no_image_type_are_all_shown(tmp_path, opened):
    path = dicom(tmp_path / "a", ONE)
    dicom(path.parent, OTHER, part="2", at=(9, 0, 0))
    for file in path.parent.iterdir():
        change(file, ImageType=None)
    assert_scenes(opened(path), ONE, OTHER)
