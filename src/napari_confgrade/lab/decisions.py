"""The decision log: what reviewers said about slides. Nothing in it is ever changed or removed."""

import getpass
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields, replace
from datetime import UTC, datetime
from pathlib import Path
from sqlite3 import Connection
from typing import Any, Literal, get_args

import platformdirs
from pydantic import TypeAdapter

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.lab.facts import Facts
from napari_confgrade.lab.findings import Finding
from napari_confgrade.lab.schema import DECISIONS_FORMAT, MIGRATIONS, SCHEMA
from napari_confgrade.records import digest
from napari_confgrade.results.database import Database
from napari_confgrade.results.result import Result
from napari_confgrade.slides.fingerprint import sample_part
from napari_confgrade.slides.names import slide_name, without_token
from napari_confgrade.wording import listed, quoted

DECISIONS_FILE = "decisions.sqlite"
MAX_NOTE_LETTERS = 10_000

Verdict = Literal["agree", "overrule", "graded", "ungradable", "other", "second_opinion"]
VERDICT_WORDS = {
    "agree": "agreed",
    "overrule": "overruled",
    "graded": "graded",
    "ungradable": "not gradable",
    "other": "other diagnosis",
    "second_opinion": "second opinion",
}

_FINDING = [field.name for field in fields(Finding)]
_WHO_SAW = "SELECT reviewer FROM sightings WHERE key IN (?, ?, ?)"
_WHO_DECIDED = (
    "SELECT reviewer FROM events WHERE kind = 'verdict' "
    "AND (slide = ? OR fingerprint IN (nullif(?, ''), nullif(?, '')))"
)
_IN_FORCE = "kind != 'undo' AND id NOT IN (SELECT withdraws FROM events WHERE withdraws > 0)"
_LAST_FACTS = "SELECT facts FROM facts ORDER BY id DESC LIMIT 1"
_PATIENTS = TypeAdapter(dict[str, str])


@dataclass(frozen=True)
class Subject:
    """The slide that a decision is about. `result` is None if the model has not graded it."""

    slide: str
    path: str
    fingerprint: str
    result: Result | None

    @property
    def keys(self) -> tuple[str, str, str]:
        """The keys under which the log may record that this slide's grade was shown."""
        return self.fingerprint, sample_part(self.fingerprint), name_key(self.slide)


def name_key(slide: str) -> str:
    """The log's key for a slide whose fingerprint is unknown, made from its name."""
    return f"name:{_tidy(slide_name(slide)).casefold()}"


@dataclass(frozen=True)
class Event:
    """A verdict, note or undo in the log, with the model's answer then. `thresholds` is JSON."""

    id: int
    time: datetime
    reviewer: str
    kind: Literal["verdict", "note", "undo"]
    slide: str
    fingerprint: str
    path: str
    verdict: Verdict | None
    grade: str | None
    blind: bool
    note: str
    withdraws: int | None
    model: str | None
    model_id: str | None
    model_grade: str | None
    model_confidence: float | None
    model_flag: str | None
    thresholds: str | None
    policy_id: str | None


EVENT_COLUMNS = [field.name for field in fields(Event)]
_EVENTS = f"SELECT {', '.join(EVENT_COLUMNS)} FROM events"


@dataclass(frozen=True)
class Decision(Event):
    """A slide's latest verdict, with its latest note. With no verdict, it is that note's event."""

    note_by: str = ""

    def describe(self) -> str:
        """A few words for a worklist's cell."""
        if not self.verdict:
            return "note" if self.note else ""
        return VERDICT_WORDS[self.verdict] + (f": {self.grade}" if self.grade else "")


