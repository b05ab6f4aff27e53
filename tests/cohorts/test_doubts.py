"""Tables that could be read in two ways are a question, or come with a note."""

import pytest

from napari_confgrade.cohorts.columns import Columns
from napari_confgrade.cohorts.labelled import CohortFiles, Labelled
from napari_confgrade.cohorts.labels import read_labels
from napari_confgrade.cohorts.predictions import read_predictions
from napari_confgrade.confidence.scale import DEFAULT_SCALE, PRESETS, load_scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation.runs import open_run

DYSPLASIA = PRESETS["dysplasia"]
TRIMMED = "slide,grade,p_benign,p_carcinoma{}\na,benign,.8,.2{}\nb,benign,.7,.3{}\n"
OURS = TRIMMED.replace("grade", "runner_up,grade").replace(",benign", ",carcinoma,benign")
ALONE = "", "", ""


def with_truth(text, heading):
    return text.format(f",{heading}", ",benign", ",carcinoma")


def refusal(read, *arguments, **options):
    with pytest.raises(ConfgradeError) as caught:
        read(*arguments, **options)
    return caught.value


def grades(labels):
    return [case.grade for case in labels.cases]


def codes(read):
    return [note.code for note in read.notes]


@pytest.mark.parametrize("heading", ["diagnosis", "Label", "Dx", "consensus", "final_grade"])
def test_a_truth_added_to_results_is_read_or_asked_for(save, heading):
    path = save(with_truth(OURS, heading))
    assert read_predictions(path).truth.tolist() == [0, 1]
    assert grades(read_labels(path, DYSPLASIA)) == [0, 3]

    path = save(with_truth(TRIMMED, heading))
    assert refusal(read_predictions, path).setting == "truth"
    assert refusal(read_labels, path, DYSPLASIA).setting == "grade_column"
    assert read_predictions(path, truth=heading).truth.tolist() == [0, 1]


@pytest.mark.parametrize(
    "text",
    [OURS.format(*ALONE), TRIMMED.format(*ALONE), TRIMMED.format(",diagnosis", ",polyp", ",crc")],
)
def test_a_models_grades_are_labels_only_on_request_and_with_a_warning(save, text):
    assert refusal(read_labels, save(text), DYSPLASIA).setting == "grade_column"
    labels = read_labels(save(text), DYSPLASIA, Columns(grade="grade"))
    assert "truth_is_prediction" in codes(labels)


def test_a_summary_gives_the_reviewers_grades_unless_a_diagnosis_rivals_them(save):
    header = "slide,final_grade,grade,runner_up,diagnosis\n"
    for row, grade in ("a,low-grade,benign,LG,", 1), ("a,,benign,LG,carcinoma", 3):
        assert grades(read_labels(save(header + row), DYSPLASIA)) == [grade]
    rivals = save(header + "a,low-grade,benign,LG,carcinoma")
    assert refusal(read_labels, rivals, DYSPLASIA).code == "several_columns"


@pytest.mark.parametrize("cell", ["LGD", "tubular adenoma", ""])
def test_a_column_that_agrees_or_holds_no_grades_is_no_rival(save, cell):
    path = save(f"slide,grade,diagnosis\na,low-grade,{cell}")
    assert grades(read_labels(path, DYSPLASIA)) == [1]


def test_a_position_is_no_truth(save):
    tiles = "slide,x,y,p_0,p_1\na,0,0,.4,.6\na,0,1,.7,.3"
    assert refusal(read_predictions, save(tiles)).code == "no_column"
    assert refusal(read_labels, save(tiles), DYSPLASIA).code == "no_column"
    assert read_predictions(save(tiles.replace("x", "n"))).truth.tolist() == [0, 1]


def test_a_perfect_truth_is_warned_of_in_words_that_suit_the_report(save):
    run = open_run(save(OURS.format(*ALONE)), truth="grade")
    (warning,) = [note for note in run.info.notes if "equals the model's grade" in note]
    assert "the truth setting" in warning
    assert "--" not in " ".join(run.info.notes)


@pytest.mark.parametrize(
    "names",
    [
        ("low", "high"),
        ("normal", "low", "high"),
        ("G1", "G2", "G10"),
        ("benign", "CIN1", "CIN2"),
        ("I", "II", "III"),
        ("mild", "moderate", "severe"),
        ("negative", "positive"),
    ],
)
def test_known_names_take_their_plain_order(save, names):
    header = ",".join(f"p_{name}" for name in reversed(names))
    table = read_predictions(save(f"truth,{header}\n{names[0]},0.9{',0.05' * (len(names) - 1)}"))
    assert table.scale.grades == names
    assert (table.truth[0], table.risks[0].argmin()) == (0, len(names) - 1)
    assert "scale_assumed" in codes(table)


