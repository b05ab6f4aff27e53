import csv
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from npe2 import PluginManifest
from typer.testing import CliRunner

from napari_confgrade.cli import app
from napari_confgrade.cohorts.labelled import CohortFiles, Labelled
from napari_confgrade.cohorts.labels import match_cases, read_labels
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.exports.job import export_all, export_slide, file_stem
from napari_confgrade.exports.registry import EXPORTS, Export, export_file
from napari_confgrade.exports.tables import FolderTables
from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.lab.findings import Finding
from napari_confgrade.lab.labels import decided_labels
from napari_confgrade.lab.verdicts import Subject
from napari_confgrade.progress import Notice, finish
from napari_confgrade.results.result import Settings
from napari_confgrade.results.store import RESULTS_FILE, ResultStore
from napari_confgrade.slides.pixel_size import PixelSize
from tests.lab.results import SCALE, SHAPES, TEXTS, make_result, subject_of
from tests.slides.files import stain, write_svs


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def reviewed(tmp_path):
    """A folder with three synthetic slides, their results and an empty log."""
    folder = tmp_path / "reviewed"
    folder.mkdir()
    store, subjects = ResultStore(folder / "results"), {}
    for seed, name in enumerate(["007", "b", "c"]):
        path = write_svs(folder / f"{name}.svs", stain(300, 200, seed=seed))
        size = PixelSize(mpp=0.5, source="user" if name == "b" else "file")
        result = make_result(name, path=path, grade=seed, pixel_size=size)
        store.put(result, "key")
        subjects[name] = subject_of(result)
    return store, DecisionLog(store.folder), subjects


def test_file_names_are_safe_and_never_collide():
    names = ["a/b", "a_b", "a\\b", "a:b", "../a", "..", "", "CON", "nul.x", "病" * 99, "病" * 98]
    stems = [file_stem(name) for name in names]
    assert len(set(stems)) == len(names)
    for stem in stems:
        assert not set(stem) & set("/\\:") and stem[0] != "." and len(stem.encode()) < 140
        assert stem.split(".")[0].lower() not in ("con", "nul")
    assert file_stem("é 病理 [1].v2") == "é 病理 [1].v2"


def test_a_slide_has_five_files(tmp_path):
    result = make_result("a.1", shapes=SHAPES)
    export_slide(tmp_path, result)
    endings = ["html", "regions.geojson", "tiles.geojson", "regions.csv", "tiles.csv"]
    paths = [tmp_path / f"a.1.{ending}" for ending in endings]
    assert set(tmp_path.glob("a.*")) == set(paths)
    regions, tiles = rows_of(paths[3]), rows_of(paths[4])
    assert [(row["region"], row["kind"], row["tiles"]) for row in regions[1:5]] == [
        ("two parts", "drawn", "2"),
        ("fold", "excluded", "1"),
        ("lesion 1", "lesion", "6"),
        ("fragment 1", "fragment", "7"),
    ]
    assert float(regions[1]["area_mm2"]) == pytest.approx(2 * 0.2 * 0.19)  # as drawn
    assert regions[4]["grade"] == SCALE.grades[result.fragment_risks[0].argmin()]
    assert (tiles[0]["x"], tiles[0]["grade"], tiles[9]["fragment"]) == ("0.0", "", "2")
    assert sum(float(row["attention"]) for row in tiles[1:]) == pytest.approx(1, abs=1e-3)


def test_one_line_in_the_registry_adds_an_export(tmp_path, monkeypatch):
    added = Export(".txt", lambda path, result, _: path.write_text(result.grade), group="notes")
    for module in "job", "registry":
        monkeypatch.setattr(f"napari_confgrade.exports.{module}.EXPORTS", (*EXPORTS, added))
    ResultStore(tmp_path).put(make_result(), "key")
    finish(export_all(tmp_path, tmp_path / "all", reports=False))
    export_file(tmp_path / "one.TXT", make_result())
    for name in "all/case.txt", "one.TXT":
        assert (tmp_path / name).read_text() == "high-grade"


def test_naparis_save_offers_every_ending():
    writers = PluginManifest.from_distribution("napari-confgrade").contributions.writers
    assert set(writers[0].filename_extensions) == {Path(f"a{e.ending}").suffix for e in EXPORTS}


def test_another_ending_is_refused(tmp_path):
    with pytest.raises(ConfgradeError, match=r"\.html, \.geojson or \.csv"):
        export_file(tmp_path / "a.pdf", make_result())


