import itertools
import re
import shutil
from contextlib import suppress

import h5py
import numpy as np
import pytest

import napari_confgrade as cg
from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.lab.suggesting import spread_over
from napari_confgrade.progress import Summary
from tests.adaptation.labs import AWAY, SKIN, lab, tissue, twin
from tests.cli.running import GRADES, confgrade
from tests.lab.results import subject_of
from tests.slides import files


def graded(model, look=AWAY, count=20):
    return [model.grade(cg.Bag(tissue(n % 4, 900 + n) + look)) for n in range(count)]


def right(results):
    return sum(result.grade == GRADES[n % 4] for n, result in enumerate(results))


def test_twenty_labels_mend_the_grades_and_the_report_says_so(parent, adapted):
    before, after = graded(parent), graded(adapted)
    assert right(before) <= 10 and right(after) == 20
    assert all(result.unfamiliar for result in before)
    assert sum(result.unfamiliar for result in after) <= 4
    assert all(result.unfamiliar for result in graded(adapted, SKIN, 4))
    found = adapted.adaptation
    assert (found.parent, found.parent_id, found.slides) == ("parent", parent.info.id, 20)
    assert found.right_before <= 10 and found.right_after >= 18
    assert f"before, and on {found.right_after} after" in found.describe()


def test_maps_and_regions_follow_the_correction(adapted):
    vectors = np.vstack([tissue(0, 1), tissue(1, 2)]) + AWAY
    xy = np.column_stack([np.r_[0:8, 20:28], np.zeros(16)])
    result = adapted.grade(cg.Bag(vectors, xy, 1))
    assert list(result.tiles.grade) == ["benign"] * 8 + ["low-grade"] * 8
    assert [r.risks.argmin() for r in result.regions if r.kind == "fragment"] == [0, 1]


def test_it_accepts_nothing_until_a_user_lets_it(adapted, tmp_path):
    results = graded(adapted)
    passing = [result for result in results if "on probation" in result.reasons[0]]
    assert len(passing) > 10 and {result.flag for result in passing} == {"caution"}
    assert "accept" not in {result.flag for result in results}
    labels = lab(tmp_path / "more", 200, 24)
    estimated = cg.calibrate(adapted, labels, features=tmp_path / "more", keep=1)
    assert "accept" not in {result.flag for result in graded(estimated)}
    with pytest.warns(match="on your word"):
        trusted = cg.calibrate(adapted, labels, features=tmp_path / "more", keep=1, accept=True)
    assert "accept" in {result.flag for result in graded(trusted)}


def test_the_folder_names_no_slide_and_adapts_again(adapted, tmp_path):
    before = {path: path.read_bytes() for path in adapted.folder.path.iterdir()}
    assert not any(
        re.search(rb"\b[sp]1[01]\d\b", text)
        for p, text in before.items()
        if p.suffix != ".safetensors"
    )
    further = AWAY + 3.5 * (tissue(1, 0, 500).mean(axis=0) / 3)
    again = cg.adapt(adapted, lab(tmp_path, 300, 20, further), features=tmp_path)
    assert right(graded(adapted, further)) < 15 and right(graded(again, further)) >= 18
    assert again.info.policy.thresholds.basis.count.attempt == 2
    assert before == {path: path.read_bytes() for path in adapted.folder.path.iterdir()}


@pytest.mark.parametrize("seed", range(3))
def test_shuffled_labels_keep_the_old_grades(parent, tmp_path, seed):
    labels = lab(tmp_path, 100, 20, look=0)
    labels["grade"] = np.random.default_rng(seed).permutation(labels.grade)
    model = cg.adapt(labels, model=parent, features=tmp_path)
    assert "keeps the old grades" in model.adaptation.describe()
    assert [r.risks for r in graded(model, 0, 4)] == [
        pytest.approx(r.risks, abs=1e-5) for r in graded(parent, 0, 4)
    ]


