"""The export job."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from napari_confgrade.api.calling import Outcome, python_function
from napari_confgrade.api.settings import JobSettings, Location, Several, about
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.progress import Job, Progress
from napari_confgrade.wording import counted

EXPORT_FOLDER = "export"


class ExportSettings(JobSettings):
    """Export reports, GeoJSON and tables, and the reviewers' decisions as a label table."""

    folder: Annotated[
        Location,
        about(
            "Results", "A folder of results, or of slides that were reviewed.", "DIR", argument=True
        ),
    ]
    slides: Annotated[
        Several | None,
        about("Slides", "Only these slides get files of their own.", "SLIDE", argument=True),
    ] = None
    out: Annotated[
        Location | None,
        about("Export into", "Where to write. By default, export/ in the results.", "DIR"),
    ] = None
    reports: Annotated[bool, about("Reports", "An HTML report for each slide.")] = True
    geojson: Annotated[bool, about("GeoJSON", "Each slide's regions and tiles, for QuPath.")] = True
    tables: Annotated[bool, about("Tables", "Each slide's regions and tiles, as CSV.")] = True
    similar: Annotated[
        bool, about("Similar tiles", "The labelled tiles most like each slide's deciding ones.")
    ] = False


def export_job(settings: ExportSettings) -> Job[Outcome[Path]]:
    """Returns the folder that it wrote."""
    from napari_confgrade.exports.job import export_all

    results = results_in(settings.folder)
    out = settings.out or results / EXPORT_FOLDER
    kinds = settings.model_dump(include={"reports", "geojson", "tables", "similar"})
    done = yield from export_all(results, out, slides=settings.slides or (), **kinds)
    counts = f"{counted(len(done.slides), 'slide')} and {counted(done.labels, 'label')}"
    return Outcome(out, f"Exported the summary, {counts}: {out}", len(done.failed))


class RestoreSettings(JobSettings):
    """Replace a damaged or lost decision log with its backup."""

    folder: Annotated[
        Location, about("Results", "The folder of results.", "DIR", argument=True)
    ] = Field(kw_only=False)


def restore_job(settings: RestoreSettings) -> Job[Outcome[int]]:
    """Returns the number of entries in the restored log."""
    from napari_confgrade.review.decisions import DecisionLog

    yield Progress("Restoring")
    log = DecisionLog(results_at(settings.folder) or settings.folder)
    kept, count = log.restore(), len(log.history())
    said = f" The damaged file is kept as {kept.name}." if kept else ""
    return Outcome(count, f"Restored {counted(count, 'decision')}.{said}")


def results_at(folder: Path) -> Path | None:
    """The folder itself, or where the viewer keeps the results of its slides, if they are there."""
    from napari_confgrade.results.store import RESULTS_FILE
    from napari_confgrade.review.worklist import results_folder

    if not folder.is_dir():
        template = "There is no folder {path}: check the path, and give no file."
        raise ConfgradeError.of("no_folder", template, path=folder)
    places = folder, results_folder([folder])
    return next((place for place in places if (place / RESULTS_FILE).is_file()), None)


def results_in(folder: Path) -> Path:
    if results := results_at(folder):
        return results
    template = "{path} holds no results.sqlite: give the folder that slides were graded into."
    raise ConfgradeError.of("no_results", template, path=folder)


restore = python_function("restore", RestoreSettings, restore_job)
