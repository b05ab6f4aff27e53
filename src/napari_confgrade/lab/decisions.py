"""The decision log: what reviewers said about slides. Nothing in it is ever changed or removed."""

import getpass
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields
from datetime import UTC, datetime
from pathlib import Path
from sqlite3 import Connection
from typing import Any, Literal, NamedTuple, get_args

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
    """The slide on screen. One that the model could not grade has no `result`."""

    slide: str
    path: str
    fingerprint: str
    result: Result | None

    @property
    def keys(self) -> tuple[str, str, str]:
        """What a sighting of it may be stored under."""
        return self.fingerprint, sample_part(self.fingerprint), name_key(self.slide)


def name_key(slide: str) -> str:
    """Stands in for the fingerprint of a slide that is known only by its name."""
    return f"name:{_tidy(slide_name(slide)).casefold()}"


class Event(NamedTuple):
    """A line of the log. `time` is ISO 8601 in UTC, and `thresholds` is JSON."""

    id: int
    time: str
    reviewer: str
    kind: Literal["verdict", "note", "undo"]
    slide: str
    fingerprint: str
    path: str
    verdict: Verdict | None
    grade: str | None
    blind: int
    note: str
    withdraws: int | None
    model: str | None
    model_id: str | None
    model_grade: str | None
    model_confidence: float | None
    model_flag: str | None
    thresholds: str | None
    policy_id: str | None


_EVENTS = f"SELECT {', '.join(Event._fields)} FROM events"


@dataclass(frozen=True)
class Decision:
    """A slide's latest verdict and latest note. The rest describes the verdict, if it has one."""

    slide: str
    fingerprint: str
    verdict: Verdict | None
    grade: str | None
    note: str
    reviewer: str
    time: datetime
    blind: bool
    model_grade: str | None
    model_id: str | None
    path: str = ""
    note_by: str = ""

    def describe(self) -> str:
        """A few words for a worklist's cell."""
        return {
            "agree": f"agreed: {self.grade}",
            "overrule": f"overruled: {self.grade}",
            "graded": f"graded: {self.grade}",
            "ungradable": "not gradable",
            "other": "other diagnosis",
            "second_opinion": "second opinion",
            None: "note" if self.note else "",
        }[self.verdict]


