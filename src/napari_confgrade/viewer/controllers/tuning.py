"""Trying thresholds on a labelled cohort, and saving them in a model."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from napari_confgrade.cohorts.matching import SourceIndex
from napari_confgrade.confidence.flags import passes
from napari_confgrade.confidence.measures import MEASURES
from napari_confgrade.confidence.policy import Policy, Thresholds
from napari_confgrade.confidence.scoring import Scored, score
from napari_confgrade.confidence.summary import FlagSummary, summarise
from napari_confgrade.confidence.thresholds import Certified, Target, fit_thresholds
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation.runs import Run
from napari_confgrade.files import check_vacant, is_writable
from napari_confgrade.lab.verdicts import name_key
from napari_confgrade.models.folder import ModelFolder, open_model, write_description
from napari_confgrade.models.writing import new_copy
from napari_confgrade.progress import Job
from napari_confgrade.records import changed
from napari_confgrade.slides.fingerprint import fingerprint_if_there
from napari_confgrade.slides.names import FEATURE_SUFFIXES
from napari_confgrade.slides.scan import find_slides


@dataclass(frozen=True, eq=False)
class Tuning:
    """A labelled cohort, with the thresholds that are being tried on it. It is immutable.

    `scored` holds each slide's measures, computed once. There is a `warning` if the cohort is one
    of our exported tables whose results could not be found.
    """

    run: Run
    policy: Policy
    scored: Scored
    warning: str = ""

    @classmethod
    def of(cls, run: Run, model: ModelFolder | None, warning: str = "") -> Self:
        """Start from the model's thresholds if it graded the cohort, else from the cohort's."""
        own = model and model.info.id == run.info.model_id
        policy = model.info.policy if model and own else run.info.policy
        return cls(run, policy, score(run.cohort, policy), warning)

    @property
    def thresholds(self) -> Thresholds:
        return self.policy.thresholds

    @cached_property
    def summary(self) -> FlagSummary:
        """The flags and errors that these thresholds give, ignoring any probation."""
        return summarise(self.scored.under(self.policy.without_standing().thresholds))

    @property
    def tuned_run(self) -> Run:
        """The run under these thresholds."""
        return replace(self.run, info=self.run.info.model_copy(update={"policy": self.policy}))

    def suits(self, model: ModelFolder | None) -> bool:
        """Whether thresholds that are found here mean the same for this model."""
        return (
            model is not None
            and model.info.id == self.run.info.model_id
            and model.info.policy.with_thresholds(self.thresholds) == self.policy
        )

    def under(self, thresholds: Thresholds) -> Self:
        policy, scored = self.policy.with_thresholds(thresholds), self.scored
        if thresholds.basis.only_grade != self.thresholds.basis.only_grade:  # it bars the others
            scored = score(self.run.cohort, policy)
        return replace(self, policy=policy, scored=scored)

    def moved(self, **changes: Any) -> Thresholds:
        """The thresholds after a change by hand, with this cohort's number of patients noted."""
        moved = self.thresholds.moved(**changes)
        if moved is self.thresholds:
            return moved
        return changed(moved, basis=changed(moved.basis, patients=self.run.cohort.patient_count))

    def measured_by(self, name: str) -> Thresholds:
        """Thresholds on another uncertainty measure, with a limit that passes as many slides."""
        if name == self.thresholds.measure or self.thresholds.uncertainty is None:
            return self.moved(measure=name)
        passing = int(passes(self.scored.measures, self.thresholds)[1].sum())
        sureness = MEASURES[name].sureness  # its own inverse
        surest_first = sureness(np.sort(sureness(self.scored.measures[name]))[::-1])
        return self.moved(measure=name, uncertainty=float(surest_first[max(passing - 1, 0)]))

    def fitted(self, target: Target, model: ModelFolder | None, stated_by: str = "") -> Thresholds:
        """Fit thresholds to a target on this cohort. Raises ConfgradeError if that fails.

        A certified target also needs new patients, and a `stated_by` who vouches for blind labels.
        """
        if not isinstance(target, Certified):
            return fit_thresholds(self.run.cohort, self.policy, target)
        if self.run.info.uncertifiable:
            raise ConfgradeError(self.run.info.uncertifiable)
        if model and self.suits(model) and any(model.learned_from(self.run.owners, or_graded=True)):
            raise ConfgradeError("The model has seen some of these patients: certify it on others.")
        thresholds = fit_thresholds(self.run.cohort, self.policy, target)
        if not stated_by:
            raise ConfgradeError("Only labels that were read blind certify: if so, tick the box.")
        return changed(thresholds, basis=changed(thresholds.basis, stated_by=stated_by))

    def describe_slide(self, index: int) -> str:
        grades, slides = self.run.info.scale.grades, self.run.slides
        return (
            f"{slides[index] if slides else 'A slide'}: {grades[self.run.cohort.truth[index]]}, "
            f"graded {grades[self.scored.grades[index]]}"
        )

    def slide_key(self, index: int) -> str:
        """The slide's fingerprint, or failing that its name; empty if it has neither."""
        path = self._slide_file(index)
        fingerprint = fingerprint_if_there(path) if path else ""
        return fingerprint or (name_key(self.run.slides[index]) if self.run.slides else "")

    def slide_keys(self) -> list[str]:
        return [self.slide_key(index) for index in range(len(self.run.cohort))]

    def locate(self, index: int, at_hand: dict[str, str], folder: Path | None) -> str:
        """Find a slide's file at its recorded path, or by name in `at_hand` or under `folder`."""
        if not self.run.slides:
            raise ConfgradeError("A model names no slides, so this one cannot be opened.")
        if path := self._slide_file(index):
            return path
        name = self.run.slides[index]
        found = _only_match(name, at_hand)
        if folder and not found:
            found = _only_match(name, find_slides([folder]).slides)
        if not found:
            raise ConfgradeError(
                f"The file of {name} is not at hand: open its folder in the Worklist first."
            )
        return found

    def write_report(self, folder: Path) -> Job[tuple[Path, list[str]]]:
        """Write an evaluation of the cohort under these thresholds into a new folder.

        Returns the report, and the keys of the slides whose grades the folder holds.
        """
        check_vacant(folder)
        from napari_confgrade.evaluation.job import REPORT, evaluate_into  # slow to import

        yield from evaluate_into(folder, self.tuned_run)
        return folder / REPORT, self.slide_keys()

    def _slide_file(self, index: int) -> str:
        path = self.run.paths[index] if self.run.paths else ""
        is_slide = path and Path(path).suffix.lower() not in FEATURE_SUFFIXES
        return path if is_slide and Path(path).exists() else ""


