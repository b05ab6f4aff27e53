"""Which file a table's slide id stands for."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from napari_confgrade.slides.names import SUFFIXES
from napari_confgrade.tables.table import fold, number
from napari_confgrade.wording import listed, quoted

_SUFFIX = re.compile(rf"(?<=.)({'|'.join(map(re.escape, SUFFIXES))})?(\.h5|\.pt)?$", re.IGNORECASE)


@dataclass(frozen=True)
class _Id:
    folders: tuple[str, ...]  # the nearest first
    stem: str
    suffix: str

    @classmethod
    def of(cls, text: str) -> "_Id":
        *folders, name = re.split(r"[/\\]+", unicodedata.normalize("NFC", text).rstrip("/\\"))
        stem = _SUFFIX.sub("", name, count=1)
        suffix = fold(name[len(stem) :])
        return cls(tuple(map(fold, reversed(folders))), stem, suffix)

    def likeness(self, other: "_Id") -> tuple[int, bool, bool]:
        pairs = zip(self.folders, other.folders, strict=False)
        shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        return shared, bool(self.suffix) and self.suffix == other.suffix, self.stem == other.stem


class SourceIndex:
    """Slides' names and files, looked up with or without folders, extensions and letter case."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        self._sources = sources
        self._by_stem: dict[str, list[tuple[str, _Id]]] = defaultdict(list)
        self._by_value: dict[float | str, list[str]] = defaultdict(list)
        self._folders: set[str] = set()
        for name, source in sources.items():
            named, stored = _Id.of(name), _Id.of(str(source))
            # A DICOM slide is named for its folder, and its file's name says nothing.
            for spelling in {named, stored} if stored.stem == named.stem else {named}:
                self._by_stem[fold(spelling.stem)].append((name, spelling))
                self._folders.update(spelling.folders[:1])
            self._by_value[_value(named.stem)].append(name)

    def find(self, slide: str) -> list[str]:
        """The names that fit the id best: one, unless it is unknown or ambiguous."""
        if slide in self._sources:
            return [slide]
        wanted = _Id.of(slide)
        found = self._by_stem.get(fold(wanted.stem), [])
        if wanted.folders and wanted.folders[0] in self._folders:
            # That folder is here, so a namesake in another one is another slide.
            found = [(name, other) for name, other in found if wanted.folders[0] in other.folders]
        best = max((wanted.likeness(other) for _, other in found), default=None)
        return sorted({name for name, other in found if wanted.likeness(other) == best})

    def hint(self, slide: str) -> str:
        """The file that the id was before it was taken for a number, if there is one."""
        stem = _Id.of(slide).stem
        found = [] if fold(stem) in self._by_stem else self._by_value.get(_value(stem), [])
        return " or ".join(found[:3])

    def complaint(self, unmatched: Sequence[tuple[str, int]]) -> str:
        """What to tell the user of these ids, each with its row, that match no file."""
        hints = [self.hint(slide) for slide, _ in unmatched]
        places = [
            f"{quoted(slide)} in row {row}" + (f" (there is {quoted(hint)})" if hint else "")
            for (slide, row), hint in zip(unmatched, hints, strict=True)
        ]
        remedy = "write each slide as its file is named"
        if self._sources:
            remedy += f", such as {listed(map(quoted, list(self._sources)[:3]))}"
        if any(hints):
            remedy += ". Ids that are read as numbers lose their zeros, so keep that column as text"
        return f"No file matches {listed(places, most=50)}: {remedy}."


def stem_of(name: str) -> str:
    """A slide's name without its folders or a known extension."""
    return _Id.of(name).stem


def _value(stem: str) -> float | str:
    value = number(stem)
    return re.sub(r"(?<!\d)0+(?=\d)", "", fold(stem)) if value is None else value
