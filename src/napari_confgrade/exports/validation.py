"""The validation report: an audit as one page, for a lab's records."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from napari_confgrade.adaptation.audit import Audit, learned_from
from napari_confgrade.adaptation.readings import LONG_AGO, GradedSlide
from napari_confgrade.confidence import sequential
from napari_confgrade.confidence.measures import MEASURES
from napari_confgrade.exports.report import case_pictures, template
from napari_confgrade.files import write_atomically
from napari_confgrade.models.description import DISCLAIMER
from napari_confgrade.progress import Job, Progress
from napari_confgrade.results.maps import grade_colours
from napari_confgrade.results.store import ResultStore
from napari_confgrade.review.decisions import DecisionLog
from napari_confgrade.slides.pictures import data_uri
from napari_confgrade.wording import percent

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
    """It gives the model's grade only for slides with a blind reading, so it unblinds no other."""
    info, learned = audit.model.info, set(learned_from(audit.model, audit.slides))
    grades = info.scale.grades
    read = [slide for slide in audit.slides if slide.reading and slide not in learned]
    discordant = [slide for slide in read if _read_as(slide) != slide.grade]
    cases = []
    for done, slide in enumerate(discordant):
        yield Progress("Picturing the discordant cases", done, len(discordant), slide.name)
        cases.append(_case(slide, grades))
    roles = dict.fromkeys(learned, "learned from")
    roles |= dict.fromkeys(audit.counted, "certificate" if audit.earned else "count")
    roles |= dict.fromkeys(audit.spot_checks, "spot check")
    page = template("validation.html").render(
        audit=audit,
        info=info,
        thresholds=info.policy.thresholds,
        measure=MEASURES[info.policy.thresholds.measure].label,
        colours=dict(zip(grades, grade_colours(info.scale).tolist(), strict=True)),
        since=None if audit.count.since == LONG_AGO else audit.count.since,
        folders=dict.fromkeys(slide.folder for slide in audit.slides),
        read=read,
        pairs=Counter((_read_as(slide), slide.grade) for slide in read),
        counted=_by_grade(audit.counted, grades),
        checked=_by_grade(audit.spot_checks, grades),
        cases=cases,
        roles=roles,
        answers=_answers(audit.slides),
        percent=percent,
        sequential=sequential,
        now=datetime.now(UTC),
        version=version("napari-confgrade"),
        disclaimer=DISCLAIMER,
    )
    write_atomically(path, page)


def _read_as(slide: GradedSlide) -> str | None:
    return slide.reading.grade if slide.reading else None


def _by_grade(slides: Sequence[GradedSlide], grades: Sequence[str]) -> dict[str | None, Counter]:
    """For each grade that readers gave: how many slides were read, wrong and under-graded."""
    tallies: dict[str | None, Counter] = defaultdict(Counter)
    for slide in slides:
        truth = _read_as(slide)
        under = truth in grades[grades.index(slide.grade) + 1 :]
        tallies[truth].update(read=1, wrong=int(truth != slide.grade), under=int(under))
    return tallies


def _case(slide: GradedSlide, grades: Sequence[str]) -> dict[str, Any]:
    """With its pictures already encoded, as there may be hundreds."""
    case: dict[str, Any] = {"slide": slide, "overview": "", "tiles": []}
    if not (stored := ResultStore(slide.folder).get(slide.name)):
        return case
    shown = [grades.index(grade) for grade in (slide.grade, _read_as(slide)) if grade in grades]
    overview, galleries = case_pictures(stored[0].moved_to(slide.path), shown)
    if overview:
        overview.thumbnail((_OVERVIEW_PX, _OVERVIEW_PX))
        case["overview"] = data_uri(overview)
    case["tiles"] = [(g, data_uri(tile.image)) for g, tiles in galleries.items() for tile in tiles]
    return case


def _answers(slides: Sequence[GradedSlide]) -> dict[GradedSlide, list[_Answer]]:
    """All that readers said of each slide, whether it counts or not."""
    logged = defaultdict(list)
    for folder in {slide.folder for slide in slides}:
        events = DecisionLog(folder).history()
        withdrawn = {event.withdraws for event in events}
        for event in (event for event in events if event.kind == "verdict"):
            said = event.grade or _WORDS.get(str(event.verdict), "")
            time = datetime.fromisoformat(event.time)
            answer = _Answer(said, event.reviewer, time, bool(event.blind), event.id in withdrawn)
            logged[event.fingerprint].append(answer)
    answers = {slide: [*logged[slide.fingerprint]] for slide in slides}
    for slide in slides:
        if slide.reading and not slide.reading.time:
            answers[slide].append(_Answer(str(slide.reading.grade)))
    return {slide: said for slide, said in answers.items() if said}


_WORDS = {
    "ungradable": "not gradable",
    "other": "other diagnosis",
    "second_opinion": "asked for a second opinion",
}
