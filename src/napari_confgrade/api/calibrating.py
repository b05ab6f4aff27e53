"""The calibrate job."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from napari_confgrade.api import groups
from napari_confgrade.api.calling import Outcome, as_text, python_function, temporary
from napari_confgrade.api.loading import folder_of, loaded
from napari_confgrade.api.settings import about, conflict
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.progress import Job, Notice

if TYPE_CHECKING:
    from napari_confgrade.api.model import Model
    from napari_confgrade.confidence.thresholds import Target


class CalibrateSettings(groups.CohortOptions, groups.DeviceOptions):
    """Fit a model's thresholds to your own cohort. By default: at most 5% errors, by estimate."""

    model: groups.ChosenModel = Field(kw_only=False)
    labels: groups.Labels = Field(kw_only=False)
    out: groups.NewModel = None
    keep: Annotated[
        float | None, about("Share to accept", "Accept this share of slides.", "Z", gt=0, le=1)
    ] = None
    npv: Annotated[
        float | None, about("NPV", "Reach this negative predictive value.", "X", gt=0, le=1)
    ] = None
    npv_grade: Annotated[
        str | None, about("NPV for", "The NPV is for this or worse; the second grade.", "GRADE")
    ] = Field(default=None, coerce_numbers_to_str=True)
    max_error: Annotated[
        float | None,
        about("Most errors", "Certify at most this share of errors if accepted.", "A", gt=0, lt=1),
    ] = None
    estimated_error: Annotated[
        float | None,
        about("Estimated errors", "As the default, for another share than 0.05.", "A", gt=0, lt=1),
    ] = None
    delta: Annotated[
        float, about("Chance of failing", "The chance that a certificate fails.", "P", gt=0, lt=1)
    ] = 0.1
    errors: Annotated[
        Literal["any", "under"], about("Errors", "Certify against any error, or under-grading.")
    ] = "any"
    blind: groups.ReadBlind = False
    reviewer: groups.StatedBy = None
    accept: Annotated[
        bool, about("Accept", "End probation: accept by these thresholds, with no certificate.")
    ] = False

    def target(self, grades: tuple[str, ...]) -> "Target":
        """Raises ConfgradeError for settings that do not go together."""
        from napari_confgrade.confidence.thresholds import Certified, EstimatedError, Keep, Npv

        if [self.keep, self.npv, self.max_error].count(None) < 2:
            raise conflict("Give only one of {keep}, {npv} and {max_error}.")
        if self.estimated_error and (self.keep or self.npv or self.max_error):
            raise conflict("{estimated_error} is a target of its own: drop it, or the other.")
        if self.npv_grade and self.npv is None:
            raise conflict("{npv_grade} goes with {npv}: add that, or drop it.")
        if self.max_error is not None:
            return Certified(self.max_error, self.delta, self.errors)
        if (self.delta, self.errors) != (Certified.delta, Certified.errors):
            raise conflict("{delta} and {errors} go with {max_error}: add that, or drop them.")
        if self.estimated_error:
            return EstimatedError(self.estimated_error)
        if self.npv is None:
            return EstimatedError() if self.keep is None else Keep(self.keep)
        if (name := self.npv_grade or grades[1]) not in grades[1:]:
            template = "{npv_grade} is one of {grades}, not {name}."
            raise ConfgradeError.of(
                "bad_setting", template, grades=", ".join(grades[1:]), name=name
            )
        return Npv(self.npv, grades.index(name))


def calibrate_job(settings: CalibrateSettings) -> Job[Outcome["Model"]]:
    """Returns the new Model, whose `calibration` says how it flags this cohort.

    `labels` may be a DataFrame, or results with decisions. Without `out`, the model lasts until
    Python ends, unless it is saved.
    """
    from napari_confgrade.api.labelling import read_cohort, reviewed
    from napari_confgrade.models.folder import check_new_model

    scale = folder_of(settings.model).info.scale
    grades, target = scale.grades, settings.target(scale.grades)
    check_new_model(out := settings.out or temporary("calibrated"))
    labelled, stated_by = read_cohort(settings, settings.labels, scale), ""
    if settings.max_error and not (labelled.uncertifiable or reviewed(settings.labels, scale)):
        stated_by = groups.stated_by(settings.blind, settings.reviewer)

    from napari_confgrade.api.model import Model
    from napari_confgrade.evaluation import calibrating
    from napari_confgrade.models.purpose import describe_trust
    from napari_confgrade.review.decisions import login_name

    old = loaded(settings.model, settings)
    done = yield from calibrating.calibrate(old, labelled, out, target, stated_by)
    folder = done.model
    if settings.accept and not settings.max_error:
        folder = folder.trusted_by(settings.reviewer or login_name())
        yield Notice.of("trusted", "{meaning}", meaning=describe_trust(folder))
    summary, policy = done.summary, folder.info.policy
    facts = {
        "Thresholds": policy.thresholds.basis.describe(),
        "Temperature": f"{policy.temperature:.2f}",
        "Flags on this cohort": ", ".join(f"{n} {flag}" for flag, n in summary.counts.items()),
        "Accepted and wrong": summary.errors,
        **{f"  truly {g}": rate for g, rate in zip(grades, summary.errors_by_grade, strict=True)},
        "Accepted and under-graded": summary.under_graded,
        **{f"NPV for {grades[k]} or worse": rate for k, rate in summary.npv.items()},
        "Model": out,
    }
    model = Model(folder, device=old.runtime.asked_for, exact=old.runtime.precision == "exact")
    model.calibration = summary
    return Outcome(model, as_text(facts), done.failed)


calibrate = python_function("calibrate", CalibrateSettings, calibrate_job)