class DecisionLog:
    """Each write is on disk when it returns, and several processes may share a folder.

    Every method raises ConfgradeError if the file is damaged or cannot be written.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._database = Database(folder / DECISIONS_FILE, SCHEMA, DECISIONS_FORMAT, MIGRATIONS)

    def keep_backup(self) -> None:
        """Back the log up, if it has no backup yet. Every decision renews the backup."""
        if self._database.path.exists() and not self._database.backup.exists():
            self._back_up()

    def is_restorable(self) -> bool:
        return self._database.is_restorable()

    def restore(self) -> Path | None:
        """Replace a damaged or lost log with its backup. Returns where the damaged one is kept."""
        return self._database.restore()

    @contextmanager
    def _writing(self) -> Iterator[Connection]:
        with self._database.writing() as database:
            yield database
        self._back_up()

    def _back_up(self) -> None:
        with suppress(ConfgradeError):  # the decision itself is saved, and the next tries again
            self._database.back_up()

    def decide(
        self,
        subject: Subject,
        reviewer: str,
        verdict: Verdict,
        *,
        grade: str | None = None,
        blind: bool = False,
    ) -> Decision:
        """Record a verdict. A grade is stored as `agree`, `overrule`, or with no result `graded`.

        It cannot be blind after a sighting, or after the reviewer's first verdict on the slide.
        """
        verdict, grade = _settle(subject, verdict, grade)
        reviewer = _named(reviewer)
        with self._writing() as database:
            rows = database.execute(_WHO_SAW, subject.keys).fetchall()
            rows += database.execute(_WHO_DECIDED, (subject.slide, *subject.keys[:2]))
            blind = blind and not _is_among(reviewer, rows)
            said = {"kind": "verdict", "verdict": verdict, "grade": grade, "blind": blind}
            return _record(database, subject, reviewer, said)

    def see(self, keys: Iterable[str], reviewer: str) -> None:
        """Record that the grades of these slides were shown. With no name, it was to anyone."""
        rows = [(key, _tidy(reviewer), _now()) for key in keys if key]
        with self._database.writing() as database:
            database.executemany("INSERT OR IGNORE INTO sightings VALUES (?, ?, ?)", rows)

    def has_seen(self, subject: Subject, reviewer: str) -> bool:
        """Whether there is a sighting of the slide by this reviewer."""
        return _is_among(reviewer, self._database.rows(_WHO_SAW, *subject.keys, since=2))

    def note(self, subject: Subject, reviewer: str, text: str) -> Decision:
        """Record a note, which takes the place of the slide's last one. An empty one clears it."""
        if len(text) > MAX_NOTE_LETTERS:
            raise ConfgradeError(f"The note has over {MAX_NOTE_LETTERS:,} characters: shorten it.")
        reviewer = _named(reviewer)
        with self._writing() as database:
            return _record(database, subject, reviewer, {"kind": "note", "note": _tidy(text)})

    def undo(self, reviewer: str) -> str | None:
        """Withdraw this reviewer's latest verdict or note in force, and return its slide."""
        reviewer = _named(reviewer)
        query = f"{_EVENTS} WHERE reviewer = ? AND {_IN_FORCE} ORDER BY id DESC LIMIT 1"
        with self._writing() as database:
            if not (rows := database.execute(query, (reviewer,)).fetchall()):
                return None
            last = _event(rows[0])
            subject = Subject(last.slide, last.path, last.fingerprint, None)
            _append(database, subject, reviewer, {"kind": "undo", "withdraws": last.id})
        return last.slide

    def latest_decisions(self, reviewer: str | None = None) -> dict[str, Decision]:
        """What is in force for each slide with a verdict or a note, by anyone or by `reviewer`."""
        query = f"{_EVENTS} WHERE reviewer = coalesce(?, reviewer) AND {_IN_FORCE} ORDER BY id"
        return _standings(self._database.rows(query, reviewer and _tidy(reviewer)))

    def verdicts(self) -> dict[str, list[Decision]]:
        """For each slide, every reviewer's verdict in force, the latest last."""
        query = f"{_EVENTS} WHERE kind = 'verdict' AND {_IN_FORCE} ORDER BY id DESC"
        latest: dict[str, dict[str, Decision]] = defaultdict(dict)
        for event in map(_event, self._database.rows(query)):
            latest[event.slide].setdefault(event.reviewer.casefold(), _standing({"verdict": event}))
        return {slide: [*each.values()][::-1] for slide, each in reversed(latest.items())}

    def grades_seen(self) -> list[tuple[str, str]]:
        """Who was shown a grade: each key of `Subject.keys`, with the reviewer."""
        return self._database.rows("SELECT key, reviewer FROM sightings", since=2)

    def blind_answers(self) -> dict[str, Decision]:
        """Each slide's first blind verdict, whatever was changed or withdrawn after the reveal."""
        return _standings(self._database.rows(f"{_EVENTS} WHERE blind ORDER BY id DESC"))

    def history(self) -> list[Event]:
        """Every event, oldest first and with the withdrawn ones."""
        return list(map(_event, self._database.rows(f"{_EVENTS} ORDER BY id")))

    def set_patients(self, mapping: Mapping[str, str]) -> None:
        """Say whose each slide is, in place of what was said before."""
        text = _PATIENTS.dump_json(dict(mapping)).decode()
        with self._writing() as database:
            database.execute("INSERT INTO patients (mapping) VALUES (?)", (text,))

    def patients(self) -> dict[str, str]:
        rows = self._database.rows("SELECT mapping FROM patients ORDER BY id DESC LIMIT 1")
        return _PATIENTS.validate_json(rows[0][0]) if rows else {}

    def change_facts(self, change: Callable[[Facts], Facts]) -> Facts:
        """In one transaction, so that what another window has added stays."""
        with self._writing() as database:
            facts = change(_facts(database.execute(_LAST_FACTS).fetchall()))
            text = facts.model_dump_json(exclude_none=True)
            database.execute("INSERT INTO facts (facts) VALUES (?)", (text,))
        return facts

    def facts(self) -> Facts:
        return _facts(self._database.rows(_LAST_FACTS, since=3))

    def record_finding(self, finding: Finding, *, removed: bool = False) -> None:
        """It takes the place of what was said before about the same outline."""
        if max(len(finding.name), len(finding.note)) > MAX_NOTE_LETTERS:
            raise ConfgradeError(f"The text has over {MAX_NOTE_LETTERS:,} characters: shorten it.")
        texts = {"name": _tidy(finding.name), "note": _tidy(finding.note), "time": _now()}
        row = asdict(finding) | texts | {"reviewer": _named(finding.reviewer), "removed": removed}
        with self._writing() as database:
            database.execute(
                f"INSERT INTO findings ({', '.join(row)}) VALUES (:{', :'.join(row)})", row
            )

    def findings(self, slide: str | None = None) -> list[Finding]:
        """The readers' regions that are in force, of one slide or of all."""
        latest = "SELECT max(id) FROM findings GROUP BY slide, substr(fingerprint, 1, 32), wkt"
        query = (
            f"SELECT {', '.join(_FINDING)} FROM findings WHERE id IN ({latest}) "
            "AND NOT removed AND slide = coalesce(?, slide) ORDER BY id"
        )
        return [Finding(*row) for row in self._database.rows(query, slide, since=3)]


