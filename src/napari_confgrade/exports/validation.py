"""The validation report: an audit as one page, for a lab's records."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from napari_confgrade.confidence.sequential import ALARM_LEVEL
from napari_confgrade.exports.report import (
    colours_by_grade,
    pictures_of_grades,
    render,
    render_page,
)
from napari_confgrade.files import output, write_atomically
from napari_confgrade.lab.audit import Audit
from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.progress import Job, Progress
from napari_confgrade.results.store import ResultStore
from napari_confgrade.slides.fingerprint import sample_part
from napari_confgrade.slides.pictures import data_uri
from napari_confgrade.standing import Tally
from napari_confgrade.standing.entries import GradedSlide

_OVERVIEW_PX = 600


@dataclass(frozen=True)
class _Answer:
    """A verdict in the decision log, or a table's label, which has no reader and no time."""

    said: str
    reviewer: str = ""
    time: datetime | None = None
    blind: bool = True
    withdrawn: bool = False


def write_validation(path: Path, audit: Audit) -> Job[None]:
    """Write an audit's validation report as HTML.

    It shows the model's grade only for slides that were read blind, so it unblinds no others.
    """
    info, tally, grades = audit.model.info, audit.tally, audit.model.info.scale.grades
    learned = {s.fingerprint for s in audit.slides if audit.standing.has_learned(s.code, s.patient)}
    read = {tally.slides[key]: each for key, each in tally.readings.items() if key not in learned}
    discordant = [slide for slide, reading in read.items() if reading.grade != slide.grade]
    cases = []
    for done, slide in enumerate(discordant):
        yield Progress("Picturing the discordant cases", done, len(discordant), slide.name)
        cases.append(_case(slide, read[slide].grade, grades))
    roles = dict.fromkeys(learned, "learned from")
    roles |= dict.fromkeys(tally.counted, "certificate" if audit.earned else "count")
    roles |= dict.fromkeys(tally.spot_checks, "spot check")
    body = render(
        "validation.html",
        audit=audit,
        colours=colours_by_grade(info.scale),
        folders=dict.fromkeys(slide.folder for slide in audit.slides),
        read=read,
        pairs=Counter((reading.grade, slide.grade) for slide, reading in read.items()),
        counted=_by_grade(tally, tally.counted, grades),
        checked=_by_grade(tally, tally.spot_checks, grades),
        cases=cases,
        roles=roles,
        answers=_answers(tally),
        alarm_level=ALARM_LEVEL,
        now=datetime.now(UTC),
        version=version("napari-confgrade"),
    )
    with output(path) as draft:
        title = f"{info.name}: validation report"
        write_atomically(draft, render_page(title, body, "validation.css"))


def _by_grade(
    tally: Tally, keys: Sequence[str], grades: Sequence[str]
) -> dict[str | None, Counter]:
    """For each grade that readers gave: how many slides were read, wrong and under-graded."""
    tallies: dict[str | None, Counter] = defaultdict(Counter)
    for key in keys:
        slide, truth = tally.slides[key], tally.readings[key].grade
        under = truth in grades[grades.index(slide.grade) + 1 :]
        tallies[truth].update(read=1, wrong=int(truth != slide.grade), under=int(under))
    return tallies


def _case(slide: GradedSlide, truth: str | None, grades: Sequence[str]) -> dict[str, Any]:
    """A slide that reader and model disagree on, with its pictures as data URIs to save memory."""
    case: dict[str, Any] = {"slide": slide, "overview": "", "tiles": []}
    stored = ResultStore(slide.folder).get(slide.name)
    if not stored:
        return case
    shown = [grades.index(grade) for grade in (slide.grade, truth) if grade in grades]
    overview, galleries = pictures_of_grades(stored[0].moved_to(slide.path), shown)
    if overview:
        overview.thumbnail((_OVERVIEW_PX, _OVERVIEW_PX))
        case["overview"] = data_uri(overview)
    case["tiles"] = [(g, data_uri(tile.image)) for g, tiles in galleries.items() for tile in tiles]
    return case


def _answers(tally: Tally) -> dict[GradedSlide, list[_Answer]]:
    """Every reader's verdict on each slide, even those that were withdrawn or not blind."""
    logged, slides = defaultdict(list), tally.slides.values()
    for folder in {slide.folder for slide in slides}:
        events = DecisionLog(folder).history()
        withdrawn = {event.withdraws for event in events}
        for event in (event for event in events if event.kind == "verdict"):
            undone = event.id in withdrawn
            answer = _Answer(event.diagnosis, event.reviewer, event.time, event.blind, undone)
            for key in {event.fingerprint, sample_part(event.fingerprint)}:
                logged[key].append(answer)
    answers = {slide: [*logged[slide.fingerprint]] for slide in slides}
    for key, reading in tally.readings.items():
        if not (reading.logged and logged[key]):  # of a table, or of a log that is gone
            answer = _Answer(reading.grade or "no grade", reading.reviewer)
            answers[tally.slides[key]].append(answer)
    return {slide: said for slide, said in answers.items() if said}
