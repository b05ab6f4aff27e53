"""The decision log: what reviewers said about slides. Nothing in it is ever changed or removed."""

import bisect
import getpass
import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, fields, replace
from datetime import UTC, datetime
from pathlib import Path
from sqlite3 import Connection
from typing import Any

import platformdirs
from pydantic import TypeAdapter

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.files import write_atomically
from napari_confgrade.lab.facts import Facts
from napari_confgrade.lab.findings import MARKS, Finding
from napari_confgrade.lab.schema import DECISIONS_FORMAT, MIGRATIONS, SCHEMA
from napari_confgrade.lab.verdicts import (
    Decision,
    Event,
    Subject,
    Verdict,
    checked_verdict,
    decisions_of,
    storable,
)
from napari_confgrade.records import digest
from napari_confgrade.results.database import Database
from napari_confgrade.slides.fingerprint import sample_part
from napari_confgrade.slides.names import without_token

DECISIONS_FILE = "decisions.sqlite"
MAX_NOTE_LETTERS = 10_000
SNAPSHOTS = "snapshots"

_DETAILS = ["kind", "replaces", "deleted", "area_px", "length_px"]
_FINDING = [field.name for field in fields(Finding) if field.name not in _DETAILS]
_WHO_SAW = "SELECT reviewer FROM sightings WHERE key IN (?, ?, ?)"
_WHO_DECIDED = (
    "SELECT reviewer FROM events WHERE kind = 'verdict' "
    "AND (slide = ? OR fingerprint IN (nullif(?, ''), nullif(?, '')))"
)
_IN_FORCE = "kind != 'undo' AND id NOT IN (SELECT withdraws FROM events WHERE withdraws > 0)"
_LAST_FACTS = "SELECT facts FROM facts ORDER BY id DESC LIMIT 1"
_PATIENTS = TypeAdapter(dict[str, str])

EVENT_COLUMNS = [field.name for field in fields(Event)]
_EVENTS = f"SELECT {', '.join(EVENT_COLUMNS)} FROM events"


