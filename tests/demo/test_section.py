import numpy as np
import pytest
from PIL import Image

from napari_confgrade.demo.section import Section
from napari_confgrade.demo.synthetic import grade_of

SIZE = (1100, 700)


def truth(section, size=SIZE):
    y, x = np.mgrid[0 : size[1] : 4, 0 : size[0] : 4]
    return section.severity_at(x + 0.5, y + 0.5)


def picture(section):
    """One pixel for each sample of `truth`."""
    return section.draw(0, 0, SIZE[0], mpp=1)[: SIZE[1] : 4, ::4].astype(int)


@pytest.mark.parametrize("severity", [0, 1, 2 - 1e-12, 3, 3.99])
def test_the_worst_lesion_has_the_severity_and_fills_several_tiles(severity):
    size = (2600, 1600)
    section = Section(severity=severity, seed=int(severity * 10), size_um=size)
    worst = np.nanmax(truth(section, size))
    assert worst == pytest.approx(severity, abs=1e-6)
    assert grade_of(worst) == grade_of(severity)
    tiles = [section.tile_severity(224 * x, 224 * y) for x, y in np.ndindex(12, 8)]
    assert np.isclose(tiles, severity).sum() >= 3
    assert np.isnan(tiles).any()


def test_nuclei_crowd_the_epithelium_as_severity_rises():
    shares = []
    for severity in (0.3, 1.5, 2.7):
        section = Section(severity=severity, seed=4, size_um=SIZE)
        lesion = picture(section)[np.isclose(truth(section), severity)]
        shares.append(np.mean(lesion[:, 0] < 140))
    assert shares[0] * 1.2 < shares[1] < shares[2] / 1.2


def test_only_carcinoma_invades():
    def epithelium(severity):
        return np.sum(truth(Section(severity=severity, seed=2, size_um=SIZE)) > 0)

    assert epithelium(2.99) == pytest.approx(epithelium(2.9), rel=0.03)
    assert epithelium(3.3) > 1.1 * epithelium(2.99)


def test_the_truth_lies_on_the_drawn_tissue():
    section = Section(severity=2.5, seed=1, size_um=SIZE)
    stained = picture(section)[..., 1] < section.glass[1] - 10
    assert np.mean(stained == np.isfinite(truth(section))) > 0.98
    assert section.draw(5000, 0, 64, mpp=1) is None


@pytest.mark.parametrize("mpp", [0.5, 2])
def test_blocks_join_without_seams(mpp):
    section = Section(severity=3.5, seed=3, size_um=SIZE)
    left, top, side = int(380 / mpp), int(100 / mpp), int(100 / mpp)
    glass = np.tile(section.glass, (side, side, 1))
    whole = section.draw(left, top, 4 * side, mpp=mpp).astype(int)
    for x, y in np.ndindex(4, 4):
        block = section.draw(left + x * side, top + y * side, side, mpp=mpp)
        expected = whole[y * side : (y + 1) * side, x * side : (x + 1) * side]
        assert abs(expected - (glass if block is None else block)).max() <= 2


def test_a_coarse_drawing_is_the_fine_one_reduced():
    section = Section(severity=2.5, seed=5, size_um=SIZE)
    coarse = section.draw(300, 100, 500, mpp=1).astype(float)
    reduced = np.asarray(Image.fromarray(section.draw(600, 200, 1000, mpp=0.5)).reduce(2))
    assert abs(coarse - reduced).mean() < 3
    assert coarse.std() == pytest.approx(reduced.std(), rel=0.03)


def test_ihc_is_brown_where_he_is_purple():
    def blue_over_green(stain):
        section = Section(severity=0.5, seed=6, size_um=SIZE, stain=stain)
        _, green, blue = picture(section)[truth(section) > 0].mean(axis=0)
        return blue - green

    assert blue_over_green("ihc") < 0 < blue_over_green("he")


@pytest.mark.parametrize("size", [(200, 200), (3000, 200), (240, 900)])
def test_cramped_slides_still_hold_tissue(size):
    assert np.isfinite(truth(Section(severity=3.5, seed=0, size_um=size), size)).any()
