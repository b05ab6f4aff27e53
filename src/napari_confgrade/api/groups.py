"""The settings that several jobs share, singly and in groups to inherit from."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import field_validator

from napari_confgrade.api.settings import (
    JobSettings,
    Location,
    ModelLike,
    Names,
    ScaleLike,
    Several,
    TableLike,
    about,
    conflict,
)
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.messages import Message
from napari_confgrade.records import changed
from napari_confgrade.slides.pixel_size import MAX_MPP, MIN_MPP, check_mpp

if TYPE_CHECKING:
    from napari_confgrade.cohorts.columns import Columns
    from napari_confgrade.cohorts.labelled import CohortFiles
    from napari_confgrade.results.result import Settings
    from napari_confgrade.slides.tiling import Tiling
    from napari_confgrade.tables.sheets import Frame

LABELS = about(
    "Labels",
    "A table or workbook of grades, by slide or by patient; or a folder per grade.",
    "LABELS",
    argument=True,
)
MODEL = about("Model", "A model's folder, or a built-in model such as demo.", "M")
_UNUSUAL = "Its heading, where that is unusual."

Labels = Annotated[TableLike, LABELS]
ChosenModel = Annotated[ModelLike, MODEL]
NewModel = Annotated[
    Location | None, about("New model", "The new model's folder.", "MODEL", required=True)
]
Paths = Annotated[
    Several, about("Slides", "Slides, or folders of them.", "PATH...", argument=True, min_length=1)
]
Features = Annotated[
    Location | None, about("Features", "Feature files from CLAM, TRIDENT or STAMP.", "DIR")
]
ChosenScale = Annotated[
    ScaleLike | None,
    about(
        "Scale", "Grades as a,b,c, mildest first; dysplasia, polyp or isup; or a JSON file.", "S"
    ),
]
Raters = Annotated[Names, about("Raters", "Columns with single raters' grades.", "COLUMN,...")]
Sensitivity = Annotated[
    float | None, about("Sensitivity", "0 to 1; higher finds paler tissue.", "S", ge=0, le=1)
]
Scheduler = Annotated[
    str | None, about("Cluster", "A dask scheduler, whose workers read the slides.", "ADDRESS")
]
SlideColumn = Annotated[str | None, about("Slide column", _UNUSUAL, "COLUMN")]
GradeColumn = Annotated[str | None, about("Grade column", _UNUSUAL, "COLUMN")]
PatientColumn = Annotated[str | None, about("Patient column", _UNUSUAL, "COLUMN")]
Sheet = Annotated[
    str | None,
    about("Sheet", "The workbook's sheet. By default, the one that fits best.", "NAME"),
]
SlideTable = Annotated[
    TableLike | None,
    about("Slide table", "Each patient's slides, where the labels are by patient.", "TABLE"),
]
Seed = Annotated[int, about("Seed", "Decides every random draw.", "N", ge=0, le=2**32 - 1)]
ABOUT = about("About", "Opens the model's card.", "TEXT")


class PixelOptions(JobSettings):
    mpp: Annotated[
        float | None,
        about(
            "Pixel size",
            "µm/px, for slides that state none or a wrong one.",
            "X",
            ge=MIN_MPP,
            le=MAX_MPP,
        ),
    ] = None
    override_mpp: Annotated[
        bool, about("Override the file's", "Use the given µm/px even where a file has its own.")
    ] = False

    @field_validator("mpp", mode="before")
    @classmethod
    def _say_what_is_usual(cls, mpp: Any) -> Any:
        try:
            return check_mpp(mpp) if isinstance(mpp, int | float) else mpp
        except ConfgradeError as error:
            message = Message("bad_setting", "{cause} Correct {mpp}.", cause=error.message)
            raise ConfgradeError(message) from None

    def check_override(self) -> None:
        """For jobs with no table, which could bring pixel sizes of its own."""
        if self.override_mpp and self.mpp is None:
            raise conflict("{override_mpp} needs the pixel size to use: add {mpp}.")

    def for_slides(self, sensitivity: float | None = None) -> "Settings":
        from napari_confgrade.results.result import Settings

        return Settings(mpp=self.mpp, override_mpp=self.override_mpp, sensitivity=sensitivity)


class DeviceOptions(JobSettings):
    device: Annotated[
        str | None, about("Device", "cpu, cuda, cuda:1 or mps. By default, the best.", "D")
    ] = None
    exact: Annotated[bool, about("Exact", "Plain fp32 PyTorch: slower, for reference.")] = False

    @field_validator("device", mode="before")
    @classmethod
    def _name_a_torch_device(cls, device: Any) -> Any:
        return str(device) if type(device).__module__ == "torch" else device


class TileOptions(JobSettings):
    tile_px: Annotated[
        int | None, about("Tile side", "A tile's side in pixels; 224.", "N", ge=16, le=2048)
    ] = None
    tile_mpp: Annotated[
        float | None,
        about(
            "Tile pixel size",
            "A tile's µm/px; the encoder's own, or 1.",
            "X",
            ge=MIN_MPP,
            le=MAX_MPP,
        ),
    ] = None
    sensitivity: Sensitivity = None
    icc: Annotated[bool, about("Colour profiles", "Apply the slides' colour profiles.")] = False

    def tiling(self, encoder: str | None, min_tissue: float | None = None) -> "Tiling":
        from napari_confgrade.encoders.registry import own_mpp
        from napari_confgrade.slides.tiling import Tiling

        mask = {"sensitivity": self.sensitivity, "min_tissue": min_tissue}
        mpp = self.tile_mpp or own_mpp(encoder or "")
        return changed(Tiling(), size_px=self.tile_px, mpp=mpp, icc=self.icc, **mask)


class CohortOptions(PixelOptions):
    """Where a label table's slides are, and how its columns are headed."""

    slides: Annotated[
        Location | None, about("Slides", "The slides. By default, the table's folder.", "DIR")
    ] = None
    features: Features = None
    slide_table: SlideTable = None
    sheet: Sheet = None
    slide_column: SlideColumn = None
    grade_column: GradeColumn = None
    patient_column: PatientColumn = None
    site_column: Annotated[
        str | None, about("Site column", "Each slide's hospital or scanner.", "COLUMN")
    ] = None
    mpp_column: Annotated[str | None, about("Pixel size column", _UNUSUAL, "COLUMN")] = None

    def columns(self, raters: tuple[str, ...] = ()) -> "Columns":
        from napari_confgrade.cohorts.columns import Columns

        headings = self.slide_column, self.grade_column, self.patient_column, self.mpp_column
        slides = None if self.slide_table is None else as_table(self.slide_table, "slide table")
        return Columns(*headings, raters, self.site_column, self.sheet, slides)

    def cohort(
        self, labels: TableLike, raters: tuple[str, ...] = (), corrections: TableLike = None
    ) -> "CohortFiles":
        from napari_confgrade.cohorts.labelled import CohortFiles

        return CohortFiles(
            as_table(labels, "labels"),
            self.slides,
            self.features,
            self.columns(raters),
            self.for_slides(),
            None if corrections is None else as_table(corrections, "corrections"),
        )


def as_table(table: TableLike, name: str) -> "Path | Frame":
    """What the table readers take."""
    from napari_confgrade.tables.frames import frame_of

    return table if isinstance(table, Path) else frame_of(table, f"{name} (DataFrame)")


ReadBlind = Annotated[
    bool, about("Read blind", "State that the labels are of readers who saw no model's grade.")
]
StatedBy = Annotated[str | None, about("Stated by", "Who states it; the login name.", "NAME")]


def stated_by(blind: bool, reviewer: str | None) -> str:
    """Who vouches for a table that is to certify. Raises ConfgradeError if nobody does."""
    from napari_confgrade.review.decisions import login_name

    if not blind:
        raise conflict(
            "A table certifies only if its readers saw no model's grade first, and nothing in it "
            "can show that. If so, state it with {blind}: the certificate records that you did."
        )
    return reviewer or login_name() or "the user"
