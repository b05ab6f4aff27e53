import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_confgrade.cohorts.columns import Columns
from napari_confgrade.cohorts.labels import read_labels
from napari_confgrade.cohorts.splits import patient_folds
from napari_confgrade.confidence.scale import load_scale
from tests.refusals import refused


@given(
    cases=st.lists(st.tuples(st.integers(0, 12), st.integers(0, 5)), min_size=2, max_size=40),
    folds=st.integers(2, 6),
    seed=st.integers(0, 100),
)
def test_each_patient_has_one_fold_and_each_fold_a_patient(cases, folds, seed):
    patients, grades = [f"P{patient}" for patient, _ in cases], np.array(cases)[:, 1]
    if len(set(patients)) < folds:
        with refused(f"at least {folds} patients"):
            patient_folds(patients, grades, folds=folds, seed=seed)
        return
    assigned = patient_folds(patients, grades, folds=folds, seed=seed)
    assert set(assigned) == set(range(folds))
    assert len(set(zip(patients, assigned, strict=True))) == len(set(patients))


def test_folds_share_out_each_grade_and_follow_the_seed():
    grades, patients = np.repeat([0, 1, 2], [100, 40, 10]), np.arange(150) // 2
    first, again, other = (patient_folds(patients, grades, folds=5, seed=s) for s in (0, 0, 1))
    for fold in range(5):
        assert np.bincount(grades[first == fold]).tolist() == [20, 8, 2]
    assert (first == again).all()
    assert (first != other).any()


def test_one_fold_is_no_split():
    with refused("at least 2"):
        patient_folds(["a", "b"], np.array([0, 1]), folds=1, seed=0)


@pytest.mark.parametrize("patients", [20, 40, 60])
def test_the_first_of_many_small_folds_span_the_grades(patients):
    grades = np.arange(patients) % 4
    folds = patient_folds(np.arange(patients), grades, folds=20, seed=0)
    assert np.ptp(np.bincount(grades[folds < 4], minlength=4)) <= 2
    assert len(set(grades[folds < 4])) >= 3


@pytest.mark.parametrize(
    "text",
    [
        ",Unnamed: 0,train,test\n0,2,True,False\n1,1,True,False\n2,0,False,True",
        ",slide_id,train,test\n0,2,True,False\n1,1,True,False\n2,0,False,True",
        "train,test,\nTrue,False,2\nTrue,False,1\nFalse,True,0",
    ],
)
def test_the_slides_of_a_boolean_split_file_may_be_in_any_column(save, text):
    columns = Columns(splits=save(text, name="splits_0_bool.csv"))
    labels = read_labels(save("slide,grade\n0,LG\n1,HG\n2,HG"), load_scale("dysplasia"), columns)
    assert [case.fold for case in labels.cases] == ["test", "", ""]
