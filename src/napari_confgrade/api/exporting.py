"""The export job."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from napari_confgrade.api.calling import Outcome
from napari_confgrade.api.settings import JobSettings, Location, Several, about
from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.progress import Job, Notice, Progress
from napari_confgrade.wording import counted, listed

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
    kinds = settings.model_dump(include={"reports", "geojson", "tables"})
    done = yield from export_all(results, out, slides=settings.slides or (), **kinds)
    if settings.similar:
        yield from _export_similar(results, out, done.slides)
    if done.ungraded:
        template = "In the summary only, as they were not graded: {names}"
        yield Notice.of("not_graded", template, names=listed(done.ungraded))
    counts = f"{counted(len(done.slides), 'slide')} and {counted(done.labels, 'label')}"
    return Outcome(out, f"Exported the summary, {counts}: {out}", len(done.failed))


def _export_similar(results: Path, out: Path, slides: tuple[str, ...]) -> Job[None]:
    from napari_confgrade.grading import likeness
    from napari_confgrade.grading.grader import Grader
    from napari_confgrade.results.store import ResultStore
    from napari_confgrade.review.worklist import last_model
    from napari_confgrade.tables.writing import write_table

    store, rows = ResultStore(results), []
    if not (folder := last_model(store)) or not folder.examples_path.is_file():
        template = (
            "No labelled tiles lie beside the model: only one trained or adapted here has them."
        )
        yield Notice.of("no_examples", template)
        return
    model, entries = Grader(folder), store.entries()
    for done, name in enumerate(slides):
        yield Progress("Finding similar tiles", done, len(slides), name)
        with suppress(SlideError):  # the export has said which files are out of reach
            if stored := store.get(name):
                result = stored[0].moved_to(store.locate(entries[name]))
                rows += [{"slide": name} | row for row in likeness.similar_rows(model, result)]
    write_table(out / "similar-tiles.csv", rows, ["slide", *likeness.COLUMNS])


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
