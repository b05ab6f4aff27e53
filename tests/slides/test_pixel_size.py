import pytest
import tifffile

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.slides.pixel_size import PixelSize, believable, check_mpp
from napari_confgrade.slides.slide import choose_pixel_size
from tests.slides import files
from tests.slides.steps import refusal

SMALL = files.stain(64, 48)


@pytest.mark.parametrize(
    ("name", "write"),
    [("a.tif", files.write_tiff), ("a.zarr", files.write_ome_zarr)],
)
def test_a_missing_pixel_size_is_asked_for(tmp_path, opened, name, write):
    slide = opened(write(tmp_path / name, SMALL, mpp=None))
    assert slide.stated_mpp is slide.mpp is None
    error = refusal(choose_pixel_size, slide)
    assert error.status == "no_mpp"
    assert "mpp=" in str(error)
    assert choose_pixel_size(slide, 0.5) == PixelSize(mpp=0.5, source="user")


@pytest.mark.parametrize(
    ("resolution", "shown"),
    [
        ((0, 0), "of 0 µm"),
        ((72, 72), "352.8"),
        ((25.4, 25.4), "1000"),
        ((5_080_000, 5_080_000), "0.005"),
        ((508, 508), "50"),
        ((50_800, 5_080), "0.5 µm/px across"),
    ],
)
def test_a_placeholder_counts_as_missing_and_is_shown(tmp_path, opened, resolution, shown):
    tifffile.imwrite(tmp_path / "a.tif", SMALL, resolution=resolution, resolutionunit="INCH")
    slide = opened(tmp_path / "a.tif")
    assert slide.mpp is None
    assert shown in str(refusal(choose_pixel_size, slide))
    assert choose_pixel_size(slide, 0.25).mpp == 0.25


def test_a_value_is_believed_only_if_the_slide_then_fits_on_glass():
    assert believable((25, 25), 1000, 800)
    assert not believable((25, 25), 100_000, 80_000)


def test_a_believable_value_is_replaced_only_on_purpose(tmp_path, opened):
    slide = opened(files.write_svs(tmp_path / "a.svs", SMALL, mpp=0.25))
    assert choose_pixel_size(slide, 0.5) == PixelSize(mpp=0.25, source="file")
    assert choose_pixel_size(slide, 0.5, override=True) == PixelSize(mpp=0.5, source="user")


def test_units_are_converted(tmp_path, opened):
    assert opened(files.write_ome_tiff(tmp_path / "a.tif", SMALL, mpp=250, unit="nm")).mpp == 0.25
    fiji = {"imagej": True, "resolution": (4, 4), "metadata": {"unit": "micron"}}
    tifffile.imwrite(tmp_path / "b.tif", SMALL, **fiji)
    assert opened(tmp_path / "b.tif").mpp == 0.25


@pytest.mark.parametrize("value", [0, -1, 1000, float("nan"), float("inf")])
def test_the_user_cannot_give_an_absurd_value(value):
    with pytest.raises(ConfgradeError, match="cannot be right"):
        check_mpp(value)
