"""Turning results folders and label tables into entries for a model's standing record."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import Any

from napari_confgrade.cohorts.columns import Columns
from napari_confgrade.cohorts.labels import match_cases, read_labels
from napari_confgrade.confidence.policy import Thresholds
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.lab.decisions import DecisionLog, Event
from napari_confgrade.lab.verdicts import name_key
from napari_confgrade.models.description import ModelInfo
from napari_confgrade.models.folder import ModelFolder
from napari_confgrade.progress import Notice
from napari_confgrade.records import changed, digest
from napari_confgrade.results.rows import Row, result_row
from napari_confgrade.results.store import ResultStore
from napari_confgrade.slides.fingerprint import is_other_file, sample_part
from napari_confgrade.standing import Standing, Tally
from napari_confgrade.standing.entries import (
    Graded,
    GradedSlide,
    Read,
    Reading,
    Seen,
    StandingEntry,
)
from napari_confgrade.tables.sheets import Frame
from napari_confgrade.tables.table import patient_key


class AuditInput:
    """An audit's input: the slides that a model graded, the readings, and who saw which grades."""

    def __init__(self, folders: Sequence[Path], model: ModelFolder) -> None:
        self._model = model.info
        self._slides: list[GradedSlide] = []
        self._labels: list[Reading] = []
        self._verdicts: list[list[Event]] = []  # a list for each folder
        self._seen: dict[str, set[str]] = defaultdict(set)  # fingerprints, by reviewer
        self._arrived: dict[str, datetime] = {}  # when each slide was first graded or read
        standing = model.record.standing()
        histories = [DecisionLog(folder).history() for folder in folders]
        rows = [list(_rows(ResultStore(folder), model.info)) for folder in folders]
        self._known = {event.fingerprint for history in histories for event in history}
        self._known |= {row["fingerprint"] for each in rows for row in each} | standing.fingerprints
        for folder, history, graded in zip(folders, histories, rows, strict=True):
            self._add_folder(folder, history, graded)
        if not self._slides and standing.folders.keys().isdisjoint(folders):
            said = f"{model.info.name} has graded none of these slides: grade them with it first."
            raise ConfgradeError(said, code="not_graded")

    def add_labels(self, table: Path | Frame, columns: Columns) -> Sequence[Notice]:
        """Add a label table's grades as readings. Returns the notes on how it was read."""
        files: dict[str, str] = {}
        for slide in {slide.path: slide for slide in self._slides}.values():
            name = f"{slide.folder}/{slide.name}" if slide.name in files else slide.name
            files[name] = slide.path
        labels = read_labels(table, self._model.scale, columns, files)
        cases = dict(zip(match_cases(labels.cases, files), labels.cases, strict=True))
        for place, slide in enumerate(self._slides):
            case = cases.get(slide.path)
            if case and not is_other_file(case.fingerprint, slide.fingerprint):
                if case.patient != case.slide:
                    self._slides[place] = changed(slide, patient=patient_key(case.patient))
                grade = labels.scale.grades[case.grade]
                self._labels.append(self._reading(slide.fingerprint, grade, blind=labels.blind))
        return labels.notes

    def entries(self, standing: Standing, stated_by: str = "") -> Iterator[StandingEntry]:
        """The entries that the model's record still lacks, in the order that things happened."""
        known = standing.tally.slides if standing.tally else {}
        events = [[e for e in log if _key(e) not in standing.logged] for log in self._verdicts]
        new = [slide for slide in self._distinct() if _is_news(slide, known.get(slide.fingerprint))]
        earlier = self._earlier(standing, [event for log in events for event in log])
        logs: list[Sequence[GradedSlide | Event]] = [sorted(new, key=self._time), *events]
        in_order = heapq.merge(*logs, key=self._time)  # each log keeps its own order
        for is_slide, run in groupby(in_order, lambda fact: isinstance(fact, GradedSlide)):
            if is_slide:
                slides = tuple(slide for slide in run if isinstance(slide, GradedSlide))
                added = {slide.fingerprint for slide in slides} - known.keys()
                yield Graded(slides=slides, earlier=tuple(sorted(added & earlier)))
            else:
                yield from (self._as_entry(event) for event in run if isinstance(event, Event))
        for reviewer, fingerprints in self._seen.items():
            name = reviewer.casefold()
            if fresh := [key for key in fingerprints if name not in standing.seen_by.get(key, ())]:
                yield Seen(reviewer=reviewer, fingerprints=tuple(sorted(fresh)))
        read = standing.tally.readings if standing.tally else {}
        if labels := tuple(each for each in self._labels if read.get(each.fingerprint) != each):
            yield Read(readings=labels, stated_by=stated_by)

    def retracts(self, tally: Tally) -> bool:
        """Whether a merge has shown that a reading in this tally was not blind."""
        blind = {each.logged for each in tally.readings.values() if each.blind}
        return any(_key(e) in blind for log in self._verdicts for e in log if not e.blind)

    def _as_known(self, fingerprint: str) -> str:
        """The fingerprint, cut to an earlier release's length if a record knows the slide so."""
        return sample_part(fingerprint) if sample_part(fingerprint) in self._known else fingerprint

    def _add_folder(self, folder: Path, history: list[Event], rows: list[Row]) -> None:
        log = DecisionLog(folder)
        patients = log.patients()
        rows = [row | {"fingerprint": self._as_known(row["fingerprint"])} for row in rows]
        verdicts = [
            replace(event, fingerprint=self._as_known(event.fingerprint))
            for event in history
            if event.verdict and event.fingerprint
        ]
        events = [event for event in verdicts if event.verdict != "second_opinion"]
        self._verdicts.append(events)
        # A slide counts as it was when it was first read, even if it is gone or graded anew since.
        first = {e.fingerprint: e for e in reversed(events) if e.model_id == self._model.id}
        now = {row["fingerprint"]: row["grade"] for row in rows}
        rows[:0] = [_as_when_read(e) for key, e in first.items() if now.get(key) != e.model_grade]
        for row in rows:
            name, key = row["slide"], row["fingerprint"]
            facts = {field: row[field] for field in ("grade", "passes", "unfamiliar", "path")}
            facts["doubt"] = 1 - row["top_probability"] if "top_probability" in row else None
            facts["patient"] = patient_key(patients[name]) if name in patients else key
            self._slides.append(GradedSlide(fingerprint=key, folder=folder, name=name, **facts))
            self._arrive(key, datetime.fromisoformat(row["graded_at"]))
        for event in events:
            self._arrive(event.fingerprint, self._time(event))
        named = {name_key(row["slide"]): row["fingerprint"] for row in rows}
        named |= {sample_part(key): key for key in now}
        seen = [(key, reviewer) for key, reviewer, _ in sorted(log.grades_seen())]
        seen += [(e.fingerprint, e.reviewer) for e in verdicts if e.verdict == "second_opinion"]
        for key, reviewer in seen:
            fingerprint = named.get(key, self._as_known(key))
            if fingerprint in now:
                self._seen[reviewer].add(fingerprint)

    def _distinct(self) -> list[GradedSlide]:
        """The slides without duplicate files. Each gets its patient from any copy that has one."""
        first: dict[str, GradedSlide] = {}
        for slide in self._slides:
            old = first.setdefault(slide.fingerprint, slide)
            if old.patient == old.fingerprint:
                first[old.fingerprint] = changed(old, patient=slide.patient)
        return list(first.values())

    def _earlier(self, standing: Standing, events: list[Event]) -> set[str]:
        """The fingerprints of slides that were seen before this attempt, and are never sampled.

        If this input has blind readings, that is only the slides read in an earlier attempt, or a
        reader could skip a hard slide by looking at its grade. If not, it is every slide seen.
        """
        of_attempt = [event for event in events if self._is_of_attempt(event, standing)]
        earlier = {e.fingerprint for e in events} - {e.fingerprint for e in of_attempt}
        if self._labels or any(event.blind for event in of_attempt):
            return earlier
        return earlier.union(*self._seen.values(), (event.fingerprint for event in of_attempt))

    def _is_of_attempt(self, event: Event, standing: Standing) -> bool:
        if not event.thresholds:  # it was read before any model had graded it
            return True
        then, now = Thresholds.model_validate_json(event.thresholds), self._model.policy.thresholds
        attempt = then.basis.count.attempt if then.basis.count else standing.attempt.number
        same = event.model_id == self._model.id and changed(then, basis=now.basis) == now
        return same and attempt == standing.attempt.number

    def _as_entry(self, event: Event) -> StandingEntry:
        said = {"reviewer": event.reviewer, "blind": event.blind, "logged": _key(event)}
        return Read(readings=(self._reading(event.fingerprint, event.grade, **said),))

    def _reading(self, fingerprint: str, grade: str | None, **more: Any) -> Reading:
        grades = self._model.scale.grades
        milder = grades[: grades.index(grade)] if grade in grades else ()
        return Reading(fingerprint=fingerprint, grade=grade, milder=milder, **more)

    def _arrive(self, fingerprint: str, time: datetime) -> None:
        self._arrived[fingerprint] = min(time, self._arrived.get(fingerprint, time))

    def _time(self, fact: GradedSlide | Event) -> datetime:
        """When a slide was graded or a verdict given. Verdicts are logged in whole seconds."""
        if isinstance(fact, GradedSlide):
            return self._arrived[fact.fingerprint]
        return fact.time.replace(microsecond=999_999)


