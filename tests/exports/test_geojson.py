import json
from contextlib import suppress
from dataclasses import replace

import numpy as np
import openslide
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.exports.geojson import region_features, tile_features
from napari_confgrade.exports.registry import export_file
from napari_confgrade.results import outlines
from napari_confgrade.results.maps import grade_colours
from napari_confgrade.results.outlines import read_shapes
from napari_confgrade.results.regions import Shape
from tests.lab.results import SCALE, SHAPES, made_unfamiliar, make_result
from tests.slides.files import glass, write_mirax

SQUARE = [[0, 0], [10, 0], [10, 10], [0, 10], [0, 0]]
BOW_TIE = [[0, 0], [10, 10], [10, 0], [0, 10], [0, 0]]


def feature(coordinates=(SQUARE,), kind="Polygon", **properties):
    geometry = {"type": kind, "coordinates": coordinates}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def read(folder, content):
    (folder / "in.geojson").write_text(json.dumps(content))
    return read_shapes(folder / "in.geojson")


def outline(item):
    return shapely.from_geojson(json.dumps(item["geometry"]))  # GEOS refuses open rings


def test_features_are_as_qupath_needs_them():
    crossed = Shape(name="crossed, on glass", wkt=shapely.Polygon(np.add(BOW_TIE, 5000)).wkt)
    result = make_result(shapes=(*SHAPES, crossed))
    result.shape_risks[-1] = np.nan
    regions, tiles = region_features(result), tile_features(result)
    assert (len(regions), len(tiles)) == (7, 9)
    assert "null" not in json.dumps(regions + tiles, allow_nan=False)
    colours = dict(zip(SCALE.grades, grade_colours(SCALE).tolist(), strict=True))
    colours["Ignore*"] = [180, 180, 180]
    for item in regions + tiles:
        properties = item["properties"]
        assert outline(item).is_valid
        assert properties["objectType"] == ("tile" if item in tiles else "annotation")
        assert {type(value) for value in properties["measurements"].values()} <= {int, float}
        if properties.get("name") == crossed.name:
            assert "classification" not in properties
        else:
            group = properties["classification"]
            assert group["color"] == colours[group["name"]]


def test_a_tile_has_its_own_place_and_numbers():
    result = make_result()
    tile, risks = tile_features(result)[9], result.maps.risks[9]
    p, numbers = softmax(-risks / 1.5), tile["properties"]["measurements"]
    assert outline(tile).bounds == (1120, 224, 1344, 448)
    assert tile["properties"]["classification"]["name"] == SCALE.grades[p.argmax()]
    assert [numbers[f"p_{grade}"] for grade in SCALE.grades] == pytest.approx(p, abs=1e-4)
    assert numbers["confidence"] == pytest.approx(np.diff(np.sort(p))[-1], abs=1e-4)


def test_the_export_comes_back_with_holes_parts_and_what_was_left_out(tmp_path):
    result = make_result(shapes=SHAPES)
    export_file(tmp_path / "all.geojson", result)
    imported = read_shapes(tmp_path / "all.geojson")
    assert imported.notes == ("Passed over 9 objects as tiles or detections.",)
    for shape, region in zip(imported.shapes, result.regions, strict=True):
        assert (shape.name, shape.exclude) == (region.name, region.kind == "excluded")
        assert shape.covers(result.maps.tiles).tolist() == region.tiles.tolist()
        if region.shape:
            assert shapely.from_wkt(shape.wkt).equals(shapely.from_wkt(region.shape.wkt))


def test_positions_count_from_the_bounds_origin_as_in_qupath(tmp_path):
    pixels = glass(896, 448)
    pixels[224:448, 448:672] = 90, 0, 90
    path = write_mirax(tmp_path / "cropped.mrxs", pixels)
    result = make_result(path=path, cells=[(2, 1)])
    (tile,) = tile_features(result)
    x, y = map(int, outline(tile).bounds[:2])
    with openslide.OpenSlide(path) as file:
        left, top = (int(file.properties[f"openslide.bounds-{axis}"]) for axis in "xy")
        seen = np.asarray(file.read_region((left + x, top + y), 0, (224, 224)))
    assert result.provenance.origin == (left, top) != (0, 0)
    assert (seen[..., :3] == (90, 0, 90)).all()
    back = read(tmp_path, region_features(result)).shapes[-1]
    assert shapely.from_wkt(back.wkt).bounds == pytest.approx((448, 224, 672, 448), abs=0.05)


def test_features_without_positions_give_empty_collections():
    result = make_result()
    result = replace(result, maps=replace(result.maps, tiles=None))
    assert region_features(result) == tile_features(result) == []


