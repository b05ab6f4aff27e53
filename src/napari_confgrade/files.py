"""Atomic writes, and the cache's place."""

import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from napari_confgrade.errors import ConfgradeError


def cache_folder() -> Path:
    """The folder for everything that can be computed again. CONFGRADE_CACHE moves it."""
    return Path(os.environ.get("CONFGRADE_CACHE") or platformdirs.user_cache_dir("confgrade"))


def printable(path: str) -> str:
    """A path as text that can be stored, even if its bytes are in another system's encoding."""
    return path.encode(errors="backslashreplace").decode()


def is_writable(folder: Path) -> bool:
    """Whether a folder is there and meant to be written to, even by an administrator."""
    anyone = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
    return folder.is_dir() and os.access(folder, os.W_OK) and bool(folder.stat().st_mode & anyone)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a draft path, which takes the place of `path` if the block ends well.

    The draft may become a file, or a folder where `path` is absent or an empty folder.
    """
    draft = path.absolute().with_name(f".{uuid.uuid4().hex}.part")
    try:
        draft.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        if draft.is_dir() and path.is_dir():
            path.rmdir()  # Windows replaces no folder, not even an empty one
        draft.replace(path)
    except OSError as error:
        # The folder took the draft, so it is the file itself that is held.
        if isinstance(error, PermissionError) and draft.is_file() and path.is_file():
            raise ConfgradeError.of(
                "file_in_use",
                "Cannot replace {path}, which is open in another program such as Excel, or is "
                "read-only: close it there, and try again.",
                path=path,
            ) from error
        raise ConfgradeError(
            f"Cannot write {path} ({error.strerror or error}): "
            "free some space or choose a folder that you may write to."
        ) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        with suppress(OSError):
            draft.unlink()


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write a whole file or nothing. Text is UTF-8."""
    with atomic(path) as draft, draft.open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())
