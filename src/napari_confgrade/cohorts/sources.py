"""Finding the inputs to grade: slides, other tools' feature files, or both for one slide."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from napari_confgrade.bags.tile_scores import is_tile_table
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.files import printable
from napari_confgrade.slides.names import FEATURE_SUFFIXES, is_url, signed, slide_name, unsigned
from napari_confgrade.slides.scan import find_slides


@dataclass(frozen=True)
class Source:
    """One input to grade: a slide, a feature file, or both.

    With both, the features are graded, and the slide is only the image that maps are shown on.
    """

    name: str
    slide: str | None
    features: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", printable(self.name))
        object.__setattr__(self, "slide", self.slide and unsigned(self.slide))

    @property
    def path(self) -> str:
        return _absolute(str(self.slide or self.features))

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle with absolute paths and signed URLs, which another process needs."""
        paths = (path and signed(_absolute(path)) for path in (self.slide, self.features))
        return Source, (self.name, *paths)


def source_of(
    path: str | Path, features: str | Path | None = None, *, name: str | None = None
) -> Source:
    """The Source for a slide or feature file. `features` is a slide's feature file or folder."""
    if _is_features(path):
        return Source(name or Path(path).stem, None, str(path))
    name = name or slide_name(path)
    if features is not None and Path(features).is_dir():
        return _paired(name, str(path), _features_in(features), Path(features))
    return Source(name, str(path), None if features is None else str(features))


def find_sources(
    paths: Iterable[str | Path], features: Path | None = None
) -> tuple[list[Source], list[str]]:
    """The inputs under `paths`, and the files skipped. Raises ConfgradeError for no inputs.

    Each slide is paired with its file in `features`. With no slides, those files are the inputs.
    """
    paths = list(paths)
    lone = [path for path in paths if _is_features(path)]
    scan = find_slides(path for path in paths if path not in lone)
    sources = [Source(name, slide) for name, slide in scan.slides.items()]
    if features is not None:
        files = _features_in(features)
        sources = [_paired(name, slide, files, features) for name, slide in scan.slides.items()]
        if not sources and not lone:
            sources = [Source(name, None, file) for name, file in files.items()]
    sources += map(source_of, lone)
    if not sources:
        paths_named = ", ".join(unsigned(str(path)) for path in paths)
        raise ConfgradeError(
            f"There are no slides in {paths_named}: give slides or a folder that holds some, and "
            "add --features for a folder of feature files.",
            code="no_slides",
        )
    return sources, scan.passed_over


def cohort_files(*, slides: Path | None, features: Path | None) -> dict[str, str]:
    """Map slide names to feature files, or else to slides. Raises ConfgradeError for none."""
    if features is not None:
        return _features_in(features)
    if slides is None or not slides.is_dir():
        raise ConfgradeError(f"There is no folder {slides}: check --slides.", code="no_folder")
    scanned = find_slides([slides]).slides
    if not scanned:
        raise ConfgradeError(
            f"There are no slides in {slides}: check --slides, or give feature files as "
            "--features.",
            code="no_slides",
        )
    return scanned


def _is_features(path: str | Path) -> bool:
    return Path(path).suffix.lower() in FEATURE_SUFFIXES or is_tile_table(Path(path))


def _absolute(path: str) -> str:
    return path if is_url(path) else str(Path(path).absolute())


def _features_in(folder: str | Path) -> dict[str, str]:
    from napari_confgrade.bags.features import find_features

    return find_features(Path(folder))


def _paired(name: str, slide: str, files: dict[str, str], folder: Path) -> Source:
    # Matched by the whole name, so that namesakes never share a file. A slide with no features
    # gets the path that was expected, and is then reported as missing.
    suffix = Path(next(iter(files.values()))).suffix
    return Source(name, slide, files.get(name) or str(folder / f"{name}{suffix}"))
