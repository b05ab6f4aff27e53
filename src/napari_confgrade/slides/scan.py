"""Finding each slide once, in folders that hold all sorts of files."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from natsort import natsort_keygen, ns

from napari_confgrade.slides.opening import SUFFIXES, slide_name
from napari_confgrade.slides.parts import (
    DICOM_SUFFIXES,
    ZARR_MARKERS,
    group_series,
    is_dicom,
    is_url,
    slide_files,
)

_NO_IMAGE = re.compile(
    r"(\.([ct]sv|txt|md|log|(geo)?json|ya?ml|toml|ini|xml|html?|pdf|docx?|xlsx?|ods|h5|hdf5|np[yz]"
    r"|pth?|safetensors|parquet|db|sqlite3?(-\w+)?|py|ipynb|sh|lock|md5|ndpa|qpdata|qpproj)"
    r"|^dicomdir|^readme|^licen[cs]e)$",
    re.IGNORECASE,
)
_natural = natsort_keygen(alg=ns.IGNORECASE)


@dataclass(frozen=True)
class Scan:
    """`slides` maps names to sources. `passed_over` lists what may be slides but was not read."""

    slides: dict[str, str]
    passed_over: list[str]


def find_slides(paths: Iterable[str | Path]) -> Scan:
    """The slides at or under `paths`, in natural order. Only DICOM headers are opened.

    A file that is named outright is always listed, so that it gets a result or a reason.
    """
    finder = _Finder()
    for path in paths:
        finder.add(path)
    names = _unique_names(finder.found)
    slides = dict(sorted(zip(names, finder.found, strict=True), key=lambda pair: _natural(pair[0])))
    passed_over = finder.passed_over - {*finder.found}
    return Scan(slides, sorted(passed_over, key=_natural))


class _Finder:
    def __init__(self) -> None:
        self.found: list[str] = []
        self.passed_over: set[str] = set()
        self._seen: set[str] = set()
        self._visited: set[str] = set()

    def add(self, source: str | Path) -> None:
        if is_url(source):
            self._keep(str(source), str(source).rstrip("/"))
        elif os.path.isdir(source):  # noqa: PTH112 (Path.is_dir raises on a forbidden path)
            self._walk(Path(source))
        else:
            first = source
            with suppress(OSError):
                if is_dicom(Path(source)):
                    first = slide_files(Path(source))[0]
            self._keep(str(source), os.path.realpath(first))

    def _keep(self, source: str, identity: str) -> None:
        if identity not in self._seen:
            self._seen.add(identity)
            self.found.append(source)

    def _walk(self, root: Path) -> None:
        folders = [root]
        while folders:
            folder = folders.pop()
            real = os.path.realpath(folder)
            if real not in self._visited:
                self._visited.add(real)
                try:
                    folders += sorted(self._list(folder, real), reverse=True)
                except OSError:
                    self.passed_over.add(str(folder))

    def _list(self, folder: Path, real: str) -> Iterator[Path]:
        """Keep the slides of one folder, and yield its subfolders."""
        with os.scandir(folder) as listing:
            entries = {entry.name: entry for entry in listing}
        if folder.suffix.lower() == ".zarr" or not entries.keys().isdisjoint(ZARR_MARKERS):
            self._keep(str(folder), real)
            return
        parts = set()
        for name in entries:
            if name.lower().endswith(".mrxs"):
                parts.add(name[: -len(".mrxs")])
            elif name.lower().endswith((".vms", ".vmu")):
                parts.update(file.name for file in slide_files(folder / name)[1:])
        dicom = []
        # Links come last, so that a slide goes by its own name.
        for entry in sorted(entries.values(), key=lambda entry: (entry.is_symlink(), entry.name)):
            name, link = entry.name, entry.is_symlink()
            if name.startswith(".") or name in parts or name == "__MACOSX":
                continue
            if os.path.isdir(entry) if link else entry.is_dir():  # noqa: PTH112
                yield folder / name
            elif name.lower().endswith(SUFFIXES) and not name.lower().endswith(DICOM_SUFFIXES):
                self._keep(entry.path, os.path.realpath(entry) if link else real + os.sep + name)
            elif _NO_IMAGE.search(name):
                continue
            elif is_dicom(folder / name):
                dicom.append(folder / name)
            else:
                self.passed_over.add(entry.path)
        for series in group_series(dicom):
            self._keep(str(series[0]), os.path.realpath(series[0]))


def _unique_names(sources: list[str]) -> list[str]:
    """Plain names; where two collide, the path from the folder that they share."""
    names = [slide_name(source) for source in sources]
    rivals: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        rivals.setdefault(name.casefold(), []).append(index)
    for group in (group for group in rivals.values() if len(group) > 1):
        routes = [_route(sources[index]) for index in group]
        shared = len(os.path.commonprefix([route[:-1] for route in routes]))
        short = ["/".join([*route[shared:-1], slide_name(route[-1])]) for route in routes]
        counts = Counter(name.casefold() for name in short)
        for index, route, name in zip(group, routes, short, strict=True):
            names[index] = name if counts[name.casefold()] == 1 else "/".join(route[shared:])
    return names


def _route(source: str) -> list[str]:
    path = source if is_url(source) else Path(os.path.abspath(source)).as_posix()  # noqa: PTH100
    return path.rstrip("/").split("/")