def test_labels_are_read_back_with_no_options(reviewed, tmp_path):
    store, log, subjects = reviewed
    log.decide(subjects["007"], "Ana", "agree", blind=True)
    log.decide(subjects["b"], "Ana", "overrule", grade="carcinoma")
    log.note(subjects["b"], "Ana", 'two lines,\n"quoted"; é')
    log.decide(subjects["c"], "Ana", "second_opinion")
    log.decide(Subject("d", str(tmp_path / "d.svs"), "d", None), "Ben", "overrule", grade="benign")
    log.set_patients({"007": "01", "b": "01", "c": "03", "d": "02"})
    assert FolderTables(store, log).write(tmp_path) == 3
    labels = read_labels(tmp_path / "labels.csv", SCALE)
    assert [(case.slide, case.patient, case.grade, case.mpp) for case in labels.cases] == [
        ("007", "01", 0, None),
        ("b", "01", 3, 0.5),
        ("d", "02", 0, None),
    ]
    assert [*map(str, labels.notes)] == ['Left out row 4 of labels.csv, with no grade in "grade".']
    assert not labels.raters and [case.overrides for case in labels.cases] == [False, True, False]
    assert [row["verdict"] for row in rows_of(tmp_path / "labels.csv")][-1] == "graded"
    files = {name: subject.path for name, subject in subjects.items()}
    assert match_cases(labels.cases[:2], files) == [files["007"], files["b"]]
    assert [row["blind"] for row in rows_of(tmp_path / "labels.csv")] == ["yes"] + 3 * ["no"]


@pytest.mark.parametrize(
    "afterwards",
    [
        lambda log, subject: log.decide(subject, "Ana", "agree", blind=True),
        lambda log, subject: log.decide(subject, "Ana", "second_opinion", blind=True),
        lambda log, subject: log.undo("Ana"),
    ],
    ids=["agrees", "defers", "withdraws"],
)
def test_second_thoughts_after_the_reveal_cannot_certify(reviewed, tmp_path, afterwards):
    store, log, subjects = reviewed

    def exported(name):
        FolderTables(store, log).write(tmp_path)
        return Labelled.read(CohortFiles(tmp_path / name, store.folder.parent), SCALE)

    log.decide(subjects["007"], "Ana", "ungradable", blind=True)
    log.decide(subjects["b"], "Ana", "agree", blind=True)
    log.decide(subjects["c"], "Ana", "overrule", grade="benign", blind=True)
    assert not exported("labels.csv").uncertifiable
    afterwards(log, subjects["c"])
    assert "can certify nothing" in exported("labels.csv").uncertifiable
    first_answers = exported("labels-blind.csv")
    assert first_answers.truth.tolist() == [1, 0] and not first_answers.uncertifiable


def test_a_slide_that_nobody_read_blind_spoils_the_blind_table(reviewed, tmp_path):
    store, log, subjects = reviewed
    log.decide(subjects["b"], "Ana", "agree", blind=True)
    log.decide(subjects["c"], "Ana", "agree")
    FolderTables(store, log).write(tmp_path)
    assert not read_labels(tmp_path / "labels-blind.csv", SCALE).blind
    log.decide(subjects["c"], "Ben", "agree", blind=True)
    FolderTables(store, log).write(tmp_path)
    assert read_labels(tmp_path / "labels-blind.csv", SCALE).blind


def test_a_slide_in_dispute_is_no_label_and_its_absence_certifies_nothing(reviewed, tmp_path):
    store, log, subjects = reviewed

    def labels():
        FolderTables(store, log).write(tmp_path)
        tables = [
            read_labels(tmp_path / name, SCALE) for name in ("labels.csv", "labels-blind.csv")
        ]
        assert not any(table.blind for table in tables)
        decided = decided_labels(store.folder, SCALE, None, Settings()).items
        found = [table.cases for table in tables] + [[item.case for item in decided]]
        return [{case.slide: case.grade for case in cases} for cases in found]

    log.decide(subjects["b"], "Ana", "graded", grade="benign", blind=True)
    log.decide(subjects["c"], "Ana", "graded", grade="benign", blind=True)
    log.decide(subjects["c"], "Ben", "graded", grade="low-grade", blind=True)
    assert labels() == [{"b": 0}] * 3
    log.decide(subjects["c"], "Ana", "consensus", grade="low-grade")
    assert labels() == [{"b": 0, "c": 1}] * 3


