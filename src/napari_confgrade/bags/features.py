"""Finding and reading the files of tile features that CLAM, TRIDENT or STAMP wrote."""

import math
import pickletools
import warnings
import zipfile
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from napari_confgrade.bags.bag import ForeignFeatures, grid_step
from napari_confgrade.bags.tile_scores import TABLE_SUFFIXES, is_tile_table, read_tile_scores
from napari_confgrade.encoders.description import FeaturesInfo
from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.records import changed
from napari_confgrade.slides.names import FEATURE_SUFFIXES

MAX_TILES = 1_000_000
MAX_WIDTH = 16_384
MAX_VALUES = 2**29  # 2 GiB as float32

# TRIDENT's .pt files hold a numpy array, so torch.load is allowed what rebuilds an array of floats.
_REBUILD = np.empty(0).__reduce__()[0]
_ARRAY_PARTS: list[Any] = [
    *((_REBUILD, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")),
    *(np.ndarray, np.dtype, *(type(np.dtype(kind)) for kind in "efd")),
]
_CLAM_FOLDERS = ("h5_files", "pt_files")


class _Summary(NamedTuple):
    tiles: int | None = None
    maker: tuple[str | None, float | None, int] | None = None  # encoder, tile size and width


def find_features(folder: str | Path) -> dict[str, str]:
    """By slide name, each .h5 or .pt file under the folder, or if none, each table of tile scores.

    Hidden files are skipped. Slides that share a name are keyed with their subfolder, as north/a.
    Raises ConfgradeError if there are no files, or if subfolders hold different encoders' features.
    """
    folder = Path(folder)
    if not folder.is_dir():
        raise ConfgradeError(f"There is no folder {folder}: give the one with the feature files.")
    visible = visible_files(folder)
    paths = [path for path in visible if path.suffix.lower() in FEATURE_SUFFIXES]
    files: dict[Path, Path] = {}
    contents: dict[Path, dict[str, _Summary]] = defaultdict(dict)
    for path in sorted(paths, key=lambda path: FEATURE_SUFFIXES.index(path.suffix.lower())):
        place = path.relative_to(folder)
        home = Path(*(part for part in place.parent.parts if part not in _CLAM_FOLDERS))
        summary = None if home / path.stem in files else _summarise(path)
        if summary:
            files[home / path.stem] = path
            contents[home][path.stem] = summary
    if not files:
        tables = filter(is_tile_table, visible)
        files = {path.relative_to(folder).with_suffix(""): path for path in tables}
    if not files:
        raise ConfgradeError(
            f"{folder} holds no tile features: give the folder of .h5 or .pt files "
            "that CLAM, TRIDENT or STAMP wrote, or of an imported model's tables of tile scores.",
            code="no_features",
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


def visible_files(folder: Path) -> list[Path]:
    """The files under a folder, in order, without hidden ones or those in hidden subfolders."""
    places = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return [folder / p for p in places if not any(part.startswith(".") for part in p.parts)]


def read_features(path: str | Path) -> ForeignFeatures:
    """Read one slide's .h5 or .pt file of tile features, or its table of tile scores.

    Links to other files are not followed. Raises SlideError if the file is missing, empty, too
    large, damaged or not finite.
    """
    path = Path(path)
    if not path.is_file():
        raise SlideError(f"There is no file {path}: check the path.", "missing")
    if path.suffix.lower() in TABLE_SUFFIXES:
        try:
            return read_tile_scores(path)
        except ConfgradeError as error:
            raise SlideError(error.message) from error
    with _as_slide_errors(path), np.errstate(over="ignore", invalid="ignore"):
        return _read_tensor(path) if path.suffix.lower() == ".pt" else _read_hdf5(path)


def _finite(path: Path, values: np.ndarray) -> np.ndarray:
    if not np.isfinite([values.min(), values.max()]).all():
        raise _unusable(path, "holds NaN or infinite values")
    return values


def _unusable(path: Path, cause: str) -> SlideError:
    return SlideError(f"{path.name} {cause}: extract this slide's tile features again.")


@contextmanager
def _as_slide_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except SlideError:
        raise
    except MemoryError as error:
        raise SlideError(f"{path.name} does not fit in memory: free some.", "too_large") from error
    except Exception as error:  # HDF5, zip and the unpickler each fail in their own ways
        raise _unusable(path, "is damaged, in use, or no feature file") from error


def _summarise(path: Path) -> _Summary | None:
    """A file's tile count and encoder, from its header. None if it holds no tile features."""
    if path.suffix.lower() == ".pt":
        return _summarise_tensor(path)
    with suppress(SlideError), _hdf5(path) as file:
        vectors = _vectors(path, file)
        if vectors is None or path.parent.name.startswith("slide_features"):
            return None
        info, _ = _describe(file, vectors, _dataset(path, file, "coords"))
        return _Summary(len(vectors), (info.encoder, info.tile_um, info.width))
    # A damaged or empty file stays, so that its slide gets a status.
    return None if path.parent.name == "patches" else _Summary()


def _summarise_tensor(path: Path) -> _Summary:
    """A .pt file's summary, from the first opcodes of its pickle. torch.load would read it all."""
    with suppress(SlideError), _as_slide_errors(path), zipfile.ZipFile(path) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
        arguments: list[Any] = []
        for opcode, argument, _ in pickletools.genops(archive.open(name)):
            arguments.append(argument)
            match opcode.name, arguments:  # the protocol, what builds the object, ..., its shape
                case "TUPLE2", [_, "torch._utils _rebuild_tensor_v2", *_, int(n), int(width), _]:
                    return _Summary(n, (None, None, width))
                case "TUPLE2", [_, str(builder), *_, int(n), int(width), _] if "numpy" in builder:
                    info, *_ = _trident_tiling(path, n, width)
                    return _Summary(n, (info.encoder, info.tile_um, width))
    return _Summary()


def _several_extractions(folders: Collection[dict[str, _Summary]]) -> bool:
    """Whether folders differ in encoder, or two hold the same slide names and tile counts."""
    makers = {next((s.maker for s in slides.values() if s.tiles), None) for slides in folders}
    cohorts = [frozenset((name, s.tiles) for name, s in f.items()) for f in folders if len(f) > 1]
    return len(makers - {None}) > 1 or len(set(cohorts)) < len(cohorts)


@contextmanager
def _hdf5(path: Path) -> Iterator[h5py.File]:
    # Without a lock, because network drives often grant none.
    with _as_slide_errors(path), h5py.File(path, "r", locking=False) as file:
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
        info, size = _describe(file, vectors, coords)
        values = _load(path, vectors, np.float32)
        if coords is None:
            return ForeignFeatures(values, info)
        xy = _load(path, coords, np.float64)
        states_unit = "tile_size_um" in file.attrs or _text(file.attrs, "unit") == "um"
    size = size or _clam_footprint(path) or grid_step(xy)
    if info.tool == "stamp" and not states_unit and size == 224:
        # STAMP 1 counted in pixels of its tiles, which were 256 µm and 224 px wide. It went row by
        # row, and gave the row first, except in a first pass of its earliest releases.
        first_rises, second_rises = ((np.diff(column) >= 0).all() for column in xy.T)
        xy = xy if second_rises and not first_rises else xy[:, ::-1]
        xy, size, info = xy / 224 * 256, 256.0, changed(info, tile_um=256.0, tile_px=224)
    return ForeignFeatures(values, info, xy, size, in_um=info.tool == "stamp")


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
) -> tuple[FeaturesInfo, float | None]:
    """The kind of features and the tiles' side, as far as the file's attributes state them."""
    _, width = vectors.shape
    if file.get("feats", getlink=True):
        size = _positive(file.attrs, "tile_size_um") or _positive(file.attrs, "tile_size")
        pixels = round(_positive(file.attrs, "tile_size_px") or 0) or None
        info = FeaturesInfo(tool="stamp", width=width, tile_um=size, tile_px=pixels)
        return changed(info, encoder=_text(file.attrs, "extractor")), size
    tiling = {} if coords is None else coords.attrs
    size, encoder = _positive(tiling, "patch_size_level0"), _text(vectors.attrs, "encoder")
    if size or encoder:
        return _trident_info(width, encoder, tiling), size
    return FeaturesInfo(tool="clam", width=width), None


def _trident_info(width: int, encoder: str | None, tiling: Any) -> FeaturesInfo:
    pixels = round(_positive(tiling, "patch_size") or 0)
    power = _positive(tiling, "target_magnification")
    tile_um = pixels * 10 / power if pixels and power else None  # 10× is nominally 1 µm/px
    return FeaturesInfo(
        tool="trident", encoder=encoder, width=width, tile_um=tile_um, tile_px=pixels or None
    )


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

    # torch.load warns about a pickle protocol that it then refuses anyway.
    with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(_ARRAY_PARTS):
        found = torch.load(path, map_location="cpu", weights_only=True)
    if isinstance(found, torch.Tensor) and not found.is_complex():
        _check_shape(path, tuple(found.shape))
        vectors = _finite(path, found.detach().float().contiguous().numpy())
        return ForeignFeatures(vectors, FeaturesInfo(tool="clam", width=vectors.shape[1]))
    if not isinstance(found, np.ndarray):
        raise _unusable(path, "holds something other than one tensor of features")
    _check_shape(path, found.shape)
    vectors = _finite(path, np.ascontiguousarray(found, np.float32))
    return ForeignFeatures(vectors, *_trident_tiling(path, len(vectors), vectors.shape[1]))


def _trident_tiling(
    path: Path, tiles: int, width: int
) -> tuple[FeaturesInfo, np.ndarray | None, float | None]:
    """A TRIDENT .pt file's kind of features, and any positions and tile side in ../patches."""
    folder = path.absolute().parent
    encoder = folder.name.removeprefix("features_") if folder.name.startswith("features_") else None
    patches = folder.parent / "patches" / f"{path.stem}_patches.h5"
    with suppress(SlideError), _hdf5(patches) as file:
        coords = _dataset(patches, file, "coords")
        if coords is not None and coords.shape == (tiles, 2):
            xy = _load(patches, coords, np.float64)
            size = _positive(coords.attrs, "patch_size_level0") or grid_step(xy)
            return _trident_info(width, encoder, coords.attrs), xy, size
    return _trident_info(width, encoder, {}), None, None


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
    """The tiles' side in level-0 pixels, from CLAM's patches folder. None if that is absent."""
    for folder in path.absolute().parents[:2]:
        patches = folder / "patches" / f"{path.stem}.h5"
        with suppress(SlideError), _hdf5(patches) as file:
            coords = _dataset(patches, file, "coords")
            tiling = {} if coords is None else coords.attrs
            side = _positive(tiling, "patch_size")
            zoom = _positive(tiling, "downsample") if _positive(tiling, "patch_level") else 1
            return side * zoom if side and zoom else None
    return None