class DecisionLog(Database):
    """A folder's decisions.sqlite: verdicts, notes, patients, and who was shown which grades.

    Each write is on disk when it returns, and several processes may share a folder. Every method
    raises ConfgradeError if the file is damaged or cannot be written.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / DECISIONS_FILE, SCHEMA, DECISIONS_FORMAT, MIGRATIONS)
        self.folder = folder

    def keep_backup(self) -> None:
        """Make a backup if the log has none yet. Every decision renews it."""
        if self.path.exists() and not self.backup.exists():
            with suppress(ConfgradeError):  # the folder may be read-only
                self.back_up()

    @contextmanager
    def _recording(self) -> Iterator[Connection]:
        """A write transaction, after which the backup is renewed."""
        with self.writing() as database:
            yield database
        with suppress(ConfgradeError):  # the decision itself is saved, and the next tries again
            self.back_up()

    def decide(
        self,
        subject: Subject,
        reviewer: str,
        verdict: Verdict,
        *,
        grade: str | None = None,
        blind: bool = False,
    ) -> Decision:
        """Record a verdict. With a grade, it becomes "agree", "overrule" or "graded" as fits.

        It is recorded as blind only if the reviewer has neither seen nor decided on the slide
        before.
        """
        verdict, grade = _checked_verdict(subject, verdict, grade)
        reviewer = _named(reviewer)
        with self._recording() as database:
            rows = database.execute(_WHO_SAW, subject.keys).fetchall()
            rows += database.execute(_WHO_DECIDED, (subject.slide, *subject.keys[:2]))
            blind = blind and not _is_among(reviewer, rows)
            said = {"kind": "verdict", "verdict": verdict, "grade": grade, "blind": blind}
            return _record(database, subject, reviewer, said)

    def see(self, keys: Iterable[str], reviewer: str) -> None:
        """Record that a reviewer was shown these slides' grades. An empty name means anyone."""
        rows = [(key, _tidy(reviewer), _now()) for key in keys if key]
        with self.writing() as database:
            database.executemany("INSERT OR IGNORE INTO sightings VALUES (?, ?, ?)", rows)

    def has_seen(self, subject: Subject, reviewer: str) -> bool:
        """Whether this reviewer has been shown the model's grade for the slide."""
        return _is_among(reviewer, self.rows(_WHO_SAW, *subject.keys, since=2))

    def note(self, subject: Subject, reviewer: str, text: str) -> Decision:
        """Record a note, which takes the place of the slide's last one. An empty one clears it."""
        reviewer, text = _named(reviewer), _note_text(text)
        with self._recording() as database:
            return _record(database, subject, reviewer, {"kind": "note", "note": text})

    def undo(self, reviewer: str) -> str | None:
        """Withdraw this reviewer's latest verdict or note. Returns its slide, or None."""
        reviewer = _named(reviewer)
        query = f"{_EVENTS} WHERE reviewer = ? AND {_IN_FORCE} ORDER BY id DESC LIMIT 1"
        with self._recording() as database:
            row = database.execute(query, (reviewer,)).fetchone()
            if not row:
                return None
            last = _event(row)
            subject = Subject(last.slide, last.path, last.fingerprint, None)
            _append(database, subject, reviewer, {"kind": "undo", "withdraws": last.id})
        return last.slide

    def latest_decisions(self, reviewer: str | None = None) -> dict[str, Decision]:
        """Each slide's latest verdict and note that were not undone, by anyone or `reviewer`."""
        query = f"{_EVENTS} WHERE reviewer = coalesce(?, reviewer) AND {_IN_FORCE} ORDER BY id"
        return _decisions(self.rows(query, reviewer and _tidy(reviewer)))

    def verdicts(self) -> dict[str, list[Event]]:
        """For each slide, every reviewer's current verdict, the most recent last."""
        query = f"{_EVENTS} WHERE kind = 'verdict' AND {_IN_FORCE} ORDER BY id DESC"
        latest: dict[str, dict[str, Event]] = defaultdict(dict)
        for event in map(_event, self.rows(query)):
            latest[event.slide].setdefault(event.reviewer.casefold(), event)
        return {slide: [*each.values()][::-1] for slide, each in reversed(latest.items())}

    def grades_seen(self) -> list[tuple[str, str]]:
        """A (slide key, reviewer) pair for each grade that was shown. See `Subject.keys`."""
        return self.rows("SELECT key, reviewer FROM sightings", since=2)

    def blind_answers(self) -> dict[str, Decision]:
        """Each slide's first blind verdict, even if it was later changed or undone."""
        return _decisions(self.rows(f"{_EVENTS} WHERE blind ORDER BY id DESC"))

    def history(self) -> list[Event]:
        """Every event, oldest first and with the withdrawn ones."""
        return list(map(_event, self.rows(f"{_EVENTS} ORDER BY id")))

    def set_patients(self, mapping: Mapping[str, str]) -> None:
        """Store the mapping from slide names to patients, replacing the previous one."""
        with self._recording() as database:
            _insert(database, "patients", {"mapping": _PATIENTS.dump_json(dict(mapping)).decode()})

    def patients(self) -> dict[str, str]:
        rows = self.rows("SELECT mapping FROM patients ORDER BY id DESC LIMIT 1")
        return _PATIENTS.validate_json(rows[0][0]) if rows else {}

    def change_facts(self, change: Callable[[Facts], Facts]) -> Facts:
        """Store `change(facts)`, in one transaction so that no other window's change is lost."""
        with self._recording() as database:
            facts = change(_facts(database.execute(_LAST_FACTS).fetchall()))
            _insert(database, "facts", {"facts": facts.model_dump_json(exclude_none=True)})
        return facts

    def facts(self) -> Facts:
        return _facts(self.rows(_LAST_FACTS, since=3))

    def record_finding(self, finding: Finding, *, removed: bool = False) -> None:
        """Store or remove a reader's region, replacing any earlier one with the same outline."""
        texts = {"name": _note_text(finding.name), "note": _note_text(finding.note), "time": _now()}
        row = asdict(finding) | texts | {"reviewer": _named(finding.reviewer), "removed": removed}
        with self._recording() as database:
            _insert(database, "findings", row)

    def findings(self, slide: str | None = None) -> list[Finding]:
        """The readers' current regions, on one slide or on all."""
        latest = "SELECT max(id) FROM findings GROUP BY slide, substr(fingerprint, 1, 32), wkt"
        query = (
            f"SELECT {', '.join(_FINDING)} FROM findings WHERE id IN ({latest}) "
            "AND NOT removed AND slide = coalesce(?, slide) ORDER BY id"
        )
        return [Finding(*row) for row in self.rows(query, slide, since=3)]


