import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_confgrade.cohorts.labels import read_labels
from napari_confgrade.confidence.scale import PRESETS
from napari_confgrade.tables.frames import data_frame
from napari_confgrade.tables.writing import unguard, write_table


def records(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_numbers_stay_numbers_and_nothing_is_an_empty_cell(tmp_path):
    row = {"a": -1, "b": np.float32(-0.5), "c": "-2.5", "d": None, "e": float("nan"), "unasked": 1}
    write_table(tmp_path / "t.csv", [row], list("abcdef"))
    assert (tmp_path / "t.csv").read_bytes() == b"a,b,c,d,e,f\r\n-1,-0.5,-2.5,,,\r\n"


def test_accents_change_no_column_for_any_reader(tmp_path):
    path = tmp_path / "t.csv"
    write_table(path, [{"slide": "é 病理", "grade": "benign"}], ["slide", "grade"])
    assert path.read_bytes().startswith(b"slide,grade")
    assert records(path)[0]["slide"] == pd.read_csv(path)["slide"][0] == "é 病理"
    assert list(records(path)[0]) == list(pd.read_csv(path)) == ["slide", "grade"]


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("=1+1", "'=1+1"),
        ("@x", "'@x"),
        ("+cmd", "'+cmd"),
        ("-1+2", "'-1+2"),
        ('="007"', '\'="007"'),
        ("a;=1+1", "a;'=1+1"),
        ("'=x", "''=x"),
        ("'tis", "'tis"),
    ],
)
def test_formulas_stay_text_and_read_back(tmp_path, text, written):
    path = tmp_path / "t.csv"
    write_table(path, [{"slide": text, "grade": "benign"}], ["slide", "grade"])
    assert records(path)[0]["slide"] == written
    assert read_labels(path, PRESETS["dysplasia"]).cases[0].slide == text


@given(text=st.text("'=+-@;\", \t\r\na1", max_size=8))
def test_any_text_is_guarded_reversibly(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "guarded.csv"
    write_table(path, [{"text": text, "n": 1}], ["text", "n"])
    written = records(path)[0]["text"]
    assert not written.lstrip().startswith(("=", "+", "@"))
    assert unguard(written) == text


def test_a_failure_leaves_the_old_table(tmp_path):
    def rows():
        yield {"a": 2}
        raise KeyboardInterrupt

    path = tmp_path / "t.csv"
    write_table(path, [{"a": 1}], ["a"])
    with pytest.raises(KeyboardInterrupt):
        write_table(path, rows(), ["a"])
    assert records(path) == [{"a": "1"}]


def test_a_data_frame_keeps_the_zeros_of_site_codes():
    assert data_frame([{"site": "02"}, {"site": "06"}], ["site"]).site.tolist() == ["02", "06"]
