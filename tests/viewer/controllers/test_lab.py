import pytest
from PIL import Image

import napari_confgrade as cg
from napari_confgrade.confidence.policy import Basis
from napari_confgrade.confidence.scale import PRESETS, load_scale
from napari_confgrade.standing import is_spot_check
from napari_confgrade.standing.entries import Certificate
from napari_confgrade.viewer.controllers.lab_steps import step_of
from tests.lab.results import subject_of
from tests.viewer.controllers.conftest import Window

pytestmark = pytest.mark.slow
GRADES = PRESETS["dysplasia"].grades


def do(window, action, *arguments, **options):
    action(*arguments, **options)
    window.settle()
    assert not window.lab.task.problem
    return step_of(window.lab)


def read_suggested(window, grades=GRADES):
    """Only the last slide is opened. The others' answers go straight into the log."""
    do(window, window.lab.suggest)
    folder, (*others, last) = window.worklist.folder, window.lab.suggested

    def truth(item):
        return grades[int(item.source.name[-1]) * len(grades) // 4]

    for item in others:
        subject = subject_of(folder.store.get(item.source.name)[0])
        folder.log.decide(subject, window.session.reviewer, "graded", grade=truth(item), blind=True)
    do(window, window.worklist.read_decisions)
    do(window, window.lab.read_suggested)
    assert window.worklist.current is last
    window.answer(truth(last))


def read_sampled(window, *, wrong=False):
    do(window, window.lab.read_sampled)
    standing = window.answer(GRADES[window.worklist.current.graded.severity - wrong])
    assert standing.blind
    return step_of(window.lab)


@pytest.fixture
def adapted(lab_slides):
    window = Window()
    do(window, window.lab.refresh)
    do(window, window.lab.open, lab_slides / "first")
    read_suggested(window)
    step = do(window, window.lab.adapt)
    assert "nothing to certify" in step.text or "It would accept" in step.text
    do(window, window.lab.count_afresh, max_error=0.25, confidence=0)
    return window


def test_whatever_may_be_sampled_stays_hidden_from_one_who_is_not_reading_blind(adapted):
    worklist = adapted.worklist

    def hidden():
        return {item for item in worklist.items if worklist.conceals(item)}

    do(adapted, worklist.set_blind, False)
    passing = {item for item in worklist.items if item.entry.row["passes"] and not item.decided}
    assert hidden() == passing and len(passing) > 10
    assert worklist.rows[-len(passing) :] == [item for item in worklist.items if item in passing]
    worklist.filter = "Review or caution"
    worklist.arrange()
    assert passing.isdisjoint(worklist.rows)
    for _ in range(10):
        step = read_sampled(adapted)
    assert step.name == "Watch" and not adapted.session.blind
    model = adapted.session.model
    unread = [item for item in passing if not item.decided]
    assert hidden() == {item for item in unread if is_spot_check(item.fingerprint, model.info.id)}


def test_other_grades_stay_hidden_after_a_benign_certificate(graded, tmp_path):
    model = cg.load_model("demo").save(tmp_path / "ours").folder
    basis = Basis(kind="certified", patients=71, level=0.05, only_grade="benign")
    aims = {"first_grade": "benign"}
    earned = Certificate(basis=basis, wrong=0)
    model = model.extend(lambda now: [now.next_attempt(model.info.policy, **aims), earned])
    window = Window(model=model).read(graded)
    do(window, window.worklist.set_blind, False)
    others = [i for i in window.worklist.items if i.entry.row["passes"] and i.graded.severity]
    assert others and all(map(window.worklist.conceals, others))


def test_a_larger_share_of_spot_checks_stays_hidden(graded, tmp_path):
    model = cg.load_model("demo").save(tmp_path / "ours").folder
    earned = Certificate(basis=Basis(kind="certified", patients=71, level=0.05), wrong=0)
    model = model.extend(lambda now: [now.next_attempt(model.info.policy, spot_share=1), earned])
    window = Window(model=model).read(graded)
    do(window, window.worklist.set_blind, False)
    passing = [item for item in window.worklist.items if item.entry.row["passes"]]
    assert passing and all(map(window.worklist.conceals, passing))


def test_errors_count_across_folders_and_days_and_put_the_target_out_of_reach(adapted, lab_slides):
    before = step_of(adapted.lab).bar[1]
    assert read_sampled(adapted, wrong=True).bar[1] > before
    step = read_sampled(adapted, wrong=True)
    assert "out of reach" in step.warning and step.actions[:2] == ("suggest", "target")
    later = Window(model=adapted.session.model).read(lab_slides / "later")
    assert later.session.blind and later.lab.status.audit.tally.score == (2, 2)
    (lab_slides / "first" / "confgrade-results" / "results.sqlite").unlink()
    do(later, later.lab.refresh)
    assert later.lab.status.audit.tally.score == (2, 2)
    step = do(later, later.lab.count_afresh)
    assert step.bar == (0, 10)


def test_a_lab_with_no_model_gets_a_first_one(lab_slides, tiny_encoder):
    window = Window(model=None)
    assert do(window, window.lab.open, lab_slides / "first").actions[0] == "blank"
    do(
        window,
        window.lab.start_blank,
        scale=load_scale(("mild", "severe")),
        encoder=str(tiny_encoder),
    )
    window.lab.adapt()
    window.settle()
    assert "nothing new to learn" in window.lab.task.problem
    read_suggested(window, ("mild", "severe"))
    step = do(window, window.lab.adapt)
    assert step.name == "Certify" and "of your 20" in step.text and "back" not in step.actions
    assert {item.graded.grade for item in window.worklist.items} == {"mild", "severe"}


def test_readings_stay_counted_under_another_name_and_a_small_folder_is_not_asked_for_20(graded):
    window = Window("ana", blind=True).read(graded)
    window.answer("benign")
    do(window, window.worklist.set_reviewer, "ben")
    assert "You have read 1 slide" in do(window, window.lab.refresh).text
    do(window, window.lab.suggest)
    assert len(window.lab.suggested) == len(window.worklist.items) - 1 and not window.lab.notes


def test_a_folder_with_no_pixel_size_is_asked_for_it(tmp_path):
    Image.new("RGB", (500, 500), "purple").save(tmp_path / "plain.png")
    window = Window().read(tmp_path)
    step = do(window, window.lab.refresh)
    assert step.actions[0] == "pixel_size" and "without a pixel size" in step.text


def test_a_model_is_certified_as_it_is_in_a_copy(graded):
    window = Window(blind=True).read(graded)
    assert do(window, window.lab.refresh).actions[0] == "probation"
    assert do(window, window.lab.put_on_probation).bar == (0, 56)
    assert not window.session.model.built_in
    assert do(window, window.lab.go_back).name == "Try" and window.session.model.built_in


def test_a_new_slide_of_a_known_patient_is_not_one_to_learn_from(graded, tmp_path):
    model = cg.load_model("demo").save(tmp_path / "ours").folder.note_learned([(0, "P")])
    window = Window("ana", blind=True, model=model).read(graded)
    window.worklist.folder.log.set_patients({"a": "P", "b": "Q"})
    for name in "a.tif", "b.tif":
        window.open(graded / name)
        window.answer("benign")
    assert "You have read 1 slide " in do(window, window.lab.refresh).text
