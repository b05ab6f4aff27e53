import shutil

from napari_confgrade.confidence.scale import PRESETS
from napari_confgrade.lab.verdicts import Subject
from tests.viewer.driving import enter, wait

GRADES = PRESETS["dysplasia"].grades


def truth(item):
    return int(item.source.name[-1])


def test_a_lab_goes_from_unfamiliar_to_an_alarm(
    viewer, dock, qtbot, lab_slides, tmp_path, monkeypatch, browser
):
    lab = dock("My lab")
    workspace, session, worklist = lab.workspace, lab.session, lab.workspace.worklist

    def click(action):
        lab.buttons[lab.step.actions.index(action)].click()
        wait(qtbot, lab)
        assert not lab.message.text()

    def shows(step, action):
        assert (lab.step.name, lab.step.actions[0]) == (step, action) and lab.next.isVisible()
        assert lab.widget().minimumSizeHint().width() <= 325
        return f"{lab.warning.text()} {lab.text.text()}"

    def answer(grade):
        item = worklist.current
        assert session.concealed and session.shown is None
        workspace.decisions.give_grade(GRADES[grade])
        wait(qtbot, lab)
        assert item.decision.blind

    def answer_unshown(item, grade):
        """Through the log alone, since drawing each slide is slow without a graphics card."""
        folder, name = worklist.folder, item.source.name
        subject = Subject(name, item.source.path, item.fingerprint, folder.store.get(name)[0])
        folder.log.decide(subject, session.reviewer, "graded", grade=GRADES[grade], blind=True)

    def catch_up():
        worklist.read_decisions()
        wait(qtbot, lab)

    def open_folder(name):
        path = str(lab_slides / name)
        monkeypatch.setattr("qtpy.QtWidgets.QFileDialog.getExistingDirectory", lambda *_: path)
        click("open")

    for spare in sorted((lab_slides / "first").iterdir())[36:]:  # 20 teach it, and 10 certify it
        spare.unlink()
    workspace.grading.use_model("demo")
    open_folder("first")
    assert "Worklist" in " ".join(viewer.window.dock_widgets)
    assert "36 of these 36 slides are unlike" in shows("Try", "suggest")

    click("suggest")
    assert len(worklist.rows) == 20
    first, *between, last = worklist.rows
    answer(truth(first))
    for item in between:
        answer_unshown(item, truth(item))
    catch_up()
    assert "19 of 20 suggested" in shows("Teach", "read")
    click("read")
    assert worklist.current is last
    answer(truth(last))
    shows("Teach", "adapt")
    click("adapt")
    assert "of your 20" in lab.text.text() and lab.step.name == "Certify"
    assert session.model.info.adaptation.parent == "demo" and len(worklist.rows) == 36
    assert {item.entry.model_id for item in worklist.items} == {session.model.info.id}

    click("target")
    enter(qtbot, lab.target["max_error"].line, "25")
    lab.restart.click()
    wait(qtbot, lab)
    assert "no valid “Errors allowed”" in lab.message.text()
    enter(qtbot, lab.target["max_error"].line, "0.25")
    enter(qtbot, lab.target["confidence"].line, "0")
    lab.restart.click()
    wait(qtbot, lab)
    click("sampled")
    answer(worklist.current.graded.severity)
    assert "1 so far" in " ".join(session.shown.reasons)
    worklist.step(1)  # as the key N does
    wait(qtbot, lab)
    assert session.concealed and worklist.current.source.name == lab.lab.status.audit.due.name
    for read in range(1, 10):
        assert "on one more slide, it will take" in shows("Certify", "sampled")
        assert (lab.bar.value(), lab.bar.maximum()) == (read, 10)
        drawn = worklist.rows[-1]
        answer_unshown(drawn, drawn.graded.severity)
        catch_up()
    assert lab.step.name == "Watch"
    assert session.model.info.policy.thresholds.basis.certified

    worklist.set_blind(False)
    worklist.open([lab_slides / "later"])
    wait(qtbot, lab)
    assert session.blind and lab.step.name == "Watch" and lab.charts.isVisible()
    accepted = [item for item in worklist.items if item.flag == "accept"]
    for place, item in enumerate(accepted[:5]):
        assert not lab.warning.text()
        answer_unshown(item, item.graded.severity - (place > 0))
        catch_up()
    assert lab.step.name == "Watch" and "Readers disagreed with 4 of the 5" in lab.warning.text()
    assert len(lab.charts.disagreed.data) == 4 and lab.charts.isVisible()
    assert session.model.info.policy.thresholds.basis.probation
    assert not any(item.flag == "accept" for item in worklist.items)

    chosen = str(tmp_path / "validation"), ""
    monkeypatch.setattr("qtpy.QtWidgets.QFileDialog.getSaveFileName", lambda *_: chosen)
    click("report")
    assert browser == [tmp_path / "validation.html"]
    click("back")
    assert session.model.info.name == "demo" and "10 of these 10" in shows("Try", "suggest")


def test_a_first_model_needs_its_grades(dock, qtbot, biopsies, tiny_encoder, tmp_path):
    lab = dock("My lab")
    lab.lab.open(shutil.copytree(biopsies, tmp_path / "slides"))
    wait(qtbot, lab)
    lab.next.click()
    wait(qtbot, lab)
    assert lab.first.isVisible() and "“Scale” is needed" in lab.message.text()
    lab.first["scale"].set("mild, severe")
    lab.first["encoder"].set(tiny_encoder)
    lab.next.click()
    wait(qtbot, lab)
    assert lab.session.scale.grades == ("mild", "severe") and lab.step.actions[0] == "suggest"
