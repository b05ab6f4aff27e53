"""Writing files whole or not at all, and the one rule for what may be replaced.

A job replaces only files that this product wrote and that nobody has changed since. Each output
folder has a hidden list of the digests of what was written there.
"""

import hashlib
import os
import shutil
import stat
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.wording import listed

WRITTEN = ".confgrade-written"
MODEL_FILES = "model.json", "model.safetensors"


def cache_folder() -> Path:
    """The folder for everything that can be computed again. CONFGRADE_CACHE moves it."""
    return Path(os.environ.get("CONFGRADE_CACHE") or platformdirs.user_cache_dir("confgrade"))


def printable(path: str) -> str:
    """A path as text that can be stored, even if its bytes are in another system's encoding."""
    return path.encode(errors="backslashreplace").decode()


def is_writable(folder: Path) -> bool:
    """Whether a folder exists and may be written to. A read-only one counts so even for root."""
    anyone = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
    return folder.is_dir() and os.access(folder, os.W_OK) and bool(folder.stat().st_mode & anyone)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a draft path, which takes the place of `path` if the block ends well.

    The draft may become a file, or a folder where `path` is absent or an empty folder.
    """
    with _draft_for(path, path.absolute().parent) as draft:
        yield draft
        if draft.is_dir() and path.is_dir():
            path.rmdir()  # Windows replaces no folder, not even an empty one
        _move(draft, path, path)


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write a whole file or nothing. Text is UTF-8."""
    with atomic(path) as draft, draft.open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())


def check_output(folder: Path, names: Iterable[str] = ()) -> None:
    """Raise ConfgradeError unless a job may write files of these names into the folder.

    Call it before any long work.
    """
    check_outside_models(folder)
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not is_writable(nearest):
        raise ConfgradeError(
            f"Cannot write {folder}, as {nearest} is no folder that you may write to: choose "
            "another --out.",
            code="unwritable",
        )
    written = _digests_in(folder)
    present = (folder / name for name in names if os.path.lexists(folder / name))
    foreign = [path.name for path in present if not path.is_file() or _digest(path) not in written]
    if foreign:
        raise ConfgradeError(
            f"This would replace {listed(foreign)} in {folder}, which you or another program "
            "wrote or changed: rename or move that first, or write to another folder.",
            code="would_replace",
        )


def check_outside_models(folder: Path) -> None:
    """Raise ConfgradeError if the folder is a model's or in one, as models must name no slide."""
    for place in folder.resolve(), *folder.resolve().parents:
        if all((place / name).is_file() for name in MODEL_FILES):
            raise ConfgradeError(
                f"{place} is a model, which must name no slide: choose another --out.",
                code="would_replace",
            )


def check_vacant(folder: Path) -> None:
    """Raise ConfgradeError unless the folder is absent or empty, and can be written."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfgradeError(f"{folder} already exists: choose another folder, or remove it first.")
    check_output(folder)


@contextmanager
def outputs(folder: Path, names: Collection[str] = ()) -> Iterator[Path]:
    """Yield a draft folder, whose files all appear in `folder` if the block ends well.

    `names` are checked at once, and an earlier job's files of these names go even if the block
    does not write them. Raises ConfgradeError as `check_output` does.
    """
    check_output(folder, names)
    with _draft_for(folder, folder if folder.exists() else folder.absolute().parent) as draft:
        draft.mkdir()
        yield draft
        new = sorted(draft.iterdir())
        if not folder.exists():
            note_written(draft, new)
            draft.replace(folder)
            return
        replaced = sorted({*names, *(path.name for path in new)})
        check_output(folder, replaced)
        note_written(folder, new)
        old = [folder / name for name in replaced if (folder / name).exists()]
        moves = [(path, folder / path.name) for path in new]
        if len(replaced) > 1:  # move all the old files aside first, so that the two never mix
            moves = [(path, draft / f".{number}") for number, path in enumerate(old)] + moves
        with ExitStack() as undo:
            for source, target in moves:
                _move(source, target, folder / source.name)
                undo.callback(target.replace, source)
            undo.pop_all()


@contextmanager
def output(path: Path) -> Iterator[Path]:
    """Yield a draft path for one output file, under the same rules as `outputs`."""
    with outputs(path.parent, [path.name]) as draft:
        yield draft / path.name


def note_written(folder: Path, files: Iterable[Path]) -> None:
    """Record these files' digests in the folder, so that a later job may overwrite them."""
    new = set(map(_digest, files)) - _digests_in(folder)
    with (folder / WRITTEN).open("a") as listing:
        listing.write("".join(f"\n{each}" for each in sorted(new)))


def _digests_in(folder: Path) -> set[str]:
    listing = folder / WRITTEN
    return set(listing.read_text("latin-1").split()) if listing.is_file() else set()


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        named = hashlib.sha256(os.fsencode(path.name))
        return hashlib.file_digest(file, lambda: named).hexdigest()[:32]


@contextmanager
def _draft_for(path: Path, parent: Path) -> Iterator[Path]:
    draft = parent / f".{uuid.uuid4().hex}.part"
    try:
        parent.mkdir(parents=True, exist_ok=True)
        yield draft
    except OSError as error:
        raise ConfgradeError(
            f"Cannot write {path} ({error.strerror or error}): "
            "free some space or choose a folder that you may write to."
        ) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        with suppress(OSError):
            draft.unlink()


def _move(source: Path, target: Path, users_file: Path) -> None:
    try:
        source.replace(target)
    except PermissionError as error:
        if not users_file.is_file():
            raise
        # The draft could be written in this folder, so it is the file itself that is locked.
        raise ConfgradeError(
            f"Cannot replace {users_file}, which is open in another program such as Excel, or is "
            "read-only: close it there, and try again.",
            code="file_in_use",
        ) from error
