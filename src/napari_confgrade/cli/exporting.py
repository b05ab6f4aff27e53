"""The export command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from napari_confgrade.cli.output import run, say


def export(
    results: Annotated[Path, Argument(metavar="DIR", help="A folder of results.")],
    slides: Annotated[
        list[str] | None, Argument(metavar="[SLIDE...]", help="Only these slides' own files.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where to write. By default, DIR/export.")
    ] = None,
    reports: Annotated[bool, Option(help="An HTML report for each slide.")] = True,
    geojson: Annotated[bool, Option(help="Each slide's regions and tiles, for QuPath.")] = True,
    tables: Annotated[bool, Option(help="Each slide's regions and tiles, as CSV.")] = True,
) -> None:
    """Export reports, GeoJSON and tables, and the reviewers' decisions as a label table."""
    from napari_confgrade.cohorts.tables import listed
    from napari_confgrade.confidence.policy import counted
    from napari_confgrade.review.exports import export_all

    out = out or results / "export"
    kinds = {"reports": reports, "geojson": geojson, "tables": tables}
    done = run(export_all(results, out, slides=slides or (), **kinds))
    if done.ungraded:
        say(f"In the summary only, as they were not graded: {listed(done.ungraded)}")
    print(
        f"Exported {counted(len(done.slides), 'slide')} and {counted(done.labels, 'label')}: {out}"
    )
    if done.failed:
        raise Exit(1)
