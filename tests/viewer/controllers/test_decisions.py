import shutil

from napari_confgrade.lab.worklist import RESULTS_FOLDER
from tests.viewer.controllers.conftest import Window, verdicts


def test_only_a_slide_on_screen_takes_a_grade(graded):
    window = Window().read(graded)
    (graded / "d.tif").unlink()
    window.open(graded / "c.tif")
    window.answer("high-grade")
    window.open(graded / "d.tif")
    window.answer("low-grade")
    assert "d cannot be shown" in window.said[-1] and list(verdicts(graded)) == ["c"]


def test_a_key_that_comes_before_a_glance_judges_nothing(graded):
    window = Window().read(graded)
    window.worklist.step(1)
    for advance in (lambda: None), window.loop.run_one, lambda: window.loop.wait(0):
        advance()
        window.decisions.give_grade("benign")
        assert "was still opening" in window.said.pop() and not verdicts(graded)
    window.settle()
    assert window.answer("benign").grade == "benign"


def test_a_read_only_folder_keeps_its_decisions_elsewhere(ungraded, cache):
    ungraded.chmod(0o555)
    window = Window().read(ungraded)
    window.answer()
    assert sorted(path.stem for path in ungraded.iterdir()) == list("abcd")
    assert window.session.store.folder.is_relative_to(cache)
    assert window.read(ungraded).worklist.folder.items["a"].decided
    ungraded.chmod(0o755)


def test_a_folder_that_was_locked_after_its_review_still_shows_it(graded):
    window = Window().read(graded)
    slide = window.answer().slide
    for mode in 0o555, 0o755:
        for locked in graded, graded / RESULTS_FOLDER:
            locked.chmod(mode)
        assert window.read(graded).worklist.folder.items[slide].decided


def test_two_viewers_on_one_folder_lose_no_decision(graded):
    first, other = Window("reader 1").read(graded), Window("reader 2").read(graded)
    first.open(graded / "a.tif")
    other.open(graded / "d.tif")
    first.answer()
    other.decisions.decide("second_opinion")
    first.decisions.undo()
    first.settle()
    first.answer("low-grade")
    assert verdicts(graded) == {"a": ("overrule", "low-grade"), "d": ("second_opinion", None)}
    assert first.rows["d"].decision == "second opinion" and not other.rows["a"].decision
    other.loop.wait(5000)
    other.settle()
    assert other.rows["a"].decision == "overruled: low-grade"


def test_a_second_blind_reader_reads_every_slide_and_sees_none_of_the_first(graded):
    window = Window("reader 1").read(graded)
    window.open(graded / "a.tif")
    window.decisions.note("x")
    window.decisions.decide("second_opinion")
    window.settle()
    window.answer()
    worklist, session = window.worklist, window.session

    def decided():
        return sum(item.decided for item in worklist.items)

    worklist.set_blind(True)
    worklist.set_reviewer("reader 2")
    window.read(graded)
    assert decided() == 0 and worklist.current.source.name == "a" and session.decision is None
    worklist.filter = "Second opinion"
    worklist.arrange()
    assert not worklist.rows
    assert not window.answer("benign").note and decided() == 1 and not session.concealed
    worklist.set_blind(False)
    assert decided() == 2
    assert (session.decision.reviewer, session.decision.note_by) == ("reader 2", "reader 1")


def test_another_readers_folder_is_merged_and_blind_mode_hides_their_findings(graded, tmp_path):
    theirs = shutil.copytree(graded, tmp_path / "theirs")
    ben = Window("ben").read(theirs)
    assert ben.findings.describe(ben.session.parts[-1], "", "carcinoma", "")
    slide = ben.answer("carcinoma").slide
    ana = Window("ana").read(graded)
    ana.answer("benign")
    ana.worklist.merge(theirs)
    ana.settle()
    item = ana.worklist.folder.items[slide]
    ana.worklist.show(item)
    ana.settle()
    assert item.disputed and ana.session.parts[-1].readers_say == "carcinoma"
    ana.worklist.set_blind(True)
    assert item.readers_grade == "benign" and not ana.session.signout.findings


def lesions_of(window, path):
    window.teaching.automatic = False
    window.open(path)
    return [part for part in window.session.parts if part.kind == "lesion"]


def test_a_note_does_not_bring_a_deleted_lesion_back(graded):
    window = Window("ana").read(graded)
    window.findings.delete(lesions_of(window, graded / "d.tif")[0])
    for grade, said in ("", "deleted"), ("low-grade", "low-grade"):
        window.findings.describe(window.session.parts[0], "", grade, "a fold")
        assert (window.session.parts[0].readers_say, window.session.parts[0].note) == (
            said,
            "a fold",
        )


def test_a_diagnosis_milder_than_a_region_is_questioned_at_once(graded):
    window = Window("ana").read(graded)
    window.findings.describe(lesions_of(window, graded / "d.tif")[0], "focus", "carcinoma", "")
    assert window.answer("benign").grade == "benign" and window.session.source.name == "d"
    assert window.said[-1].endswith("Check: focus is carcinoma, worse than the diagnosis.")
    window.answer("carcinoma")
    assert window.session.source.name != "d"


def test_merged_findings_show_on_the_open_slide(graded, tmp_path):
    copy = shutil.copytree(graded, tmp_path / "copy")
    ben, ana = Window("ben").read(copy), Window("ana").read(graded)
    ben.findings.describe(lesions_of(ben, copy / "d.tif")[0], "", "low-grade", "")
    lesions_of(ana, graded / "d.tif")
    ana.worklist.merge(copy)
    ana.settle()
    assert ana.session.parts[0].reviewers == "ben"
    assert ana.said[-1] == "Merged 1 new row. The readers disagree on 0 slides."
