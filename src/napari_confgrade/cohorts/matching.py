"""Matching the slide ids in a table to files."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from napari_confgrade.slides.names import SUFFIXES
from napari_confgrade.tables.table import fold, is_missing, number, patient_key
from napari_confgrade.wording import listed, quoted

_SUFFIX = re.compile(rf"(?<=.)({'|'.join(map(re.escape, SUFFIXES))})?(\.h5|\.pt)?$", re.IGNORECASE)
_BREAK = re.compile(r"[\s._,;:#()\[\]/\\\u2010-\u2014-]+")  # between the parts of a name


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
    """Finds slides by id, whatever its letter case, with or without folders and an extension.

    `sources` maps each slide's name to its file.
    """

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
            self._by_value[_without_zeros(named.stem)].append(name)

    def find(self, slide: str) -> list[str]:
        """The names of the slides that fit an id best: one, unless it is unknown or ambiguous."""
        if slide in self._sources:
            return [slide]
        wanted = _Id.of(slide)
        found = self._by_stem.get(fold(wanted.stem), [])
        if wanted.folders and wanted.folders[0] in self._folders:
            # That folder is here, so a namesake in another one is another slide.
            found = [(name, other) for name, other in found if wanted.folders[0] in other.folders]
        best = max((wanted.likeness(other) for _, other in found), default=None)
        return sorted({name for name, other in found if wanted.likeness(other) == best})

    def beginning_with(self, ids: Sequence[str], *, are_patients: bool) -> list[list[str]]:
        """For each id, the slides whose names begin with it. A slide goes to its longest such id.

        An id must be whole parts of the name: case-1 begins case-1-HE, and not case-10.
        """

        def parts(text: str) -> tuple[str, ...]:
            first, *rest = _BREAK.split(fold(text).strip())
            return (patient_key(first) if are_patients else first, *filter(None, rest))

        spellings = map(patient_key, ids) if are_patients else ids
        keys = [() if is_missing(text) else parts(text) for text in spellings]
        known = set(keys)
        # A slide id that begins another id is their patient's summary row, and gets no other file.
        summaries = set() if are_patients else {key[:n] for key in known for n in range(len(key))}
        owned = defaultdict(list)
        for name in self._sources:
            own = parts(_Id.of(name).stem)
            key = next((own[:n] for n in range(len(own), 0, -1) if own[:n] in known), None)
            if key and (key == own or key not in summaries):
                owned[key].append(name)
        return [owned.get(key, []) for key in keys]

    def hint(self, slide: str) -> str:
        """For a message: the slides that differ from an id only in zeros, as 007 from 7, or ""."""
        stem = _Id.of(slide).stem
        found = [] if fold(stem) in self._by_stem else self._by_value.get(_without_zeros(stem), [])
        return " or ".join(found[:3])

    def complaint(self, unmatched: Sequence[tuple[str, int]]) -> str:
        """The error message for ids that match no file, given as (id, row number)."""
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


def _without_zeros(stem: str) -> float | str:
    value = number(stem)
    return re.sub(r"(?<!\d)0+(?=\d)", "", fold(stem)) if value is None else value
