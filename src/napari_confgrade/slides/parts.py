"""Finding the files that make up one slide: DICOM, MIRAX, VMS and OME-Zarr have several."""

import os
import re
from functools import lru_cache
from pathlib import Path

from napari_confgrade.slides.names import DICOM_SUFFIXES, SUFFIXES

ZARR_MARKERS = (".zattrs", ".zgroup", "zarr.json")
_SERIES_UID = 0x0020000E


def is_zarr(path: Path) -> bool:
    return any((path / marker).is_file() for marker in ZARR_MARKERS)


def has_slide_suffix(path: Path) -> bool:
    """Whether the file has a slide's extension, other than DICOM's, whose files are only parts."""
    name = path.name.lower()
    return name.endswith(SUFFIXES) and not name.endswith(DICOM_SUFFIXES)


def head(path: Path, size: int) -> bytes:
    """A file's first bytes, or b"" if it is not an ordinary, readable file."""
    try:
        if not path.is_file():  # opening a named pipe would wait for ever
            return b""
        with path.open("rb") as file:
            return file.read(size)
    except OSError:
        return b""


def is_dicom(path: Path) -> bool:
    """Whether a file is DICOM: by its suffix, even if it is damaged, or else by its content."""
    name = path.name.lower()
    if name.endswith(DICOM_SUFFIXES):
        return path.is_file()
    # Some TIFFs carry a DICOM header as well, and a DICOMDIR is only an index.
    return not name.endswith(SUFFIXES) and name != "dicomdir" and head(path, 132)[128:] == b"DICM"


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _series_in(folder: Path) -> list[list[Path]]:
    """Group a folder's DICOM files by series. A damaged file is a group of its own."""
    series: dict[bytes | Path, list[Path]] = {}
    for path in filter(is_dicom, _visible(folder)):
        try:
            stat = path.stat()
            uid = _series_uid(path.absolute(), stat.st_size, stat.st_mtime_ns)
        except Exception:  # pydicom fails in many ways on a damaged file
            uid = b""
        series.setdefault(uid or path, []).append(path)
    return list(series.values())


@lru_cache(maxsize=50_000)
def _series_uid(path: Path, size: int, modified: int) -> bytes:
    from pydicom.filereader import read_partial

    with path.open("rb") as file:
        header = read_partial(file, lambda tag, *_: int(tag) > _SERIES_UID, defer_size=1024)
    return header.get_item(_SERIES_UID).value  # type: ignore[return-value]


def dicom_homes(folder: Path) -> dict[Path, Path]:
    """For each DICOM file in a folder, the path that stands for its slide.

    That is the folder if it holds no other slide, and otherwise the series' first file.
    """
    series = _series_in(folder)
    alone = len(series) == 1 and not any(map(has_slide_suffix, _visible(folder)))
    return {file: folder if alone else files[0] for files in series for file in files}


def slide_files(path: Path) -> list[Path]:
    """All the files that make up the slide at `path`. For MIRAX and VMS, `path` comes first."""
    if is_zarr(path):
        return _files_under(path)
    if path.is_dir():
        return [file for series in _series_in(path) for file in series]
    if is_dicom(path):
        return next((series for series in _series_in(path.parent) if path in series), [path])
    if path.suffix.lower() == ".mrxs":
        return [path, *_files_under(path.with_suffix(""))]
    if path.suffix.lower() in (".vms", ".vmu"):
        listed = re.findall(rb"(?m)^\w*(?:File|Image)[^=\n]*=(.+)$", head(path, 1 << 16))
        named = (path.parent / Path(os.fsdecode(name.strip())).name for name in listed)
        return [path, *(file for file in named if file.is_file())]
    return [path]


def _files_under(folder: Path) -> list[Path]:
    # File managers drop their own files into folders, which must not change a fingerprint.
    litter = re.compile(r"\.(?!z)|thumbs\.db$|desktop\.ini$", re.IGNORECASE)
    return [
        Path(parent, name)
        for parent, _, names in sorted(os.walk(folder))
        for name in sorted(names)
        if not litter.match(name)
    ]
