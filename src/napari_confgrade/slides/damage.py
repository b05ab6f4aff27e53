"""Detecting truncated slide files without decoding pixels, and the errors for damaged slides."""

import configparser
import mmap
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL.JpegImagePlugin import JpegImageFile

from napari_confgrade.errors import SlideError
from napari_confgrade.slides.parts import head, is_dicom, is_zarr, slide_files
from napari_confgrade.slides.readers.tiff import is_tiff

MAX_LOST_SHARE = 0.25
_UNDEFINED_LENGTH = 0xFFFFFFFF


def damaged(name: str, cause: str) -> SlideError:
    """The error to raise for a damaged slide."""
    return SlideError(
        f"{name} is damaged ({cause}): copy it again from its source, or scan it again.",
        code="damaged",
    )


def check_lost(name: str, lost: int, tiles: int) -> None:
    """Raise SlideError if over MAX_LOST_SHARE of a slide's tiles could not be read."""
    if lost > MAX_LOST_SHARE * tiles:
        raise damaged(name, f"at least {lost:,} of its {tiles:,} tiles cannot be read")


def file_cut_short(path: Path) -> Path | None:
    """The first truncated file of the slide at `path`, or None. OME-Zarr is not checked."""
    if is_zarr(path):
        return None  # it lists no chunks, so its reader looks for the missing ones
    if path.suffix.lower() == ".mrxs":
        return _short_mirax_file(path.with_suffix(""))
    return next((file for file in slide_files(path) if not _is_whole(file)), None)


def _is_whole(path: Path) -> bool:
    size = path.stat().st_size
    with path.open("rb") as file:
        try:
            if is_tiff(path):
                return all(end <= size for end in _tiff_ends(file))
            if is_dicom(path):
                return _dicom_end(file) <= size
            if head(path, 10) == b"ZISRAWFILE":
                return _czi_end(file, size) <= size
            if head(path, 4) == b"\x89PNG":
                return _has_end_marker(file, b"IEND\xaeB`\x82")
            if head(path, 3) == b"\xff\xd8\xff":
                JpegImageFile(file)  # reads past the header, whose thumbnail has an end of its own
                return _has_end_marker(file, b"\xff\xd9")
        except (struct.error, tifffile.TiffFileError, EOFError, SyntaxError):
            return False
    return True


def _has_end_marker(file: BinaryIO, end_marker: bytes) -> bool:
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.rfind(end_marker, file.tell()) >= 0


def _unpack(file: BinaryIO, offset: int, layout: str) -> tuple[Any, ...]:
    file.seek(offset)
    return struct.unpack(layout, file.read(struct.calcsize(layout)))


def _tiff_ends(file: BinaryIO) -> Iterator[int]:
    """The offset at which each part of a TIFF ends, even those that tifffile skips as cut off."""
    with tifffile.TiffFile(file) as tiff:
        form = tiff.tiff

        def directory(offset: int) -> Iterator[int]:
            (tags,) = _unpack(file, offset, form.tagnoformat)
            first = offset + form.tagnosize
            layout = form.byteorder + ("HHQQ" if tiff.is_bigtiff else "HHII")
            for number in range(tags):
                _, kind, count, place = _unpack(file, first + number * form.tagsize, layout)
                length = count * struct.calcsize("<" + tifffile.TIFF.DATA_FORMATS.get(kind, ""))
                if length > form.tagoffsetthreshold:
                    yield place + length
            (following,) = _unpack(file, first + tags * form.tagsize, form.offsetformat)
            if following:
                (tags,) = _unpack(file, following, form.tagnoformat)
                yield following + form.tagnosize + tags * form.tagsize + form.offsetsize

        def ends(pages: Iterable[Any]) -> Iterator[int]:
            for page in pages:
                yield from directory(page.offset)
                segments = zip(page.dataoffsets, page.databytecounts, strict=False)
                yield max((offset + count for offset, count in segments if count), default=0)
                for offset in page.subifds or ():
                    yield from directory(offset)
                yield from ends(page.pages or ())

        yield from ends(tiff.pages)


def _dicom_end(file: BinaryIO) -> int:
    """The byte offset at which a DICOM file's pixel data should end, going by its headers."""
    import pydicom

    pydicom.dcmread(file, stop_before_pixels=True)
    (length,) = _unpack(file, file.tell(), "<8xI")
    if length != _UNDEFINED_LENGTH:
        return file.tell() + length
    element, length = 0, 0
    while element != 0xE0DD:  # the delimiter that follows the fragments
        group, element, length = _unpack(file, file.tell() + length, "<HHI")
        if group != 0xFFFE:
            raise EOFError
    return file.tell()


def _czi_end(file: BinaryIO, size: int) -> int:
    """The least size in bytes of a complete CZI file, going by its header and its segments."""
    end, place = max(_unpack(file, 84, "<2q4xq")) + 1, 0
    while place < size:
        name, allocated, used = _unpack(file, place, "<16s2q")
        if not name.startswith((b"ZISRAW", b"DELETED")) or allocated <= 0:
            break
        end, place = max(end, place + 32 + (used or allocated)), place + 32 + allocated
    return end


def _short_mirax_file(folder: Path) -> Path | None:
    settings = configparser.ConfigParser(interpolation=None, strict=False)
    settings.read(folder / "Slidedat.ini", "utf-8-sig")
    levels, names = settings["HIERARCHICAL"], settings["DATAFILE"]
    with (folder / levels["INDEXFILE"]).open("rb") as index:
        (table,) = _unpack(index, len("01.02") + len(settings["GENERAL"]["SLIDE_ID"]), "<i")
        pages = list(_unpack(index, table, f"<{levels['HIER_0_COUNT']}i"))
        for page in pages:  # each level is a chain of pages, which list its images
            count, following = _unpack(index, page, "<2i")
            images = np.frombuffer(index.read(16 * count), "<u4").reshape(count, 4)
            _, offsets, lengths, numbers = images.astype(np.int64).T
            for number in np.unique(numbers):
                data = folder / names[f"FILE_{number}"]
                if (offsets + lengths)[numbers == number].max() > data.stat().st_size:
                    return data
            if following and following not in pages:
                pages.append(following)
    return None
