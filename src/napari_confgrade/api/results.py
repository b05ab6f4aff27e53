"""The public Results class: a folder of graded slides, as a mapping."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from napari_confgrade.api import exporting
from napari_confgrade.api.arguments import Folder, checked
from napari_confgrade.api.inputs import results_in
from napari_confgrade.api.result import Result
from napari_confgrade.confidence.flags import FLAGS
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.lab.worklist import last_model
from napari_confgrade.results.rows import result_columns, with_regions
from napari_confgrade.results.staleness import current_entries
from napari_confgrade.results.store import ResultStore
from napari_confgrade.tables.frames import data_frame
from napari_confgrade.wording import counted, html_card, listed, quoted

if TYPE_CHECKING:
    from pandas import DataFrame


_WITHOUT_GRADES = "slide", "path", "status", "message", "model", "model_id", "fingerprint"


class NoResult(ConfgradeError, KeyError):
    """A slide that has no result in the folder."""


class Results(Mapping[str, Result]):
    """The graded slides of a folder, by name. Those that could not be graded are in `failed`.

    `failed` also has the stale slides, whose file has changed or which an earlier model graded.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._store = ResultStore(self.folder)
        model = last_model(self._store)
        self._entries = current_entries(self._store, model.info.id if model else None)
        self._graded = {name: e for name, e in self._entries.items() if e.is_graded}

    def __getitem__(self, slide: str) -> Result:
        if slide in self._graded and (result := self._store.load(self._graded[slide])):
            return Result.of(result, self.folder)
        if slide in self._entries:
            cause = self.failed.get(slide, "Its result is damaged: grade it again.")
        else:
            cause = f"The slides are {listed(map(quoted, self._entries))}."
        raise NoResult(f"{quoted(str(slide))} has no result. {cause}", code="no_result")

    def __fspath__(self) -> str:
        return str(self.folder)

    def __contains__(self, slide: object) -> bool:
        return slide in self._graded

    def __iter__(self) -> Iterator[str]:
        return iter(self._graded)

    def __len__(self) -> int:
        return len(self._graded)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Results) and self._entries == other._entries

    @property
    def failed(self) -> dict[str, str]:
        """The slides that have no grade, each with the reason."""
        return {n: e.row["message"] for n, e in self._entries.items() if n not in self._graded}

    def to_frame(self) -> "DataFrame":
        """The rows of results.csv, failed slides included. Ids and grades are text."""
        rows = [entry.row for entry in self._entries.values()]
        first = next(filter(None, map(self._store.load, self._graded.values())), None)
        columns = result_columns(first.scale) if first else _WITHOUT_GRADES
        return data_frame(with_regions(rows), columns)

    export = exporting.export

    def _counts(self) -> dict[str, int]:
        rows = [entry.row for entry in self._graded.values()]
        flags = Counter(row["flag"] for row in rows)
        return {flag: flags[flag] for flag in FLAGS} | {
            "of which the model cannot judge": sum(bool(row.get("unfamiliar")) for row in rows),
            "not graded": len(self.failed),
        }

    def __repr__(self) -> str:
        counts = ", ".join(f"{name} {count:,}" for name, count in self._counts().items() if count)
        return f"<Results {self.folder}: {counts}>"

    def _repr_html_(self) -> str:
        title = f"{counted(len(self._entries), 'slide')} in {self.folder}"
        return html_card(title, self._counts() | {"slides": listed(self._entries)})


@checked
def open_results(folder: Folder) -> Results:
    """Open results, without the model or torch. Raises ConfgradeError if there are none.

    Args:
        folder: Where slides were graded into, or a folder of slides that were reviewed.
    """
    return Results(results_in(folder))
