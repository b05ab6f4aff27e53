import numpy as np
import pytest

from napari_confgrade.evaluation.runs import PREDICTIONS, open_run, save_run

TABLE = """slide,patient,truth,p_mild,p_severe,reader A,reader B
=1+1,-a,mild,0.9,0.1,mild,severe
007,é,severe,0.3,0.7,,severe
c,p3,severe,0.4,0.6,mild,
"""


@pytest.fixture
def saved(tmp_path):
    (tmp_path / "table.csv").write_text(TABLE, encoding="utf-8")
    save_run(tmp_path / "out", open_run(tmp_path / "table.csv"))
    return tmp_path / "out"


def test_a_run_opens_again_with_its_names_and_raters_and_so_does_its_table_alone(saved, tmp_path):
    from_folder = open_run(saved)
    from_table = open_run((saved / PREDICTIONS).rename(tmp_path / "alone.csv"))
    for run in from_folder, from_table:
        assert list(run.slides) == ["=1+1", "007", "c"]
        assert list(run.patients) == ["-a", "é", "p3"]
        assert run.ratings.tolist() == [[0, 1], [-1, 1], [0, -1]]


def test_a_table_that_was_sorted_since_gives_no_slide_anothers_name(saved):
    header, first, second, third = (saved / PREDICTIONS).read_bytes().splitlines(keepends=True)
    (saved / PREDICTIONS).write_bytes(header + first + third + second)
    run = open_run(saved)
    assert (run.slides, run.ratings) == ((), None)


def test_a_model_that_names_no_slide_can_be_saved_as_a_run(tmp_path):
    run = open_run("demo")
    save_run(tmp_path, run)
    again = open_run(tmp_path)
    assert (run.slides, again.slides, again.ratings) == ((), (), None)
    assert np.array_equal(again.cohort.outputs.risks, run.cohort.outputs.risks)
