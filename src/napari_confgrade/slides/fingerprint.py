"""What identifies a slide's content, wherever it lies and whenever it was copied."""

import hashlib
from pathlib import Path

from napari_confgrade.errors import SlideError
from napari_confgrade.slides.names import is_url
from napari_confgrade.slides.parts import ZARR_MARKERS, is_zarr, slide_files

_SAMPLES = 32
_SAMPLE_BYTES = 8192


def fingerprint(source: str | Path) -> str:
    """A hex digest of the sizes of a slide's files and a sample of their bytes.

    Raises SlideError if the slide is missing or may not be read.
    """
    try:
        pieces = _remote(str(source)) if is_url(source) else _local(Path(source))
    except (FileNotFoundError, NotADirectoryError) as error:
        raise SlideError(f"There is no slide at {source}: check the path.", "missing") from error
    except Exception as error:  # each remote file system has error types of its own
        raise SlideError(
            f"{source} cannot be read ({getattr(error, 'strerror', None) or error}): "
            "check that it can be reached and that you may read it."
        ) from error
    return hashlib.sha256(b"".join(pieces)).hexdigest()[:32]


def fingerprint_if_there(source: str | Path) -> str:
    """Empty for a slide that is out of reach. Opening it will say why."""
    try:
        return fingerprint(source)
    except SlideError:
        return ""


def _local(path: Path) -> list[bytes]:
    files = slide_files(path)
    if not files:
        raise FileNotFoundError(path)
    if not is_zarr(path):
        return sorted(map(_sample, files))  # sorted, so that renaming the parts changes nothing
    metadata = [file for file in files if file.name in ZARR_MARKERS]
    sizes = [f"{file.relative_to(path).as_posix()} {file.stat().st_size}" for file in files]
    sampled = metadata + files[:: len(files) // _SAMPLES + 1]
    return [repr(sizes).encode(), *map(_sample, sampled)]


def _sample(path: Path) -> bytes:
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    if size:
        with path.open("rb") as file:
            for step in range(_SAMPLES):
                file.seek(max(size - _SAMPLE_BYTES, 0) * step // (_SAMPLES - 1))
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.digest()


def _remote(url: str) -> list[bytes]:
    from napari_confgrade.slides.readers.ome_zarr import ZarrReader

    # A web server lists no files, so a remote slide is known by a sample of its pixels.
    reader = ZarrReader(url)
    return [repr((reader.levels, reader.mpp)).encode(), reader.sample().tobytes()]


def fingerprint_code(fingerprint: str) -> int:
    """Enough of a fingerprint to know a training slide again, and nothing that names it."""
    return int(fingerprint[:15], 16)
