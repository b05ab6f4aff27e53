import numpy as np
import pytest
import tifffile
from openslide import OpenSlide

from napari_confgrade.demo.section import Section
from napari_confgrade.demo.synthetic import grade_of, write_slide

TISSUE = {"severity": 2.5, "seed": 7, "size_um": (1100, 700)}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("synthetic") / "slide.tif"
    write_slide(path, **TISSUE)
    return path


def test_grades_change_at_whole_severities():
    assert [grade_of(s) for s in (0, 0.99, 1, 1.98, 2, 3, 3.99)] == [0, 0, 1, 1, 2, 3, 3]


def test_the_seed_alone_decides_the_bytes(tmp_path):
    files = []
    for seed in (1, 2, 1):
        write_slide(tmp_path / "slide.tif", **TISSUE | {"seed": seed}, mpp=2)
        files.append((tmp_path / "slide.tif").read_bytes())
    assert files[0] == files[2] != files[1]
    assert [file.name for file in tmp_path.iterdir()] == ["slide.tif"]


def test_openslide_sees_the_pyramid_and_the_pixel_size(path):
    with OpenSlide(path) as slide:
        assert slide.level_dimensions == ((2200, 1400), (1100, 700), (550, 350))
        assert float(slide.properties["openslide.mpp-x"]) == pytest.approx(0.5)
        assert float(slide.properties["openslide.mpp-y"]) == pytest.approx(0.5)
        assert "Synthetic" in slide.properties["openslide.comment"]


def test_levels_agree_with_each_other_and_with_the_section(path):
    with OpenSlide(path) as slide:
        levels = [
            slide.read_region((0, 0), level, size).convert("RGB")
            for level, size in enumerate(slide.level_dimensions)
        ]
    drawn = Section(**TISSUE).draw(800, 400, 600, mpp=0.5).astype(int)
    assert abs(drawn - np.asarray(levels[0])[400:1000, 800:1400]).mean() < 4
    for level in (1, 2):
        assert abs(np.asarray(levels[0].reduce(2**level), int) - levels[level]).mean() < 4
    assert abs(np.asarray(levels[0], int) - tifffile.imread(path)).mean() < 0.5
