import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import softmax

from napari_confgrade.confidence.measures import MEASURES, default_measure, measure
from napari_confgrade.confidence.outputs import Outputs, grade_sensitive, probabilities
from napari_confgrade.errors import ConfgradeError


def random_outputs(slides=6, folds=2, seeds=3, passes=4, grades=4):
    rng = np.random.default_rng(0)
    return Outputs(
        rng.normal(size=(slides, folds, seeds, grades)),
        rng.normal(size=(slides, folds * seeds, passes, grades)) if passes else None,
    )


def test_worked_example():
    outputs = Outputs(np.array([[[[0.2, -1, 0.5, 2]]]]))
    found = {name: values.item() for name, values in measure(outputs).items()}
    expected = {
        "confidence": 0.44394,
        "entropy": 0.99081,
        "raw_risk": 1,
        "top_probability": 0.63528,
    }
    assert found == pytest.approx(expected, abs=1e-5)
    assert outputs.grades.item() == 1


@pytest.mark.parametrize("suffix", ["", "_risk"])
def test_spreads_match_their_definitions(suffix):
    outputs = random_outputs()
    members, passes = outputs.members[0], outputs.passes[0]
    if not suffix:
        members, passes = softmax(-members / 2, axis=-1), softmax(-passes / 2, axis=-1)

    def pooled(groups):
        return np.sqrt(np.mean([np.diag(np.cov(group.T)) for group in groups]))

    def carneiro(samples):
        return np.mean([f @ f for f in samples]) - samples.mean(axis=0) @ samples.mean(axis=0)

    variance = np.mean([carneiro(np.concatenate(passes[f : f + 3])) for f in (0, 3)])
    found = measure(outputs, 2)
    assert found["ensemble" + suffix][0] == pytest.approx(pooled(members))
    assert found["mc_dropout" + suffix][0] == pytest.approx(pooled(passes))
    assert found["predictive_variance" + suffix][0] == pytest.approx(variance)


def test_disagreement_between_folds_is_no_ensemble_spread():
    members = np.repeat(random_outputs(seeds=1).members, 3, axis=2)
    assert measure(Outputs(members))["ensemble"] == pytest.approx(0)


@pytest.mark.parametrize(
    ("seeds", "passes", "spreads", "default"),
    [
        (1, 0, set(), "entropy"),
        (1, 1, set(), "entropy"),
        (1, 2, {"mc_dropout", "predictive_variance"}, "mc_dropout"),
        (2, 0, {"ensemble"}, "ensemble"),
        (2, 1, {"ensemble", "predictive_variance"}, "ensemble"),
    ],
)
def test_unavailable_measures_are_absent(seeds, passes, spreads, default):
    found = measure(random_outputs(seeds=seeds, passes=passes))
    always = {"confidence", "raw_risk", "top_probability", "entropy"}
    assert set(found) == always | spreads | {f"{name}_risk" for name in spreads}
    assert default_measure(found) == default


def test_a_slide_measures_the_same_in_any_batch():
    drawn = random_outputs(slides=50)
    outputs = Outputs(drawn.members, drawn.passes, aleatoric=np.linspace(0, 1, 50))
    together = measure(outputs, 1.7)
    assert list(together) == list(MEASURES)
    for index in range(50):
        alone = measure(outputs[[index]], 1.7)
        assert all(alone[name][0] == together[name][index] for name in MEASURES)


@given(arrays(float, (2, 3, 6), elements=st.floats(-1e6, 1e6)), st.floats(0.1, 20))
def test_probabilities_and_confidence_stay_in_bounds(risks, temperature):
    p = probabilities(risks, temperature)
    assert p == pytest.approx(softmax(-risks / temperature, axis=-1), abs=1e-6)
    confidence = grade_sensitive(p)
    assert confidence.shape == (2, 3)
    assert ((confidence >= 0) & (confidence <= 1)).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_outputs_must_be_finite(bad):
    with pytest.raises(ConfgradeError, match="not finite"):
        Outputs(np.array([[[[0, bad]]]]))


def test_passes_must_belong_to_the_members():
    with pytest.raises(ValueError, match="shape"):
        Outputs(np.zeros((1, 2, 3, 4)), np.zeros((1, 3, 5, 4)))
