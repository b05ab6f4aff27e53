"""Opening a path or URL as a Slide: choosing the reader, and explaining a failure."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from napari_confgrade.errors import SlideError, cause_of
from napari_confgrade.slides.damage import damaged, file_cut_short
from napari_confgrade.slides.names import (
    DICOM_SUFFIXES,
    SCANNER_SUFFIXES,
    TIFF_SUFFIXES,
    is_url,
    slide_name,
    unsigned,
)
from napari_confgrade.slides.parts import ZARR_MARKERS, dicom_homes, head, is_dicom, is_zarr
from napari_confgrade.slides.readers.base import Reader, TooLarge, Unreadable, check_size
from napari_confgrade.slides.readers.picture import PictureReader, is_picture
from napari_confgrade.slides.readers.scanner import ScannerReader, vendor_of
from napari_confgrade.slides.readers.scenes import join_scans
from napari_confgrade.slides.readers.tiff import TiffReader, is_tiff, open_svs, open_tiff
from napari_confgrade.slides.slide import Slide

_CONVERT = "convert it to OME-TIFF with QuPath or bfconvert"
_DICOM_REMEDY = f"copy every file of the series into one folder, or {_CONVERT}"
_SLIDE_SOP_CLASS = b"1.2.840.10008.5.1.4.1.1.77.1.6"


def open_slide(source: str | Path) -> Slide:
    """Open a file, an OME-Zarr folder or URL, or a DICOM series, reading only its headers.

    Raises SlideError with the status "missing", "unreadable" or "too_large".
    """
    if is_url(source):
        url, name = unsigned(str(source)), slide_name(source)
        remedy = "check the address, its signature and the connection, or download the slide"
        return Slide(_first_reader([_zarr], url, name, remedy), source=url, name=name)
    path = Path(source)
    try:
        path.stat()
        reader, home = _open_path(path)
    except (FileNotFoundError, NotADirectoryError, ValueError) as error:
        raise SlideError(f"There is no slide at {source}: check the path.", "missing") from error
    except OSError as error:
        raise SlideError(
            f"{source} cannot be opened ({cause_of(error)}): check the path and your permissions."
        ) from error
    return Slide(reader, source=str(source), name=slide_name(home))


def _open_path(path: Path) -> tuple[Reader, Path]:
    """Open a local file or folder. Returns its reader and the path that names the slide."""
    if is_zarr(path) or (path.suffix.lower() == ".zarr" and path.is_dir()):
        remedy = "copy the whole folder again, or convert the slide with bioformats2raw"
        return _first_reader([_zarr], path, path.name, remedy), path
    if path.is_dir():
        homes = dicom_homes(path)
        if {*homes.values()} != {path}:
            raise SlideError(f"{path} is a folder, not one slide: choose a slide in it.")
        return _first_reader([_dicom], next(iter(homes)), path.name, _DICOM_REMEDY), path
    if is_dicom(path):
        home = dicom_homes(path.parent).get(path, path)
        return _first_reader([_dicom], path, path.name, _DICOM_REMEDY), home
    if path.is_file():
        path.open("rb").close()  # so that a lack of permission is reported as such
    return _first_reader(_readers(path), path, path.name, f"copy it again, or {_CONVERT}"), path


def _readers(path: Path) -> list[Callable[[Path], Reader]]:
    """The readers to try on a file, in order. Raises SlideError for an incomplete MIRAX or CZI."""
    if path.suffix.lower() == ".mrxs":  # on its own it is only a JPEG preview
        folder = path.with_suffix("")
        for part in folder, folder / "Slidedat.ini":
            if not part.exists():
                raise SlideError(
                    f"{path.name} lacks {part.relative_to(path.parent)}: a MIRAX slide needs the "
                    "whole folder of the same name beside it."
                )
        return [ScannerReader]
    if is_picture(path):
        return [PictureReader]
    if path.suffix.lower() == ".czi" and file_cut_short(path):
        raise damaged(path.name, "the file is cut short")
    vendor = vendor_of(path)
    if not is_tiff(path):
        return [ScannerReader] if vendor else []
    if vendor in ("aperio", "generic-tiff"):
        return [open_svs if vendor == "aperio" else open_tiff, ScannerReader]
    return [ScannerReader, open_tiff] if vendor else [open_tiff]


def _first_reader(
    readers: list[Callable[[Any], Reader]], source: Any, title: str, remedy: str
) -> Reader:
    """Try each reader until one opens `source`. Else raise SlideError with the first cause."""
    causes = []
    for make in readers:
        try:
            reader = join_scans([make(source)])  # which also makes oblong pixels square
            check_size(reader.levels)
            return reader
        except TooLarge as error:
            raise SlideError(
                f"{title} {error}: if it is not damaged, crop it or save it as a tiled pyramid.",
                "too_large",
            ) from error
        except Exception as error:  # each library has error types of its own
            causes.append(cause_of(error, hiding=f"Reading {Path(source).absolute()}: "))
            if isinstance(error, Unreadable):
                break
    if not readers:
        causes.append("it is no known kind of slide" if head(source, 1) else "it is empty")
    raise SlideError(f"{title} cannot be opened ({causes[0]}) and may be damaged: {remedy}.")


# zarr and pydicom take a while to import, and most slides need neither.
def _zarr(source: str | Path) -> Reader:
    from napari_confgrade.slides.readers.ome_zarr import open_zarr

    return open_zarr(source)


def _dicom(path: Path) -> Reader:
    from napari_confgrade.slides.readers.dicom import open_dicom

    return open_dicom(path)


def looks_like_slide(source: str | Path) -> bool:
    """Whether this plugin, and not another, should open a file dropped on napari. Never raises.

    Formats that hold only slides are claimed even when damaged, so that the user learns why.
    """
    if is_url(source):
        return ".zarr" in str(source).lower()
    try:
        return _sniff(Path(source))
    except Exception:
        return False


def _sniff(path: Path) -> bool:
    name = path.name.lower()
    if is_zarr(path):
        header = b"".join(head(path / marker, 1 << 20) for marker in ZARR_MARKERS)
        return b'"multiscales"' in header or b'"bioformats2raw.layout"' in header
    if path.is_dir():
        homes = dicom_homes(path)
        return {*homes.values()} == {path} and _sniff(next(iter(homes)))
    if is_dicom(path):
        header = head(path, 1024)
        is_damaged = name.endswith(DICOM_SUFFIXES) and header[128:132] != b"DICM"
        return is_damaged or _SLIDE_SOP_CLASS in header or len(header) < 1024
    if name.endswith(SCANNER_SUFFIXES):
        return True
    if is_picture(path):
        picture = PictureReader(path)
        return picture.rgb and max(picture.levels[0].box) > 512
    if not name.endswith(TIFF_SUFFIXES):
        return False
    if vendor_of(path) not in (None, "generic-tiff"):
        return True
    with closing(TiffReader(path)) as tiff:
        if len(tiff.levels) > 1 or max(tiff.levels[0].box) > 8192:
            return tiff.rgb or not tiff.is_stack
        return tiff.rgb and not tiff.is_stack