def _event(row: Iterable[Any]) -> Event:
    values = dict(zip(EVENT_COLUMNS, row, strict=True))
    values["time"], values["blind"] = datetime.fromisoformat(values["time"]), bool(values["blind"])
    values["path"] = without_token(values["path"])  # older logs hold signed URLs whole
    return Event(**values)


def _facts(rows: list[tuple[str]]) -> Facts:
    return Facts.model_validate_json(rows[0][0]) if rows else Facts()


def login_name() -> str:
    """The operating system's user name, which is the default reviewer. Empty if unknown."""
    with suppress(OSError, KeyError):
        return getpass.getuser()
    return ""


def account_log() -> DecisionLog:
    """This user's own log of the grades that were shown to them, across all folders."""
    return DecisionLog(platformdirs.user_data_path("confgrade") / "seen")


def _is_among(reviewer: str, rows: Iterable[tuple[str]]) -> bool:
    return any(name.casefold() in ("", _tidy(reviewer).casefold()) for (name,) in rows)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _checked_verdict(
    subject: Subject, verdict: Verdict, grade: str | None
) -> tuple[Verdict, str | None]:
    """The verdict and grade to store. Raises ConfgradeError if they contradict each other."""
    result = subject.result
    if verdict not in get_args(Verdict):
        raise ConfgradeError(f"{verdict} is no verdict: give one of {listed(get_args(Verdict))}.")
    if verdict == "agree":
        if result is None or result.unfamiliar or grade not in (None, result.grade):
            raise ConfgradeError(
                f"The model gave {subject.slide} no such grade to agree with: choose a grade."
            )
        return verdict, result.grade
    if verdict not in ("overrule", "graded"):
        if grade is not None:
            raise ConfgradeError(f"The verdict {verdict} takes no grade: leave the grade out.")
        return verdict, None
    if not grade:
        raise ConfgradeError("To overrule takes a grade: choose one.")
    if result and grade not in result.scale.grades:
        raise ConfgradeError(
            f"{quoted(grade)} is not on the scale: choose one of {listed(result.scale.grades)}."
        )
    if result is None or result.unfamiliar:  # a guess is nothing to agree with, or to overrule
        return "graded", grade
    return "agree" if grade == result.grade else "overrule", grade


def _tidy(text: str) -> str:
    return text.strip().encode(errors="backslashreplace").decode()  # SQLite takes UTF-8 only


def _note_text(text: str) -> str:
    if len(text) > MAX_NOTE_LETTERS:
        raise ConfgradeError(f"The text has over {MAX_NOTE_LETTERS:,} characters: shorten it.")
    return _tidy(text)


def _named(reviewer: str) -> str:
    if not reviewer.strip():
        raise ConfgradeError("A decision needs its reviewer: enter your name.")
    return _tidy(reviewer)


def _record(
    database: Connection, subject: Subject, reviewer: str, said: dict[str, Any]
) -> Decision:
    """Append a verdict or a note, with the model's answer. Returns the slide's new decision."""
    if result := subject.result:
        policy = digest(result.policy), result.policy.model_dump_json()
        database.execute("INSERT OR IGNORE INTO policies VALUES (?, ?)", policy)
        said = said | {
            "model": result.provenance.model,
            "model_id": result.provenance.model_id,
            "model_grade": result.grade,
            "model_confidence": result.confidence,
            "model_flag": result.flag,
            "thresholds": result.policy.thresholds.model_dump_json(),
            "policy_id": policy[0],
        }
    _append(database, subject, reviewer, said)
    query = f"{_EVENTS} WHERE slide = ? AND {_IN_FORCE} ORDER BY id"
    return _decisions(database.execute(query, (subject.slide,)))[subject.slide]


def _append(database: Connection, subject: Subject, reviewer: str, said: dict[str, Any]) -> None:
    values = said | {
        "time": _now(),
        "reviewer": reviewer,
        "slide": subject.slide,
        "fingerprint": subject.fingerprint,
        "path": without_token(subject.path),
    }
    _insert(database, "events", values)


def _insert(database: Connection, table: str, row: dict[str, Any]) -> None:
    database.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES (:{', :'.join(row)})", row)


def _decisions(rows: Iterable[Any]) -> dict[str, Decision]:
    """Each slide's last verdict and last note among these rows of events."""
    latest: dict[str, dict[str, Event]] = defaultdict(dict)
    for event in map(_event, rows):
        latest[event.slide][event.kind] = event
    decisions = {}
    for slide, by_kind in latest.items():
        event = by_kind.get("verdict") or by_kind["note"]
        note = by_kind.get("note", event)
        noted = replace(event, note=note.note)
        decisions[slide] = Decision(**vars(noted), note_by=note.reviewer if note.note else "")
    return decisions
