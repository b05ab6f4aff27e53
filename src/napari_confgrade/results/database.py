"""A versioned SQLite file that several threads and processes may use at once."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_confgrade.errors import ConfgradeError

_WAIT_SECONDS = 30


@dataclass(frozen=True)
class Database:
    """Each call has a connection of its own, so nothing stays open or locked between calls.

    SQLite's rollback journal is kept: its write-ahead log does not work on network drives.
    `schema` makes format 1, and each migration the next. The first write runs those that are due,
    and must be harmless when two processes run them at once.
    """

    path: Path
    schema: str
    version: int
    migrations: tuple[str, ...] = ()

    def rows(self, query: str, *parameters: object, since: int = 1) -> list[Any]:
        """The rows of a query; none if the file is absent, or of a format before `since`."""
        if not self.path.exists():
            return []
        with self._connect("read") as (connection, version):
            return connection.execute(query, parameters).fetchall() if version >= since else []

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction, which is on disk when the block ends."""
        with self._connect("write") as (connection, version):
            # Removing the journal is the commit, and only EXTRA makes that survive a power cut.
            connection.execute("PRAGMA synchronous = EXTRA")
            if version < self.version:
                due = "".join([self.schema, *self.migrations][version:])
                connection.executescript(
                    f"BEGIN IMMEDIATE; {due} PRAGMA user_version = {self.version}; COMMIT;"
                )
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                yield connection

    @contextmanager
    def _connect(self, verb: str) -> Iterator[tuple[sqlite3.Connection, int]]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=_WAIT_SECONDS)) as connection:
                (version,) = connection.execute("PRAGMA user_version").fetchone()
                if version > self.version:
                    raise ConfgradeError(
                        f"{self.path} has format {version}, and this release reads up to "
                        f"{self.version}: upgrade napari-confgrade."
                    )
                yield connection, version
        except (OSError, sqlite3.OperationalError) as error:
            cause = getattr(error, "strerror", None) or error
            raise ConfgradeError(
                f"Cannot {verb} {self.path} ({cause}): "
                "free some space or choose a folder that you may write to."
            ) from error
        except sqlite3.DatabaseError as error:
            raise ConfgradeError(
                f"{self.path} is damaged ({error}): restore it from a backup, or move it away."
            ) from error


def append_only(*tables: str) -> str:
    """The triggers that refuse any change to these tables' rows."""
    return "".join(
        f"CREATE TRIGGER IF NOT EXISTS no_{change}_{table} BEFORE {change} ON {table} "
        "BEGIN SELECT RAISE(ABORT, 'this table is append-only'); END;\n"
        for table in tables
        for change in ("update", "delete")
    )
