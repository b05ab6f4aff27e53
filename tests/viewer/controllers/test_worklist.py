import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from napari_confgrade.confidence.policy import ACCEPT_NOTHING
from napari_confgrade.errors import SlideError
from napari_confgrade.lab.worklist import RESULTS_FOLDER
from napari_confgrade.results.store import RESULTS_FILE, ResultStore
from tests.lab.results import SHAPES, made_unfamiliar
from tests.slides.files import glass, section, write_tiff
from tests.viewer.controllers.conftest import Window, verdicts


def flags(window):
    return {item.flag for item in window.worklist.rows}


def accepting_nothing(policy):
    return policy.with_thresholds(policy.thresholds.moved(confidence=ACCEPT_NOTHING))


def test_rows_move_only_when_asked_and_patients_stay_together(ungraded):
    write_tiff(ungraded / "blank.tif", glass(900, 700))
    window = Window().read(ungraded)
    worklist = window.worklist
    assert list(window.rows) == ["a", "b", "blank", "c", "d"]
    assert window.rows["blank"].grade == "not graded: no tissue was found"
    assert (ungraded / RESULTS_FOLDER / "results.csv").is_file()
    worklist.arrange()
    ranks = [
        (item.flag == "accept", item.flag != "review", item.graded.certainty)
        for item in worklist.rows[:4]
    ]
    assert ranks == sorted(ranks) and worklist.rows[4].source.name == "blank"
    worklist.filter = "Not graded"
    worklist.arrange()
    assert list(window.rows) == ["blank"]
    worklist.order, worklist.filter = "Most severe first", "All"
    (ungraded / "patients.csv").write_text("slide,patient\na,007\nd,7\nb,8\n")
    window.intake.read_table(ungraded / "patients.csv")
    window.settle()
    assert list(window.rows)[:2] == ["d  (007)", "a  (007)"]
    assert "007" in window.said[-1] and window.said[-1].startswith("Grouped by 2 patients. ")


def test_a_failure_names_its_option(tmp_path):
    write_tiff(tmp_path / "bare.tif", section(), mpp=None)
    window = Window().read(tmp_path)
    assert window.rows["bare"].grade == "not graded: no pixel size"
    assert "--mpp" in window.session.message


def test_a_model_chosen_later_grades_the_open_slide(ungraded):
    window = Window(model=None).read(ungraded)
    window.grading.use_model("demo")
    window.settle()
    assert window.session.result.grade == "benign"
    assert all(item.graded for item in window.worklist.rows)


def test_a_moved_threshold_flags_the_rows_again(graded):
    window = Window().read(graded)
    assert "accept" in flags(window)
    window.grading.set_policy(accepting_nothing(window.session.policy))
    assert "accept" not in flags(window)
    assert window.session.result.flag == window.worklist.current.flag


def test_saved_thresholds_reach_the_rows_before_the_queue_goes_on(graded):
    window = Window().read(graded)
    model = window.session.model
    info = model.info.model_copy(update={"policy": accepting_nothing(model.info.policy)})
    window.queue.regrade(window.worklist.rows[-1:])
    window.grading.use_model(replace(model, info=info))
    window.loop.run_one()
    assert window.queue.waiting and "accept" not in flags(window)


def test_a_typed_pixel_size_outlasts_a_failed_run(graded):
    window = Window().read(graded)
    window.open(graded / "a.tif")
    window.slides.change_settings(mpp=1.2, override_mpp=True)
    window.grading.run()
    window.settle()
    error = SlideError("The drive is offline.", "missing")
    window.session.store.put_failure("a", str(graded / "a.tif"), window.session.model.info, error)
    assert window.read(graded).open(graded / "a.tif").provenance.pixel_size.mpp == 1.2


