"""The validation report: an audit as one page, for a lab's records."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from napari_confgrade.confidence import sequential
from napari_confgrade.confidence.measures import MEASURES
from napari_confgrade.exports.report import case_pictures, template
from napari_confgrade.files import output, write_atomically
from napari_confgrade.lab.audit import Audit
from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.models.description import DISCLAIMER
from napari_confgrade.progress import Job, Progress
from napari_confgrade.results.maps import grade_colours
from napari_confgrade.results.store import ResultStore
from napari_confgrade.slides.fingerprint import sample_part
from napari_confgrade.slides.pictures import data_uri
from napari_confgrade.standing import Tally
from napari_confgrade.standing.entries import Slide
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
    page = template("validation.html").render(
        audit=audit,
        info=info,
        thresholds=info.policy.thresholds,
        measure=MEASURES[info.policy.thresholds.measure].label,
        colours=dict(zip(grades, grade_colours(info.scale).tolist(), strict=True)),
        tally=tally,
        folders=dict.fromkeys(slide.folder for slide in audit.slides),
        read=read,
        pairs=Counter((reading.grade, slide.grade) for slide, reading in read.items()),
        counted=_by_grade(tally, tally.counted, grades),
        checked=_by_grade(tally, tally.spot_checks, grades),
        cases=cases,
        roles=roles,
        answers=_answers(tally),
        percent=percent,
        sequential=sequential,
        now=datetime.now(UTC),
        version=version("napari-confgrade"),
        disclaimer=DISCLAIMER,
    )
    with output(path) as draft:
        write_atomically(draft, page)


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


def _case(slide: Slide, truth: str | None, grades: Sequence[str]) -> dict[str, Any]:
    """With its pictures already encoded, as there may be hundreds."""
    case: dict[str, Any] = {"slide": slide, "overview": "", "tiles": []}
    if not (stored := ResultStore(slide.folder).get(slide.name)):
        return case
    shown = [grades.index(grade) for grade in (slide.grade, truth) if grade in grades]
    overview, galleries = case_pictures(stored[0].moved_to(slide.path), shown)
    if overview:
        overview.thumbnail((_OVERVIEW_PX, _OVERVIEW_PX))
        case["overview"] = data_uri(overview)
    case["tiles"] = [(g, data_uri(tile.image)) for g, tiles in galleries.items() for tile in tiles]
    return case


def _answers(tally: Tally) -> dict[Slide, list[_Answer]]:
    """All that readers said of each slide, whether it counts or not."""
    logged, slides = defaultdict(list), tally.slides.values()
    for folder in {slide.folder for slide in slides}:
        events = DecisionLog(folder).history()
        withdrawn = {event.withdraws for event in events}
        for event in (event for event in events if event.kind == "verdict"):
            said = event.grade or _WORDS.get(str(event.verdict), "")
            time = datetime.fromisoformat(event.time)
            answer = _Answer(said, event.reviewer, time, bool(event.blind), event.id in withdrawn)
            for key in {event.fingerprint, sample_part(event.fingerprint)}:
                logged[key].append(answer)
    answers = {slide: [*logged[slide.fingerprint]] for slide in slides}
    for key, reading in tally.readings.items():
        if not (reading.logged and logged[key]):  # of a table, or of a log that is gone
            answers[tally.slides[key]].append(
                _Answer(reading.grade or "no grade", reading.reviewer)
            )
    return {slide: said for slide, said in answers.items() if said}


_WORDS = {
    "ungradable": "not gradable",
    "other": "other diagnosis",
    "second_opinion": "asked for a second opinion",
}