def why_copied(model: ModelFolder) -> str:
    """Why thresholds must be saved in a copy of this model, or "" if it may be overwritten."""
    if model.built_in:
        return "is built in"
    if model.info.policy.thresholds.basis.certified:
        return "holds a certificate"
    return "" if is_writable(model.path) else "is read-only"


def save_thresholds(
    model: ModelFolder, tuning: Tuning, user: str, copy: Path | None = None
) -> ModelFolder:
    """Write the thresholds into the model, or into a new folder `copy`. Raises ConfgradeError.

    Certified thresholds end probation, as do those set by hand, in the `user`'s name.
    """
    if open_model(model.path) != model:
        raise ConfgradeError(f"{model.path} has changed since it was opened: choose it again.")
    policy, basis = tuning.policy, tuning.thresholds.basis
    if copy is None:
        model.note_learned(tuning.run.owners)
        write_description(model.path, changed(model.info, policy=policy))
        saved = model.reopened()
    else:
        with new_copy(model, copy, policy) as draft:
            draft.note_learned(tuning.run.owners)
        saved = open_model(copy)
    if basis.certified:
        return saved.certified_by(basis, score(tuning.run.cohort.one_per_patient(), policy))
    if basis.kind == "hand":
        return saved.trusted_by(user)
    if basis.count and copy is None:
        return saved.extend(lambda standing: [standing.next_attempt(policy)])
    return saved


def _only_match(name: str, files: dict[str, str]) -> str:
    names = SourceIndex(files).find(name)
    return files[names[0]] if len(names) == 1 else ""
