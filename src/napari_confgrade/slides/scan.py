"""Finding each slide once, in folders that hold all sorts of files."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from natsort import natsort_keygen, ns

from napari_confgrade.slides.names import is_url, slide_name, unsigned
from napari_confgrade.slides.parts import (
    ZARR_MARKERS,
    dicom_homes,
    has_slide_suffix,
    is_dicom,
    slide_files,
)

_NOT_AN_IMAGE = re.compile(
    r"(\.([ct]sv|txt|md|log|(geo)?json|ya?ml|toml|ini|xml|html?|pdf|docx?|xlsx?|ods|h5|hdf5|np[yz]"
    r"|pth?|safetensors|parquet|db|sqlite3?(-\w+)?|py|ipynb|sh|lock|md5|ndpa|qpdata|qpproj"
    r"|annotations)|^dicomdir|^readme|^licen[cs]e)$",
    re.IGNORECASE,
)
_natural = natsort_keygen(alg=ns.IGNORECASE)


@dataclass(frozen=True)
class Scan:
    """The slides that a search found, as paths by name, and the unknown files that it skipped."""

    slides: dict[str, str]
    passed_over: list[str]


def find_slides(paths: Iterable[str | Path]) -> Scan:
    """The slides at or under `paths` by name, and the files passed over. Only DICOM is opened.

    A file given directly is listed whatever its type, so that it gets a result or an error.
    """
    finder = _Finder()
    for path in paths:
        finder.add(path)
    names = _unique_names([*finder.found.values()])
    slides = sorted(zip(names, finder.found, strict=True), key=lambda pair: _natural(pair[0]))
    return Scan(dict(slides), sorted(finder.passed_over - {*finder.found}, key=_natural))


class _Finder:
    """Collects slides, each once. `found` maps a slide's source to the path that gives its name."""

    def __init__(self) -> None:
        self.found: dict[str, str] = {}
        self.passed_over: set[str] = set()
        self._seen: set[str] = set()
        self._seen_folders: set[str] = set()
        self._homes = cache(dicom_homes)

    def add(self, source: str | Path) -> None:
        if is_url(source):
            url = unsigned(str(source))
            self._keep(url, url.rstrip("/"))
            return
        path = home = Path(source)
        identity = str(source)
        with suppress(OSError, ValueError):
            if path.is_dir():
                self._walk(path)
                return
            if is_dicom(path):
                home = self._homes(path.parent).get(path, path)
            identity = os.path.realpath(home)
        self._keep(str(source), identity, str(home))

    def _keep(self, source: str, identity: str, home: str = "") -> None:
        if identity not in self._seen:
            self._seen.add(identity)
            self.found[source] = home or source

    def _walk(self, root: Path) -> None:
        folders = [root]
        while folders:
            folder = folders.pop()
            real = os.path.realpath(folder)
            if real not in self._seen_folders:
                self._seen_folders.add(real)
                try:
                    folders += sorted(self._list(folder, real), reverse=True)
                except OSError:
                    self.passed_over.add(str(folder))

    def _list(self, folder: Path, real: str) -> Iterator[Path]:
        """Record one folder's slides and unknown files, and yield the subfolders to search."""
        with os.scandir(folder) as listing:
            entries = {entry.name: entry for entry in listing}
        if folder.suffix.lower() == ".zarr" or not entries.keys().isdisjoint(ZARR_MARKERS):
            self._keep(str(folder), real)
            return
        parts = set()
        for name in entries:  # the other files of a MIRAX or VMS slide are no slides themselves
            if name.lower().endswith(".mrxs"):
                parts.add(name[: -len(".mrxs")])
            elif name.lower().endswith((".vms", ".vmu")):
                parts.update(file.name for file in slide_files(folder / name)[1:])
        # Links come last, so that a slide goes by its own name.
        for entry in sorted(entries.values(), key=lambda entry: (entry.is_symlink(), entry.name)):
            name, link = entry.name, entry.is_symlink()
            if name.startswith(".") or name in parts or name == "__MACOSX":
                continue
            if os.path.isdir(entry) if link else entry.is_dir():  # noqa: PTH112 (links may loop)
                yield folder / name
            elif has_slide_suffix(Path(name)):
                self._keep(entry.path, os.path.realpath(entry) if link else real + os.sep + name)
            elif _NOT_AN_IMAGE.search(name):
                continue
            elif is_dicom(folder / name):
                home = self._homes(folder).get(folder / name, folder / name)
                self._keep(str(home), os.path.realpath(home))
            else:
                self.passed_over.add(entry.path)


def _unique_names(sources: list[str]) -> list[str]:
    """A unique name for each slide: its file's, with folders or the extension if two collide."""
    names = [slide_name(source) for source in sources]
    rivals: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        rivals.setdefault(name.casefold(), []).append(index)
    for group in (group for group in rivals.values() if len(group) > 1):
        paths = [_path_parts(sources[index]) for index in group]
        shared = len(os.path.commonprefix([parts[:-1] for parts in paths]))  # noqa: RUF071
        short = ["/".join([*parts[shared:-1], slide_name(parts[-1])]) for parts in paths]
        counts = Counter(name.casefold() for name in short)
        for index, parts, name in zip(group, paths, short, strict=True):
            names[index] = name if counts[name.casefold()] == 1 else "/".join(parts[shared:])
    counts = Counter(name.casefold() for name in names)
    # A longer name can itself be another slide's: "b.svs" is also what "b.svs.png" is called.
    return [
        name if counts[name.casefold()] == 1 else "/".join(_path_parts(source))
        for name, source in zip(names, sources, strict=True)
    ]


def _path_parts(source: str) -> list[str]:
    path = source if is_url(source) else Path(os.path.abspath(source)).as_posix()  # noqa: PTH100
    return path.rstrip("/").split("/")
