"""The reviewers' decisions in a folder of results, as labels to learn from."""

from collections import defaultdict
from pathlib import Path

from napari_confgrade.cohorts.labelled import Item, Labelled
from napari_confgrade.cohorts.labels import Case
from napari_confgrade.cohorts.sources import source_of
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.messages import Message
from napari_confgrade.results.result import Settings
from napari_confgrade.results.store import ResultStore
from napari_confgrade.review.decisions import DecisionLog, Standing
from napari_confgrade.slides.fingerprint import fingerprint_if_there, is_other_file
from napari_confgrade.wording import counted, listed, quoted


def decided_labels(folder: Path, scale: Scale, features: Path | None, given: Settings) -> Labelled:
    """The grades in force. What is left out gets a note. Raises ConfgradeError off the scale."""
    store, log = ResultStore(folder), DecisionLog(folder)
    entries, patients = store.entries(), log.patients()
    items, left_out = [], defaultdict(list)
    for name, verdicts in log.verdicts().items():
        path = store.locate(entries[name]) if name in entries else verdicts[-1].path
        if reason := _why_no_label(verdicts, path):
            left_out[reason].append(name)
            continue
        if (grade := verdicts[-1].grade) not in scale.grades:
            raise ConfgradeError.of(
                "unknown_grades",
                "{slide} was graded {grade}, which is not among the model's {grades}: "
                "choose a {model} with the readers' scale.",
                slide=name,
                grade=quoted(str(grade)),
                grades=listed(scale.grades),
            )
        case = Case(name, patients.get(name, name), scale.grades.index(grade), None, (), 0)
        last = store.provenance(name)  # with the reader's pixel size and the shapes left out
        settings = last.settings if last and not given.mpp else given
        items.append(Item(case, source_of(path, features, name=name), settings))
    notes = tuple(
        Message(
            "left_out",
            "Left out {count} {reason}: {slides}.",
            count=counted(len(names), "slide"),
            reason=reason,
            slides=listed(names),
        )
        for reason, names in left_out.items()
    )
    return Labelled(f"the decisions in {folder.name}", items, notes, scale=scale)


def _why_no_label(verdicts: list[Standing], path: str) -> str:
    # Whoever asked for a second opinion left the grade to the others.
    given = [each for each in verdicts if each.verdict != "second_opinion"]
    if not given or verdicts[-1].verdict == "second_opinion":
        return "waiting for a second opinion"
    if len({each.grade for each in given}) > 1:
        return "on which the readers disagree"
    if given[0].grade is None:
        return "marked as another diagnosis, or as not gradable"
    if is_other_file(fingerprint_if_there(path), given[-1].fingerprint):
        return "whose file has changed since the decision"
    return ""
