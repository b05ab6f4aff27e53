"""From a path or URL to a Slide: which reader takes it, and what to say when none does."""

from pathlib import Path

from napari_confgrade.errors import SlideError
from napari_confgrade.slides.parts import slide_files
from napari_confgrade.slides.slide import Slide, cause_of

_SLIDE_ONLY = (".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".czi", ".dcm", ".dicom", ".vms", ".vmu")
_SLIDE_ONLY_RARE = (".svslide", ".avs", ".qptiff")
SUFFIXES = (
    *_SLIDE_ONLY,
    *_SLIDE_ONLY_RARE,
    ".ome.tiff",
    ".ome.tif",
    ".ome.zarr",
    ".zarr",
    ".tif",
    ".tiff",
    ".png",
    ".jpg",
    ".jpeg",
)
SUFFIXES = tuple(sorted(SUFFIXES, key=len, reverse=True))


def slide_name(source: str | Path) -> str:
    """The file's or folder's name, without an extension that slides are known to have."""
    name = Path(source).name
    suffix = next((suffix for suffix in SUFFIXES if name.lower().endswith(suffix)), "")
    return name[: len(name) - len(suffix)] or name


def looks_like_slide(source: str | Path) -> bool:
    return str(source).lower().endswith(SUFFIXES)


def open_slide(source: str | Path) -> Slide:
    from napari_confgrade.slides.readers.scanner import ScannerReader

    path = Path(source)
    if not path.exists():
        raise SlideError(f"There is no slide at {source}: check the path.", "missing")
    try:
        reader = ScannerReader(slide_files(path)[0])
    except Exception as error:
        raise SlideError(f"{path.name} cannot be opened ({cause_of(error)}).") from error
    return Slide(reader, source=str(source), name=slide_name(source))
