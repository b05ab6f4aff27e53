"""All of one viewer's controllers, and the text of the worklist's rows."""

from dataclasses import dataclass

import platformdirs

from napari_confgrade.confidence.assessment import without_figures
from napari_confgrade.confidence.flags import Flag
from napari_confgrade.lab.worklist import WorklistItem
from napari_confgrade.progress import Progress
from napari_confgrade.viewer.controllers.decisions import (
    DecisionController,
    SingleSlideController,
    UnblindingController,
)
from napari_confgrade.viewer.controllers.findings import FindingController
from napari_confgrade.viewer.controllers.grading import GradingController
from napari_confgrade.viewer.controllers.lab import LabController
from napari_confgrade.viewer.controllers.queue import IntakeController, QueueController
from napari_confgrade.viewer.controllers.session import Session
from napari_confgrade.viewer.controllers.slide import SlideController
from napari_confgrade.viewer.controllers.teaching import TeachingController
from napari_confgrade.viewer.controllers.thresholds import ThresholdsController
from napari_confgrade.viewer.controllers.workers import EventLoop
from napari_confgrade.viewer.controllers.worklist import WorklistController
from napari_confgrade.wording import chance

# A few words for each failure, since its stored message names command-line options.
_FAILURES = {
    "missing": "the file is missing",
    "unreadable": "the file is damaged or unreadable",
    "no_mpp": "no pixel size",
    "too_coarse": "the scan is too coarse",
    "too_large": "the slide is too large",
    "not_brightfield": "not a brightfield image",
    "no_tissue": "no tissue was found",
    "mismatch": "it does not fit this model",
}


@dataclass(frozen=True)
class Row:
    """The text of one worklist row: the slide, the model's grade and flag, and the decision."""

    title: str
    grade: str
    decision: str = ""
    decided_by: str = ""
    flag: Flag | None = None
    why: str = ""  # a few words on why it is flagged
    reasons: str = ""  # the same in full


class Controllers:
    """One viewer's session and controllers, which run slow work in the background."""

    def __init__(self, loop: EventLoop) -> None:
        self.session = Session()
        self.grading = GradingController(self.session, loop)
        self.slides = SlideController(self.grading)
        self.worklist = worklist = WorklistController(self.slides)
        self.queue = QueueController(worklist)
        self.unblinding = UnblindingController(worklist)
        self.intake = IntakeController(worklist, self.queue)
        single = SingleSlideController(worklist)
        self.findings = FindingController(worklist, single)
        self.decisions = DecisionController(worklist, self.unblinding, single)
        self.lab = LabController(worklist, self.queue)
        self.teaching = TeachingController(worklist, self.queue, self.findings)
        self.thresholds = ThresholdsController(worklist, self.queue, self.unblinding)
        self._demo = loop.worker()

    def row(self, item: WorklistItem) -> Row:
        title = item.source.name + (f"  ({item.patient})" if item.patient else "")
        if self.worklist.conceals(item):
            return Row(title, "hidden until you answer")
        grade = _grade_line(item, grading=item is self.queue.current) + _known_grades(item)
        return Row(title, grade, *_decision_and_authors(item), item.flag, *_why_flagged(item))

    def open_demo(self) -> None:
        """Write the synthetic slides unless they exist, and review them with the demo model."""
        from napari_confgrade.demo.cases import draw_cases

        folder = platformdirs.user_data_path("confgrade") / "Demo slides"
        say = self.worklist.said.emit

        def step(progress: Progress) -> None:
            say(f"{progress.stage}: {progress.done + 1} of {progress.total}")

        def review(_: object) -> None:
            self.grading.use_model("demo", chosen=False)
            self.worklist.open([folder])

        self._demo.start(draw_cases(folder), done=review, failed=say, progress=step)


def _decision_and_authors(item: WorklistItem) -> tuple[str, str]:
    said, by = [], []
    decision = item.decision
    if decision and decision.verdict:
        earlier = " (on an earlier file)" if item.decision_is_stale else ""
        said.append(decision.describe() + earlier)
        alone = len(decision.opinions) == 1
        by.append(f"Decided by {decision.reviewer}" if alone else decision.describe_readings())
    if decision and decision.note:
        said.append(f"“{' '.join(decision.note.split())}”")
        by.append(f"Note by {decision.note_by}")
    return ", ".join(said), "\n".join(by)


def _known_grades(item: WorklistItem) -> str:
    facts = item.facts
    unseen = f", but {facts.unseen_grade} when held out" if facts.unseen_grade else ""
    return f"; label {facts.reference}{unseen}" if facts.reference else ""


def _why_flagged(item: WorklistItem) -> tuple[str, str]:
    if not (item.entry and item.graded) or item.flag in (None, "accept"):
        return "", ""
    row = item.entry.row
    if item.flag != row["flag"]:
        return "misses the thresholds as you moved them", ""
    reasons = without_figures(row["reasons"])
    return row["cause"] or reasons, reasons


def _grade_line(item: WorklistItem, grading: bool) -> str:
    if graded := item.graded:
        if graded.unfamiliar:
            return f"cannot judge ({graded.grade}?)"
        return f"{graded.grade}, {chance(graded.probability)} likely"
    if grading:
        return "grading…"
    if item.stale:
        return f"stale: {item.stale}"
    if item.entry:
        return f"not graded: {_FAILURES.get(item.entry.row['status'], 'open it to see why')}"
    return "waiting"
