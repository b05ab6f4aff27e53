import numpy as np
import pytest

from napari_confgrade.cohorts.columns import Columns
from napari_confgrade.cohorts.labels import read_labels
from napari_confgrade.cohorts.predictions import read_predictions
from napari_confgrade.cohorts.splits import site_groups, whole_groups
from napari_confgrade.confidence.scale import PRESETS
from tests.refusals import refused


def sites_in(folder, headings, *cells, named=None):
    rows = [f"s{n},P{n},benign,{cell}" for n, cell in enumerate(cells)]
    (folder / "t.csv").write_text("\n".join([f"slide,patient,grade,{headings}", *rows]))
    labels = read_labels(folder / "t.csv", PRESETS["dysplasia"], Columns(site=named))
    assert not labels.notes
    return [case.site for case in labels.cases]


@pytest.mark.parametrize(
    "heading", ["site", "SITE", "Centre", "center_id", "Hospital", "scanner", "Institution"]
)
def test_a_site_column_is_known_by_its_heading_and_spellings_are_merged(tmp_path, heading):
    cells = "St Mary", "st  mary", "07", "7", "n/a"
    assert sites_in(tmp_path, heading, *cells) == ["St Mary", "St Mary", "07", "07", ""]


def test_punctuation_makes_no_second_site_except_within_a_number(tmp_path):
    cells = "St. Mary's", "St Marys.", "st-mary’s", "1.1", "1-1", "11", "11.0"
    assert sites_in(tmp_path, "hospital", *cells) == ["St. Mary's"] * 3 + ["1.1", "1-1", "11", "11"]


def test_a_hospital_goes_before_a_scanner_and_rival_columns_raise_nothing(tmp_path):
    assert sites_in(tmp_path, "scanner,hospital,centre", "x,A,1", "x,B,2") == ["A", "B"]
    assert sites_in(tmp_path, "center", *range(30)) == [""] * 30
    with refused(r'no column "clinic".*--site-column'):
        sites_in(tmp_path, "origin", "A", named="clinic")


def test_predictions_have_sites_too(tmp_path):
    (tmp_path / "p.csv").write_text("truth,p_low,p_high,Centre\nlow,.9,.1,1\nhigh,.6,.4,2")
    assert read_predictions(tmp_path / "p.csv").sites == ("1", "2")


def test_sites_that_share_a_patient_are_one_group():
    patients, sites = "ppqqrsst", ["B", "C", "C", "A", "D", "", "E", ""]
    assert site_groups(list(patients), sites).tolist() == [*"AAAADEE", ""]


@pytest.mark.parametrize("seed", range(5))
def test_whole_groups_come_near_the_share(seed):
    groups = np.repeat(list("abcdefg"), [60, 10, 10, 5, 5, 5, 5])
    held = whole_groups(groups, 0.2, seed=seed)
    assert 15 <= held.sum() <= 25 and not set(groups[held]) & set(groups[~held])
    assert whole_groups(np.repeat(["a", "b"], [60, 40]), 0.1, seed=seed).sum() == 40
