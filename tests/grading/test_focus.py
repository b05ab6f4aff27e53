import numpy as np
import pytest

from napari_confgrade.grading.focus import false_lead, find_focus, focus_margin
from napari_confgrade.results.maps import by_support
from napari_confgrade.results.result import TileMaps
from napari_confgrade.slides.tiling import Tiles

COUNT = 3000
ROW = Tiles(np.column_stack([np.arange(COUNT), np.zeros(COUNT)]) * 224.0, 224)
SURE = -5 * np.eye(4)


def focus(lesions, *, second_fragment=0):
    risks = np.tile(SURE[0], (COUNT, 1))
    for tile, own in lesions.items():
        risks[tile] = own
    fragments = np.split(np.arange(COUNT), [2000])
    maps = TileMaps(ROW, np.full(COUNT, 1 / COUNT), risks)
    found = find_focus(0, maps, fragments, SURE[[0, second_fragment]], focus_margin(1))
    return found and (found.grade, found.name, found.tile)


@pytest.mark.parametrize(
    ("lesions", "expected"),
    [
        ({}, None),
        ({7: SURE[3]}, (3, "one tile in fragment 1", 7)),
        ({2500: SURE[2]}, (2, "one tile in fragment 2", 2500)),
        ({7: SURE[1], 9: SURE[1]}, None),
        ({7: SURE[1], 8: 2 * SURE[1]}, (1, "a cluster of 2 tiles in fragment 1", 8)),
        ({7: SURE[1], 8: SURE[1], 90: SURE[3]}, (3, "one tile in fragment 1", 90)),
        ({7: [0, 0, 0, -np.log(3.9)]}, None),
        ({7: np.nan}, None),
    ],
)
def test_a_small_lesion_is_named_and_a_stray_tile_is_not(lesions, expected):
    assert focus(lesions) == expected


def test_tiles_without_positions_form_no_cluster():
    risks = np.array([SURE[0], SURE[1], SURE[1]])
    whole = [np.arange(3)], SURE[:1], focus_margin(1)
    assert find_focus(0, TileMaps(None, np.ones(3) / 3, risks), *whole) is None
    risks[2] = SURE[3]
    assert find_focus(0, TileMaps(None, np.ones(3) / 3, risks), *whole).name == "one tile"


def test_the_margin_rises_with_false_alarms_but_only_so_far():
    stray = np.array([SURE[0], [0, -9, -1, -3]])
    assert false_lead(stray, 0, 0) == 3
    assert np.isnan([false_lead(stray, 0, 1), false_lead(stray, 3, 3)]).all()
    assert focus_margin(2, [-5, 1, np.nan]) == pytest.approx(2 * np.log(4))
    assert focus_margin(1, np.linspace(-7, 3, 101)) == pytest.approx(2)
    assert focus_margin(1, [50, 60]) == pytest.approx(np.log(64))


def test_a_fragment_that_outgrades_its_slide_is_named():
    assert focus({2100: SURE[1]}, second_fragment=1) == (1, "fragment 2", 2100)


def test_attention_ranks_the_evidence_for_the_grade_but_not_for_a_milder_one():
    risks = np.array([SURE[0], SURE[3], 0.8 * SURE[3], np.full(4, np.nan)])
    maps = TileMaps(None, np.array([1e-6, 0.2, 0.8, np.nan]), risks)
    assert by_support(maps, 3, 3, 1).tolist() == [2, 1, 0]
    assert by_support(maps, 0, 3, 1)[0] == 0