def test_unknown_names_need_their_order(save):
    path = save("PATIENT,LIGHT,pred,LIGHT_amber,LIGHT_green\np,green,amber,.6,.4")
    for scores in (), ["LIGHT_*"]:
        error = refusal(read_predictions, path, scores=scores)
        assert (error.code, error.setting) == ("unknown_order", "scale")
    for options in {"scale": load_scale("green,amber")}, {"scores": ["LIGHT_green", "LIGHT_amber"]}:
        table = read_predictions(path, **options)
        assert (table.truth[0], table.risks[0].argmin()) == (0, 1)


def test_numbers_beside_reordered_columns_are_a_question(save):
    path = save("truth,p_high,p_low\n0,.9,.1\n1,.2,.8")
    assert refusal(read_predictions, path).code == "unnamed_numbers"
    assert read_predictions(path, scale=load_scale("low,high")).truth.tolist() == [0, 1]


def test_numbers_count_listed_columns_only_if_their_order_stands(save):
    path = save("truth,p_high,p_low\n0,.9,.1\n1,.2,.8")
    assert refusal(read_predictions, path, scores=["p_high", "p_low"]).code == "unnamed_numbers"
    table = read_predictions(path, scores=["p_low", "p_high"])
    assert (table.scale.grades, table.truth.tolist()) == (("low", "high"), [0, 1])
    assert "grades_numbered" in codes(table)


def test_ways_to_give_a_scale():
    own = load_scale(" a, b c ")
    assert own.grades == ("a", "b c")
    assert load_scale(["a", "b c"]) == load_scale(own) == own
    assert load_scale(DYSPLASIA.grades) == DYSPLASIA
    assert len(load_scale(",".join(letter * 100 for letter in "abcd"))) == 4
    for wrong in "a", "a,A", "a,,b", ["a"], "no,such.json":
        assert refusal(load_scale, wrong).setting == "scale"


def labelled_with(*cells):
    return "slide,patient,grade\n" + "".join(f"s{i},p{i},{c}\n" for i, c in enumerate(cells))


@pytest.mark.parametrize(
    ("cells", "names", "expected"),
    [
        ([4, 1, "2.0", 2, 3], ("1", "2", "3", "4"), [3, 0, 1, 1, 2]),
        ([0, 1, 2, 3], ("0", "1", "2", "3"), [0, 1, 2, 3]),
        (["G2", "G1", "n/a"], ("G1", "G2"), [1, 0]),
        (["high", "low"], ("low", "high"), [1, 0]),
    ],
)
def test_with_no_scale_labels_keep_their_own_names(save, cells, names, expected):
    labels = read_labels(save(labelled_with(*cells)), DEFAULT_SCALE)
    assert (labels.scale.grades, grades(labels)) == (names, expected)
    assert "scale_assumed" in codes(labels)


@pytest.mark.parametrize(
    "text",
    [
        labelled_with(0, 1, 3),
        labelled_with("none", "mild", "severe"),
        labelled_with("well", "poor"),
        "slide,0,1,2,3\na,0,0,1,0\nb,1,0,0,0",
    ],
)
def test_with_no_scale_other_labels_are_a_question(save, text):
    assert refusal(read_labels, save(text), DEFAULT_SCALE).setting == "scale"


def test_a_patients_number_in_any_spelling_is_one_patient(save):
    ids = ["7", "7.0", "007", "70", "7.1", "7.10"]
    path = save("slide,patient,truth,p_0,p_1\n" + "".join(f"{i},{i},1,.6,.4\n" for i in ids))
    table, labels = read_predictions(path), read_labels(path, PRESETS["isup"])
    assert [*table.patients] == [c.patient for c in labels.cases] == ["7", "7", "7", *ids[3:]]
    assert "patients_merged" in codes(table) and "patients_merged" in codes(labels)
    assert [*table.slides] == ids
    no_patients = save(path.read_text().replace("patient", "other"))
    assert [*read_predictions(no_patients).patients] == ids


def test_corrections_join_their_patients_and_keep_their_warnings(save, tmp_path):
    for name in "a", "7", "007":
        (tmp_path / f"{name}.svs").touch()
    later = tmp_path / "patient-review.csv"
    files = CohortFiles(save("slide,patient,grade\na,7,benign"), corrections=later)
    later.write_text("slide,patient,grade\n7,7.0,benign\n007,,benign")
    labelled = Labelled.read(files, DYSPLASIA)
    assert labelled.patients == ["7", "7", "007"]
    assert "patients_merged" in codes(labelled)

    later.write_text("slide,grade,blind\na,carcinoma,no\n7,,no")
    assert codes(Labelled.read(files, DYSPLASIA)) == ["corrected", "rows_left_out", "not_blind"]


def test_results_of_one_file_do_not_count_as_two_patients(save):
    path = save("slide,truth,p_0,p_1,fingerprint\na,0,.6,.4,f1\nb,0,.6,.4,f1")
    assert refusal(read_predictions, path).code == "duplicate_slides"
