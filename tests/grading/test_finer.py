import numpy as np

from napari_confgrade import load_model
from napari_confgrade.grading.finer import finer_maps
from napari_confgrade.progress import finish
from napari_confgrade.results.result import TileMaps
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.tiling import CELLS, Tiles


def test_a_speck_that_no_shifted_tile_covers_keeps_its_own_risks(biopsies):
    tissue = np.zeros((1, CELLS, CELLS), bool)
    tissue[:, : CELLS // 4] = True
    speck = Tiles(np.array([[0.0, 0.0]]), 224.0, tissue.reshape(1, -1))
    maps = TileMaps(speck, np.ones(1), np.array([[0.0, 1, 2, 3]]))
    with open_slide(biopsies / "a.tif") as slide:
        finer = finish(finer_maps(load_model("demo"), slide, maps, (0, 0, 224, 224)))
    painted = finer.risks[~np.isnan(finer.attention)]
    assert painted.tolist() == [[0, 1, 2, 3]] * 2
