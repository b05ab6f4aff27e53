"""Grading slides into a folder, and the demo."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_confgrade.api.arguments import (
    Device,
    Folder,
    ModelLike,
    Mpp,
    Paths,
    Share,
    checked,
    conflict,
    temporary,
)
from napari_confgrade.api.inputs import feature_files, folder_of, loaded
from napari_confgrade.api.reporting import aligned
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.files import check_output
from napari_confgrade.progress import Notice, OnProgress, Summary, finish, ignore
from napari_confgrade.slides.names import may_exist
from napari_confgrade.wording import listed

if TYPE_CHECKING:
    from napari_confgrade.api.results import Results


MAX_LISTED = 50


@checked
def grade_all(
    model: ModelLike,
    paths: Paths,
    *,
    out: Folder | None = None,
    features: Folder | None = None,
    outlines: bool = False,
    every_tile: bool = False,
    sensitivity: Share | None = None,
    scheduler: str | None = None,
    mpp: Mpp | None = None,
    override_mpp: bool = False,
    device: Device | None = None,
    exact: bool = False,
    on_progress: OnProgress = ignore,
) -> "Results":
    """Grade slides into a folder with results.csv. Run again, it goes on where it stopped.

    A slide that cannot be graded gets a warning, and a row that says why. Without `out`, the
    results last until Python ends.

    Args:
        model: A model's folder, or a built-in model such as demo.
        paths: Slides, or folders of them.
        out: The folder for the results.
        features: A folder of features from CLAM, TRIDENT or STAMP.
        outlines: Also grade each region that is outlined in a file beside its slide.
        every_tile: Encode every tile in full, even those that screening finds plainly benign.
        sensitivity: Tissue detection, from 0 to 1. Higher finds paler tissue.
        scheduler: The address of a dask scheduler, whose workers grade the slides.
        mpp: µm/px, for slides that state none or a wrong one.
        override_mpp: Use that µm/px even where a file has its own.
        device: cpu, cuda, cuda:1 or mps. By default, the best.
        exact: Run the encoder in plain fp32 PyTorch: slower, for reference.
        on_progress: Called with each step, in place of the progress bar.
    """
    from napari_confgrade.api.results import Results
    from napari_confgrade.cohorts.sources import find_sources
    from napari_confgrade.grading import batch
    from napari_confgrade.lab.trial import Trial
    from napari_confgrade.results.result import Settings
    from napari_confgrade.results.store import ResultStore

    takes_features = folder_of(model).info.encoder.kind == "features"
    check_paths(paths)
    out = out or temporary("results")
    check_output(out)
    if override_mpp and mpp is None:
        raise conflict("--override-mpp needs the pixel size to use: add --mpp.")
    is_one_folder = len(paths) == 1 and Path(paths[0]).is_dir()
    if takes_features and not features and is_one_folder and feature_files(Path(paths[0])):
        features, paths = Path(paths[0]), []  # any pictures there are the other tool's thumbnails
    sources, passed_over = find_sources(paths, features)
    if passed_over:
        files = listed(passed_over, most=MAX_LISTED)
        on_progress(Notice(f"Passed over, as no slides: {files}", code="passed_over"))

    grader = loaded(model, device, exact)
    given = Settings(
        mpp=mpp,
        override_mpp=override_mpp,
        sensitivity=sensitivity,
        outlines=outlines,
        every_tile=every_tile,
    )
    job = batch.grade_all(
        ResultStore(out), grader, dict.fromkeys(sources, given), scheduler=scheduler
    )
    rows = [entry.row for entry in finish(job, on_progress)]
    trial = Trial.of(rows)
    if trial.is_another_lab and not grader.info.blank:
        on_progress(Notice(trial.describe(), code="another_lab"))
    graded = sum(row["status"] == "ok" for row in rows)
    summary = f"Graded {graded:,} of {len(rows):,}: {out / batch.RESULTS_TABLE}"
    if len(rows) <= MAX_LISTED:
        header = ["slide", "grade", "runner-up", "confidence", "flag"]
        summary = f"{aligned([header, *map(_line, rows)])}\n{summary}"
    on_progress(Summary(summary, failed=len(rows) - graded))
    return Results(out)


def grade_demo(out: Path, on_progress: OnProgress) -> None:
    """Generate and grade the demo's slides in `out`, and generate a second lab's for adapting."""
    from napari_confgrade.demo.cases import draw_cases
    from napari_confgrade.demo.lab import LAB_FOLDER, draw_lab

    slides = finish(draw_cases(out / "slides"), on_progress)
    grade_all("demo", slides, out=out, on_progress=on_progress)
    finish(draw_lab(out / LAB_FOLDER), on_progress)
    hint = (
        f"A second, darker-stained lab is in {out / LAB_FOLDER}: open first/ in My lab to adapt "
        "it, then new/ to certify it for 25% errors. first.csv and new.csv have the true grades."
    )
    on_progress(Summary(hint))


def check_paths(paths: Sequence[str]) -> None:
    """Raise ConfgradeError if none of the paths exists."""
    if not any(map(may_exist, paths)):
        said = f"There is no slide or folder at {listed(paths[:1]) or 'no path'}: check the path."
        raise ConfgradeError(said, code="no_path")


def _line(row: dict[str, Any]) -> list[str]:
    if row["status"] != "ok":
        return [row["slide"], f"not graded ({row['status']})", "", "", ""]
    if row["unfamiliar"]:
        return [row["slide"], f"cannot judge (guess: {row['grade']})", "", "", row["flag"]]
    return [row["slide"], row["grade"], row["runner_up"], f"{row['confidence']:.2f}", row["flag"]]