def _is_news(slide: GradedSlide, known: GradedSlide | None) -> bool:
    return not known or slide.patient not in (known.patient, slide.fingerprint)


def _key(event: Event) -> str:
    return digest(event.id, event.time.isoformat(), event.reviewer, event.slide, event.grade)[:16]


def _as_when_read(event: Event) -> Row:
    """Rebuild a slide's result row from a verdict, after the slide was removed or regraded.

    The log does not say if it passed the thresholds. To be safe, it is taken to have passed only
    if the reader disagreed and its flag was not "review": its error counts, but no agreement does.
    """
    return {
        "slide": event.slide,
        "fingerprint": event.fingerprint,
        "path": event.path,
        "grade": event.model_grade,
        "passes": event.model_flag != "review" and event.grade != event.model_grade,
        "unfamiliar": False,
        "graded_at": event.time.isoformat(),
    }


def _rows(store: ResultStore, model: ModelInfo) -> Iterator[Row]:
    """The result rows of the slides that this model graded, flagged by its present thresholds."""
    policy_id = digest(model.policy)
    for entry in store.entries().values():
        if entry.model_id != model.id or not entry.is_graded:
            continue
        if entry.policy_id == policy_id:
            yield entry.row | {"slide": entry.slide, "path": store.locate(entry)}
        elif result := store.load(entry):
            yield result_row(result.judged_by(model))
