"""Tables, pixel sizes for a folder, arriving files, lone slides, regions and cases."""

import shutil
from functools import partial

import pytest
import shapely

from napari_confgrade import open_results
from napari_confgrade.api.inputs import read_cohort
from napari_confgrade.cohorts.labelled import CohortFiles
from napari_confgrade.lab.cases import cases_of
from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.lab.findings import Finding
from napari_confgrade.lab.worklist import RESULTS_FOLDER
from napari_confgrade.results.regions import Shape
from tests.cli.running import read_rows
from tests.slides.files import section, write_tiff
from tests.viewer.controllers.conftest import Window, verdicts


def sizes(window):
    return {item.source.name: item.entry.row.get("mpp") for item in window.worklist.items}


def test_a_table_and_one_answer_give_pixel_sizes_only_to_files_that_state_none(tmp_path):
    for name, mpp in {"a": None, "b": None, "c": 1.5}.items():
        write_tiff(tmp_path / f"{name}.tif", section(), mpp=mpp)
    window = Window().read(tmp_path)
    assert window.intake.lacking[0] == ".tif"
    (tmp_path / "t.csv").write_text("Slide;MPP;Hospital;Grade\nb;0,8;North;Benign\nc;2;South;\n")
    window.intake.read_table(tmp_path / "t.csv")
    window.settle()
    assert sizes(window) == {"a": None, "b": 0.8, "c": pytest.approx(1.5)}
    assert window.rows["b"].grade.endswith("; label benign")
    for mpp in 1.0, 2.0:
        window.intake.set_pixel_size(".tif", mpp)
        window.settle()
        assert sizes(window) == {"a": mpp, "b": 0.8, "c": pytest.approx(1.5)}
    later = Window().read(tmp_path)
    assert later.intake.lacking is None
    later.worklist.search = "south"
    later.worklist.arrange()
    assert list(later.rows) == ["c"]


def test_a_file_is_taken_up_once_the_scanner_has_finished_it(graded):
    window, content = Window().read(graded), (graded / "d.tif").read_bytes()

    def look():
        window.intake.look()
        window.settle()
        return [item.source.name for item in window.worklist.rows if item.source.name == "e"]

    (graded / "e.tif").write_bytes(content[: len(content) // 2])
    assert not look() and not look() and not look()
    (graded / "e.tif").write_bytes(content)
    assert not look()
    assert look() and window.worklist.rows[-1].graded.grade == "carcinoma"


def test_a_slide_opened_alone_is_decided_on_and_its_folder_knows(biopsies, tmp_path):
    path, window = shutil.copy(biopsies / "d.tif", tmp_path), Window("ana")
    window.open(path)
    assert not (tmp_path / RESULTS_FOLDER).exists()
    window.answer("benign")
    assert verdicts(tmp_path) == {"d": ("overrule", "benign")}
    assert open_results(tmp_path / RESULTS_FOLDER)["d"].grade == "carcinoma"
    later = Window("ana")
    later.open(path)
    assert later.session.decision.grade == "benign"
    later.decisions.undo()
    assert verdicts(tmp_path) == {} and later.session.decision is None


def test_a_region_is_stored_with_the_decisions_until_it_is_deleted(graded):
    window = Window("ana").read(graded)
    window.grading.add_shape(shapely.box(300, 300, 600, 700), exclude=False)
    window.settle()
    assert window.findings.describe(window.session.parts[0], "=tip", "carcinoma", "deep")
    window.settle()
    (row,) = read_rows(open_results(graded / RESULTS_FOLDER).export(reports=False) / "findings.csv")
    assert (row["name"], row["grade"], row["reviewer"]) == ("'=tip", "carcinoma", "ana")
    assert [float(row[size]) for size in ("area_mm2", "longest_mm")] == pytest.approx([0.12, 0.5])
    window.findings.delete(window.session.parts[0])
    window.settle()
    assert (
        not DecisionLog(graded / RESULTS_FOLDER).findings() and not window.session.settings.shapes
    )


def test_a_region_that_only_reached_the_log_comes_back(graded):
    window = Window("ana").read(graded)
    shape = Shape(name="tip", wkt=shapely.box(300, 300, 600, 700).wkt)
    source = window.session.result.provenance
    finding = Finding(source.slide, source.fingerprint, shape.wkt, 1, "tip", reviewer="ana")
    window.worklist.folder.log.record_finding(finding)
    assert Window("ana").read(graded).session.result.provenance.settings.shapes == (shape,)


def test_a_table_of_a_few_slides_keeps_the_others_patients(graded):
    window = Window().read(graded)
    for rows in "a,P\nb,P\nc,Q", "a,a\nc,R":
        (graded / "t.csv").write_text(f"slide,patient\n{rows}")
        window.intake.read_table(graded / "t.csv")
        window.settle()
    assert window.worklist.folder.log.patients() == {"a": "P", "b": "P", "c": "R"}


def test_a_region_left_out_after_the_reveal_mends_no_error(graded):
    window = Window("ana", blind=True).read(graded)
    window.open(graded / "d.tif")
    window.answer("benign")
    read = partial(read_cohort, CohortFiles(graded / RESULTS_FOLDER), window.session.scale)
    assert not read().uncertifiable
    maps = window.session.result.maps
    worse = maps.tiles.xy[maps.risks.argmin(axis=1) > 1].T
    boxes = shapely.box(*worse, *(worse + maps.tiles.size))
    window.grading.add_shape(shapely.union_all(boxes), exclude=True)
    window.settle()
    assert window.session.result.grade != "carcinoma"
    assert read().uncertifiable and not read().items[0].settings.shapes


def test_a_case_has_its_worst_slides_grade_and_a_readers_goes_before_the_models(graded):
    (graded / "t.csv").write_text("slide,patient\na,P\nb,P\nd,P\nc,Q\n")
    window = Window("ana").read(graded)
    window.intake.read_table(graded / "t.csv")
    window.settle()

    def case(hidden=False):
        found = cases_of(window.worklist.items, window.session.scale, lambda _: hidden)[0]
        return found.grade, found.deciding and found.deciding.source.name, len(found.open)

    assert case() == ("carcinoma", "d", 3) and case(hidden=True) == (None, None, 3)
    window.open(graded / "d.tif")
    window.answer("benign")
    assert case() == ("low-grade", "b", 2) and window.worklist.tally == (0, 1)
    out = open_results(graded / RESULTS_FOLDER).export(geojson=False, tables=False)
    assert [path.name for path in out.glob("*.case.html")] == ["P.case.html"]
    assert read_rows(out / "cases.csv")[0]["graded_by"] == "model"


def test_a_second_look_list_opens_in_its_order_with_its_labels(graded):
    rows = "d,d.tif,benign,carcinoma,0.01\na,a.tif,high-grade,benign,0.1\n"
    (graded / "list.csv").write_text(f"slide,path,truth,grade,p_truth\n{rows}")
    window = Window().read(graded / "list.csv")
    assert list(window.rows) == ["d", "a"]
    assert window.rows["d"].grade.endswith("label benign, but carcinoma when held out")


def test_a_flagged_row_says_why(graded):
    window = Window().read(graded)
    write_tiff(graded / "odd.tif", section(), mpp=1)
    assert Window().read(graded).rows["odd"].why == "unlike what the model knows"
    assert all(bool(row.why) == (row.flag != "accept") for row in window.rows.values())
