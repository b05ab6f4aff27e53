import numpy as np
import pytest

from napari_confgrade import load_model
from napari_confgrade.models.folder import open_model
from tests.cli.running import GRADES, read_rows, write_cohort
from tests.cli.test_train import UNLEARNED, train


def with_sites(folder, sites, *, grades=GRADES, count=24):
    """Slide 0 and the last one are of one patient."""
    rows = read_rows(write_cohort(folder, count, grades=grades) / "labels.csv")
    lines = [
        f"{row['slide']},P{number % (count - 1)},{row['grade']},{sites(number)}"
        for number, row in enumerate(rows)
    ]
    (folder / "labels.csv").write_text("\n".join(["slide,patient,grade,Hospital", *lines]))
    return folder


def test_whole_sites_are_held_out_and_an_absent_grade_is_never_given(tmp_path):
    with_sites(tmp_path, lambda number: "ABCD"[number // 6], grades=GRADES[1:])
    ran = train(tmp_path, "--split-by", "site", "--folds", 5, "--scale", "dysplasia", *UNLEARNED)
    said = " ".join(ran.err.split())
    assert ran.status == 0 and "there are 3 folds" in said
    assert "has the grade benign, so the model cannot give it" in said
    model = open_model(tmp_path / "model")
    sites = [row["site"] for row in read_rows(model.predictions_path)]
    folds = dict(pairs := set(zip(sites, model.validation().folds.tolist(), strict=True)))
    assert len(pairs) == 4 and folds["A"] == folds["D"] and len(set(folds.values())) == 3
    assert "**Cannot give**: benign" in (model.path / "README.md").read_text()

    width = model.info.encoder.width
    anything = np.random.default_rng(0).normal(0, 30, (500, width)).astype("f4")
    risks = load_model(model.path)._head.run(anything).tile_risks
    assert (risks[:, 0] > risks[:, 1] + 19).all()


@pytest.mark.parametrize(
    ("sites", "message"),
    [
        (lambda number: "", "no column of hospitals"),
        (lambda number: "A", "only one site"),
        (lambda number: "AB"[number // 12], "patients who link all its sites"),
        (lambda number: "" if number == 5 else "AB"[0 < number < 12], 'no site for "case-5"'),
        (lambda number: "AB"[number in (1, 2)], 'Without "A", labels.csv has only 2 patients'),
    ],
)
def test_sites_that_cannot_be_held_out_are_refused_before_the_work(tmp_path, sites, message):
    ran = train(with_sites(tmp_path, sites), "--split-by", "site")
    assert message in ran.refusal and "Encoding" not in ran.err
