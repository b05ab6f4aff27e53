import pytest

from napari_confgrade import load_model
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.training.recipes import choose_recipe
from tests.cli.running import GRADES, QUICK, confgrade, vectors_of, write_features
from tests.cli.test_train import BRIEF


@pytest.mark.parametrize("head", ["attention", "gated", "mean"])
def test_each_mil_head_trains_is_stored_and_grades(head, cohort, tmp_path):
    options = "--features", cohort, "--head", head, "--out", tmp_path / "m", *QUICK
    assert confgrade("train", cohort / "labels.csv", *options, *BRIEF).status == 0
    model = load_model(tmp_path / "m")
    slides = [write_features(tmp_path / f"{k}.h5", vectors_of(k, 900 + k)) for k in range(4)]
    assert (model.info.head.kind, [model.grade(s).grade for s in slides]) == (head, list(GRADES))


def test_a_recipe_takes_only_heads_of_its_kind():
    with pytest.raises(ConfgradeError, match="choose lesion or attention or gated or mean"):
        choose_recipe("default", head="bayesian")
    with pytest.raises(ConfgradeError, match="choose bayesian or plain"):
        choose_recipe("carneiro", head="gated")
