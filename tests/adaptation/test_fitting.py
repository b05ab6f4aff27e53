import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from napari_confgrade.confidence.outputs import probabilities
from napari_confgrade.models.correction import Correction
from napari_confgrade.models.kept import KeptExamples
from napari_confgrade.training.adapting.fitting import CorrectionFitter, Lesson


def blank(width, grades):
    none = KeptExamples(np.zeros((0, width), "f4"), np.zeros(0, int))
    return CorrectionFitter(None, 2.0, None, none, np.zeros((0, grades)), blank=True)


def lesson(vectors, grade, held_by, grades):
    count = len(vectors)
    return Lesson(vectors, np.zeros((count, grades)), np.ones(count), count, grade, held_by)


def test_teaching_no_model_is_a_penalised_logistic_regression():
    rng, truth = np.random.default_rng(0), np.arange(30) % 3
    vectors = (rng.normal(size=(30, 16)) + np.eye(3, 16)[truth] * 2).astype("f4")
    lessons = [lesson(vectors[[row]], grade, "all", 3) for row, grade in enumerate(truth)]
    found = blank(16, 3).fit(lessons)(np.zeros((30, 3)), vectors)
    inputs = np.column_stack([np.ones(30), 2 * (vectors - vectors.mean(0)) / vectors.std(0)])
    expected = LogisticRegression(fit_intercept=False).fit(inputs, truth).predict_proba(inputs)
    assert probabilities(found, 2.0) == pytest.approx(expected, abs=0.02)


def test_a_slides_grade_finds_its_lesion_and_leaves_the_rest_benign():
    vectors = np.random.default_rng(0).normal(size=(4, 120, 16)).astype("f4")
    vectors[2:, 60:70, :4] += 3
    lessons = [lesson(vectors[n], n // 2, ["all", "some"][n // 2], 2) for n in range(3)]
    grades = blank(16, 2).fit(lessons)(np.zeros((120, 2)), vectors[3]).argmin(axis=1)
    assert grades[60:70].sum() >= 9 and grades.sum() <= 14


def test_two_corrections_join_into_one():
    rng = np.random.default_rng(0)
    first, second = (
        Correction(rng.random(1), rng.normal(size=(5, 3)), rng.normal(size=3)) for _ in "12"
    )
    risks, vectors = rng.normal(size=(4, 3)), rng.normal(size=(4, 5))
    assert second.after(first)(risks, vectors) == pytest.approx(
        second(first(risks, vectors), vectors), abs=1e-5
    )
