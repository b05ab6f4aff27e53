"""A result's regions and tiles as GeoJSON for QuPath.

Like us, QuPath counts pixels from the scanned area's corner, so only oblong pixels need rescaling.
"""

import json
from pathlib import Path
from typing import Any

import shapely
from shapely import affinity

from napari_confgrade.exports.parts import Row, part_row, tile_rows
from napari_confgrade.files import write_atomically
from napari_confgrade.lab.findings import Finding
from napari_confgrade.lab.signout import UNREAD, Part, SignOut, signed_parts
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
    path: Path, result: Result, signout: SignOut, *, regions: bool = True, tiles: bool = True
) -> None:
    """Write a result's regions, its tiles or both as a FeatureCollection."""
    features = region_features(result, signout) if regions else []
    features += tile_features(result) if tiles else []
    content = {"type": "FeatureCollection", "features": features}
    write_atomically(path, json.dumps(content, allow_nan=False, separators=(",", ":")))


def region_features(result: Result, signout: SignOut = UNREAD) -> list[Json]:
    """The regions as QuPath annotations, classed by grade, and then the readers' ruler lines."""
    features = []
    for part in signed_parts(result, signout):
        outline = enclosed(part.outline)
        if not (part.shape or part.findings):
            outline = shapely.set_precision(outline, 1)
        if not outline.is_empty:
            features.append(_annotation(result, outline, _part_properties(part)))
    for number, mark in enumerate(signout.measurements, 1):
        properties = _measurement_properties(mark, number, result.mpp)
        features.append(_annotation(result, shapely.from_wkt(mark.wkt), properties))
    return features


def _annotation(result: Result, outline: shapely.Geometry, properties: Json) -> Json:
    across, down = result.provenance.stretch
    outline = affinity.scale(outline, 1 / across, 1 / down, origin=(0, 0))
    geometry = json.loads(shapely.to_geojson(shapely.orient_polygons(outline)))
    properties = {"objectType": "annotation"} | properties
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def _part_properties(part: Part) -> Json:
    row, result = part_row(part), part.result
    classes = _classes(result, guess=part.is_guess and part.by == "model")
    properties = {"name": part.name} | _properties(row, classes)
    if part.kind in _UNGRADED_CLASSES:
        properties["classification"] = _UNGRADED_CLASSES[part.kind]
    elif not part.grade and part.readers_say:
        name = "In dispute" if part.by == "dispute" else part.readers_say.capitalize()
        properties["classification"] = {"name": name, "color": _GUESS_COLOUR}
    said = "kind", "graded_by", "model_grade", "reviewer", "note"
    metadata = {name: row[name] for name in said if name in row}
    if part.note:
        metadata["ANNOTATION_DESCRIPTION"] = part.note  # where QuPath keeps a description
    # When this file is read back, an outline without "model" is a label for all its tissue.
    if part.by != "reader" or part.kind == "fragment":
        metadata["model"] = result.provenance.model
    return properties | {"metadata": metadata}


def _measurement_properties(mark: Finding, number: int, mpp: float | None) -> Json:
    return {
        "name": f"measurement {number}",
        "measurements": {"length_mm": round(mark.size_px[1] * mpp / 1000, 4)} if mpp else {},
        "metadata": {"kind": mark.kind, "reviewer": mark.reviewer},
    }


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
    grade = row.get("grade")  # a reader's may be from another model's scale
    graded = {"classification": classes.get(grade, {"name": grade})} if grade else {}
    return graded | {"measurements": numbers}
