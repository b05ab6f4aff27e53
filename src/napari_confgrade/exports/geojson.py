"""A result's regions and tiles as GeoJSON for QuPath.

Like us, QuPath counts pixels from the scanned area's corner, so only oblong pixels need rescaling.
"""

import json
from pathlib import Path
from typing import Any

import shapely
from shapely import affinity

from napari_confgrade.exports.parts import Row, region_rows, tile_rows
from napari_confgrade.files import write_atomically
from napari_confgrade.results.maps import grade_colours
from napari_confgrade.results.regions import enclosed
from napari_confgrade.results.result import Result

_UNGRADED_CLASSES = {
    "excluded": {"name": "Ignore*", "color": [180, 180, 180]},
    "unfamiliar": {"name": "Unfamiliar", "color": [192, 0, 192]},
}
_GUESS_COLOUR = [128, 128, 128]
_NO_MEASUREMENTS = {"tile", "x", "y", "size"}

Json = dict[str, Any]


def write(
    path: Path, result: Result, _: object, *, regions: bool = True, tiles: bool = True
) -> None:
    """Write a result's regions, its tiles or both as a FeatureCollection."""
    features = region_features(result) if regions else []
    features += tile_features(result) if tiles else []
    content = {"type": "FeatureCollection", "features": features}
    write_atomically(path, json.dumps(content, allow_nan=False, separators=(",", ":")))


def region_features(result: Result) -> list[Json]:
    """The regions as QuPath annotations, each in its grade's class."""
    tiles, features = result.maps.tiles, []
    across, down = result.provenance.stretch
    classes = {guess: _classes(result, guess=guess) for guess in (True, False)}
    for region, row in zip(result.regions, region_rows(result), strict=True):
        assert tiles is not None
        outline = enclosed(region.outline(tiles))
        if not region.shape:
            outline = shapely.set_precision(outline, 1)
        if outline.is_empty:
            continue
        properties: Json = {"objectType": "annotation", "name": region.name}
        properties |= _properties(row, classes[result.is_guess(region)])
        if region.kind in _UNGRADED_CLASSES:
            properties["classification"] = _UNGRADED_CLASSES[region.kind]
        properties["metadata"] = {"kind": region.kind, "model": result.provenance.model}
        outline = affinity.scale(outline, 1 / across, 1 / down, origin=(0, 0))
        geometry = json.loads(shapely.to_geojson(shapely.orient_polygons(outline)))
        features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    return features


def tile_features(result: Result) -> list[Json]:
    """The graded tiles as tile objects, each in its grade's class."""
    classes, features = _classes(result, guess=result.unfamiliar), []
    across, down = result.provenance.stretch
    for row in tile_rows(result):
        if "x" in row and "grade" in row:
            left, right = (round(x / across, 2) for x in (row["x"], row["x"] + row["size"]))
            top, bottom = (round(y / down, 2) for y in (row["y"], row["y"] + row["size"]))
            ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
            properties = {"objectType": "tile"} | _properties(row, classes)
            geometry = {"type": "Polygon", "coordinates": [ring]}
            features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    return features


def _classes(result: Result, *, guess: bool) -> dict[str, Json]:
    pairs = zip(result.scale.grades, grade_colours(result.scale).tolist(), strict=True)
    if guess:
        return {grade: {"name": f"Guess: {grade}", "color": _GUESS_COLOUR} for grade, _ in pairs}
    return {grade: {"name": grade, "color": colour} for grade, colour in pairs}


def _properties(row: Row, classes: dict[str, Json]) -> Json:
    numbers = {
        name: value
        for name, value in row.items()
        if not isinstance(value, str) and name not in _NO_MEASUREMENTS
    }
    graded = {"classification": classes[row["grade"]]} if "grade" in row else {}
    return graded | {"measurements": numbers}
