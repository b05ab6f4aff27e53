"""A folder of results: results.sqlite holds them, and results.csv is made from it."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_confgrade.confidence.assessment import ONLY_SCREENED
from napari_confgrade.confidence.outputs import Outputs
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.errors import SlideError
from napari_confgrade.files import printable
from napari_confgrade.records import Record, digest
from napari_confgrade.results.arrays import pack, unpack
from napari_confgrade.results.database import Database
from napari_confgrade.results.result import (
    ModelIdentity,
    Observations,
    Provenance,
    Result,
    TileMaps,
)
from napari_confgrade.results.rows import Row, result_row
from napari_confgrade.slides.names import is_url, without_token
from napari_confgrade.slides.tiling import Tiles
from napari_confgrade.wording import without_secrets

RESULTS_FORMAT = 3
RESULTS_FILE = "results.sqlite"

# The large columns come last, so that listing the rows never reads them.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS results (
    slide TEXT PRIMARY KEY,
    path TEXT NOT NULL,
    relative_path TEXT,
    model_id TEXT NOT NULL,
    policy_id TEXT NOT NULL,
    key TEXT NOT NULL,
    row TEXT NOT NULL,
    thumbnail BLOB,
    header TEXT,
    arrays BLOB
);
CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
"""
_ENTRIES = "SELECT slide, path, relative_path, model_id, policy_id, key, row FROM results"
# A slide that is graded again keeps its rowid, and so its place in the order.
_PUT = """
INSERT OR REPLACE INTO results
    (rowid, slide, path, relative_path, model_id, policy_id, key, row, thumbnail, header, arrays)
VALUES ((SELECT rowid FROM results WHERE slide = ?), ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
"""
_KEYS_OF_LATEST_ROWS = {"passes", "cause", "unfamiliar", "graded_at"}


class _Header(Record):
    provenance: Provenance
    scale: Scale
    policy: Policy
    observations: Observations


@dataclass(frozen=True)
class Entry:
    """A stored slide's row of results.csv, without its arrays.

    `key` is a digest of all that decided its risks, and is empty if grading failed.
    """

    slide: str
    path: str
    relative_path: str | None
    model_id: str
    policy_id: str
    key: str
    row: Row
    stale: str = ""  # why it is out of date, which only `current_entries` fills in

    @property
    def is_graded(self) -> bool:
        return self.row["status"] == "ok"

    @property
    def is_unfinished(self) -> bool:
        """Whether the slide may be accepted once its screened tiles are encoded in full."""
        return self.row.get("cause") == ONLY_SCREENED

    @property
    def fingerprint(self) -> str:
        """The fingerprint of the file that was graded, or "" if grading failed."""
        return self.row.get("fingerprint", "")