def test_a_changed_file_or_model_makes_results_stale_and_keeps_decisions(graded, model):
    window = Window().read(graded)
    for name in "ab":
        window.open(graded / f"{name}.tif")
        window.answer()
    decided = verdicts(graded)
    shutil.copy(graded / "d.tif", graded / "a.tif")
    row = window.read(graded).rows["a"]
    assert row.grade == "stale: the file changed"
    assert row.decision == "agreed: benign (on an earlier file)"
    window.grading.use_model(model)
    assert window.rows["b"].grade == "stale: another model" and window.session.result is None
    assert len(window.queue.stale) == 4
    window.queue.regrade(window.queue.stale)
    window.settle()
    assert all(item.graded for item in window.worklist.rows) and not window.queue.stale
    assert verdicts(graded) == decided


def test_grading_the_stale_again_keeps_shapes_and_a_typed_pixel_size(graded, model):
    window = Window().read(graded)
    window.open(graded / "a.tif")
    window.slides.change_settings(mpp=1.2, override_mpp=True)
    window.grading.set_shapes(SHAPES)
    window.settle()
    settings = window.session.settings
    window.open(graded / "d.tif")
    window.grading.use_model(model)
    window.queue.regrade([window.worklist.folder.items["a"]])
    window.settle()
    kept = window.session.store.provenance("a")
    assert (kept.model, kept.settings) == (model.name, settings)


def test_a_namesake_in_another_folder_gets_a_row_of_its_own(graded, tmp_path):
    (tmp_path / "later").mkdir()
    shutil.copy(graded / "b.tif", tmp_path / "later" / "a.tif")
    window = Window().read(tmp_path / "later", graded / RESULTS_FOLDER)
    assert set(window.session.store.entries()) == {*"abcd", "later/a"}


@pytest.mark.parametrize("stored_earlier", [False, True])
def test_an_unfamiliar_slide_comes_first_as_a_guess_whatever_the_thresholds(graded, stored_earlier):
    store = ResultStore(graded / RESULTS_FOLDER)
    result, key = store.get("d")
    row = store.put(made_unfamiliar(result).under(result.policy), key).row
    if stored_earlier:
        del row["unfamiliar"], row["forced_flag"]
        with closing(sqlite3.connect(store.folder / RESULTS_FILE)) as database, database:
            database.execute("UPDATE results SET row = ? WHERE slide = 'd'", [json.dumps(row)])
    window = Window().read(graded)
    session = window.session
    assert window.rows["d"].grade == "cannot judge (carcinoma?)"
    unfamiliar = [item.graded.unfamiliar for item in window.worklist.rows]
    assert unfamiliar == sorted(unfamiliar, reverse=True)
    window.open(graded / "d.tif")
    lax = session.policy.thresholds.moved(confidence=0, uncertainty=None)
    window.grading.set_policy(session.policy.with_thresholds(lax))
    assert window.rows["d"].flag == session.result.flag == "review"

    window.decisions.agree()
    assert "nothing to agree with" in window.said[-1] and not verdicts(graded)

    assert session.map_kind.shows == "unfamiliarity"
    session.choose_map(0)
    assert session.map_kind.shows == "grade"
    for name, shows in ("a", "grade"), ("d", "unfamiliarity"):
        window.open(graded / f"{name}.tif")
        assert session.map_kind.shows == shows


def test_a_folder_without_slides_says_so(tmp_path):
    window = Window().read(tmp_path)
    assert window.worklist.folder is None and "no slides" in window.said[-1]


def test_a_damaged_log_is_named_and_its_backup_is_one_step_away(graded):
    Window("ana").read(graded).answer("carcinoma")
    log = graded / "confgrade-results" / "decisions.sqlite"
    log.write_bytes(log.read_bytes()[:-3000])
    window = Window("ana").read(graded)
    assert "damaged" in window.said[-1] and window.worklist.damaged and not window.rows
    window.worklist.restore()
    window.settle()
    assert [item.decision.grade for item in window.worklist.items if item.decided] == ["carcinoma"]
