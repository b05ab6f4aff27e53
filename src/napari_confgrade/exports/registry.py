"""Every kind of file that one slide's result can become."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.exports import geojson, parts, report
from napari_confgrade.lab.signout import UNREAD, SignOut
from napari_confgrade.results.result import Result
from napari_confgrade.wording import listed


@dataclass(frozen=True)
class Export:
    """A kind of file for one slide: the `ending` of its name, and the function that writes it.

    With a `group`, a folder's export writes it for every slide. With a `caption`, it has a button
    in the Grade dock.
    """

    ending: str
    write: Callable[[Path, Result, SignOut], None]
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
        tip="Your diagnosis, findings, measurements and snapshots, then the model's answer.",
        needs_tiles=False,
    ),
    Export(
        ".geojson",
        geojson.write,
        caption="For QuPath…",
        tip="GeoJSON, for File > Import objects in QuPath.",
    ),
    Export(".csv", parts.write_tiles, caption="Table of tiles…", tip="A CSV row for each tile."),
    Export(".regions.geojson", partial(geojson.write, tiles=False), group="geojson"),
    Export(".tiles.geojson", partial(geojson.write, regions=False), group="geojson"),
    Export(".regions.csv", parts.write_regions, group="tables"),
    Export(".tiles.csv", parts.write_tiles, group="tables"),
)


def export_file(path: Path, result: Result, signout: SignOut = UNREAD) -> None:
    """Write a result in the format that the path's ending names. The longest match wins.

    Raises ConfgradeError if none fits, or if it cannot write.
    """
    fitting = [export for export in EXPORTS if path.name.lower().endswith(export.ending)]
    if not fitting:
        *others, last = dict.fromkeys(Path(f"a{export.ending}").suffix for export in EXPORTS)
        raise ConfgradeError(
            f"Cannot export {path.name}: end it in {listed(others)} or {last}.",
            code="unknown_export",
        )
    max(fitting, key=lambda export: len(export.ending)).write(path, result, signout)
