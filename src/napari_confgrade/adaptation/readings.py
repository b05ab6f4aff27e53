"""The graded slides of some folders, each with its blind reading if it has one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from napari_confgrade.cohorts.columns import patient_key
from napari_confgrade.cohorts.labels import Labels, match_cases
from napari_confgrade.confidence.policy import Basis, Thresholds
from napari_confgrade.evaluation.graded import fingerprint_code
from napari_confgrade.models.description import ModelInfo
from napari_confgrade.records import changed, digest
from napari_confgrade.results.rows import result_row
from napari_confgrade.results.store import ResultStore
from napari_confgrade.review.decisions import DecisionLog, Event, Standing, name_key

LONG_AGO, NEVER = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Reading:
    """A blind answer. `grade` is None for another diagnosis, and `time` for a table's label."""

    grade: str | None
    reviewer: str = ""
    time: datetime | None = None


@dataclass(frozen=True, eq=False)
class GradedSlide:
    """`met_at` is when a reader first saw or decided it, and `swayed` that none did so blind."""

    folder: Path
    name: str
    path: str
    fingerprint: str
    patient: str
    grade: str
    passes: bool  # the thresholds, whatever probation makes of that
    unfamiliar: bool
    graded_at: datetime
    reading: Reading | None = None
    met_at: datetime | None = None
    swayed: bool = False
    withdrawn: bool = False  # it was read blind, and no verdict stands

    @property
    def code(self) -> int:
        return fingerprint_code(self.fingerprint)

    @property
    def discordant(self) -> bool:
        return self.reading is not None and self.reading.grade != self.grade


def graded_slides(folder: Path, model: ModelInfo) -> Iterator[GradedSlide]:
    """Those that this model graded, with the readings in the folder's decision log."""
    store, log = ResultStore(folder), DecisionLog(folder)
    patients, sightings, verdicts = log.patients(), log.sightings(), log.verdicts()
    answers: dict[str, list[Event]] = defaultdict(list)
    for event in log.history():
        if event.kind == "verdict":
            answers[event.fingerprint].append(event)
    for name, row in _rows(store, model):
        fingerprint = row["fingerprint"]
        events = answers[fingerprint]
        standing = [each for each in verdicts.get(name, []) if each.fingerprint == fingerprint]
        times = [datetime.fromisoformat(event.time) for event in events]
        times += [sightings[key] for key in (fingerprint, name_key(name)) if key in sightings]
        blind = [event for event in events if _is_blind_answer(event)]
        row = _as_when_read(row, [event for event in blind if event.model_id == model.id])
        reading = _reading(row["grade"], blind, standing)
        yield GradedSlide(
            folder=folder,
            name=name,
            path=row["path"],
            fingerprint=fingerprint,
            patient=patient_key(patients[name]) if name in patients else fingerprint,
            grade=row["grade"],
            passes=row["passes"],
            unfamiliar=row["unfamiliar"],
            graded_at=datetime.fromisoformat(row["graded_at"]),
            reading=reading,
            met_at=min(times, default=None),
            swayed=bool(events) and not blind,
            withdrawn=bool(blind) and not reading,
        )


def without_copies(slides: Sequence[GradedSlide]) -> list[GradedSlide]:
    """One slide for each file, however often it was copied or graded, in the order of grading.

    A reading that contradicts the model goes first, and then the copy that a reader met first:
    after that one, no other was read blind.
    """
    copies = defaultdict(list)
    for slide in sorted(slides, key=lambda slide: slide.graded_at):
        copies[slide.fingerprint].append(slide)

    def rank(slide: GradedSlide) -> tuple[bool, datetime, bool, bool]:
        return not slide.discordant, slide.met_at or NEVER, not slide.swayed, not slide.reading

    return [
        replace(
            min(same, key=rank),
            graded_at=same[0].graded_at,
            patient=next((s.patient for s in same if s.patient != fingerprint), fingerprint),
        )
        for fingerprint, same in copies.items()
    ]


def files_of(slides: Sequence[GradedSlide]) -> dict[str, str]:
    """Each slide's file, by the name that a label table may give it."""
    files: dict[str, str] = {}
    for slide in {slide.path: slide for slide in slides}.values():
        files[f"{slide.folder}/{slide.name}" if slide.name in files else slide.name] = slide.path
    return files


def with_labels(slides: Sequence[GradedSlide], labels: Labels) -> list[GradedSlide]:
    """The slides with a table's readings in place of the log's."""
    by_path = dict(zip(match_cases(labels.cases, files_of(slides)), labels.cases, strict=True))
    labelled = []
    for slide in slides:
        case = by_path.get(slide.path)
        if case is None or case.fingerprint not in ("", slide.fingerprint):
            labelled.append(replace(slide, reading=None, met_at=None))
            continue
        if case.patient != case.slide:
            slide = replace(slide, patient=patient_key(case.patient))
        if not slide.discordant:  # a label cannot take back an error in the log
            swayed = slide.swayed or not labels.blind
            reading = None if swayed else Reading(labels.scale.grades[case.grade])
            slide = replace(slide, reading=reading, met_at=None, swayed=swayed)
        labelled.append(slide)
    return labelled


def earlier_attempts(folders: Sequence[Path], model: ModelInfo) -> tuple[int, datetime]:
    """How many other models or thresholds were read blind here, and when one was last in use."""
    own = model.id, limits_of(model.policy.thresholds)
    others, last = set(), LONG_AGO
    for event in (event for folder in folders for event in DecisionLog(folder).history()):
        if event.kind == "verdict" and event.thresholds:
            used = event.model_id, limits_of(Thresholds.model_validate_json(event.thresholds))
            if used != own:
                others |= {used} if event.blind else set()
                last = max(last, datetime.fromisoformat(event.time) + timedelta(seconds=1))
    return len(others), last


def limits_of(thresholds: Thresholds) -> Thresholds:
    """The values alone, with no word on where they came from."""
    return changed(thresholds, basis=Basis())


def _rows(store: ResultStore, model: ModelInfo) -> Iterator[tuple[str, dict]]:
    policy_id = digest(model.policy)
    for name, entry in store.entries().items():
        if entry.model_id != model.id or entry.row["status"] != "ok":
            continue
        row = entry.row
        if entry.policy_id != policy_id or "passes" not in row:
            if not (stored := store.get(name)):
                continue
            row = result_row(stored[0].judged_by(model))
        yield name, row | {"path": store.locate(entry)}


def _is_blind_answer(event: Event) -> bool:
    return bool(event.blind) and event.verdict != "second_opinion"


def _as_when_read(row: dict, blind: list[Event]) -> dict:
    """Leaving out a region, once the grade is revealed, must not mend the model's error.

    The log does not say whether a caution passed the thresholds, so only an error is kept.
    """
    if not blind or blind[0].model_grade in (None, row["grade"]):
        return row
    first = blind[0]
    return row | {
        "grade": first.model_grade,
        "passes": first.model_flag != "review" and first.grade != first.model_grade,
        "graded_at": first.time,
    }


def _reading(grade: str, blind: list[Event], standing: list[Standing]) -> Reading | None:
    """A blind answer, while any verdict stands.

    Whatever contradicts the model goes first, even if it was withdrawn: once the grade is
    revealed, a change of mind in the model's favour is no longer blind.
    """
    standing = [each for each in standing if each.verdict != "second_opinion"]
    if not (blind and standing):
        return None
    said: list[Event | Standing] = [*blind, *standing]
    chosen = next((each for each in said if each.grade != grade), blind[0])
    return Reading(chosen.grade, chosen.reviewer, datetime.fromisoformat(blind[0].time))
