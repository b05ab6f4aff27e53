"""A slide of the worklist, as its row reads."""

from dataclasses import dataclass

from napari_confgrade.confidence.flags import Flag
from napari_confgrade.lab.worklist import Item

# A stored failure's own sentence is worded for the command line.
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
    """Three lines: the slide, what the model says, and what was decided."""

    title: str
    grade: str
    decision: str = ""
    decided_by: str = ""
    flag: Flag | None = None
    why: str = ""  # it is flagged: a few words
    reasons: str = ""


def row_of(item: Item, *, concealed: bool, grading: bool) -> Row:
    title = item.source.name + (f"  ({item.patient})" if item.patient else "")
    if concealed:
        return Row(title, "hidden until you answer")
    said, by = [], []
    if (decision := item.decision) and decision.verdict:
        earlier = " (on an earlier file)" if item.decision_is_stale else ""
        said.append(decision.describe() + earlier)
        by.append(f"Decided by {decision.reviewer}")
    if decision and decision.note:
        said.append(f"“{' '.join(decision.note.split())}”")
        by.append(f"Note by {decision.note_by}")
    grade = _grade_line(item, grading) + _known_grades(item)
    return Row(title, grade, ", ".join(said), "\n".join(by), item.flag, *_why_flagged(item))


def _known_grades(item: Item) -> str:
    facts = item.facts
    unseen = f", but {facts.unseen_grade} when held out" if facts.unseen_grade else ""
    return f"; label {facts.reference}{unseen}" if facts.reference else ""


def _why_flagged(item: Item) -> tuple[str, str]:
    if not (item.entry and item.graded) or item.flag in (None, "accept"):
        return "", ""
    row = item.entry.row
    if item.flag != row["flag"]:
        return "misses the thresholds as you moved them", ""
    return row["cause"] or row["reasons"], row["reasons"]


def _grade_line(item: Item, grading: bool) -> str:
    if graded := item.graded:
        if graded.unfamiliar:
            return f"cannot judge ({graded.grade}?)"
        return f"{graded.grade}, confidence {graded.confidence:.2f}"
    if grading:
        return "grading…"
    if item.stale:
        return f"stale: {item.stale}"
    if item.entry:
        return f"not graded: {_FAILURES.get(item.entry.row['status'], 'open it to see why')}"
    return "waiting"
