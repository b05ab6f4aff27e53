"""The names under which slides join a folder of results. Decisions hang on them."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from os.path import normpath, realpath
from pathlib import Path

from napari_confgrade.cohorts.sources import Source
from napari_confgrade.results.store import Entry, ResultStore
from napari_confgrade.slides.fingerprint import fingerprint_if_there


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


def _differs(source: Source, path: str, graded: str) -> bool:
    """Whether the source is neither the file at `path`, nor a copy of it or of what was graded."""
    own = [each for each in (source.slide, source.features) if each]
    if any(realpath(path) == realpath(each) for each in own):
        return False
    other = fingerprint_if_there(path) or graded
    return bool(other) and other not in map(fingerprint_if_there, own)
