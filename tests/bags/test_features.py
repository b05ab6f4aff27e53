from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from napari_confgrade.bags.features import find_features, read_features
from napari_confgrade.bags.slides import check_features
from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.records import changed

VECTORS = np.arange(24, dtype=np.float32).reshape(6, 4) / 8
GRID = np.array([[0, 0], [1, 0], [2, 0], [0, 1], [1, 1], [5, 1]])


def write(path, attributes=(), **datasets):
    """`attributes` maps "/" or a dataset's name to its attributes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            file[name] = values
        for name, values in dict(attributes).items():
            file[name].attrs.update(values)
    return path


def clam(path, tiles=6):
    return write(path, features=VECTORS[:tiles], coords=GRID[:tiles] * 512)


def trident(path, encoder="uni"):
    tiling = {"patch_size": 256, "patch_size_level0": 512, "target_magnification": 20}
    attributes = {"features": {"encoder": encoder}, "coords": tiling}
    return write(path, attributes, features=VECTORS.astype("f2"), coords=GRID * 384)


def stamp(path, step=256.0, **attributes):
    return write(path, {"/": attributes}, feats=VECTORS.astype("f2"), coords=GRID * step)


def facts(path):
    found = read_features(path)
    assert (found.vectors.dtype, found.xy.dtype) == (np.float32, np.float64)
    np.testing.assert_array_equal(found.vectors, VECTORS)
    step = found.xy[1, 0]
    np.testing.assert_allclose(found.xy, GRID * step)
    info, unit = found.info, "um" if found.in_um else "px"
    return info.tool, info.encoder, unit, step, found.size, info.tile_um, info.tile_px


def refusal(path, message=None):
    with pytest.raises(SlideError, match=message) as caught:
        read_features(path)
    return caught.value.status


def test_each_tools_file(tmp_path):
    path = tmp_path / "a.h5"
    assert facts(clam(path)) == ("clam", None, "px", 512, 512, None, None)
    assert facts(trident(path)) == ("trident", "uni", "px", 384, 512, 128, 256)
    stamp(path, tile_size_um=256.0, tile_size_px=224, extractor=np.bytes_("conch"))
    assert facts(path) == ("stamp", "conch", "um", 256, 256, 256, 224)


def test_older_stamp_files(tmp_path):
    path = tmp_path / "a.h5"
    assert facts(stamp(path, 224, tile_size=224, unit="um"))[2:] == ("um", 224, 224, 224, None)
    assert facts(stamp(path, 224))[2:] == ("um", 256, 256, 256, 224)


@pytest.mark.parametrize(
    ("tiling", "size"),
    [
        ({"patch_level": 0}, 1024),
        ({"patch_level": 1, "downsample": [4, 4]}, 4096),
        ({"patch_level": 1}, 512),
    ],
)
def test_clams_footprint_comes_from_its_patches_where_they_tell(tmp_path, tiling, size):
    write(tmp_path / "patches/a.h5", {"coords": tiling | {"patch_size": 1024}}, coords=GRID * 512)
    assert read_features(clam(tmp_path / "h5_files/a.h5")).size == size


def test_the_step_survives_a_second_grid_and_one_tile_has_none(tmp_path):
    coords = [[0, 0], [256, 0], [512, 0], [530, 0], [9000, 7], [9000, 263]]
    assert read_features(write(tmp_path / "a.h5", features=VECTORS, coords=coords)).size == 256
    assert read_features(clam(tmp_path / "a.h5", tiles=1)).size is None


def test_tensors(tmp_path):
    path = tmp_path / "a.pt"
    torch.save(torch.tensor(VECTORS, dtype=torch.bfloat16, requires_grad=True), path)
    found = read_features(path)
    np.testing.assert_array_equal(found.vectors, VECTORS)
    assert (found.xy, found.size, found.info.tool) == (None, None, "clam")
    for content, status in [
        ({"weight": torch.ones(2, 2)}, "unreadable"),
        (Path("an object that only a full unpickler builds"), "unreadable"),
        (torch.full((2, 2), torch.nan), "unreadable"),
        (torch.ones(0, 4), "no_tissue"),
        (torch.ones(1).expand(10**9, 1024), "too_large"),
    ]:
        torch.save(content, path)
        assert refusal(path) == status


@pytest.mark.parametrize(
    ("datasets", "status", "message"),
    [
        ({"features": np.empty(0)}, "no_tissue", "no tiles"),
        ({"feats": np.empty((0, 4)), "coords": np.empty((0, 2))}, "no_tissue", "no tiles"),
        ({"features": VECTORS * np.nan}, "unreadable", "NaN"),
        ({"features": np.full((2, 2), 1e300)}, "unreadable", "infinite"),
        ({"features": VECTORS, "coords": GRID * np.nan}, "unreadable", "NaN"),
        ({"features": VECTORS, "coords": GRID[:3]}, "unreadable", "6 tiles"),
        ({"features": VECTORS[0]}, "unreadable", "one vector for each tile"),
        ({"features": np.array([[b"1"]])}, "unreadable", "other than numbers"),
        ({"coords": GRID}, "unreadable", "no dataset"),
    ],
)
def test_unusable_files_get_a_status(tmp_path, datasets, status, message):
    assert refusal(write(tmp_path / "a.h5", **datasets), message) == status


def test_missing_and_truncated_files(tmp_path):
    assert refusal(tmp_path / "a.h5") == "missing"
    path = clam(tmp_path / "a.h5")
    path.write_bytes(path.read_bytes()[:1000])
    assert refusal(path, "damaged") == "unreadable"


@pytest.mark.parametrize(
    ("shape", "status"),
    [
        ((10**12, 8), "too_large"),
        ((8, 10**9), "too_large"),
        ((10**6, 1024), "too_large"),
        ((4, 8), "unreadable"),
    ],
)
def test_a_header_without_its_data(tmp_path, shape, status):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("features", shape, "f4", chunks=(1, 8))[0, :8] = 1
    assert refusal(tmp_path / "a.h5") == status


def test_links_to_other_files_are_not_followed(tmp_path):
    other = str(clam(tmp_path / "other.h5"))
    link = h5py.ExternalLink(other, "features")
    write(tmp_path / "external.h5", features=link)
    write(tmp_path / "soft.h5", hop=link, features=h5py.SoftLink("/hop"))
    with h5py.File(tmp_path / "raw.h5", "w") as file:
        file.create_dataset("features", (2, 2), "u1", external=[(other, 0, 4)])
    with h5py.File(tmp_path / "virtual.h5", "w") as file:
        layout = h5py.VirtualLayout(VECTORS.shape, "f4")
        layout[:] = h5py.VirtualSource(other, "features", VECTORS.shape)
        file.create_virtual_dataset("features", layout)
    for name in "external", "soft", "raw", "virtual":
        assert refusal(tmp_path / f"{name}.h5", "links") == "unreadable"


@given(length=st.integers(0, 2000), suffix=st.sampled_from([".h5", ".pt"]))
def test_any_start_of_a_file_is_refused(tmp_path_factory, length, suffix):
    path = clam(tmp_path_factory.getbasetemp() / f"cut{suffix}")
    path.write_bytes(path.read_bytes()[:length])
    assert refusal(path) == "unreadable"


def found_in(folder):
    return {
        name: Path(file).relative_to(folder).as_posix()
        for name, file in find_features(folder).items()
    }


def test_clams_layout(tmp_path):
    clam(tmp_path / "h5_files/é [1].v2.H5")
    write(tmp_path / "patches/c.h5", coords=GRID)
    (tmp_path / "pt_files").mkdir()
    for name in "pt_files/é [1].v2.pt", "pt_files/b.pt", "h5_files/broken.h5", "h5_files/._b.h5":
        (tmp_path / name).touch()
    assert found_in(tmp_path) == {
        "é [1].v2": "h5_files/é [1].v2.H5",
        "b": "pt_files/b.pt",
        "broken": "h5_files/broken.h5",
    }


def test_tridents_layout(tmp_path):
    run = tmp_path / "20x_256px_0px_overlap"
    trident(run / "features_uni/a.h5")
    write(run / "features_uni/_empty.h5", features=np.empty(0))
    write(run / "patches/a_patches.h5", coords=GRID)
    write(run / "slide_features_titan/a.h5", features=VECTORS[0])
    assert set(found_in(tmp_path)) == {"a", "_empty"}
    trident(run / "features_conch/a.h5", encoder="conch")
    with pytest.raises(ConfgradeError, match=r"several encoders.*features_conch, .*features_uni"):
        find_features(tmp_path)


def test_namesakes_keep_their_folders_unless_the_whole_cohort_repeats(tmp_path):
    for name in "north/a", "north/b", "south/a":
        clam(tmp_path / f"{name}.h5")
    assert set(found_in(tmp_path)) == {"north/a", "b", "south/a"}
    clam(tmp_path / "south/b.h5", tiles=3)
    assert len(found_in(tmp_path)) == 4
    clam(tmp_path / "south/b.h5")
    with pytest.raises(ConfgradeError, match="north, south"):
        find_features(tmp_path)


def tensor(path, tiles, width=4, make=torch.ones):
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(make((tiles, width)), path)


@pytest.mark.parametrize("make", [torch.ones, np.ones])
def test_pt_files_of_one_name_are_told_apart_by_their_tiles(tmp_path, make):
    for name, tiles in {"P1/HE1": 5, "P1/HE2": 300, "P2/HE1": 5, "P2/HE2": 70_000}.items():
        tensor(tmp_path / f"{name}.pt", tiles, make=make)
    torch.save({"weight": torch.ones(2, 9)}, tmp_path / "checkpoint.pt")
    assert len(find_features(tmp_path)) == 5
    for tiles, width in (300, 4), (9, 8):  # the same tiles; another encoder and tiling
        tensor(tmp_path / "P2/HE1.pt", 5, width, make)
        tensor(tmp_path / "P2/HE2.pt", tiles, width, make)
        with pytest.raises(ConfgradeError, match="several encoders"):
            find_features(tmp_path)


@pytest.mark.parametrize(("encoder", "power"), [("conch", 20), ("uni", 10)])
def test_tridents_pt_files_of_two_runs_are_refused(tmp_path, encoder, power):
    for run, name, at, tiles in ("one", "uni", 20, 6), ("two", encoder, power, 3):
        tensor(tmp_path / run / f"features_{name}/a.pt", tiles, make=np.ones)
        tiling = {"coords": {"patch_size": 256, "target_magnification": at}}
        write(tmp_path / run / "patches/a_patches.h5", tiling, coords=GRID[:tiles])
    with pytest.raises(ConfgradeError, match="several encoders"):
        find_features(tmp_path)


def test_hidden_tables_of_scores_are_no_slides(tmp_path):
    (tmp_path / ".ipynb_checkpoints").mkdir()
    for name in "a.csv", "._a.csv", ".ipynb_checkpoints/a-checkpoint.csv":
        (tmp_path / name).write_text("x,y,prob_tumour\n0,0,0.5\n")
    assert found_in(tmp_path) == {"a": "a.csv"}


def test_a_folder_without_features(tmp_path):
    with pytest.raises(ConfgradeError, match="no folder"):
        find_features(tmp_path / "absent")
    write(tmp_path / "a.h5", coords=GRID)
    with pytest.raises(ConfgradeError, match="no tile features"):
        find_features(tmp_path)


def test_the_public_clam_files(real_data):
    (file,) = find_features(real_data / "features").values()
    found = read_features(file)
    assert (found.vectors.shape, found.size, found.info.tool) == ((195, 1024), 256, "clam")
    tensor = read_features(Path(file).with_suffix(".pt"))
    np.testing.assert_array_equal(tensor.vectors, found.vectors)


@pytest.mark.parametrize("kind", ["f2", "f4"])
def test_tridents_pt_files_hold_arrays_and_have_their_places_beside_them(tmp_path, kind):
    vectors, xy = np.arange(6, dtype=kind).reshape(3, 2), np.array([[0, 0], [512, 0], [0, 512]])
    for name in "features_uni", "patches":
        (tmp_path / name).mkdir()
    torch.save(vectors, tmp_path / "features_uni" / "a.pt")
    with h5py.File(tmp_path / "patches" / "a_patches.h5", "w") as file:
        file.create_dataset("coords", data=xy).attrs["patch_size_level0"] = 512
    found = read_features(find_features(tmp_path)["a"])
    assert (found.vectors.tolist(), found.xy.tolist()) == (vectors.tolist(), xy.tolist())
    assert (found.info.tool, found.info.encoder, found.size) == ("trident", "uni", 512)
    torch.save(vectors.astype(object), tmp_path / "b.pt")
    with pytest.raises(SlideError):
        read_features(tmp_path / "b.pt")


def test_stamp_1_gave_the_row_first(tmp_path):
    rows_first = np.array([[0, 0], [0, 1], [0, 2], [1, 0], [1, 1], [2, 0]])
    path = write(tmp_path / "a.h5", feats=VECTORS, coords=rows_first * 224)
    assert read_features(path).xy.tolist() == (rows_first[:, ::-1] * 256).tolist()


def test_stamps_hash_is_no_part_of_its_extractor(tmp_path):
    one, other = (
        read_features(stamp(tmp_path / "a.h5", extractor=f"uni-{code}", unit="um", tile_size=256))
        for code in ("0123abcd", "89abcdef")
    )
    check_features("a", one, other.info)
    with pytest.raises(SlideError, match="extract them again"):
        check_features("a", one, changed(other.info, encoder="conch-0123abcd"))
