"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from napari_confgrade.results.result import Settings

MODEL_HELP = "A model's folder, or a built-in model such as demo."

Model = Annotated[str, Option(metavar="M", help=MODEL_HELP)]
Mpp = Annotated[
    float | None, Option(metavar="X", help="µm/px, for slides that state none or a wrong one.")
]
OverrideMpp = Annotated[
    bool, Option("--override-mpp", help="Use the given µm/px even where a file has its own.")
]
Sensitivity = Annotated[
    float | None, Option(metavar="S", help="0 to 1; higher finds paler tissue.")
]
Device = Annotated[
    str | None, Option(metavar="D", help="cpu, cuda, cuda:1 or mps. By default, the best.")
]
Exact = Annotated[bool, Option("--exact", help="Plain fp32 PyTorch: slower, for reference.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="A dask scheduler, whose workers read the slides.")
]
Slides = Annotated[
    Path | None, Option(metavar="DIR", help="The slides. By default, the table's folder.")
]
Features = Annotated[
    Path | None, Option(metavar="DIR", help="Feature files from CLAM, TRIDENT or STAMP.")
]
ScaleName = Annotated[
    str | None,
    Option(
        "--scale",
        metavar="S",
        help="Grades as a,b,c, mildest first; dysplasia, polyp or isup; or a JSON file.",
    ),
]
Column = Annotated[str | None, Option(metavar="COLUMN", help="Where the header is unusual.")]
Raters = Annotated[str, Option(metavar="COLUMN,...", help="Columns with single raters' grades.")]


def split_names(names: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, names.split(","))))


def settings_of(mpp: float | None, override: bool, sensitivity: float | None = None) -> "Settings":
    from napari_confgrade.records import changed
    from napari_confgrade.results.result import Settings
    from napari_confgrade.slides.pixel_size import check_mpp

    mpp = None if mpp is None else check_mpp(mpp)
    return changed(Settings(), mpp=mpp, override_mpp=override, sensitivity=sensitivity)
