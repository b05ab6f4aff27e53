import csv
import shutil
from dataclasses import replace

import pytest

from napari_confgrade.confidence.flags import FLAGS
from napari_confgrade.confidence.policy import Thresholds
from napari_confgrade.confidence.scoring import score
from napari_confgrade.exports.job import export_all
from napari_confgrade.grading.batch import write_results_table
from napari_confgrade.lab.cohort import open_cohort
from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.models.folder import open_model
from napari_confgrade.progress import finish
from napari_confgrade.results.store import ResultStore
from tests.lab.results import POLICY, SCALE, make_result, subject_of

DEMO = open_model("demo")
TRUTH = [0, 2, 2, 3]


def result_of(number, **changes):
    """Slide 1 is as confident as the others, but partly unreadable, which no score shows."""
    about = {"model_id": DEMO.info.id, "fingerprint": f"{number:x}" * 32}
    policy = POLICY.with_thresholds(Thresholds(confidence=0))
    result = make_result(f"s{number}", **{"grade": number, "policy": policy} | about | changes)
    seen = result.observations.model_copy(update={"lost": int(number == 1)})
    return replace(result, observations=seen)


@pytest.fixture
def store(tmp_path):
    store = ResultStore(tmp_path / "results")
    for number, truth in enumerate(TRUTH):
        store.put(result_of(number), "key")
        subject, grade = subject_of(result_of(number)), SCALE.grades[truth]
        DecisionLog(store.folder).decide(subject, "ana", "graded", grade=grade, blind=True)
    return store


def summary_of(store):
    out = store.folder / "export"
    finish(export_all(store.folder, out, reports=False, geojson=False, tables=False))
    return out / "summary.csv"


def results_with_truth(store):
    info = DEMO.info.model_copy(update={"policy": result_of(0).policy})
    finish(write_results_table(store, info))
    path = store.folder / "results.csv"
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    added = ["truth", *(SCALE.grades[truth] for truth in TRUTH)]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([*row, cell] for row, cell in zip(rows, added, strict=True))
    return path


@pytest.mark.parametrize("write", [summary_of, results_with_truth])
def test_our_own_table_is_the_models_and_has_the_worklists_flags(store, write):
    run, warning = open_cohort(write(store), DEMO)
    assert (run.info.model_id, warning, run.info.uncertifiable) == (DEMO.info.id, None, "")
    assert run.cohort.truth.tolist() == TRUTH
    flags = [FLAGS[level] for level in score(run.cohort, run.info.policy).levels]
    assert flags == [entry.row["flag"] for entry in store.entries().values()]
    assert flags[1] == "review" and "accept" in flags


def test_a_table_without_its_results_says_that_its_flags_can_differ(store, tmp_path):
    (tmp_path / "far" / "away").mkdir(parents=True)
    moved = summary_of(store).rename(tmp_path / "far" / "away" / "mine.csv")
    run, warning = open_cohort(moved, DEMO)
    assert (run.info.model_id, warning.code) == (None, "results_not_found")
    assert open_cohort(moved, DEMO, [store.folder])[0].info.model_id == DEMO.info.id
    store.put(result_of(3, grade=0), "graded again")
    assert open_cohort(moved, DEMO, [store.folder])[1].code == "results_not_found"


@pytest.mark.parametrize("withdrawn", [True, False])
def test_answers_changed_after_the_reveal_certify_nothing(store, withdrawn):
    log = DecisionLog(store.folder)
    if withdrawn:
        log.undo("ana")
    else:
        log.decide(subject_of(result_of(1)), "ana", "agree")
    assert "in view" in open_cohort(summary_of(store), DEMO)[0].info.uncertifiable


def test_training_slides_certify_nothing(store):
    code = DEMO.arrays("training")["slides"][0]
    store.put(result_of(0, fingerprint=f"{code:015x}" + "0" * 17), "key")
    assert "trained on" in open_cohort(summary_of(store), DEMO)[0].info.uncertifiable


def test_a_models_predictions_are_its_own_wherever_they_lie(model, tmp_path):
    own = open_model(model)
    moved = shutil.copy(own.predictions_path, tmp_path / "copy.csv")
    for path, in_use in (own.predictions_path, None), (moved, own):
        run, warning = open_cohort(path, in_use)
        assert (run.info.model_id, run.slides[0], warning) == (own.info.id, "s00", None)
        assert run.info.uncertifiable
    assert open_cohort(moved, DEMO)[1].code == "results_not_found"
