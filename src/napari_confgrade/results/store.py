"""A folder of results: results.sqlite holds them, and results.csv is made from it."""

import json
import os
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from napari_confgrade.confidence.outputs import Outputs
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.errors import ConfgradeError, SlideError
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
from napari_confgrade.results.rows import result_row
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


class _Header(Record):
    provenance: Provenance
    scale: Scale
    policy: Policy
    observations: Observations


@dataclass(frozen=True)
class Entry:
    """A stored slide without its arrays. `key` covers everything that decided its risks."""

    slide: str
    path: str
    relative_path: str | None
    model_id: str
    policy_id: str
    key: str
    row: dict[str, Any]


class ResultStore:
    """Each write is one transaction, so several runs and viewers can share a folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._database = Database(
            folder / RESULTS_FILE,
            _SCHEMA,
            RESULTS_FORMAT,
            checked=False,  # it may hold gigabytes
            remedy="move it away, and grade again",
        )

    def remember(self, address: str) -> None:
        """Note what opens the model in use. It also shows early if writing fails."""
        with self._database.writing() as database:
            database.execute(
                "INSERT OR REPLACE INTO settings VALUES ('model', ?)", [printable(address)]
            )

    def last_model(self) -> str | None:
        """What opens the model that last graded into this folder."""
        rows = self._database.rows("SELECT value FROM settings WHERE name = 'model'")
        return rows[0][0] if rows else None

    def put(self, result: Result, key: str) -> Entry:
        source = result.provenance
        header = _Header(
            provenance=source,
            scale=result.scale,
            policy=result.policy,
            observations=result.observations,
        )
        ids = source.model_id, digest(result.policy), key
        entry = self._entry(source.slide, source.path, *ids, row=result_row(result))
        return self._put(entry, result.thumbnail, header.model_dump_json(), _pack(result))

    def put_failure(self, slide: str, path: str, model: ModelIdentity, error: SlideError) -> Entry:
        path, message = printable(path), printable(error.message)
        row = {"slide": slide, "path": path, "status": error.status, "message": message}
        row |= {"model": model.name, "model_id": model.id}
        entry = self._entry(slide, path, model.id, digest(model.policy), "", row=row)
        # The header has the reviewer's shapes, which must outlast a drive that is offline today.
        return self._put(entry, None, self._header(slide), None)

    def entries(self) -> dict[str, Entry]:
        """Every stored slide by name, in the order that they were first stored."""
        rows = self._database.rows(f"{_ENTRIES} ORDER BY rowid")
        return {row[0]: self._read_entry(*row) for row in rows}

    def entry(self, slide: str) -> Entry | None:
        rows = self._database.rows(f"{_ENTRIES} WHERE slide = ?", slide)
        return self._read_entry(*rows[0]) if rows else None

    def _read_entry(self, slide: str, path: str, *others: Any) -> Entry:
        """Rows of older formats are brought up to date here, and nowhere else."""
        relative_path, model_id, policy_id, key, text = others
        try:
            row = json.loads(text)
        except (TypeError, ValueError) as error:
            raise self._database.damaged("a row cannot be read") from error
        if row["status"] == "ok" and not {"passes", "cause", "unfamiliar"} <= row.keys():
            stored = self.get(slide)
            row = result_row(stored[0]) if stored else row | {"status": "failed"}
        row["model_id"] = model_id
        if is_url(path):
            row["message"] = without_secrets(row["message"].replace(path, without_token(path)))
            path = row["path"] = without_token(path)
        return Entry(slide, path, relative_path, model_id, policy_id, key, row)

    def get(self, slide: str) -> tuple[Result, str] | None:
        """A stored result and its key, or None if there is none or it is damaged."""
        query = "SELECT key, thumbnail, header, arrays FROM results WHERE slide = ? AND key != ''"
        for key, thumbnail, header, arrays in self._database.rows(query, slide):
            with suppress(ValueError, KeyError):
                return _unpack(_Header.model_validate_json(header), arrays, thumbnail), key
        return None

    def provenance(self, slide: str) -> Provenance | None:
        """How the slide was last graded, even if an attempt has failed since."""
        with suppress(ValueError):
            return _Header.model_validate_json(self._header(slide) or "").provenance
        return None

    def thumbnail(self, slide: str) -> bytes:
        """A small JPEG of the slide; empty if there is none."""
        rows = self._database.rows("SELECT thumbnail FROM results WHERE slide = ?", slide)
        return (rows[0][0] if rows else None) or b""

    def locate(self, entry: Entry) -> str:
        """Where the slide is now. If it moved along with the results, it is found there."""
        if entry.relative_path:
            moved = os.path.normpath(self.folder.absolute() / entry.relative_path)
            if moved != entry.path and Path(moved).exists():
                return moved
        return entry.path

    def _header(self, slide: str) -> str | None:
        rows = self._database.rows("SELECT header FROM results WHERE slide = ?", slide)
        return rows[0][0] if rows else None

    def _entry(self, slide: str, path: str, *ids: str, row: dict[str, Any]) -> Entry:
        relative = None
        if not is_url(path):
            with suppress(ValueError):  # another drive
                relative = printable(Path(os.path.relpath(path, self.folder)).as_posix())
        return Entry(slide, path, relative, ids[0], ids[1], ids[2], row)

    def _put(self, entry: Entry, *large: bytes | str | None) -> Entry:
        values = vars(entry) | {"row": json.dumps(entry.row)}
        with self._database.writing() as database:
            # A slide that is graded again keeps its place in the order.
            database.execute(
                f"INSERT OR REPLACE INTO results (rowid, {', '.join(values)}, thumbnail, header, "
                "arrays) VALUES ((SELECT rowid FROM results WHERE slide = ?)" + ", ?" * 10 + ")",
                [entry.slide, *values.values(), *large],
            )
        return entry

    def locked(self) -> AbstractContextManager[Connection]:
        """Hold off other writers, so that a file made from the rows misses none of theirs."""
        return self._database.writing()


def open_results(folder: Path) -> ResultStore:
    """The store in a folder that must already hold results. Raises ConfgradeError."""
    if not (folder / RESULTS_FILE).is_file():
        raise ConfgradeError(
            f"{folder} holds no {RESULTS_FILE}: give a folder that slides were graded into.",
            code="no_results",
        )
    return ResultStore(folder)


def _pack(result: Result) -> bytes:
    tiles = result.maps.tiles
    arrays: dict[str, Any] = {
        "members": result.outputs.members,
        "passes": result.outputs.passes,
        "aleatoric": result.outputs.aleatoric,
        "xy": tiles.xy if tiles else None,
        "size": tiles.size if tiles else None,
        "tissue": tiles.tissue if tiles else None,
        "attention": result.maps.attention,
        "risks": result.maps.risks,
        "novelty": result.maps.novelty,
        "novelty_cut": result.maps.novelty_cut,
        "full_bar": result.maps.full_bar,
        "fragment_of_tile": result.fragment_of_tile,
        "fragment_risks": result.fragment_risks,
        "shape_risks": result.shape_risks,
        "pooled": result.pooled,
    }
    return pack(**arrays)


def _unpack(header: _Header, content: bytes, thumbnail: bytes) -> Result:
    arrays = unpack(content)
    tiles = (
        Tiles(arrays["xy"], float(arrays["size"]), arrays.get("tissue")) if "xy" in arrays else None
    )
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
        ),
        fragment_of_tile=arrays["fragment_of_tile"],
        fragment_risks=arrays["fragment_risks"],
        shape_risks=arrays["shape_risks"],
        thumbnail=thumbnail,
        pooled=arrays.get("pooled"),
    )
