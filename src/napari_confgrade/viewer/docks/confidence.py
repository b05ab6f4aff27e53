"""The Confidence dock: how far the open slide's grade can be trusted."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from napari_confgrade.confidence.assessment import CANNOT_JUDGE, without_figures
from napari_confgrade.confidence.calibration import reliability
from napari_confgrade.confidence.fitting import cross_fit
from napari_confgrade.confidence.scoring import Scored, score
from napari_confgrade.models.folder import ModelFolder
from napari_confgrade.results.result import Result
from napari_confgrade.viewer.docks.base import Dock
from napari_confgrade.viewer.docks.confidence_plots import (
    Distribution,
    MeasureTable,
    MemberPlot,
    ReliabilityPlot,
    describe_votes,
    distributions,
)
from napari_confgrade.viewer.widgets.controls import choice, row, stack
from napari_confgrade.viewer.widgets.plots import CORRECT, OVER, UNDER, key
from napari_confgrade.viewer.widgets.text import SMALL, Alert, Text
from napari_confgrade.wording import counted

_CALIBRATION_TIP = (
    "ECE is the mean gap between the probabilities and what came true, and MCE the widest. "
    "They hold for whole slides like the validation slides."
)


@dataclass(frozen=True)
class Validation:
    """The model's results on its validation slides. `scored` is cross-fitted, as in its report."""

    distributions: dict[str, Distribution]
    scored: Scored

    @classmethod
    def of(cls, model: ModelFolder) -> "Validation":
        cohort, policy = model.validation(), model.info.policy
        return cls(distributions(score(cohort, policy)), cross_fit(cohort, policy))


def _flag_details(result: Result) -> str:
    """The flag's reasons that quote numbers, the basis of the thresholds, and the runtime."""
    figures = [reason for reason in result.reasons if reason != without_figures(reason)]
    basis = result.policy.thresholds.basis.describe()
    return " ".join([*figures, basis, f"Computed on {result.provenance.runtime}."])


class ConfidenceDock(Dock):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.validation: Validation | None = None
        self._shown: object = None
        self.status, self.message, self.workings = Text(), Alert(), Text(style=SMALL)
        self.measures, self.members, self.diagram = MeasureTable(), MemberPlot(), ReliabilityPlot()
        self.votes, self.calibration = Text(style=SMALL), Text(style=SMALL, tip=_CALIBRATION_TIP)
        tip = "Probabilities can be right on the whole, yet too high or low for one grade."
        self.grade = choice(tip)
        self.grade.activated.connect(self._update)
        among = key((CORRECT, "▀", "validation slides graded right"), (UNDER, "▄", "wrong"))
        legend = key((CORRECT, "●", "copy"), (OVER, "✖", "repeat run"), ("", "┃", "combined"))
        chooser = row("Check percentages of", self.grade, stretch=1)
        self._measured = stack(self.measures, among)
        self._runs = stack(self.votes, self.members, legend)
        self._calibrated = stack(chooser, self.diagram, self.calibration, stretch=1)
        parts = self.status, self.message, self._measured, self._runs, self._calibrated
        self.fill(*parts, self.workings, growing=self._calibrated, spacing=8)
        self.follow(self._load, "model")
        self.follow(self._update, "result", "concealed", "policy")

    def _load(self) -> None:
        self.message.setText("")
        self._take(None)
        if model := self.session.model:
            job = partial(Validation.of, model)
            self.worker.start(job, done=self._take, failed=self.message.setText)

    def _take(self, validation: Validation | None) -> None:
        self.validation, self._shown = validation, None
        self.grade.clear()
        if validation:
            grades = validation.scored.cohort.scale.grades
            self.grade.addItems(["the grade given", *(f"calls of {grade}" for grade in grades)])
        self._update()

    def _update(self) -> None:
        result, policy, model = self.session.shown, self.session.policy, self.session.model
        self.workings.setText(_flag_details(result) if result else "")
        decisive = ("confidence", policy.thresholds.measure) if policy else ()
        # A drag in the Thresholds dock renews the result at every step, and changes none of these.
        chosen = self.grade.currentIndex()
        slide = result and (result.outputs, result.observations, result.provenance)
        state = slide, decisive, self.session.temperature, self.session.concealed, chosen
        if state == self._shown:
            return
        self._shown = state
        if result and result.unfamiliar:  # its measures would suggest a false confidence
            result = None
        # A stored result may be open while no model is, or another one.
        comparable = not result or (model and result.provenance.model_id == model.info.id)
        validation = self.validation if comparable else None
        self._measured.setVisible(bool(result or validation))
        self._runs.setVisible(result is not None)
        self._calibrated.setVisible(validation is not None)
        self.measures.show_measures(
            validation.distributions if validation else {},
            result.measures if result else {},
            decisive,
        )
        self.status.setText(self._status(result))
        if result:
            self.votes.setText(describe_votes(result))
            self.members.show_result(result)
        if validation:
            self._show_calibration(validation.scored, result)

    def _status(self, result: Result | None) -> str:
        if self.session.concealed:
            return "Blind mode: this slide's confidence stays hidden until you have answered."
        shown = self.session.shown
        if shown and shown.unfamiliar:
            return (
                f"{CANNOT_JUDGE}: it is unfamiliar, so no measure of confidence holds for it. "
                f"Its guess is {shown.grade}. Below are the validation slides alone."
            )
        if not result:
            start = "Grade a slide" if self.session.model else "Choose a model and grade a slide"
            return f"{start} to see how sure the model is, next to the slides it was validated on."
        rank = self.measures.rank("confidence")
        figure = f"Confidence {result.confidence:.2f}"
        if rank is None:
            return f"The model grades this slide {result.grade}.\n{figure}."
        how = "less sure than" if rank < 1 / 3 else "surer than" if rank > 2 / 3 else "as sure as"
        return (
            f"The model is {how} usual that this slide is {result.grade}.\n"
            f"{figure}: surer than {rank:.0%} of its validation slides."
        )

    def _show_calibration(self, scored: Scored, result: Result | None) -> None:
        cohort, chosen = scored.cohort, self.grade.currentIndex() - 1
        diagram = reliability(
            scored.probabilities, cohort.truth, grade=None if chosen < 0 else chosen
        )
        own = result.assessment if result else None
        marked = own.probabilities[own.grade if chosen < 0 else chosen] if own else None
        self.diagram.show_diagram(diagram, marked)
        points = counted(max(round(100 * diagram.ece), 1), "point")
        self.calibration.setText(
            f"On its validation slides, its percentages were off by about {points} on average.\n"
            f"Estimate from {counted(cohort.patient_count, 'patient')}: "
            f"ECE {diagram.ece:.3f}, MCE {diagram.mce:.3f}."
        )