def test_a_blind_reader_who_gives_way_after_the_reveal_certifies_nothing(reviewed, tmp_path):
    store, log, subjects = reviewed
    log.decide(subjects["c"], "Ana", "graded", grade="benign", blind=True)
    log.decide(subjects["c"], "Ben", "agree", blind=True)
    log.undo("Ana")
    FolderTables(store, log).write(tmp_path)
    for name in "labels.csv", "labels-blind.csv":
        assert [(r["grade"], r["blind"]) for r in rows_of(tmp_path / name)] == [
            ("high-grade", "no")
        ]


def test_agreement_is_with_what_the_model_said_before_it_was_taught(reviewed, tmp_path):
    store, log, subjects = reviewed
    log.decide(subjects["c"], "Ana", "graded", grade="benign")
    store.put(make_result("c", path=subjects["c"].path, grade=0), "key")
    FolderTables(store, log).write(tmp_path)
    (row,) = rows_of(tmp_path / "agreement.csv")
    assert (row["compared_with"], row["slides"], row["same_grade"]) == ("the model", "1", "0")


def test_sizes_follow_a_pixel_size_that_was_corrected_later(reviewed, tmp_path):
    store, log, subjects = reviewed
    log.set_patients({"b": "P", "c": "P"})
    said = {"slide": "b", "fingerprint": subjects["b"].fingerprint, "mpp": 1, "reviewer": "Ana"}
    log.record_finding(Finding(wkt="POLYGON ((0 0, 400 0, 400 300, 0 0))", name="tip", **said))
    log.record_finding(Finding(wkt="LINESTRING (0 0, 0 200)", name="", kind="measurement", **said))
    finish(export_all(store.folder, out := tmp_path / "out", geojson=False, tables=False))
    assert float(rows_of(out / "findings.csv")[0]["longest_mm"]) == pytest.approx(0.25)
    assert float(rows_of(out / "measurements.csv")[0]["length_mm"]) == pytest.approx(0.1)
    assert "0.015 mm², longest 0.25 mm" in (out / "P.case.html").read_text("utf-8")


def test_a_benign_case_names_its_slide_with_another_diagnosis(reviewed, tmp_path):
    store, log, subjects = reviewed
    log.set_patients({"007": "P", "c": "P"})
    log.decide(subjects["007"], "Ana", "agree")
    log.decide(subjects["c"], "Ana", "other")
    finish(export_all(store.folder, out := tmp_path / "out", geojson=False, tables=False))
    (case,) = rows_of(out / "cases.csv")
    assert (case["final_grade"], case["left_out"]) == ("benign", "c (other diagnosis)")
    assert "That leaves out c (other diagnosis)" in (out / "P.case.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("known", "patients", "warning"),
    [
        ({}, ["007", "b", "c"], "no patient column"),
        ({"007": "P", "c": "P"}, ["P", "b", "P"], "no patient in row 3"),
    ],
)
def test_unknown_patients_are_not_made_up(reviewed, tmp_path, known, patients, warning):
    store, log, subjects = reviewed
    for subject in subjects.values():
        log.decide(subject, "Ana", "agree")
    log.set_patients(known)
    FolderTables(store, log).write(tmp_path)
    labels = read_labels(tmp_path / "labels.csv", SCALE)
    assert [case.patient for case in labels.cases] == patients
    assert warning in labels.notes[0].stage


def test_a_changed_slide_loses_its_label_and_keeps_its_decision(reviewed, tmp_path):
    store, log, subjects = reviewed
    for subject in subjects.values():
        log.decide(subject, "Ana", "agree")
    write_svs(tmp_path / "reviewed" / "007.svs", stain(300, 200, seed=9))
    store.put(make_result("b", fingerprint="rescanned, and now offline"), "key")
    seen = []
    job = export_all(store.folder, tmp_path / "out", reports=False, geojson=False, tables=False)
    finish(job, seen.append)
    assert seen[-1] == Notice(
        "No label, as the file has changed since: 007, b.", code="stale_decision"
    )
    assert [row["slide"] for row in rows_of(tmp_path / "out" / "labels.csv")] == ["c"]
    summary = rows_of(tmp_path / "out" / "summary.csv")
    assert [row["slide_changed"] for row in summary] == ["yes", "yes", "no"]
    assert [row["final_grade"] for row in summary] == list(SCALE.grades[:3])
    assert len(list((tmp_path / "out").glob("[!.]*"))) == 4


def test_a_case_takes_no_grade_from_a_slide_whose_outlines_changed(reviewed, tmp_path):
    store, log, _ = reviewed
    log.set_patients({"b": "P", "c": "P"})
    (store.folder.parent / "c.geojson").write_text("[]")
    finish(export_all(store.folder, tmp_path / "out", geojson=False, tables=False))
    (case,) = rows_of(tmp_path / "out" / "cases.csv")
    assert (case["deciding_slide"], case["final_grade"]) == ("b", "low-grade")
    page = (tmp_path / "out" / "P.case.html").read_text("utf-8")
    assert "out of date: other outlines" in page and page.count("<article>") == 1