class DecisionLog(Database):
    """A folder's decisions.sqlite: verdicts, notes, patients, and who was shown which grades.

    Each write is on disk when it returns, and several processes may share a folder. Reading or
    writing raises ConfgradeError if the file is damaged or out of reach. A failed backup does not.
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
    def recording(self) -> Iterator[Connection]:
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
        """Record a verdict. Returns the slide's decision, from all of its readers' verdicts.

        It counts as blind only if the reviewer has not seen the model's grade, or decided before.
        """
        verdict, grade = checked_verdict(subject, verdict, grade)
        reviewer = _named(reviewer)
        with self.recording() as database:
            rows = database.execute(_WHO_SAW, subject.keys).fetchall()
            rows += database.execute(_WHO_DECIDED, (subject.slide, *subject.keys[:2]))
            blind = blind and verdict != "consensus" and not _is_among(reviewer, rows)
            said = {"kind": "verdict", "verdict": verdict, "grade": grade, "blind": blind}
            _record(database, subject, reviewer, said)
        return self._decision_on(subject.slide)

    def record_seen(self, keys: Iterable[str], reviewer: str) -> None:
        """Record that a reviewer was shown these slides' grades. An empty name means anyone."""
        rows = [(key, storable(reviewer), _now()) for key in keys if key]
        with self.writing() as database:
            database.executemany("INSERT OR IGNORE INTO sightings VALUES (?, ?, ?)", rows)

    def has_seen(self, subject: Subject, reviewer: str) -> bool:
        """Whether this reviewer has been shown the model's grade for the slide."""
        return _is_among(reviewer, self.rows(_WHO_SAW, *subject.keys, since=2))

    def note(self, subject: Subject, reviewer: str, text: str) -> Decision:
        """Record a note, which takes the place of this reviewer's last. An empty one clears it."""
        reviewer, text = _named(reviewer), _note_text(text)
        with self.recording() as database:
            _record(database, subject, reviewer, {"kind": "note", "note": text})
        return self._decision_on(subject.slide)

    def undo(self, reviewer: str) -> str | None:
        """Withdraw this reviewer's latest verdict or note. Returns its slide, or None."""
        reviewer = _named(reviewer)
        with self.recording() as database:
            own = [event for event in self._events(_IN_FORCE) if event.is_by(reviewer)]
            if not own:
                return None
            last = own[-1]
            subject = Subject(last.slide, last.path, last.fingerprint, None)
            _record(database, subject, reviewer, {"kind": "undo", "withdraws": last.id})
        return last.slide

    def latest_decisions(self, reviewer: str | None = None) -> dict[str, Decision]:
        """Each slide's decision, from all that was not undone: by anyone, or by `reviewer`."""
        events = self._events(_IN_FORCE)
        if reviewer is not None:
            events = [event for event in events if event.is_by(storable(reviewer))]
        return decisions_of(events, self.unsettled())

    def unsettled(self) -> set[tuple[int, int]]:
        """(consensus id, verdict id) for each verdict that a merged consensus did not know of."""
        return set(self.rows("SELECT consensus, reading FROM unsettled", since=4))

    def grades_seen(self) -> set[tuple[str, str, str]]:
        """Who was shown a grade, here or in a merged folder: (a `Subject` key, reviewer, time)."""
        own = self.rows("SELECT key, reviewer, time FROM sightings", since=2)
        return {*own, *self.rows("SELECT key, reviewer, time FROM merged_sightings", since=4)}

    def blind_answers(self) -> dict[str, Decision]:
        """Each slide's first blind verdict, even if it was later changed or undone.

        It is "disputed" if the first blind verdicts of two readers differ.
        """
        return decisions_of(event for event in reversed(self._events("blind")) if event.blind)

    def history(self) -> list[Event]:
        """Every event, oldest first and with the withdrawn ones."""
        return self._events("1")

    def set_patients(self, mapping: Mapping[str, str]) -> None:
        """Store the mapping from slide names to patients, replacing the previous one."""
        with self.recording() as database:
            self.insert_patients(database, mapping)

    def insert_patients(self, database: Connection, mapping: Mapping[str, str]) -> None:
        insert(database, "patients", {"mapping": _PATIENTS.dump_json(dict(mapping)).decode()})

    def patients(self) -> dict[str, str]:
        rows = self.rows("SELECT mapping FROM patients ORDER BY id DESC LIMIT 1")
        return _PATIENTS.validate_json(rows[0][0]) if rows else {}

    def change_facts(self, change: Callable[[Facts], Facts]) -> Facts:
        """Store `change(facts)`, in one transaction so that no other window's change is lost."""
        with self.recording() as database:
            facts = change(_facts(database.execute(_LAST_FACTS).fetchall()))
            self.insert_facts(database, facts)
        return facts

    def insert_facts(self, database: Connection, facts: Facts) -> None:
        insert(database, "facts", {"facts": facts.model_dump_json(exclude_none=True)})

    def facts(self) -> Facts:
        return _facts(self.rows(_LAST_FACTS, since=3))

    def record_finding(self, finding: Finding | None, *, removing: Iterable[Finding] = ()) -> None:
        """Store a region or mark, and withdraw those in `removing`, in one transaction.

        It replaces the same reader's earlier one with that outline, and never another reader's.
        """
        changes = [(each, True) for each in removing] + ([(finding, False)] if finding else [])
        with self.recording() as database:
            for each, removed in changes:
                name, note, by = _note_text(each.name), _note_text(each.note), _named(each.reviewer)
                tidied = replace(each, name=name, note=note, reviewer=by, time=_now())
                self.insert_finding(database, tidied, removed=removed)

    def insert_finding(self, database: Connection, finding: Finding, *, removed: bool) -> int:
        row = asdict(finding)
        details = {name: row.pop(name) for name in _DETAILS}
        number = insert(database, "findings", row | {"removed": removed})
        return insert(database, "finding_details", details | {"finding": number})

    def findings(self, slide: str | None = None) -> list[Finding]:
        """The readers' current regions, on one slide or on all. Each reader has their own."""
        return [each for each in self._current(slide) if each.kind not in MARKS]

    def marks(self, slide: str | None = None) -> list[Finding]:
        """The readers' current measurements and snapshots, on one slide or on all."""
        return [each for each in self._current(slide) if each.kind in MARKS]

    def finding_history(self) -> list[tuple[Finding, bool]]:
        """Every region and mark that was ever recorded, and whether that row withdraws it."""
        return [(finding, removed) for finding, removed, _ in self._finding_rows(None)]

    def keep_picture(self, jpeg: bytes) -> str:
        """Store a snapshot's picture beside the log, and return its file's name."""
        # Not .jpg, which a worklist of the folder around it would take for a slide.
        name = f"{hashlib.sha256(jpeg).hexdigest()[:32]}.snapshot"
        write_atomically(self.folder / SNAPSHOTS / name, jpeg)
        return name

    def picture(self, mark: Finding) -> bytes:
        """A snapshot's JPEG. Empty for another kind of mark, or if its file is gone."""
        with suppress(OSError):
            if mark.kind == "snapshot":
                return (self.folder / SNAPSHOTS / Path(mark.name).name).read_bytes()
        return b""

    def _decision_on(self, slide: str) -> Decision:
        events = self._events(f"slide = ? AND {_IN_FORCE}", slide)
        return decisions_of(events, self.unsettled())[slide]

    def _events(self, where: str, *parameters: object) -> list[Event]:
        rows = self.rows(f"{_EVENTS} WHERE {where} ORDER BY id", *parameters)
        unblinded = {number for (number,) in self.rows("SELECT event FROM unblinded", since=4)}
        events = map(_event, self._in_order("events", rows))
        return [replace(each, blind=False) if each.id in unblinded else each for each in events]

    def _in_order(self, table: str, rows: Sequence[Any]) -> Iterable[Any]:
        """Put rows of (id, time, ...) in the order that they happened.

        A merged row is inserted by its time. Any other is appended, since clocks may be wrong.
        """
        merged = set(self.rows("SELECT row FROM merged WHERE source = ?", table, since=4))
        ordered: list[Any] = []
        for row in rows:
            if row[:1] in merged:
                bisect.insort(ordered, row, key=lambda each: each[1])
            else:
                ordered.append(row)
        return ordered

    def _finding_rows(self, slide: str | None) -> Iterator[tuple[Finding, bool, bool]]:
        """For each row: its finding, whether it withdraws that, and whether format 3 wrote it."""
        chosen = "WHERE slide = coalesce(?, slide) ORDER BY id"
        query = f"SELECT id, time, removed, {', '.join(_FINDING)} FROM findings {chosen}"
        rows = self.rows(query, slide, since=3)
        query = f"SELECT finding, {', '.join(_DETAILS)} FROM finding_details"
        query += " JOIN findings ON id = finding"
        details = {number: rest for number, *rest in self.rows(f"{query} {chosen}", slide, since=4)}
        for number, _, removed, *values in self._in_order("findings", rows):
            finding = Finding(*values, *details.get(number, ()))
            is_old = number not in details
            yield replace(finding, deleted=bool(finding.deleted)), bool(removed), is_old

    def _current(self, slide: str | None) -> list[Finding]:
        current: dict[tuple[str, ...], dict[str, Finding]] = defaultdict(dict)
        for each, removed, is_old in self._finding_rows(slide):
            picture = each.name if each.kind == "snapshot" else ""
            place = each.slide, sample_part(each.fingerprint), each.kind, each.wkt, picture
            readers = current[place]
            if not removed:
                readers[each.reviewer.casefold()] = each
            elif is_old:  # in format 3, anyone could remove anyone's region
                readers.clear()
            else:
                readers.pop(each.reviewer.casefold(), None)
        return [each for readers in current.values() for each in readers.values()]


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
    return any(name.casefold() in ("", storable(reviewer).casefold()) for (name,) in rows)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _note_text(text: str) -> str:
    if len(text) > MAX_NOTE_LETTERS:
        raise ConfgradeError(f"The text has over {MAX_NOTE_LETTERS:,} characters: shorten it.")
    return storable(text)


