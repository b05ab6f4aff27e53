"""The grade job, and the demo, which grades slides that it draws."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from napari_confgrade.api import groups
from napari_confgrade.api.calling import Outcome, aligned, python_function, temporary
from napari_confgrade.api.loading import folder_of, loaded
from napari_confgrade.api.settings import Location, about
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.files import check_output
from napari_confgrade.progress import Job, Notice
from napari_confgrade.slides.names import may_exist
from napari_confgrade.wording import listed

if TYPE_CHECKING:
    from napari_confgrade.api.results import Results
    from napari_confgrade.results.store import Entry

MAX_LISTED = 50


class GradeSettings(groups.PixelOptions, groups.DeviceOptions):
    """Grade slides into a folder with results.csv. Run again, it goes on where it stopped."""

    model: groups.ChosenModel = Field(kw_only=False)
    paths: groups.Paths = Field(kw_only=False)
    out: Annotated[
        Location | None, about("Results", "The folder for the results.", "DIR", required=True)
    ] = None
    features: groups.Features = None
    sensitivity: groups.Sensitivity = None
    scheduler: groups.Scheduler = None


def grade_job(settings: GradeSettings) -> Job[Outcome["Results"]]:
    """Returns the folder's Results. A slide that cannot be graded gets a warning and a row.

    Without `out`, the results last until Python ends.
    """
    from napari_confgrade.adaptation.trial import Trial
    from napari_confgrade.cohorts.sources import find_sources
    from napari_confgrade.encoders.foreign import find_features
    from napari_confgrade.grading import batch
    from napari_confgrade.results.store import ResultStore

    paths, features = settings.paths, settings.features
    takes_features = folder_of(settings.model).info.encoder.kind == "features"
    check_paths(paths)
    if settings.out:
        check_output(settings.out)
    settings.check_override()
    if takes_features and not features and len(paths) == 1 and Path(paths[0]).is_dir():
        with suppress(ConfgradeError):  # with slides alone, the model says what it takes
            if find_features(paths[0]):  # any pictures there are the other tool's thumbnails
                features, paths = Path(paths[0]), []
    sources, passed_over = find_sources(paths, features)
    if passed_over:
        files = listed(passed_over, most=MAX_LISTED)
        yield Notice.of("passed_over", "Passed over, as no slides: {files}", files=files)
    model, out = loaded(settings.model, settings), settings.out or temporary("results")
    given = dict.fromkeys(sources, settings.for_slides(settings.sensitivity))
    entries = yield from batch.grade_all(
        ResultStore(out), model, given, scheduler=settings.scheduler
    )
    trial = Trial.of(entry.row for entry in entries)
    if trial.is_another_lab and not model.info.blank:
        yield Notice.of("another_lab", "{said}", said=trial.describe())
    return _outcome(entries, out)


def demo_job(out: Path) -> Job[Outcome["Results"]]:
    """Draw the synthetic slides into `out`, and grade them with the model demo.

    A second lab's slides are drawn too, and left for the user to grade.
    """
    from napari_confgrade.demo.job import run_demo
    from napari_confgrade.demo.lab import LAB_FOLDER, draw_lab

    outcome = _outcome((yield from run_demo(out)), out)
    yield from draw_lab(lab := out / LAB_FOLDER)
    hint = (
        f"A second, darker-stained lab is in {lab}: open first/ in My lab to adapt the model, "
        "then new/ to certify it for 25% errors. first.csv and new.csv have the true grades."
    )
    return replace(outcome, summary=f"{outcome.summary}\n{hint}")


def check_paths(paths: Sequence[str]) -> None:
    """Raise ConfgradeError if none of them is there."""
    if not any(map(may_exist, paths)):
        template = "There is no slide or folder at {path}: check the path."
        raise ConfgradeError.of("no_path", template, path=paths[0])


def _outcome(entries: Sequence["Entry"], out: Path) -> Outcome["Results"]:
    from napari_confgrade.api.results import Results
    from napari_confgrade.grading.batch import RESULTS_TABLE

    rows = [entry.row for entry in entries]
    graded = sum(row["status"] == "ok" for row in rows)
    summary = f"Graded {graded:,} of {len(rows):,}: {out / RESULTS_TABLE}"
    if len(rows) <= MAX_LISTED:
        header = ["slide", "grade", "runner-up", "confidence", "flag"]
        summary = f"{aligned([header, *map(_line, rows)])}\n{summary}"
    return Outcome(Results(out), summary, len(rows) - graded)


def _line(row: dict[str, Any]) -> list[str]:
    if row["status"] != "ok":
        return [row["slide"], f"not graded ({row['status']})", "", "", ""]
    if row["unfamiliar"]:
        return [row["slide"], f"cannot judge (guess: {row['grade']})", "", "", row["flag"]]
    return [row["slide"], row["grade"], row["runner_up"], f"{row['confidence']:.2f}", row["flag"]]


grade_all = python_function("grade_all", GradeSettings, grade_job)
