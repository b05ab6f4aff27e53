"""Every kind of file that one slide's result can become."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.exports import geojson, parts, report
from napari_confgrade.lab.decisions import Decision
from napari_confgrade.results.result import Result
from napari_confgrade.wording import listed


class Writer(Protocol):
    def __call__(self, path: Path, result: Result, decision: Decision | None, /) -> None:
        """Write the whole file or nothing. `decision` is the reader's, if any."""


@dataclass(frozen=True)
class Export:
    """With a `group`, it is among each slide's files in a folder's export.

    With a `caption`, it has a button in the Grade dock.
    """

    ending: str
    write: Writer
    group: str = ""
    caption: str = ""
    tip: str = ""
    needs_tiles: bool = True


EXPORTS = (
    Export(
        ".html",
        report.write_report,
        group="reports",
        caption="Report…",
        tip="One printable page, with the maps, the tiles and the decision.",
        needs_tiles=False,
    ),
    Export(
        ".geojson",
        geojson.write_regions_and_tiles,
        caption="Regions and tiles for QuPath…",
        tip="GeoJSON, for File > Import objects in QuPath.",
    ),
    Export(".csv", parts.write_tiles, caption="Table of tiles…", tip="A CSV row for each tile."),
    Export(".regions.geojson", geojson.write_regions, group="geojson"),
    Export(".tiles.geojson", geojson.write_tiles, group="geojson"),
    Export(".regions.csv", parts.write_regions, group="tables"),
    Export(".tiles.csv", parts.write_tiles, group="tables"),
)


def export_file(path: Path, result: Result, decision: Decision | None = None) -> None:
    """Write a result as the export with the longest ending that fits the path.

    Raises ConfgradeError if none fits, or if it cannot write.
    """
    fitting = [export for export in EXPORTS if path.name.lower().endswith(export.ending)]
    if not fitting:
        *others, last = dict.fromkeys(Path(f"a{export.ending}").suffix for export in EXPORTS)
        raise ConfgradeError(
            f"Cannot export {path.name}: end it in {listed(others)} or {last}.",
            code="unknown_export",
        )
    max(fitting, key=lambda export: len(export.ending)).write(path, result, decision)