@pytest.mark.parametrize(
    "content",
    [
        feature(),
        [feature()],
        {"type": "FeatureCollection", "features": [feature()]},
        feature()["geometry"],
        feature([SQUARE[:-1]]) | {"properties": None},
        feature([[[x, y, 3] for x, y in SQUARE]]),
        {"type": "GeometryCollection", "geometries": [feature()["geometry"]]},
    ],
)
def test_every_wrapping_is_read(tmp_path, content):
    (shape,) = read(tmp_path, content).shapes
    assert shapely.from_wkt(shape.wkt).equals(shapely.box(0, 0, 10, 10))


def test_names_and_classes(tmp_path):
    imported = read(
        tmp_path,
        [
            feature(name="<b>ink</b>", classification={"name": "Ignore*", "color": [0, 0, 0]}),
            feature(classification="Tumor"),
            feature(classification={"names": ["Tumor"]}),
            feature(classification="Region*"),
            feature(),
        ],
    )
    names = ["<b>ink</b>", "Tumor", "Tumor (2)", "Region*", "annotation 5"]
    assert [shape.name for shape in imported.shapes] == names
    assert [shape.exclude for shape in imported.shapes] == [True, False, False, False, False]


def test_what_is_repaired_or_passed_over_gets_a_note(tmp_path):
    scribble = np.random.default_rng(0).uniform(0, 1000, (1000, 2)).tolist()
    imported = read(
        tmp_path,
        [
            feature([BOW_TIE]),
            feature([1, 2], "Point"),
            feature(SQUARE, "LineString"),
            feature([[[0, 0], [1, 1], [2, 2], [0, 0]]]),
            feature(objectType="cell"),
            feature() | {"id": "PathDetectionObject"},
            feature([scribble]),
        ],
    )
    assert [shapely.from_wkt(shape.wkt).area for shape in imported.shapes] == [50]
    assert imported.notes == (
        "Passed over 3 objects with no area, such as points and lines.",
        "Passed over 1 object too tangled to repair.",
        "Passed over 2 objects as tiles or detections.",
        "Repaired 1 outline whose edges crossed.",
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no GeoJSON"),
        (b"\xff\xd8\xff\xe0", "no GeoJSON"),
        (b"[" * 100_000, "no GeoJSON"),
        (b'{"grades": []}', "no GeoJSON"),
        (b"[]", "no annotation"),
        (b"[1]", "malformed"),
        (b'{"type": "Polygon", "coordinates": [[[0, 0], [NaN, 1], [1, 0]]]}', "malformed"),
        (b'{"type": "Polygon", "coordinates": [[[0, 0], [1e30, 1], [1, 0]]]}', "malformed"),
    ],
    ids=range(8),
)
def test_other_files_are_refused(tmp_path, content, cause):
    (tmp_path / "in.geojson").write_bytes(content)
    with pytest.raises(ConfgradeError, match=cause):
        read_shapes(tmp_path / "in.geojson")


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_SHAPES", "MAX_VERTICES"])
def test_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(outlines, limit, 7)
    with pytest.raises(ConfgradeError, match=" over "):
        read(tmp_path, [feature()] * 8)


ANYTHING = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["name", "names"]), inner),
    max_leaves=8,
)
RINGS = st.lists(st.lists(st.tuples(*[st.integers(0, 5)] * 2), max_size=7), max_size=3)
FEATURES = st.builds(feature, RINGS, name=ANYTHING, classification=ANYTHING) | st.builds(
    feature, st.lists(RINGS | ANYTHING, max_size=3), st.sampled_from(["MultiPolygon", "Polygon"])
)


@settings(max_examples=80)
@given(content=FEATURES | ANYTHING)
def test_any_content_gives_valid_shapes_or_a_sentence(tmp_path_factory, content):
    with suppress(ConfgradeError):
        for shape in read(tmp_path_factory.getbasetemp(), content).shapes:
            area = shapely.from_wkt(Shape.model_validate_json(shape.model_dump_json()).wkt)
            assert area.is_valid and area.area > 0


@pytest.mark.parametrize(
    ("name", "count", "notes"), [("TD_01_verysmall_mIF", 6, 1), ("holed", 1, 0), ("qupath05", 3, 0)]
)
def test_files_from_qupath(real_data, name, count, notes):
    path = real_data / "annotations" / f"{name}.geojson"
    imported = read_shapes(path)
    assert (len(imported.shapes), len(imported.notes)) == (count, notes)
    area = sum(shapely.from_wkt(shape.wkt).area for shape in imported.shapes)
    assert area == pytest.approx(shapely.from_geojson(path.read_text()).area)


def test_what_the_model_cannot_judge_has_no_grades_class():
    def classes(result):
        properties = (feature["properties"] for feature in region_features(result))
        return {each["name"]: each["classification"]["name"] for each in properties}

    in_part = classes(made_unfamiliar(make_result(), tiles=[8, 9]))
    assert in_part["unfamiliar region 1"] == "Unfamiliar" and "Guess" not in in_part["fragment 1"]
    assert (
        classes(made_unfamiliar(make_result()))["fragment 1"] == f"Guess: {in_part['fragment 1']}"
    )
