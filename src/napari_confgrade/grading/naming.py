"""Giving each slide a unique name in a results folder, as decisions are stored by name."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from os.path import normpath, realpath
from pathlib import Path

from napari_confgrade.cohorts.sources import Source
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.results.store import Entry, ResultStore
from napari_confgrade.slides.fingerprint import fingerprint_if_there, is_other_file


def with_unique_names(
    sources: Collection[Source], store: ResultStore, entries: Iterable[Entry]
) -> Iterator[Source]:
    """Yield the sources, renamed so that no two different files share a name in the store.

    A file that is already stored keeps its name. A new one whose name is taken gets its parent
    folders in front, as in batch2/a.
    """
    taken = {e.slide: (store.locate(e), e.fingerprint) for e in entries}
    stored_as = {normpath(path): name for name, (path, _) in taken.items()}
    given = {stored_as.get(normpath(source.path)) for source in sources}
    for source in sources:
        name = stored_as.get(normpath(source.path))
        if not name:
            name = source.name
            folders = list(Path(normpath(source.path)).parts[1 : -1 - name.count("/")])
            while folders and (name in given or (name in taken and _differs(source, *taken[name]))):
                name = f"{folders.pop()}/{name}"
            given.add(name)
        yield replace(source, name=name)


def check_name_is_free(source: Source, store: ResultStore) -> None:
    """Raise ConfgradeError if another run has meanwhile stored another slide under this name."""
    entry = store.entry(source.name)
    if entry and _differs(source, store.locate(entry), entry.fingerprint):
        raise ConfgradeError(
            f"Another run has just stored a different slide as {source.name} in {store.folder}: "
            "open the folder or run the command again, and each gets a name of its own."
        )


def _differs(source: Source, path: str, graded: str) -> bool:
    """Whether the source is another slide than the one stored with this path and fingerprint."""
    own = [each for each in (source.slide, source.features) if each]
    if any(realpath(path) == realpath(each) for each in own):
        return False
    other = fingerprint_if_there(path) or graded
    known = filter(None, map(fingerprint_if_there, own))
    return bool(other) and all(is_other_file(other, each) for each in known)
