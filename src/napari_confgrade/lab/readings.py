"""What folders of results and label tables have to add to a model's record."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import Any

from napari_confgrade.cohorts.columns import Columns
from napari_confgrade.cohorts.labels import match_cases, read_labels
from napari_confgrade.confidence.policy import Thresholds
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.lab.decisions import DecisionLog, Event, name_key
from napari_confgrade.models.description import ModelInfo
from napari_confgrade.models.folder import ModelFolder
from napari_confgrade.progress import Notice
from napari_confgrade.records import changed, digest
from napari_confgrade.results.rows import result_row
from napari_confgrade.results.store import ResultStore
from napari_confgrade.slides.fingerprint import is_other_file, sample_part
from napari_confgrade.standing import Standing
from napari_confgrade.standing.entries import Graded, Read, Reading, Seen, Slide, StandingEntry
from napari_confgrade.tables.sheets import Frame
from napari_confgrade.tables.table import patient_key


class Evidence:
    """The slides that a model graded into some folders, and all that readers said or saw there."""

    def __init__(self, folders: Sequence[Path], model: ModelFolder) -> None:
        self._model, self._labels = model.info, list[Reading]()
        self._events: list[list[Event]] = []
        self._seen: dict[str, set[str]] = defaultdict(set)
        self._arrived: dict[str, datetime] = {}
        self.slides: list[Slide] = []
        histories = [DecisionLog(folder).history() for folder in folders]
        rows = [list(_rows(ResultStore(folder), model.info)) for folder in folders]
        # A slide that was met under an older, shorter fingerprint keeps it, and so counts once.
        self._known = {event.fingerprint for history in histories for event in history}
        self._known |= {row["fingerprint"] for each in rows for row in each}
        self._known |= model.record.standing().fingerprints
        for folder, history, graded in zip(folders, histories, rows, strict=True):
            self._read(folder, history, graded)
        if not self.slides and model.record.standing().folders.keys().isdisjoint(folders):
            said = f"{model.info.name} has graded none of these slides: grade them with it first."
            raise ConfgradeError(said, code="not_graded")

    def files(self) -> dict[str, str]:
        """Each slide's file, by the name that a label table may give it."""
        files: dict[str, str] = {}
        for slide in {slide.path: slide for slide in self.slides}.values():
            files[f"{slide.folder}/{slide.name}" if slide.name in files else slide.name] = (
                slide.path
            )
        return files

    def add_labels(self, table: Path | Frame, columns: Columns) -> Sequence[Notice]:
        """Take a label table's grades as readings. Returns the notes on how it was read."""
        labels = read_labels(table, self._model.scale, columns, self.files())
        cases = dict(zip(match_cases(labels.cases, self.files()), labels.cases, strict=True))
        for place, slide in enumerate(self.slides):
            case = cases.get(slide.path)
            if case and not is_other_file(case.fingerprint, slide.fingerprint):
                if case.patient != case.slide:
                    self.slides[place] = changed(slide, patient=patient_key(case.patient))
                grade = labels.scale.grades[case.grade]
                self._labels.append(self._reading(slide.fingerprint, grade, blind=labels.blind))
        return labels.notes

    def entries(self, standing: Standing, stated_by: str = "") -> Iterator[StandingEntry]:
        """Those that the record lacks. Each log keeps its own order, whatever its clock did."""
        known = standing.tally.slides if standing.tally else {}
        events = [[e for e in log if _key(e) not in standing.logged] for log in self._events]
        new = [slide for slide in self._distinct() if _is_news(slide, known.get(slide.fingerprint))]
        earlier = self._earlier(standing, [event for log in events for event in log])
        logs: list[Sequence[Slide | Event]] = [sorted(new, key=self._time), *events]
        for is_slide, run in groupby(heapq.merge(*logs, key=self._time), _is_slide):
            if is_slide:
                slides = tuple(slide for slide in run if isinstance(slide, Slide))
                met = earlier.difference(known).intersection(slide.fingerprint for slide in slides)
                yield Graded(slides=slides, earlier=tuple(sorted(met)))
            else:
                yield from (self._decision(event) for event in run if isinstance(event, Event))
        for reviewer, fingerprints in self._seen.items():
            if fresh := [f for f in fingerprints if reviewer.casefold() not in standing.seen[f]]:
                yield Seen(reviewer=reviewer, fingerprints=tuple(sorted(fresh)))
        read = standing.tally.readings if standing.tally else {}
        if labels := tuple(each for each in self._labels if read.get(each.fingerprint) != each):
            yield Read(readings=labels, stated_by=stated_by)

    def _as_known(self, fingerprint: str) -> str:
        return sample_part(fingerprint) if sample_part(fingerprint) in self._known else fingerprint

    def _read(self, folder: Path, history: list[Event], rows: list[dict[str, Any]]) -> None:
        log = DecisionLog(folder)
        patients = log.patients()
        rows = [row | {"fingerprint": self._as_known(row["fingerprint"])} for row in rows]
        verdicts = [
            event._replace(fingerprint=self._as_known(event.fingerprint))
            for event in history
            if event.verdict and event.fingerprint
        ]
        self._events.append(events := [e for e in verdicts if e.verdict != "second_opinion"])
        # A slide counts as it was when it was first read, even if it is gone or graded anew since.
        first = {e.fingerprint: e for e in reversed(events) if e.model_id == self._model.id}
        now = {row["fingerprint"]: row["grade"] for row in rows}
        rows = [
            _as_when_read(e) for key, e in first.items() if now.get(key) != e.model_grade
        ] + rows
        for row in rows:
            name, key = row["slide"], row["fingerprint"]
            facts = {field: row[field] for field in ("grade", "passes", "unfamiliar", "path")}
            facts["patient"] = patient_key(patients[name]) if name in patients else key
            self.slides.append(Slide(fingerprint=key, folder=folder, name=name, **facts))
            self._arrive(key, datetime.fromisoformat(row["graded_at"]))
        for event in events:
            self._arrive(event.fingerprint, self._time(event))
        named = {name_key(row["slide"]): row["fingerprint"] for row in rows}
        named |= {sample_part(key): key for key in now}
        asked = [(e.fingerprint, e.reviewer) for e in verdicts if e.verdict == "second_opinion"]
        for key, reviewer in [*log.grades_seen(), *asked]:
            if (key := named.get(key, self._as_known(key))) in now:
                self._seen[reviewer].add(key)

    def _distinct(self) -> list[Slide]:
        """One for each file, however often it was copied or graded, with any patient named."""
        first: dict[str, Slide] = {}
        for slide in self.slides:
            old = first.setdefault(key := slide.fingerprint, slide)
            first[key] = changed(old, patient=slide.patient) if old.patient == key else old
        return list(first.values())

    def _earlier(self, standing: Standing, events: list[Event]) -> set[str]:
        """The slides that were met before this count, which therefore passes over them.

        Where blind readings come with them, it cannot: their reader may have chosen which to read.
        """
        of_count = [event for event in events if self._is_of_count(event, standing)]
        earlier = {event.fingerprint for event in events} - {e.fingerprint for e in of_count}
        if self._labels or any(event.blind for event in of_count):
            return earlier
        return earlier.union(*self._seen.values(), (event.fingerprint for event in of_count))

    def _is_of_count(self, event: Event, standing: Standing) -> bool:
        if not event.thresholds:  # it was read before any model had graded it
            return True
        then, now = Thresholds.model_validate_json(event.thresholds), self._model.policy.thresholds
        attempt = then.basis.count.attempt if then.basis.count else standing.attempt.number
        same = event.model_id == self._model.id and changed(then, basis=now.basis) == now
        return same and attempt == standing.attempt.number

    def _decision(self, event: Event) -> StandingEntry:
        said = {"reviewer": event.reviewer, "blind": bool(event.blind), "logged": _key(event)}
        return Read(readings=(self._reading(event.fingerprint, event.grade, **said),))

    def _reading(self, fingerprint: str, grade: str | None, **more: Any) -> Reading:
        grades = self._model.scale.grades
        milder = grades[: grades.index(grade)] if grade in grades else ()
        return Reading(fingerprint=fingerprint, grade=grade, milder=milder, **more)

    def _arrive(self, fingerprint: str, time: datetime) -> None:
        self._arrived[fingerprint] = min(time, self._arrived.get(fingerprint, time))

    def _time(self, fact: Slide | Event) -> datetime:
        """It only says which slides were there to be drawn. The log has whole seconds."""
        if isinstance(fact, Slide):
            return self._arrived[fact.fingerprint]
        return datetime.fromisoformat(fact.time).replace(microsecond=999_999)


def _is_slide(fact: Slide | Event) -> bool:
    return isinstance(fact, Slide)


def _is_news(slide: Slide, known: Slide | None) -> bool:
    return not known or slide.patient not in (known.patient, slide.fingerprint)


def _key(event: Event) -> str:
    return digest(event.id, event.time, event.reviewer, event.slide, event.grade)[:16]


def _as_when_read(event: Event) -> dict[str, Any]:
    """The log does not say whether a caution passed the thresholds, so only an error is kept."""
    return {
        "slide": event.slide,
        "fingerprint": event.fingerprint,
        "path": event.path,
        "grade": event.model_grade,
        "passes": event.model_flag != "review" and event.grade != event.model_grade,
        "unfamiliar": False,
        "graded_at": event.time,
    }


def _rows(store: ResultStore, model: ModelInfo) -> Iterator[dict[str, Any]]:
    policy_id = digest(model.policy)
    for name, entry in store.entries().items():
        if entry.model_id != model.id or entry.row["status"] != "ok":
            continue
        row = entry.row
        if entry.policy_id != policy_id:
            if not (stored := store.get(name)):
                continue
            row = result_row(stored[0].judged_by(model))
        yield row | {"slide": name, "path": store.locate(entry)}
