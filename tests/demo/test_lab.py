import pandas as pd
import pytest

import napari_confgrade as cg
from napari_confgrade.api.grading import grade_demo
from napari_confgrade.lab.worklist import load_worklist
from napari_confgrade.progress import SHOWN


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo")
    with pytest.MonkeyPatch.context() as patch:
        own = {"own": {"severity": 1.5, "seed": 1, "size_um": (600, 400), "fragments": 1}}
        patch.setattr("napari_confgrade.demo.cases.CASES", own)
        patch.setattr("napari_confgrade.demo.lab.BATCHES", {"first": 4, "new": 1})
        steps = []
        grade_demo(out, lambda step: steps.append(step) or SHOWN)
        yield out, str(steps[-1])


def test_the_second_lab_stays_out_of_the_demos_results_and_worklist(demo):
    out, summary = demo
    assert list(pd.read_csv(out / "results.csv").slide) == ["own"]
    assert list(load_worklist([out], None, None).items) == ["own"]
    assert str(out / "second-lab") in summary.splitlines()[-1]


@pytest.mark.filterwarnings("ignore::napari_confgrade.ConfgradeWarning")
def test_its_slides_are_unfamiliar_and_their_table_has_every_grade(demo):
    lab, model = demo[0] / "second-lab", cg.load_model("demo")
    results, truth = model.grade_all(lab / "first"), pd.read_csv(lab / "first.csv")
    assert list(results) == list(truth.slide)
    assert set(truth.grade) == set(model.info.scale.grades)
    assert sum(result.unfamiliar for result in results.values()) >= 3
    assert set(pd.read_csv(lab / "new.csv").patient).isdisjoint(truth.patient)


def test_a_second_run_draws_nothing_again(demo):
    files = [path for path in (demo[0] / "second-lab").rglob("*") if path.is_file()]
    before = [path.stat().st_mtime_ns for path in files]
    grade_demo(demo[0], lambda _: SHOWN)
    assert [path.stat().st_mtime_ns for path in files] == before and len(files) == 7
