"""The export command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from napari_confgrade.cli.output import run, say
from napari_confgrade.errors import ConfgradeError


def export(
    folder: Annotated[
        Path, Argument(metavar="DIR", help="A folder of results, or of slides that were reviewed.")
    ],
    slides: Annotated[
        list[str] | None,
        Argument(metavar="SLIDE", help="Only these slides get files of their own."),
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where to write. By default, export/ in the results."),
    ] = None,
    reports: Annotated[bool, Option(help="An HTML report for each slide.")] = True,
    geojson: Annotated[bool, Option(help="Each slide's regions and tiles, for QuPath.")] = True,
    tables: Annotated[bool, Option(help="Each slide's regions and tiles, as CSV.")] = True,
) -> None:
    """Export reports, GeoJSON and tables, and the reviewers' decisions as a label table."""
    from napari_confgrade.exports.job import export_all
    from napari_confgrade.results.store import RESULTS_FILE
    from napari_confgrade.review.worklist import results_folder
    from napari_confgrade.wording import counted, listed

    if not folder.is_dir():
        raise ConfgradeError(f"There is no folder {folder}: check the path.")
    places = folder, results_folder([folder])
    results = next((place for place in places if (place / RESULTS_FILE).is_file()), folder)
    out = out or results / "export"
    kinds = {"reports": reports, "geojson": geojson, "tables": tables}
    done = run(export_all(results, out, slides=slides or (), **kinds))
    if done.ungraded:
        say(f"In the summary only, as they were not graded: {listed(done.ungraded)}")
    counts = counted(len(done.slides), "slide"), counted(done.labels, "label")
    print(f"Exported the summary, {' and '.join(counts)}: {out}")
    if done.failed:
        raise Exit(1)
