"""Whatever a lab does, and in whatever order, its model accepts only what readings have earned."""

import shutil
import tempfile
from itertools import count
from pathlib import Path

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import napari_confgrade as cg
from napari_confgrade.evaluation.runs import run_of_model
from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.viewer.controllers.tuning import Tuning, save_thresholds
from tests.adaptation.labs import lab, twin
from tests.adaptation.test_audit import read

ALPHA = 0.3


def earns(answers):
    """The mixture of likelihood ratios, written out afresh."""
    wrong, right = sum(answers), len(answers) - sum(answers)
    rates = 0, ALPHA / 4, ALPHA / 2
    return sum((q / ALPHA) ** wrong * ((1 - q) / (1 - ALPHA)) ** right for q in rates) / 3 >= 10


class Lab(RuleBasedStateMachine):
    def __init__(self, adapted, template):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(dir=template.parent))
        shutil.copytree(template, self.folder, dirs_exist_ok=True)
        self.slides = self.folder / "slides"
        self.names = (self.folder / f"model-{number}" for number in count())
        self.model = twin(adapted, next(self.names))
        self.answers = {}  # by attempt: whether each blind reading, by slide, was an error
        self.least_wrong, self.by_hand = {}, False
        self.alarmed_at = None
        self.results = cg.open_results(self.folder / "results")
        self.found = cg.audit(self.results, model=self.model, max_error=ALPHA)

    def audit(self):
        """Not after thresholds were set by hand, where an audit would begin a count."""
        if self.model.refresh().info.policy.thresholds.basis.count:
            self.found = cg.audit(self.results, model=self.model)
            self.results = cg.open_results(self.results.folder)
            if self.found.alarm:
                self.alarmed_at = self.found.attempt

    @initialize(start=st.sampled_from([(0, 0), (8, 0), (8, 4)]))
    def begin(self, start):
        """Chance alone would seldom come as far as a certificate, or an alarm."""
        for wrong, times in enumerate(start):
            self.answer(bool(wrong), times)

    @rule(wrong=st.booleans(), times=st.integers(1, 8))
    def answer(self, wrong, times):
        for _ in range(times):
            self.audit()
            unseen = (s for s in self.found.slides if s.passes and not self.found.was_seen(s))
            slide = self.found.due or next(unseen, None)
            if not slide or slide.name not in self.results or self.found.was_seen(slide):
                break
            read(self.results, slide.name, "other" if wrong else None)
            attempt = self.model.refresh().record.standing().attempt.number
            self.answers.setdefault(attempt, {}).setdefault(slide.name, wrong)
        self.audit()

    @rule()
    def undo_and_agree(self):
        if (name := DecisionLog(self.results.folder).undo("ana")) in self.results:
            read(self.results, name)

    @rule()
    def regrade(self):
        self.results = self.model.grade_all(self.slides, out=self.folder / "results")

    @rule()
    def empty_the_slides_that_were_wrong(self):
        names = [name for each in self.answers.values() for name, wrong in each.items() if wrong]
        for name in names:
            (self.slides / f"{name}.h5").write_bytes(b"")
        if names:
            self.regrade()

    @rule()
    def delete_the_results(self):
        self.audit()
        shutil.rmtree(self.results.folder)
        self.regrade()

    @rule(as_copy=st.booleans())
    def move_a_threshold(self, as_copy):
        tuning = Tuning.of(run_of_model(folder := self.model.refresh()), folder)
        tuning = tuning.under(tuning.moved(confidence=tuning.thresholds.confidence - 0.001))
        saved = save_thresholds(folder, tuning, "ana", next(self.names) if as_copy else None)
        self.model, self.by_hand = cg.load_model(saved.path) if as_copy else self.model, True

    @rule()
    def count_afresh(self):
        self.found = cg.audit(self.results, model=self.model, restart=True)
        self.results, self.by_hand = cg.open_results(self.results.folder), False

    @rule(how=st.sampled_from(["save", "copy", "reload"]))
    def take_another(self, how):
        if how == "reload":
            self.model = cg.load_model(self.model.folder.path)
        else:
            self.model = (cg.Model.save if how == "save" else twin)(self.model, next(self.names))

    @precondition(lambda self: self.answers)
    @invariant()
    def holds(self):
        self.audit()
        found, basis = self.found, self.model.refresh().info.policy.thresholds.basis
        assert found.wrong >= self.least_wrong.get(found.attempt, 0)
        self.least_wrong[found.attempt] = found.wrong
        if basis.certified:
            answers = list(self.answers[basis.count.attempt].values())
            assert any(earns(answers[:end]) for end in range(len(answers) + 1))
            assert self.alarmed_at is None or basis.count.attempt > self.alarmed_at
            self.alarmed_at = None
        if self.alarmed_at:
            assert basis.probation and basis.count.alarm
        probe = self.model.grade(self.slides.with_name("probe") / "s999.h5")
        may_accept = basis.certified or (self.by_hand and not basis.count)
        assert (probe.flag == "accept") == (may_accept and probe.assessment.passes)


def test_no_sequence_lowers_the_errors_clears_an_alarm_or_certifies_unearned(adapted, tmp_path):
    template = tmp_path / "template"
    lab(template / "slides", 500, 22)  # enough to certify, raise an alarm and certify again
    lab(template / "probe", 999, 1)
    adapted.grade_all(template / "slides", out=template / "results")
    brief = settings(max_examples=8, stateful_step_count=8, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Lab(adapted, template), settings=brief)
