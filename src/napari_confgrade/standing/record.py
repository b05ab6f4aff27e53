"""A model's record on disk. Entries are in the order of their numbers, and never change."""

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
_KINDS = {kind.__name__: kind for kind in StandingEntry.__subclasses__()}


class StandingRecord:
    """Several processes may share one. Raises ConfgradeError if it is damaged or unwritable."""

    def __init__(self, path: Path) -> None:
        remedy = "restore it from a backup, or move it away, which puts the model on probation"
        self.path, self._database = path, Database(path, _SCHEMA, RECORD_FORMAT, remedy=remedy)

    def standing(self) -> Standing:
        """As it is now. Callers share it, and must not change it."""
        return _standing(self.path, tuple(self._database.rows(_ALL)))

    def append(self, *entries: StandingEntry) -> Standing:
        return self.extend(lambda _: entries)

    def extend(self, make: Callable[[Standing], Iterable[StandingEntry]]) -> Standing:
        """Add the entries that `make` finds missing, and what they lead to, all or none.

        A generator sees the standing move with each entry that it gives.
        """
        alarms: list[Alarm] = []
        with self._database.writing() as database:
            standing = Standing.of(_parsed(self.path, database.execute(_ALL).fetchall()))
            for made in make(standing):
                due = [made]
                while due:
                    (entry,) = due
                    row = type(entry).__name__, entry.model_dump_json()
                    database.execute("INSERT INTO entries (kind, entry) VALUES (?, ?)", row)
                    standing.take(entry)
                    alarms += [entry] if isinstance(entry, Alarm) else []
                    due = standing.consequences()
        for alarm in alarms:
            self._pass_on(alarm, standing)
        return standing

    def copy_to(self, other: "StandingRecord") -> None:
        """The other then has all of this one's past and goes on from there."""
        rows = self._database.rows(_ALL)
        with other._database.writing() as database:
            database.executemany("INSERT INTO entries (kind, entry) VALUES (?, ?)", rows)

    def _pass_on(self, alarm: Alarm, standing: Standing) -> None:
        for other in map(StandingRecord, standing.copies):
            with suppress(ConfgradeError):  # it may be read-only, or gone
                theirs = other.standing()
                if theirs.model_id == standing.model_id and not theirs.alarm:
                    other.append(alarm)


@lru_cache(maxsize=4)  # it is asked for at every slide
def _standing(path: Path, rows: tuple[tuple[str, str], ...]) -> Standing:
    return Standing.of(_parsed(path, rows))


def _parsed(path: Path, rows: Iterable[tuple[str, str]]) -> list[StandingEntry]:
    try:
        return [_KINDS[kind].model_validate_json(entry) for kind, entry in rows]
    except (KeyError, ValueError) as error:
        raise ConfgradeError(f"{path} is damaged: restore it from a backup.") from error
