"""Tile features that CLAM, TRIDENT or STAMP wrote."""

import math
import warnings
import zipfile
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import h5py
import numpy as np

from napari_confgrade.bags.tile_scores import TABLE_SUFFIXES, is_tile_table, read_tile_scores
from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.slides.names import FEATURE_SUFFIXES

MAX_TILES = 1_000_000
MAX_WIDTH = 16_384
MAX_VALUES = 2**29  # 2 GiB as float32

# TRIDENT saves a numpy array. These rebuild one of floats, under NumPy 1's and 2's names.
_REBUILD = np.empty(0).__reduce__()[0]
_ARRAY_PARTS: list[Any] = [
    *((_REBUILD, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")),
    *(np.ndarray, np.dtype, *(type(np.dtype(kind)) for kind in "efd")),
]
_CLAM_FOLDERS = ("h5_files", "pt_files")


@dataclass(frozen=True, eq=False)
class ForeignFeatures:
    """One slide's vectors, (N, D). `xy`, the tiles' top-left corners, and `size` are in `unit`.

    `tile_um` and `tile_px` are a tile's side in the tissue and as the encoder got it.
    """

    vectors: np.ndarray
    xy: np.ndarray | None = None
    size: float | None = None
    unit: Literal["px", "um"] = "px"
    tool: Literal["clam", "trident", "stamp", "scores"] = "clam"
    encoder: str | None = None
    tile_um: float | None = None
    tile_px: int | None = None


class _Summary(NamedTuple):
    tiles: int | None = None
    maker: tuple[str | None, float | None, int] | None = None  # encoder, tile size and width


def find_features(folder: str | Path) -> dict[str, str]:
    """Each slide's feature file in the folder or below it; namesakes keep their subfolders.

    Raises ConfgradeError if there are none, or if subfolders hold different encoders' features.
    """
    folder = Path(folder)
    if not folder.is_dir():
        raise ConfgradeError(f"There is no folder {folder}: give the one with the feature files.")
    paths = [path for path in folder.rglob("*") if path.suffix.lower() in FEATURE_SUFFIXES]
    files: dict[Path, Path] = {}
    contents: dict[Path, dict[str, _Summary]] = defaultdict(dict)
    for path in sorted(paths, key=lambda path: (FEATURE_SUFFIXES.index(path.suffix.lower()), path)):
        place = path.relative_to(folder)
        if any(part.startswith(".") for part in place.parts) or not path.is_file():
            continue
        home = Path(*(part for part in place.parent.parts if part not in _CLAM_FOLDERS))
        if home / path.stem not in files and (summary := _summarise(path)):
            files[home / path.stem], contents[home][path.stem] = path, summary
    if not files:
        tables = filter(is_tile_table, sorted(folder.rglob("*")))
        files = {path.relative_to(folder).with_suffix(""): path for path in tables}
    if not files:
        raise ConfgradeError(
            f"{folder} holds no tile features: give the folder of .h5 or .pt files "
            "that CLAM, TRIDENT or STAMP wrote, or of an imported model's tables of tile scores."
        )
    if _several_extractions(contents.values()):
        folders = ", ".join(sorted(home.as_posix() for home in contents)[:20])
        raise ConfgradeError(
            f"{folder} holds the features of several encoders or tilings ({folders}): "
            "give one of these subfolders."
        )
    counts = Counter(slide.name for slide in files)
    return {
        slide.name if counts[slide.name] == 1 else slide.as_posix(): str(path)
        for slide, path in sorted(files.items())
    }


def read_features(path: str | Path) -> ForeignFeatures:
    """Read an .h5 or .pt file of tile features, and nothing that it links to.

    Raises SlideError: missing, no_tissue, too_large, or unreadable if damaged or not finite.
    """
    path = Path(path)
    if not path.is_file():
        raise SlideError(f"There is no file {path}: check the path.", "missing")
    if path.suffix.lower() in TABLE_SUFFIXES:
        return _read_scores(path)
    with _reading(path), np.errstate(over="ignore", invalid="ignore"):
        return _read_tensor(path) if path.suffix.lower() == ".pt" else _read_hdf5(path)


def _read_scores(path: Path) -> ForeignFeatures:
    try:
        found = read_tile_scores(path)
    except ConfgradeError as error:
        raise SlideError(error.message) from error
    size = found.size or _grid_step(found.xy)
    xy = found.xy - size / 2 if found.centred and size else found.xy
    unit: Any = "um" if found.in_um else "px"
    return ForeignFeatures(
        found.log_probabilities, xy, size, unit, "scores", ", ".join(found.classes)
    )


def _finite(path: Path, values: np.ndarray) -> np.ndarray:
    if not np.isfinite([values.min(), values.max()]).all():
        raise _unusable(path, "holds NaN or infinite values")
    return values


def _unusable(path: Path, cause: str) -> SlideError:
    return SlideError(f"{path.name} {cause}: extract this slide's tile features again.")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except SlideError:
        raise
    except MemoryError as error:
        raise SlideError(f"{path.name} does not fit in memory: free some.", "too_large") from error
    except Exception as error:  # HDF5, zip and the unpickler each fail in their own ways
        raise _unusable(path, "is damaged, in use, or no feature file") from error


def _summarise(path: Path) -> _Summary | None:
    """As much as the file's header says, or None if it has no tile features."""
    if path.suffix.lower() == ".pt":
        return _Summary()
    with suppress(SlideError), _hdf5(path) as file:
        vectors = _vectors(path, file)
        if vectors is None or path.parent.name.startswith("slide_features"):
            return None
        found = _describe(file, vectors, _dataset(path, file, "coords"))
        tiles, width = vectors.shape
        return _Summary(tiles, (found.encoder, found.tile_um, width) if tiles else None)
    # A damaged or empty file stays, so that its slide gets a status.
    return None if path.parent.name == "patches" else _Summary()


def _several_extractions(folders: Collection[dict[str, _Summary]]) -> bool:
    """Whether folders differ in their encoder or, as CLAM names none, repeat the same slides."""
    makers = {next((s.maker for s in slides.values() if s.maker), None) for slides in folders}
    cohorts = [frozenset((name, s.tiles) for name, s in f.items()) for f in folders if len(f) > 1]
    return len(makers - {None}) > 1 or len(set(cohorts)) < len(cohorts)


@contextmanager
def _hdf5(path: Path) -> Iterator[h5py.File]:
    # Without a lock, because network drives often grant none.
    with _reading(path), h5py.File(path, "r", locking=False) as file:
        yield file


def _dataset(path: Path, file: h5py.File, name: str) -> h5py.Dataset | None:
    link = file.get(name, getlink=True)
    if link is None:
        return None
    if not isinstance(link, h5py.HardLink) or file[name].external or file[name].is_virtual:
        raise _unusable(path, "only links to data kept elsewhere")
    return file[name]


def _vectors(path: Path, file: h5py.File) -> h5py.Dataset | None:
    return _dataset(path, file, "feats" if file.get("feats", getlink=True) else "features")


def _read_hdf5(path: Path) -> ForeignFeatures:
    with _hdf5(path) as file:
        vectors, coords = _vectors(path, file), _dataset(path, file, "coords")
        if vectors is None:
            raise _unusable(path, 'has no dataset "features" or "feats"')
        _check_shape(path, vectors.shape)
        if coords is not None and coords.shape != (len(vectors), 2):
            raise _unusable(path, f"has {len(vectors):,} tiles and {coords.shape} coordinates")
        found = replace(_describe(file, vectors, coords), vectors=_load(path, vectors, np.float32))
        if coords is None:
            return found
        xy = _load(path, coords, np.float64)
        in_um = "tile_size_um" in file.attrs or _text(file.attrs, "unit") == "um"
    size = found.size or _clam_footprint(path) or _grid_step(xy)
    if found.tool == "stamp" and not in_um and size == 224:
        # STAMP 1 counted in pixels of its tiles, which were 256 µm and 224 px wide. It went row by
        # row, and gave the row first, except in a first pass of its earliest releases.
        first_rises, second_rises = ((np.diff(column) >= 0).all() for column in xy.T)
        xy = xy if second_rises and not first_rises else xy[:, ::-1]
        return replace(found, xy=xy / 224 * 256, size=256.0, tile_um=256.0, tile_px=224)
    return replace(found, xy=xy, size=size)


def _load(path: Path, dataset: h5py.Dataset, dtype: type) -> np.ndarray:
    if dataset.dtype.kind not in "fiu":
        raise _unusable(path, "holds something other than numbers")
    if dataset.chunks and math.prod(dataset.chunks) > MAX_VALUES:
        raise _too_large(path, f"chunks of shape {dataset.chunks}")
    # HDF5 hands out zeros for whatever an interrupted extraction never wrote.
    pieces = zip(dataset.shape, dataset.chunks or dataset.shape, strict=True)
    expected = math.prod(math.ceil(side / chunk) for side, chunk in pieces)
    written = dataset.id.get_num_chunks() if dataset.chunks else dataset.id.get_storage_size()
    if written < expected:
        raise _unusable(path, "was not written to the end")
    values = np.empty(dataset.shape, dtype)
    for start in range(0, len(values), 4096):  # HDF5 keeps a record for each chunk in one read
        values[start : start + 4096] = dataset[start : start + 4096]
    return _finite(path, values)


def _describe(
    file: h5py.File, vectors: h5py.Dataset, coords: h5py.Dataset | None
) -> ForeignFeatures:
    """What the file's attributes say, without its vectors."""
    nothing = np.empty((0, 0), np.float32)
    if file.get("feats", getlink=True):
        size = _positive(file.attrs, "tile_size_um") or _positive(file.attrs, "tile_size")
        pixels, encoder = _side(file.attrs, "tile_size_px"), _text(file.attrs, "extractor")
        return ForeignFeatures(nothing, None, size, "um", "stamp", encoder, size, pixels)
    tiling = {} if coords is None else coords.attrs
    size, encoder = _positive(tiling, "patch_size_level0"), _text(vectors.attrs, "encoder")
    if not size and not encoder:
        return ForeignFeatures(nothing)
    return _of_trident(tiling, encoder)


def _of_trident(tiling: Any, encoder: str | None) -> ForeignFeatures:
    nothing, size = np.empty((0, 0), np.float32), _positive(tiling, "patch_size_level0")
    pixels, power = _side(tiling, "patch_size"), _positive(tiling, "target_magnification")
    tile_um = pixels * 10 / power if pixels and power else None  # 10× is nominally 1 µm/px
    return ForeignFeatures(nothing, None, size, "px", "trident", encoder, tile_um, pixels)


def _side(attributes: Any, name: str) -> int | None:
    return round(_positive(attributes, name) or 0) or None


def _positive(attributes: Any, name: str) -> float | None:
    with suppress(TypeError, ValueError, IndexError):
        value = float(np.ravel(attributes.get(name))[0])
        return value if 0 < value < 1e9 else None
    return None


def _text(attributes: Any, name: str) -> str | None:
    value = attributes.get(name)
    value = value.decode(errors="replace") if isinstance(value, bytes) else value
    return value[:200] if isinstance(value, str) and value else None


def _read_tensor(path: Path) -> ForeignFeatures:
    size = path.stat().st_size
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(part.file_size for part in archive.infolist())
    if size > 4 * MAX_VALUES + 2**20:
        raise _too_large(path, f"{size / 2**30:.1f} GiB")
    import torch

    # It warns of pickle versions, before it refuses them.
    with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(_ARRAY_PARTS):
        found = torch.load(path, map_location="cpu", weights_only=True)
    if isinstance(found, torch.Tensor) and not found.is_complex():
        _check_shape(path, tuple(found.shape))
        return ForeignFeatures(_finite(path, found.detach().float().contiguous().numpy()))
    if not isinstance(found, np.ndarray):
        raise _unusable(path, "holds something other than one tensor of features")
    _check_shape(path, found.shape)
    return _with_tridents_places(path, _finite(path, np.ascontiguousarray(found, np.float32)))


def _with_tridents_places(path: Path, vectors: np.ndarray) -> ForeignFeatures:
    """Its .pt files have no positions, but the patches folder beside theirs has."""
    folder = path.absolute().parent
    encoder = folder.name.removeprefix("features_") if folder.name.startswith("features_") else None
    patches = folder.parent / "patches" / f"{path.stem}_patches.h5"
    with suppress(SlideError), _hdf5(patches) as file:
        coords = _dataset(patches, file, "coords")
        if coords is not None and coords.shape == (len(vectors), 2):
            xy, found = _load(patches, coords, np.float64), _of_trident(coords.attrs, encoder)
            return replace(found, vectors=vectors, xy=xy, size=found.size or _grid_step(xy))
    return replace(_of_trident({}, encoder), vectors=vectors)


def _check_shape(path: Path, shape: tuple[int, ...]) -> None:
    if shape[:1] == (0,):
        raise SlideError(
            f"{path.name} holds no tiles: check the tissue mask of the tool that wrote it.",
            "no_tissue",
        )
    if len(shape) != 2 or not shape[1]:
        raise _unusable(path, f"holds an array of shape {shape}, not one vector for each tile")
    if shape[0] > MAX_TILES or shape[1] > MAX_WIDTH or math.prod(shape) > MAX_VALUES:
        raise _too_large(path, f"{shape[0]:,} tiles of {shape[1]:,} values")


def _too_large(path: Path, claim: str) -> SlideError:
    return SlideError(
        f"{path.name} claims {claim}, past the limits of {MAX_TILES:,} tiles, {MAX_WIDTH:,} values "
        f"a tile and {MAX_VALUES // 2**28} GiB: extract fewer or larger tiles.",
        "too_large",
    )


def _clam_footprint(path: Path) -> float | None:
    """A tile's side in level-0 pixels, from CLAM's patches folder if that is at hand."""
    for folder in path.absolute().parents[:2]:
        patches = folder / "patches" / f"{path.stem}.h5"
        with suppress(SlideError), _hdf5(patches) as file:
            coords = _dataset(patches, file, "coords")
            tiling = {} if coords is None else coords.attrs
            side = _positive(tiling, "patch_size")
            zoom = _positive(tiling, "downsample") if _positive(tiling, "patch_level") else 1
            return side * zoom if side and zoom else None
    return None


def _grid_step(xy: np.ndarray) -> float | None:
    """The commonest gap between neighbours in a row or a column.

    The smallest gap would not do: CLAM starts a new grid for each piece of tissue.
    """
    gaps = []
    for points in (xy, xy[:, ::-1]):
        along, across = np.diff(points[np.lexsort(points.T)], axis=0).T
        gaps.append(along[(across == 0) & (along > 0)])
    steps, counts = np.unique(np.concatenate(gaps).round(2), return_counts=True)
    return float(steps[counts.argmax()]) if len(steps) else None