def _event(row: Iterable[Any]) -> Event:
    """Older logs hold whole signed URLs, which must not be shown or exported."""
    event = Event(*row)
    return event._replace(path=without_token(event.path))


def _facts(rows: list[tuple[str]]) -> Facts:
    return Facts.model_validate_json(rows[0][0]) if rows else Facts()


def login_name() -> str:
    """The reviewer's name until they enter another."""
    with suppress(OSError, KeyError):
        return getpass.getuser()
    return ""


def account_log() -> DecisionLog:
    """The sightings under this login, of slides in any folder or in none. It holds no verdicts."""
    return DecisionLog(platformdirs.user_data_path("confgrade") / "seen")


def _is_among(reviewer: str, rows: Iterable[tuple[str]]) -> bool:
    return any(name.casefold() in ("", _tidy(reviewer).casefold()) for (name,) in rows)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _settle(subject: Subject, verdict: Verdict, grade: str | None) -> tuple[Verdict, str | None]:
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


def _named(reviewer: str) -> str:
    if not reviewer.strip():
        raise ConfgradeError("A decision needs its reviewer: enter your name.")
    return _tidy(reviewer)


def _record(
    database: Connection, subject: Subject, reviewer: str, said: dict[str, Any]
) -> Decision:
    """Append what was said, with what the model showed at the time."""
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
    return _standings(database.execute(query, (subject.slide,)))[subject.slide]


def _append(database: Connection, subject: Subject, reviewer: str, said: dict[str, Any]) -> None:
    values = said | {
        "time": _now(),
        "reviewer": reviewer,
        "slide": subject.slide,
        "fingerprint": subject.fingerprint,
        "path": without_token(subject.path),
    }
    database.execute(
        f"INSERT INTO events ({', '.join(values)}) VALUES (:{', :'.join(values)})", values
    )


def _standings(rows: Iterable[Any]) -> dict[str, Decision]:
    latest: dict[str, dict[str, Event]] = defaultdict(dict)
    for event in map(_event, rows):
        latest[event.slide][event.kind] = event
    return {slide: _standing(events) for slide, events in latest.items()}


def _standing(latest: dict[str, Event]) -> Decision:
    event = latest.get("verdict") or latest["note"]
    note = latest.get("note", event)
    return Decision(
        slide=event.slide,
        fingerprint=event.fingerprint,
        verdict=event.verdict,
        grade=event.grade,
        note=note.note,
        reviewer=event.reviewer,
        time=datetime.fromisoformat(event.time),
        blind=bool(event.blind),
        model_grade=event.model_grade,
        model_id=event.model_id,
        path=event.path,
        note_by=note.reviewer if note.note else "",
    )