class ResultStore(Database):
    """A folder's results.sqlite. Several runs and viewers may read and write it at once."""

    def __init__(self, folder: Path) -> None:
        remedy = "move it away, and grade again"
        # It may hold gigabytes, too much to check at every change.
        super().__init__(
            folder / RESULTS_FILE, _SCHEMA, RESULTS_FORMAT, checked=False, remedy=remedy
        )
        self.folder = folder

    def set_last_model(self, address: str) -> None:
        """Store the path or built-in name of the model that grades into this folder."""
        with self.writing() as database:
            database.execute(
                "INSERT OR REPLACE INTO settings VALUES ('model', ?)", [printable(address)]
            )

    def last_model(self) -> str | None:
        """The path or built-in name of the model that last graded into this folder."""
        rows = self.rows("SELECT value FROM settings WHERE name = 'model'")
        return rows[0][0] if rows else None

    def put(self, result: Result, key: str) -> Entry:
        """Store a result under its slide's name, replacing any other. `key` is as in `Entry`."""
        header = _Header.model_validate(result, from_attributes=True)
        large = result.thumbnail, header.model_dump_json(), _pack(result)
        return self._put(result_row(result), result.policy, key, large)

    def put_failure(self, slide: str, path: str, model: ModelIdentity, error: SlideError) -> Entry:
        path, message = printable(path), printable(error.message)
        row = {"slide": slide, "path": path, "status": error.status, "message": message}
        row |= {"model": model.name, "model_id": model.id}
        # Keep the old header: it has the reviewer's shapes, and the drive may only be offline.
        return self._put(row, model.policy, "", (None, self._value("header", slide), None))

    def entries(self) -> dict[str, Entry]:
        """Every stored slide by name, in the order that they were first stored."""
        rows = self.rows(f"{_ENTRIES} ORDER BY rowid")
        return {row[0]: self._upgraded(row) for row in rows}

    def entry(self, slide: str) -> Entry | None:
        rows = self.rows(f"{_ENTRIES} WHERE slide = ?", slide)
        return self._upgraded(rows[0]) if rows else None

    def get(self, slide: str) -> tuple[Result, str] | None:
        """A stored result and its key, or None if there is none or it is damaged."""
        query = "SELECT key, thumbnail, header, arrays FROM results WHERE slide = ? AND key != ''"
        for key, thumbnail, header, arrays in self.rows(query, slide):
            with suppress(ValueError, KeyError):
                return _unpack(_Header.model_validate_json(header), arrays, thumbnail), key
        return None

    def load(self, entry: Entry) -> Result | None:
        """An entry's result, with the slide's present path. None if it failed or is damaged."""
        stored = self.get(entry.slide)
        return stored[0].moved_to(self.locate(entry)) if stored else None

    def provenance(self, slide: str) -> Provenance | None:
        """How the slide was last graded, even if an attempt has failed since."""
        with suppress(ValueError):
            return _Header.model_validate_json(self._value("header", slide) or "").provenance
        return None

    def thumbnail(self, slide: str) -> bytes:
        """A small JPEG of the slide; empty if there is none."""
        return self._value("thumbnail", slide) or b""

    def locate(self, entry: Entry) -> str:
        """The slide's present path. A slide that moved along with the results is found there."""
        if entry.relative_path:
            moved = os.path.normpath(self.folder.absolute() / entry.relative_path)
            if moved != entry.path and Path(moved).exists():
                return moved
        return entry.path

    def _value(self, column: str, slide: str) -> Any:
        rows = self.rows(f"SELECT {column} FROM results WHERE slide = ?", slide)
        return rows[0][0] if rows else None

    def _upgraded(self, stored: tuple[Any, ...]) -> Entry:
        """The entry for a table row. Rows of older formats are brought up to date only here."""
        slide, path, relative_path, model_id, policy_id, key, text = stored
        try:
            row = json.loads(text)
        except (TypeError, ValueError) as error:
            raise self.damaged("a row cannot be read") from error
        if row["status"] == "ok" and not row.keys() >= _KEYS_OF_LATEST_ROWS:
            found = self.get(slide)
            failure = {"slide": slide, "path": path, "status": "failed", "model": row["model"]}
            failure["message"] = "Its stored result is damaged: grade it again."
            row = result_row(found[0]) if found else failure
        row["model_id"] = model_id
        if is_url(path):  # older formats stored signed URLs whole
            row["message"] = without_secrets(row["message"].replace(path, without_token(path)))
            path = row["path"] = without_token(path)
        return Entry(slide, path, relative_path, model_id, policy_id, key, row)

    def _put(self, row: Row, policy: Policy, key: str, large: tuple[Any, ...]) -> Entry:
        """Store a row. `large` is its thumbnail, header and arrays."""
        slide, path, relative = row["slide"], row["path"], None
        if not is_url(path):
            with suppress(ValueError):  # another drive
                relative = printable(Path(os.path.relpath(path, self.folder)).as_posix())
        small = slide, path, relative, row["model_id"], digest(policy), key
        with self.writing() as database:
            database.execute(_PUT, (slide, *small, json.dumps(row), *large))
        return Entry(*small, row)


def _pack(result: Result) -> bytes:
    return pack(
        members=result.outputs.members,
        passes=result.outputs.passes,
        aleatoric=result.outputs.aleatoric,
        **(vars(result.maps.tiles) if result.maps.tiles else {}),
        attention=result.maps.attention,
        risks=result.maps.risks,
        novelty=result.maps.novelty,
        novelty_cut=result.maps.novelty_cut,
        full_bar=result.maps.full_bar,
        screened=result.maps.screened,
        fragment_of_tile=result.fragment_of_tile,
        fragment_risks=result.fragment_risks,
        shape_risks=result.shape_risks,
        pooled=result.pooled,
    )


def _unpack(header: _Header, content: bytes, thumbnail: bytes) -> Result:
    arrays = unpack(content)
    xy = arrays.get("xy")
    tiles = None if xy is None else Tiles(xy, float(arrays["size"]), arrays.get("tissue"))
    return Result(
        **dict(header),
        outputs=Outputs(arrays["members"], arrays.get("passes"), arrays.get("aleatoric")),
        maps=TileMaps(
            tiles,
            arrays["attention"],
            arrays["risks"],
            arrays.get("novelty"),
            float(arrays.get("novelty_cut", 1)),
            float(arrays.get("full_bar", 0)),
            screened=arrays.get("screened"),
        ),
        fragment_of_tile=arrays["fragment_of_tile"],
        fragment_risks=arrays["fragment_risks"],
        shape_risks=arrays["shape_risks"],
        thumbnail=thumbnail,
        pooled=arrays.get("pooled"),
    )