def test_a_moved_folder_is_exported_past_a_damaged_result(reviewed, tmp_path):
    store, log, subjects = reviewed
    log.decide(subjects["c"], "Ana", "agree")
    log.undo("Ana")
    with closing(sqlite3.connect(store.folder / RESULTS_FILE)) as database, database:
        database.execute("UPDATE results SET arrays = x'00' WHERE slide = 'b'")
    (tmp_path / "reviewed").rename(tmp_path / "moved")
    seen, out = [], tmp_path / "out"
    done = finish(export_all(tmp_path / "moved" / "results", out), seen.append)
    assert (done.slides, done.failed, done.labels) == (("007", "c"), ("b",), 0)
    assert ["damaged" in said.stage for said in seen if isinstance(said, Notice)] == [True]
    assert "Tiles most like" in (out / "c.html").read_text("utf-8")
    assert [row["kind"] for row in rows_of(out / "decisions.csv")] == ["verdict", "undo"]


def test_no_cell_is_a_formula_and_no_name_leaves_the_folder(tmp_path):
    store, log, names = ResultStore(tmp_path), DecisionLog(tmp_path), [*TEXTS, "../up", "A", "a"]
    for name in names:
        result = make_result(name, shapes=(SHAPES[0].model_copy(update={"name": name}),))
        store.put(result, "key")
        log.decide(subject_of(result), name, "agree")
        log.note(subject_of(result), name, name)
    finish(export_all(tmp_path, tmp_path / "out", reports=False, geojson=False))
    files = list((tmp_path / "out").glob("[!.]*"))
    assert len({file.name.casefold() for file in files}) == 4 + 2 * len(names)
    cells = {cell for file in files for row in rows_of(file) for cell in row.values()}
    assert "'=1+1" in cells and not any(cell.startswith("=") for cell in cells)
    labels = read_labels(tmp_path / "out" / "labels.csv", SCALE)
    assert [case.slide for case in labels.cases] == names


def test_only_an_earlier_export_is_replaced(reviewed, tmp_path):
    for _ in range(2):
        finish(export_all(reviewed[0].folder, tmp_path, reports=False))
    (tmp_path / "labels.csv").write_text("slide,grade\nb,benign\n")
    with pytest.raises(ConfgradeError, match="would replace labels"):
        finish(export_all(reviewed[0].folder, tmp_path))
    assert rows_of(tmp_path / "labels.csv") == [{"slide": "b", "grade": "benign"}]


def test_the_command(reviewed, tmp_path):
    results = reviewed[0].folder

    def run(*arguments):
        return CliRunner().invoke(app, ["export", *map(str, arguments)])

    ran = run(results, "B.svs", "--no-geojson", "--no-tables")
    assert ran.exit_code == 0 and "Exported the summary, 1 slide and 0 labels" in ran.stdout
    names = {file.name for file in (results / "export").glob("[!.]*")}
    assert names == {"b.html", "summary.csv", "decisions.csv", "labels.csv"}
    (tmp_path / "out" / "c.tiles.csv").mkdir(parents=True)
    assert run(results, "--out", tmp_path / "out", "--no-reports").exit_code == 1
    assert 'No single result matches "z"' in str(run(results, "z").exception)
    assert "holds no results.sqlite" in str(run(tmp_path).exception)
    assert "is no folder" in str(run(results, "--out", results / RESULTS_FILE).exception)
    assert "There is no folder" in str(run(tmp_path / "typo").exception)

    slides = results.parent
    results.rename(slides / "confgrade-results")
    (slides / "b.svs").unlink()
    write_svs(slides / "c.svs", stain(300, 200, seed=9))
    ran = run(slides)
    assert ran.exit_code == 0 and not (slides / "confgrade-results" / "export" / "c.html").exists()
    assert "out of reach: b." in ran.stderr and "graded again: c." in ran.stderr


def test_exporting_imports_neither_torch_nor_qt(reviewed):
    script = (
        "import sys; from napari_confgrade.cli import app; "
        "app(['export', sys.argv[1]], standalone_mode=False); "
        "print({'torch', 'qtpy', 'napari'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, reviewed[0].folder]
    said = subprocess.run(command, capture_output=True, text=True, timeout=90, check=True).stdout
    assert said.startswith("Exported the summary, 3 slides") and said.endswith("set()\n")
