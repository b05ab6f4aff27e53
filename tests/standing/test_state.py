import sqlite3

import numpy as np
import pytest

from napari_confgrade.confidence.policy import Policy
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.records import changed, digest
from napari_confgrade.standing import Standing, StandingRecord
from napari_confgrade.standing.entries import Graded, GradedSlide, Made, Read, Reading


def counting(max_error=0.1):
    standing = Standing.of([Made(model_id="model", how="received")])
    standing.apply(standing.next_attempt(Policy(), max_error=max_error))
    return standing


def slides(count, seed):
    keys = [digest(seed, number) for number in range(count)]
    return [GradedSlide(fingerprint=key, patient=key, grade="a", passes=True) for key in keys]


def is_certified(standing, key, wrong):
    """After one more reading."""
    reading = Reading(fingerprint=key, grade="ab"[int(wrong)], reviewer="ana", logged=key)
    standing.apply(Read(readings=(reading,)))
    return bool(standing.tally.consequence())


@pytest.mark.slow
@pytest.mark.parametrize("easy_first", [False, True])
def test_a_model_just_over_its_target_is_certified_in_at_most_a_tenth_of_runs(easy_first):
    earned = []
    for seed in range(300):
        standing, graded = counting(0.25), slides(60, seed)
        errors = np.random.default_rng(seed).random(len(graded)) < 0.255
        wrong = {slide.fingerprint: error for slide, error in zip(graded, errors, strict=True)}
        standing.apply(Graded(slides=graded))
        order = (
            sorted(wrong, key=wrong.get) if easy_first else (standing.tally.sampled for _ in wrong)
        )
        earned.append(any(is_certified(standing, key, wrong[key]) for key in order))
    assert 0 < np.mean(earned) <= 0.1


@pytest.mark.slow
def test_no_rung_of_the_ladder_is_falsely_certified_in_over_a_tenth_of_runs():
    """Both scopes err just over the laxest target, and the reader picks a target at each step."""
    false = []
    for seed in range(200):
        standing, rng = counting(), np.random.default_rng(seed)
        standing.apply(changed(standing.attempt, first_grade="a"))
        graded = [changed(s, grade="ac"[n % 3 // 2]) for n, s in enumerate(slides(60, seed))]
        standing.apply(Graded(slides=graded))
        tally, earned = standing.tally, False
        while not earned and (key := tally.sampled or tally.samples[""].sampled):
            grade = "b" if rng.random() < 0.255 else tally.slides[key].grade
            standing.apply(Read(readings=(Reading(fingerprint=key, grade=grade, logged=key),)))
            for alpha in 0.1, 0.25:
                tally.attempt = changed(tally.attempt, max_error=alpha)
                earned = earned or bool(tally.consequence())
        false.append(earned)
    assert 0 < np.mean(false) <= 0.1


@pytest.mark.slow
def test_all_grades_are_seldom_certified_on_the_strength_of_faultless_benign_slides():
    """Half of the slides are benign and right. The others bring the error just over the target."""
    false = []
    for seed in range(100):
        standing, rng = counting(0.25), np.random.default_rng(seed)
        standing.apply(changed(standing.attempt, first_grade="a"))
        graded = [changed(s, grade="ac"[n % 2]) for n, s in enumerate(slides(60, seed))]
        standing.apply(Graded(slides=graded))
        tally = standing.tally
        while key := tally.sampled:
            given = tally.slides[key].grade
            assert not (tally.certificate and given == "a")
            grade = "b" if given == "c" and rng.random() < 0.51 else given
            standing.apply(Read(readings=(Reading(fingerprint=key, grade=grade, logged=key),)))
            while earned := tally.consequence():
                standing.apply(earned)
        assert tally.certificate
        false.append(not tally.scope)
    assert np.mean(false) <= 0.05


def test_slides_that_join_later_do_not_change_the_sampled_one():
    standing = counting()
    standing.apply(Graded(slides=slides(3, 0)))
    sampled = standing.tally.sampled
    standing.apply(Graded(slides=slides(100, 1)))
    assert standing.tally.sampled == sampled


def test_a_record_cannot_be_changed_and_says_when_it_is_damaged(tmp_path):
    record = StandingRecord(tmp_path / "standing.sqlite")
    record.append(Made(model_id="model", how="trained"))
    assert not record.standing().policy_for("model", Policy()).thresholds.basis.probation
    assert record.standing().policy_for("another", Policy()).thresholds.basis.probation
    database = sqlite3.connect(record.path, isolation_level=None)
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        database.execute("DELETE FROM entries")
    database.execute("INSERT INTO entries (kind, entry) VALUES ('Alarm', '{')")
    database.close()
    with pytest.raises(ConfgradeError, match="damaged"):
        record.standing()