def test_a_grade_that_the_lab_has_not_shown_stays_reachable(parent, tmp_path):
    look = 3.5 * tissue(1, 0, 500).mean(axis=0) / 3
    model = cg.adapt(lab(tmp_path, 100, 20, look, grades=[0, 1]), model=parent, features=tmp_path)
    assert model.adaptation.change != "none"
    assert "Not among your labels: high-grade, carcinoma." in model.adaptation.describe()
    assert model.grade(cg.Bag(2 * tissue(3, 1) + look)).grade == "carcinoma"


def test_labels_that_cannot_teach(parent, tmp_path):
    def adapt(labels):
        return cg.adapt(labels, model=parent, features=tmp_path, out=tmp_path / "new")

    with pytest.raises(cg.ConfgradeError, match="serrated"):
        adapt(lab(tmp_path, 100, 8).replace("benign", "serrated"))
    with (
        pytest.warns(match="Left out 8 slides"),
        pytest.raises(cg.ConfgradeError, match="nothing new"),
    ):
        adapt(lab(tmp_path, 0, 8, look=0))
    assert not (tmp_path / "new").exists()
    with pytest.raises(cg.ConfgradeError, match="needs two grades"):
        cg.adapt(lab(tmp_path, 100, 8, grades=[0]), features=tmp_path, scale=GRADES)


@pytest.mark.parametrize("count", [1, 8])
def test_benign_slides_alone_teach_and_do_not_blind_it(parent, tmp_path, count):
    model = cg.adapt(lab(tmp_path, 100, count, grades=[0]), model=parent, features=tmp_path)
    before, after = ([result.grade for result in graded(each)] for each in (parent, model))
    assert "benign" not in before[::4] and set(after[::4]) == {"benign"}
    assert set(after[3::4]) == {"carcinoma"} and right(graded(model, 0)) == 20
    assert model.folder.validated == (count > 1) and model.info.policy.thresholds.basis.probation


def test_a_few_wrong_labels_do_not_outweigh_the_kept_examples(parent, tmp_path):
    labels = lab(tmp_path, 100, 4, look=0).assign(grade=GRADES[::-1])
    assert right(graded(cg.adapt(labels, model=parent, features=tmp_path), 0)) == 20


def test_damaged_examples_are_named(parent, tmp_path):
    model = twin(parent, tmp_path / "model")
    (model.folder.path / "kept.safetensors").write_bytes(b"none")
    with pytest.raises(cg.ModelError, match=r"kept\.safetensors cannot be read"):
        cg.adapt(model, lab(tmp_path / "slides", 100, 2), features=tmp_path / "slides")


def test_decisions_are_the_labels(parent, tmp_path):
    labels = lab(tmp_path / "slides", 100, 30)
    with pytest.warns(match="30 of these 30 slides are unlike"):
        results = parent.grade_all(tmp_path / "slides", out=tmp_path / "results")
    names = confgrade("suggest", results.folder, "--count", 16).out.split()
    assert names == cg.suggest(results, count=16) and len(set(names)) == 16
    truth, log = dict(zip(labels.slide, labels.grade, strict=True)), DecisionLog(results.folder)
    assert {truth[name] for name in names[:8]} == set(GRADES)
    for name in names:
        log.decide(subject_of(results[name]), "ana", "overrule", grade=truth[name])
    log.undo("ana")
    other = next(grade for grade in GRADES if grade != truth[names[0]])
    log.decide(subject_of(results[names[0]]), "ben", "overrule", grade=other)
    log.decide(subject_of(results[names[1]]), "ana", "other")
    history = log.history()
    ran = confgrade("adapt", results.folder, "--out", tmp_path / "new")
    assert ran.status == 0 and "of your 13 before" in ran.out and "probation" in ran.out
    assert f"readers disagree: {names[0]}" in ran.err and f"not gradable: {names[1]}" in ran.err
    assert log.history() == history
    assert not set(cg.suggest(results, count=10)) & set(names[:-1])


def test_a_first_model_comes_from_nothing(tmp_path):
    labels = lab(tmp_path, 100, 40).replace(dict(zip(GRADES, "wxyz", strict=True)))
    names = cg.suggest(tmp_path, count=20)
    model = cg.adapt(labels[labels.slide.isin(names)], features=tmp_path, scale=list("wxyz"))
    results = graded(model)
    assert [result.grade for result in results] == list("wxyz") * 5
    assert sum("on probation" in result.reasons[0] for result in results) >= 10
    assert all(result.unfamiliar for result in graded(model, SKIN, 4))
    assert model.adaptation.describe().startswith("Right on 20 of your 20, each judged")


