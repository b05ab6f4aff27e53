"""The names under which slides join a folder of results. Decisions hang on them."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from os.path import normpath, realpath
from pathlib import Path

from napari_confgrade.cohorts.sources import Source
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.results.store import Entry, ResultStore
from napari_confgrade.slides.fingerprint import fingerprint_if_there, is_other_file


def named_apart(
    sources: Collection[Source], store: ResultStore, entries: Iterable[Entry]
) -> Iterator[Source]:
    """A stored file keeps its name, and a new one gets folders added to a name that is taken."""
    taken = {e.slide: (store.locate(e), e.row.get("fingerprint", "")) for e in entries}
    stored_as = {normpath(path): name for name, (path, _) in taken.items()}
    given = {stored_as.get(normpath(source.path)) for source in sources}
    for source in sources:
        if not (name := stored_as.get(normpath(source.path))):
            name = source.name
            folders = list(Path(normpath(source.path)).parts[1 : -1 - name.count("/")])
            while folders and (name in given or (name in taken and _differs(source, *taken[name]))):
                name = f"{folders.pop()}/{name}"
            given.add(name)
        yield replace(source, name=name)


def check_name_is_free(source: Source, store: ResultStore) -> None:
    """Raise ConfgradeError if another run has meanwhile stored another slide under this name."""
    entry = store.entry(source.name)
    if entry and _differs(source, store.locate(entry), entry.row.get("fingerprint", "")):
        raise ConfgradeError(
            f"Another run has just stored a different slide as {source.name} in {store.folder}: "
            "open the folder or run the command again, and each gets a name of its own."
        )


def _differs(source: Source, path: str, graded: str) -> bool:
    """Whether the source is neither the file at `path`, nor a copy of it or of what was graded."""
    own = [each for each in (source.slide, source.features) if each]
    if any(realpath(path) == realpath(each) for each in own):
        return False
    other = fingerprint_if_there(path) or graded
    known = filter(None, map(fingerprint_if_there, own))
    return bool(other) and all(is_other_file(other, each) for each in known)
