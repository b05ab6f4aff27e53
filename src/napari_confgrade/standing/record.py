"""A model's standing record on disk: an append-only table of entries."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.results.database import Database, append_only
from napari_confgrade.standing.entries import Alarm, StandingEntry
from napari_confgrade.standing.state import Standing

RECORD_FILE = "standing.sqlite"
RECORD_FORMAT = 1
_SCHEMA = """
CREATE TABLE IF NOT EXISTS entries (
    number INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    entry TEXT NOT NULL
);
""" + append_only("entries")
_ALL = "SELECT kind, entry FROM entries ORDER BY number"
_INSERT = "INSERT INTO entries (kind, entry) VALUES (?, ?)"
_KINDS = {kind.__name__: kind for kind in StandingEntry.__subclasses__()}


class StandingRecord(Database):
    """A model's standing.sqlite, which several processes may share.

    Its methods raise ConfgradeError if the file is damaged or cannot be written.
    """

    def __init__(self, path: Path) -> None:
        remedy = "restore it from a backup, or move it away, which puts the model on probation"
        super().__init__(path, _SCHEMA, RECORD_FORMAT, remedy=remedy)

    def standing(self) -> Standing:
        """The current standing. The object is cached and shared, so do not change it."""
        return _cached_standing(self.path, tuple(self.rows(_ALL)))

    def append(self, *entries: StandingEntry) -> Standing:
        return self.extend(lambda _: entries)

    def extend(self, make: Callable[[Standing], Iterable[StandingEntry]]) -> Standing:
        """Append the entries from `make`, and any certificate or alarm that they cause.

        It is one transaction. The standing that `make` is given is updated after each entry.
        """
        written: list[StandingEntry] = []
        with self.writing() as database:
            standing = _replay(self.path, database.execute(_ALL).fetchall())
            entry: StandingEntry | None
            for entry in make(standing):
                while entry:
                    database.execute(_INSERT, (type(entry).__name__, entry.model_dump_json()))
                    standing.apply(entry)
                    written.append(entry)
                    entry = standing.tally.consequence() if standing.tally else None
        for alarm in written:
            if isinstance(alarm, Alarm):
                _alarm_copies(alarm, standing)
        return standing

    def copy_to(self, other: "StandingRecord") -> None:
        """Append all of this record's entries to another record."""
        rows = self.rows(_ALL)
        with other.writing() as database:
            database.executemany(_INSERT, rows)


def _alarm_copies(alarm: Alarm, standing: Standing) -> None:
    for copy in map(StandingRecord, standing.copies):
        with suppress(ConfgradeError):  # the copy may be read-only, or gone
            theirs = copy.standing()
            if theirs.model_id == standing.model_id and not theirs.alarm:
                copy.append(alarm)


def _replay(path: Path, rows: Iterable[tuple[str, str]]) -> Standing:
    try:
        entries = [_KINDS[kind].model_validate_json(entry) for kind, entry in rows]
    except (KeyError, ValueError) as error:
        raise ConfgradeError(f"{path} is damaged: restore it from a backup.") from error
    return Standing.of(entries)


_cached_standing = lru_cache(maxsize=4)(_replay)  # grading asks for it at every slide
