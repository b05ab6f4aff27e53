import numpy as np

from napari_confgrade.evaluation.probe import probe_predictions, summarise


def test_a_summary_is_the_mean_then_the_spread():
    assert summarise([np.float16([[1, 0], [3, 0]])]).tolist() == [[2, 0, 1, 0]]


def test_the_probe_reads_a_grade_from_the_spread_and_skips_one_that_nobody_has():
    rng = np.random.default_rng(0)
    truth = rng.choice([1, 2, 4], 120)
    summaries = summarise(rng.normal(0, grade, (200, 6)) for grade in truth)
    given = probe_predictions(summaries[:90], truth[:90], summaries[90:])
    assert set(given) == {1, 2, 4}
    assert (given == truth[90:]).mean() > 0.9
