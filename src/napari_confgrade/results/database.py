"""A versioned SQLite file that several threads and processes may use at once."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.files import atomic, write_atomically

_WAIT_SECONDS = 30
_last_sound: dict[Path, tuple[int, int]] = {}  # each file's size and time at its last good check


@dataclass(eq=False)
class Database:
    """An SQLite file that is created on first write, migrated, and checked for damage.

    Each call opens its own connection, so nothing stays locked between calls. It uses the rollback
    journal, because the write-ahead log does not work on network drives.
    """

    path: Path
    schema: str  # the SQL that makes format 1
    version: int
    migrations: tuple[str, ...] = ()  # the SQL for each later format
    checked: bool = True  # run SQLite's integrity check after each change, not only check the size
    remedy: str = "restore it from a backup, or move it away"

    @property
    def backup(self) -> Path:
        return self.path.with_suffix(".backup.sqlite")

    def rows(self, query: str, *parameters: object, since: int = 1) -> list[Any]:
        """The rows of a query; none if the file is absent, or of a format before `since`."""
        if self._is_absent():
            return []
        with self._connect("read") as (connection, version):
            return connection.execute(query, parameters).fetchall() if version >= since else []

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """Open a write transaction, which is on disk when the block ends."""
        with self._connect("write") as (connection, version):
            # Removing the journal is the commit, and only EXTRA makes that survive a power cut.
            connection.execute("PRAGMA synchronous = EXTRA")
            if version < self.version:
                self._migrate(connection, version)
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                yield connection

    def back_up(self) -> None:
        """Replace the backup with a copy of the file. Raises ConfgradeError if that is damaged."""
        # Under the lock, or a slower process could put an older copy over a newer one.
        with (
            self.writing(),
            self._connect("read") as (source, _),
            atomic(self.backup) as draft,
            closing(sqlite3.connect(draft)) as copy,
        ):
            source.backup(copy)

    def restore(self) -> Path | None:
        """Replace a damaged or lost file with its backup. Returns where the damaged one is kept."""
        if not self.is_restorable():
            self.rows("SELECT 1")  # raises if the file is damaged and has no backup
            raise ConfgradeError(f"{self.path} is not damaged, so there is nothing to restore.")
        Database(self.backup, self.schema, self.version, remedy="use a copy of your own").rows("")
        kept = self.path.with_suffix(f".damaged-{datetime.now():%Y%m%d-%H%M%S}.sqlite")
        if self.path.exists():
            write_atomically(kept, self.path.read_bytes())
        write_atomically(self.path, self.backup.read_bytes())
        return kept if kept.exists() else None

    def damaged(self, cause: object) -> ConfgradeError:
        """The error for this damaged file, with the code "restorable" if it has a backup."""
        if not self.backup.is_file():
            return ConfgradeError(
                f"{self.path} is damaged ({cause}): {self.remedy}.", code="damaged"
            )
        return ConfgradeError(
            f"{self.path} is damaged ({cause}), but there is a backup: press Restore in the "
            f'Worklist, or run confgrade restore "{self.path.parent}".',
            code="restorable",
        )

    def is_restorable(self) -> bool:
        """Whether the file is damaged or lost, and has a backup."""
        try:
            self.rows("SELECT 1")
        except ConfgradeError as error:
            return error.code == "restorable"
        return False

    def _is_absent(self) -> bool:
        has_backup = self.backup.exists()  # checked first, since another process writes it last
        if has_backup and not self.path.exists():
            raise self.damaged("it is gone")
        return not self.path.exists()

    def _migrate(self, connection: sqlite3.Connection, version: int) -> None:
        """Bring the file from `version` to the latest format. Running it twice is harmless."""
        due = "".join([self.schema, *self.migrations][version:])
        connection.executescript(
            f"BEGIN IMMEDIATE; {due} PRAGMA user_version = {self.version}; COMMIT;"
        )

    def _create(self) -> None:
        """Create the file and its tables in one step, so that an empty file always means damage."""
        lock = self.path.with_name(f".{self.path.name}.lock")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(lock):
            if not self.path.exists():
                with atomic(self.path) as draft, closing(sqlite3.connect(draft)) as connection:
                    self._migrate(connection, 0)
        with suppress(OSError):
            lock.unlink()

    @contextmanager
    def _connect(self, verb: str) -> Iterator[tuple[sqlite3.Connection, int]]:
        try:
            if self._is_absent():
                self._create()
            with closing(sqlite3.connect(self.path, timeout=_WAIT_SECONDS)) as connection:
                yield connection, self._version(connection)
        except (OSError, sqlite3.OperationalError) as error:
            cause = getattr(error, "strerror", None) or error
            raise ConfgradeError(
                f"Cannot {verb} {self.path} ({cause}): "
                "free some space or choose a folder that you may write to."
            ) from error
        except sqlite3.DatabaseError as error:
            raise self.damaged(error) from error

    def _version(self, connection: sqlite3.Connection) -> int:
        """The file's format. Raises ConfgradeError if it is too new, or the file is damaged."""
        connection.execute("BEGIN")  # so that no writer changes its length meanwhile
        version, pages, page_size = (
            connection.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("user_version", "page_count", "page_size")
        )
        if version > self.version:
            raise ConfgradeError(
                f"{self.path} has format {version}, and this release reads up to "
                f"{self.version}: upgrade napari-confgrade."
            )
        # SQLite itself reads the missing end of a page as zeros, and an empty file as a new one.
        stat = self.path.stat()
        if not version or stat.st_size < pages * page_size:
            raise self.damaged("it is cut short")
        if self.checked and _last_sound.get(self.path) != (stat.st_size, stat.st_mtime_ns):
            if connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise self.damaged("its pages do not fit together")
            _last_sound[self.path] = stat.st_size, stat.st_mtime_ns
        connection.rollback()
        return version


def append_only(*tables: str) -> str:
    """The SQL for triggers that refuse UPDATE and DELETE on these tables."""
    return "".join(
        f"CREATE TRIGGER IF NOT EXISTS no_{change}_{table} BEFORE {change} ON {table} "
        "BEGIN SELECT RAISE(ABORT, 'this table is append-only'); END;\n"
        for table in tables
        for change in ("update", "delete")
    )
