"""A slide's fingerprint: a hash of its content, which moving or renaming does not change.

A fingerprint is 32 hex digits for a sample of the bytes, and then 16 for all of them. Older
results and decisions have the first part alone, so compare fingerprints with `is_other_file`.
"""

import hashlib
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit

import xxhash

from napari_confgrade.errors import ConfgradeError, SlideError, cause_of
from napari_confgrade.files import cache_folder, write_atomically
from napari_confgrade.records import digest
from napari_confgrade.slides.names import is_url, unsigned
from napari_confgrade.slides.parts import ZARR_MARKERS, is_zarr, slide_files

_SAMPLES = 32
_SAMPLE_BYTES = 8192
_SAMPLE_DIGITS, _DIGITS = 32, 48
_QUICK_BYTES = 32 << 20  # a slide of this size is read in no time
_CLOCK_TICK_NS = 2 * 10**9  # within it, a file can change again and keep its times


def fingerprint(source: str | Path) -> str:
    """A hex digest of a slide's content. It is cached until one of the slide's files changes.

    Raises SlideError if the slide is missing or may not be read.
    """
    shown = unsigned(str(source))
    try:
        return _remote(str(source)) if is_url(source) else _local(Path(source))
    except (FileNotFoundError, NotADirectoryError):
        raise SlideError(f"There is no slide at {shown}: check the path.", "missing") from None
    except Exception as error:  # each remote file system has error types of its own
        raise SlideError(
            f"{shown} cannot be read ({cause_of(error)}): "
            "check that it can be reached and that you may read it."
        ) from None


def fingerprint_if_there(source: str | Path) -> str:
    """The slide's fingerprint, or "" if it is missing or cannot be read."""
    try:
        return fingerprint(source)
    except SlideError:
        return ""


def is_quick(source: str | Path) -> bool:
    """Whether `fingerprint` will return at once, as the slide is small, remote or hashed before."""
    files = [] if is_url(source) else slide_files(Path(source))
    return _size(files) <= _QUICK_BYTES or _cache_file(_stat_key(files)).exists()


def is_other_file(one: str, other: str) -> bool:
    """Whether two fingerprints are known to be of different files. An empty one is unknown."""
    return not (one.startswith(other) or other.startswith(one))


def sample_part(fingerprint: str) -> str:
    """A fingerprint's first 32 digits, which hash only a sample, so two files may share them."""
    return fingerprint[:_SAMPLE_DIGITS]


def fingerprint_code(fingerprint: str) -> int:
    """A 60-bit integer from a fingerprint, by which a model recognises its training slides."""
    return int(fingerprint[:15], 16)


def _local(path: Path) -> str:
    files = slide_files(path)
    if not files or not all(file.is_file() for file in files):  # a named pipe would never end
        raise FileNotFoundError(path)
    stats = [file.stat() for file in files]
    if time.time_ns() - max(max(s.st_mtime_ns, s.st_ctime_ns) for s in stats) < _CLOCK_TICK_NS:
        return _hash(path, files)
    return _cached_hash(path, _stat_key(files))


@lru_cache(maxsize=50_000)
def _cached_hash(path: Path, version: str) -> str:
    with suppress(OSError):
        known = _cache_file(version).read_text("latin-1")
        if len(known) == _DIGITS:
            return known
    files = slide_files(path)
    found = _hash(path, files)
    if _size(files) > _QUICK_BYTES:
        with suppress(ConfgradeError):  # without a cache it is only slower
            write_atomically(_cache_file(version), found)
    return found


def _stat_key(files: list[Path]) -> str:
    """A cache key from the files' paths, inodes, sizes and times, which any write changes."""
    stats = ((str(file.absolute()), file.stat()) for file in files)
    return digest([(name, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats])


def _cache_file(version: str) -> Path:
    return cache_folder() / "fingerprints" / version


def _size(files: list[Path]) -> int:
    return sum(file.stat().st_size for file in files)


def _hash(path: Path, files: list[Path]) -> str:
    if not is_zarr(path):  # sorted, so that renaming the parts changes nothing
        return _combine(sorted(map(_sample, files)), sorted(map(_whole, files)))
    metadata = [file for file in files if file.name in ZARR_MARKERS]
    sizes = [f"{file.relative_to(path).as_posix()} {file.stat().st_size}" for file in files]
    sampled = metadata + files[:: len(files) // _SAMPLES + 1]
    return _combine([repr(sizes).encode(), *map(_sample, sampled)], list(map(_whole, files)))


def _combine(samples: list[bytes], wholes: list[bytes]) -> str:
    sample, whole = (hashlib.sha256(b"".join(parts)).hexdigest() for parts in (samples, wholes))
    return (sample[:_SAMPLE_DIGITS] + whole)[:_DIGITS]


def _sample(path: Path) -> bytes:
    size = path.stat().st_size
    hashed = hashlib.sha256(str(size).encode())
    if size:
        with path.open("rb") as file:
            for step in range(_SAMPLES):
                file.seek(max(size - _SAMPLE_BYTES, 0) * step // (_SAMPLES - 1))
                hashed.update(file.read(_SAMPLE_BYTES))
    return hashed.digest()


def _whole(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).digest()  # type: ignore[arg-type]


def _remote(url: str) -> str:
    from napari_confgrade.slides.readers.ome_zarr import sample_of

    # A web server lists no files, so a remote slide is known by its address and by a sample.
    address = urlsplit(unsigned(url))
    return _combine([sample_of(url)], [f"{address.hostname}{address.path.rstrip('/')}".encode()])
