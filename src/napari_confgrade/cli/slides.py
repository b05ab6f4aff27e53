"""The commands about slides: info and grade."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from napari_confgrade.cli import options
from napari_confgrade.cli.output import print_facts, print_rows, run, say
from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.slides.names import may_exist
from napari_confgrade.wording import listed

if TYPE_CHECKING:
    from napari_confgrade.results.store import Entry

MAX_LISTED = 50


def info(
    path: Annotated[str, Argument(metavar="SLIDE|MODEL")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    mpp: options.Mpp = None,
    override_mpp: options.OverrideMpp = False,
) -> None:
    """Describe a slide or a model."""
    from napari_confgrade.models.card import model_facts
    from napari_confgrade.models.folder import is_model, open_model

    if not is_model(path):
        _describe_slide(path, as_json, options.settings_of(mpp, override_mpp).mpp, override_mpp)
        return
    model = open_model(path)
    model.arrays("head")  # so that damage shows now
    if as_json:
        print(model.info.model_dump_json(indent=2))
    else:
        about = {"About": model.info.about} if model.info.about else {}
        print_facts({"Model": model.info.name} | about | model_facts(model.info))


def _describe_slide(path: str, as_json: bool, mpp: float | None, override: bool) -> None:
    from napari_confgrade.slides.opening import open_slide
    from napari_confgrade.slides.slide import choose_pixel_size
    from napari_confgrade.slides.tiling import Tiling, check_gradable, lay_tiles
    from napari_confgrade.slides.tissue import find_tissue

    tiling = Tiling()
    with open_slide(path) as slide:
        facts = {
            "slide": slide.name,
            "format": slide.format,
            "width": slide.width,
            "height": slide.height,
            "origin": slide.origin,
            "downsamples": [round(level.downsample, 4) for level in slide.levels],
            "stated_mpp": slide.stated_mpp,
            "mpp": slide.mpp,
            "icc_profile": slide.has_icc,
            "fingerprint": slide.fingerprint,
        }
        try:
            facts["mpp"] = mpp = choose_pixel_size(slide, mpp, override=override).mpp
            check_gradable(slide, tiling, mpp)
            tissue = find_tissue(slide, mpp)
            facts["tissue_mm2"] = round(tissue.area_mm2, 3)
            facts["excluded_mm2"] = round(tissue.excluded_mm2, 3)
            facts |= {"tiles": len(lay_tiles(slide, tissue, tiling, mpp)), "status": "ok"}
        except SlideError as error:
            facts |= {"status": error.status, "message": str(error)}
    if as_json:
        print(json.dumps(facts, indent=2))
    else:
        print_facts({name: "none" if value is None else value for name, value in facts.items()})


def grade(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Slides, or folders of them.")],
    model: options.Model,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the results.")],
    mpp: options.Mpp = None,
    override_mpp: options.OverrideMpp = False,
    sensitivity: options.Sensitivity = None,
    device: options.Device = None,
    exact: options.Exact = False,
    features: options.Features = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Grade slides into DIR/results.csv. Run again, it goes on where it stopped."""
    from napari_confgrade.cohorts.sources import find_sources
    from napari_confgrade.encoders.foreign import find_features
    from napari_confgrade.models.folder import open_model

    settings, folder = options.settings_of(mpp, override_mpp, sensitivity), open_model(model)
    if not any(map(may_exist, paths)):
        raise ConfgradeError(f"There is no slide or folder at {paths[0]}: check the path.")
    if override_mpp and mpp is None:
        raise ConfgradeError("--override-mpp needs the pixel size to use: add --mpp.")
    takes_features = folder.info.encoder.kind == "features"
    if takes_features and not features and len(paths) == 1 and Path(paths[0]).is_dir():
        with suppress(ConfgradeError):  # with slides alone, the model says what it takes
            if find_features(paths[0]):  # any pictures there are the other tool's thumbnails
                features, paths = Path(paths[0]), []
    sources, passed_over = find_sources(paths, features)
    if passed_over:
        say(f"Passed over, as no slides: {listed(passed_over, most=MAX_LISTED)}")

    from napari_confgrade.grading.batch import grade_all
    from napari_confgrade.grading.grader import Model
    from napari_confgrade.results.store import ResultStore

    loaded = Model(folder, device=device, exact=exact)
    given = dict.fromkeys(sources, settings)
    entries = run(grade_all(ResultStore(out), loaded, given, scheduler=scheduler))
    print_grades(entries, out)
    if any(entry.row["status"] != "ok" for entry in entries):
        raise Exit(1)


def print_grades(entries: Sequence["Entry"], out: Path) -> None:
    from napari_confgrade.grading.batch import RESULTS_TABLE

    def line(row: dict) -> list[str]:
        if row["status"] != "ok":
            return [row["slide"], f"not graded ({row['status']})", "", "", ""]
        if row.get("unfamiliar"):
            return [row["slide"], f"cannot judge (guess: {row['grade']})", "", "", row["flag"]]
        confidence = f"{row['confidence']:.2f}"
        return [row["slide"], row["grade"], row["runner_up"], confidence, row["flag"]]

    rows = [entry.row for entry in entries]
    if len(rows) <= MAX_LISTED:
        print_rows([["slide", "grade", "runner-up", "confidence", "flag"], *map(line, rows)])
    if unfamiliar := sum(bool(row.get("unfamiliar")) for row in rows):
        print(
            f"This model cannot judge {unfamiliar:,} of these slides: they are unfamiliar, "
            "and their grades are only guesses."
        )
    graded = sum(row["status"] == "ok" for row in rows)
    print(f"Graded {graded:,} of {len(rows):,}: {out / RESULTS_TABLE}")
