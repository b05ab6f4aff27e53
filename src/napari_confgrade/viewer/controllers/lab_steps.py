"""What My lab shows: the step, in words, and what can be done next."""

from dataclasses import dataclass, replace

from napari_confgrade.lab.audit import Audit
from napari_confgrade.lab.trial import SUGGESTED, Trial
from napari_confgrade.viewer.controllers.lab import LabController, Status
from napari_confgrade.wording import counted

STEPS = "Try", "Teach", "Certify", "Watch"
_WELCOME = (
    "A model is on trial in each new lab. Read a few of your own slides, as you would anyway, and "
    "it learns from them. Further readings certify it, and spot checks then watch it.\n\n"
    "Open a folder of your slides. It opens blind, since a slide whose grade you have seen can "
    "never count towards a certificate."
)
_NO_MODEL = (
    "Choose a model in the Grade dock. Or start from nothing: name your grades from mildest to "
    "worst, and then draw on your slides, or read some, to make a first model."
)


@dataclass(frozen=True)
class LabStep:
    """What My lab shows: a step's name and text, and its buttons' names, the advised one first.

    `bar` is the progress bar's value and maximum.
    """

    name: str
    text: str
    actions: tuple[str, ...] = ()
    bar: tuple[int, int] | None = None
    warning: str = ""


def step_of(lab: LabController) -> LabStep:
    """What the dock shows now. While a job runs, that is its progress, with no buttons."""
    step, progress = _idle_step(lab), lab.task.progress
    if progress:
        return LabStep(step.name, f"{progress.stage}…", bar=(progress.done, progress.total or 1))
    return step


def _idle_step(lab: LabController) -> LabStep:
    model, items = lab.session.model, lab.worklist.items
    if not items:
        return LabStep(_name(lab), _WELCOME, ("open",))
    if not model:
        return LabStep("Try", _NO_MODEL, ("blank", "open"))
    waiting, stale = len(lab.queue.waiting), len(lab.queue.stale)
    if waiting:
        text = f"Grading with {model.info.name}: {counted(waiting, 'slide')} to go."
        return LabStep(_name(lab), text, bar=(len(items) - waiting, len(items)))
    if stale:
        text = f"{model.info.name} has yet to grade {stale:,} of these slides."
        return LabStep(_name(lab), text, ("regrade", "open"))
    step = _graded_step(lab, lab.status)
    unsized = sum(bool(item.entry and item.entry.row["status"] == "no_mpp") for item in items)
    if not unsized:
        return step
    text = f"{counted(unsized, 'slide')} cannot be graded without a pixel size."
    if not any(item.graded for item in items):
        step = LabStep(_name(lab), "", ("pixel_size", "open"))
    return replace(step, text=f"{text} Enter it in the Worklist.\n\n{step.text}".strip())


def _graded_step(lab: LabController, status: Status | None) -> LabStep:
    if not status:
        return LabStep(_name(lab), "Counting…" if lab.busy else "", () if lab.busy else ("retry",))
    if lab.suggested is not None:
        return _teaching(lab, status)
    if not lab.worklist.under_audit:
        return _trying(lab, status)
    step = LabStep("Certify", "The model has graded none of these slides.", ("open",))
    if status.audit:
        step = _auditing(status, status.audit)
    return replace(step, actions=(*step.actions, "back")) if status.parent else step


def _name(lab: LabController) -> str:
    model = lab.session.model
    if not (model and lab.worklist.under_audit):
        return "Try"
    return "Watch" if model.info.policy.thresholds.basis.certified else "Certify"


def _trying(lab: LabController, status: Status) -> LabStep:
    trial = Trial.of(item.entry.row for item in lab.worklist.items if item.entry)
    if not trial.slides:
        text = "None of these slides could be graded: the Worklist says why."
        return LabStep("Try", text, ("open",))
    actions: list[str] = ["suggest", "open"]
    if status.model.info.blank:
        text = (
            "There is no model yet. Draw on tissue of two grades (D, and then a grade's key), or "
            f"read {counted(min(SUGGESTED, trial.slides), 'slide')}, to make a first one."
        )
    else:
        rows = [item.entry.row for item in lab.worklist.items if item.entry and item.graded]
        passing = sum(row["passes"] for row in rows)
        text = f"{trial.describe()} Sure enough to pass its thresholds: {passing:,}."
        if not trial.is_another_lab:
            actions.insert(0 if passing else 1, "probation")
    if status.labels:
        text += f"\n\nYou have read {counted(status.labels, 'slide')} that it can learn from."
        actions.insert(0 if status.labels >= min(SUGGESTED, trial.slides) else 1, "adapt")
    return LabStep("Try", text, (*actions, "back") if status.parent else tuple(actions))


def _teaching(lab: LabController, status: Status) -> LabStep:
    suggested = lab.suggested or []
    read, total = sum(map(lab.is_read, suggested)), len(suggested)
    if read < total:
        text = (
            f"{read:,} of {total:,} suggested slides read. Give each its grade in the Worklist, "
            "and press N for the next."
        )
        early: tuple[str, ...] = ("adapt",) if status.labels else ()
        return LabStep("Teach", text, ("read", *early, "stop"), (read, total))
    text = f"The model can now learn from {counted(status.labels, 'slide')} of this folder."
    return LabStep("Teach", text, ("adapt", "suggest", "stop"), (read, total) if total else None)


def _auditing(status: Status, audit: Audit) -> LabStep:
    reading: tuple[str, ...] = ("sampled", "open") if audit.due else ("open",)
    if audit.state == "alarm":
        actions = (*reading, "suggest", "target", "report")
        return LabStep("Watch", _next_reading(audit), actions, warning=audit.describe())
    if audit.earned:
        text = f"{audit.describe()}\n\n{_next_reading(audit)}"
        return LabStep("Watch", text, (*reading, "report"))
    bar = audit.checked, audit.needed
    if audit.out_of_reach:
        actions = ("suggest", "target", *reading, "report")
        return LabStep("Certify", "", actions, bar, audit.describe())
    gain = status.model.info.adaptation if not audit.checked else None
    parts = [gain.describe()] if gain else []
    if audit.hindrance and audit.hindrance.code == "none_passes":
        text = "\n\n".join([*parts, audit.hindrance.stage])
        return LabStep("Certify", text, ("suggest", "target", "open"))
    text = "\n\n".join([*parts, audit.describe(), audit.describe_forecast(), _next_reading(audit)])
    actions = (*reading, "target", "suggest", "report")
    if not audit.checked:  # no reading is lost yet by teaching first or changing the target
        if audit.best is None:
            actions = ("suggest", *reading, "target", "report")
        first = audit.forecasts[0]
        if first.grade and first.readings is not None and not audit.tally.attempt.first_grade:
            leads = audit.best is first
            actions = ("benign", *actions) if leads else (actions[0], "benign", *actions[1:])
    return LabStep("Certify", text, actions, bar)


def _next_reading(audit: Audit) -> str:
    if audit.hindrance:
        return audit.hindrance.stage
    if audit.due:
        return f"Sampled at random, to be read blind: {audit.due.name}."
    return "No spot check is due. Open each new folder here, as it comes."