def test_slides_are_suggested_beside_files_of_no_features(tmp_path, tiny_encoder, monkeypatch):
    monkeypatch.setattr(
        "napari_confgrade.training.adapting.blank.DEFAULT_ENCODER", str(tiny_encoder)
    )
    files.write_tiff(tmp_path / "a.tif", files.stain(448, 448))
    (tmp_path / "patches").mkdir()
    with h5py.File(tmp_path / "patches" / "a.h5", "w") as file:  # as CLAM writes it
        file["coords"] = np.zeros((4, 2))
    (tmp_path / "b.csv").write_text("x,y,p_benign,p_tumour\n0,0,0.5,0.5")
    assert cg.suggest(tmp_path, count=1) == ["a"]


def test_a_folder_of_two_extractions_is_refused_as_that(parent, tmp_path):
    for name in "one", "other":
        (tmp_path / name).mkdir()
        lab(tmp_path / name, 100, 2)
    for job in cg.suggest, parent.grade_all:
        with pytest.raises(cg.ConfgradeError, match="several encoders"):
            job(tmp_path)


def test_classes_with_no_order_are_taught_and_have_no_mildest(tmp_path):
    labels = lab(tmp_path, 100, 12).replace(dict(zip(GRADES, "wxyz", strict=True)))
    model = cg.adapt(labels[:8], features=tmp_path, scale="unordered:w,x,y,z")
    model = cg.adapt(model, labels[8:10], features=tmp_path)
    assert [result.grade for result in graded(model, count=8)] == list("wxyz") * 2
    with pytest.raises(cg.ConfgradeError, match="none is mildest"):
        cg.audit(model.grade_all(tmp_path), benign_first=True)


def test_suggestions_cover_each_kind_and_take_a_patient_once():
    rng = np.random.default_rng(0)
    kinds = np.repeat(np.arange(4), [60, 20, 10, 6])
    pooled = 5 * np.eye(4)[kinds].repeat(4, axis=1) + rng.normal(size=(96, 16))
    patients = [str(number // 2) for number in range(96)]
    chosen = spread_over(np.full((96, 2), 0.5), pooled, patients, 60)
    assert set(kinds[chosen[:4]]) == {0, 1, 2, 3}
    assert len(chosen) == len({patients[slide] for slide in chosen}) == 48


@pytest.mark.filterwarnings("ignore::napari_confgrade.ConfgradeWarning")
def test_a_run_that_is_stopped_at_any_step_leaves_no_model_and_loses_no_decision(parent, tmp_path):
    labels = lab(tmp_path / "slides", 100, 8)
    results = parent.grade_all(tmp_path / "slides", out=tmp_path / "results")
    log = DecisionLog(results.folder)
    for row in labels.itertuples():
        log.decide(subject_of(results[row.slide]), "ana", "overrule", grade=row.grade)
    history, out = log.history(), tmp_path / "new"
    for steps in itertools.count(1, 4):
        taken = []

        def stop(step, taken=taken, steps=steps):
            taken.append(step)
            if len(taken) == steps and not isinstance(step, Summary):
                raise KeyboardInterrupt

        with suppress(KeyboardInterrupt):
            cg.adapt(parent, results, out=out, on_progress=stop)
        assert (out.exists(), log.history()) == (isinstance(taken[-1], Summary), history)
        if out.exists():
            break
    assert steps > 8 and cg.load_model(out).adaptation.slides == 8


def test_grade_folders_stay_the_labels_once_they_have_been_graded(tmp_path, biopsies):
    for name, grade in zip("abcd", GRADES, strict=True):
        (tmp_path / grade).mkdir()
        shutil.copy(biopsies / f"{name}.tif", tmp_path / grade)
    cg.load_model("demo").grade_all(tmp_path, out=tmp_path / "confgrade-results")
    assert cg.adapt(tmp_path).adaptation.slides == 4