def _named(reviewer: str) -> str:
    if not reviewer.strip():
        raise ConfgradeError("A decision needs its reviewer: enter your name.")
    return storable(reviewer)


def _record(database: Connection, subject: Subject, reviewer: str, said: dict[str, Any]) -> None:
    """Append an event, with the model's answer if the subject has one."""
    row = said | {
        "time": _now(),
        "reviewer": reviewer,
        "slide": subject.slide,
        "fingerprint": subject.fingerprint,
        "path": without_token(subject.path),
    }
    if result := subject.result:
        policy = digest(result.policy), result.policy.model_dump_json()
        database.execute("INSERT OR IGNORE INTO policies VALUES (?, ?)", policy)
        row |= {
            "model": result.provenance.model,
            "model_id": result.provenance.model_id,
            "model_grade": result.grade,
            "model_confidence": result.confidence,
            "model_flag": result.flag,
            "thresholds": result.policy.thresholds.model_dump_json(),
            "policy_id": policy[0],
        }
    insert(database, "events", row)


def insert(database: Connection, table: str, row: dict[str, Any]) -> int:
    """Append a row, and return its id."""
    query = f"INSERT INTO {table} ({', '.join(row)}) VALUES (:{', :'.join(row)})"
    return database.execute(query, row).lastrowid or 0
