"""QuPath's GeoJSON, both ways.

QuPath crops a slide to its scanned bounds, as a Slide does, so positions pass unchanged.
"""

import json
import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.exports.parts import Row, is_guess, region_rows, tile_rows
from napari_confgrade.files import write_atomically
from napari_confgrade.results.maps import grade_colours
from napari_confgrade.results.regions import Shape, enclosed
from napari_confgrade.results.result import Result
from napari_confgrade.tables.table import fold
from napari_confgrade.wording import counted

MAX_BYTES = 100_000_000
MAX_SHAPES = 2000
MAX_VERTICES = 1_000_000
MAX_COORDINATE = 10_000_000
_MAX_NAME_LETTERS = 200
# In widths of the ring. Repair takes time with the crossings, which grow with this squared.
_MAX_TANGLE = 100
_UNGRADED_CLASSES = {
    "excluded": {"name": "Ignore*", "color": [180, 180, 180]},
    "unfamiliar": {"name": "Unfamiliar", "color": [192, 0, 192]},
}
_GUESS_COLOUR = [128, 128, 128]
_NO_MEASUREMENTS = {"tile", "x", "y", "size"}
_DETECTIONS = {"tile", "detection", "cell"}
_DETECTIONS |= {f"path{kind}object" for kind in _DETECTIONS}  # QuPath 0.2 has them in the id
_MALFORMED = AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError

Json = dict[str, Any]


@dataclass(frozen=True)
class Imported:
    """A file's shapes, and sentences on what was repaired or passed over."""

    shapes: tuple[Shape, ...]
    notes: tuple[str, ...]


def regions_geojson(result: Result) -> Json:
    """The regions as annotations, each in its grade's class."""
    tiles, features = result.maps.tiles, []
    classes = {guess: _classes(result, guess=guess) for guess in (True, False)}
    for region, row in zip(result.regions, region_rows(result), strict=True):
        assert tiles is not None
        outline = enclosed(region.outline(tiles))
        if not region.shape:
            outline = shapely.set_precision(outline, 1)
        if outline.is_empty:
            continue
        properties = {"objectType": "annotation", "name": region.name}
        properties_of_row = _properties(row, classes[is_guess(region, result)])
        if region.kind in _UNGRADED_CLASSES:
            properties_of_row["classification"] = _UNGRADED_CLASSES[region.kind]
        metadata = {"metadata": {"kind": region.kind, "model": result.provenance.model}}
        geometry = json.loads(shapely.to_geojson(shapely.orient_polygons(outline)))
        features.append(_feature(geometry, properties | properties_of_row | metadata))
    return collection(features)


def tiles_geojson(result: Result) -> Json:
    """The graded tiles as tile objects, each in its grade's class."""
    classes, features = _classes(result, guess=result.unfamiliar), []
    for row in tile_rows(result):
        if "x" in row and "grade" in row:
            left, top = row["x"], row["y"]
            right, bottom = round(left + row["size"], 2), round(top + row["size"], 2)
            ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
            properties = {"objectType": "tile"} | _properties(row, classes)
            features.append(_feature({"type": "Polygon", "coordinates": [ring]}, properties))
    return collection(features)


def write_regions(path: Path, result: Result, _: object) -> None:
    _write(path, regions_geojson(result))


def write_tiles(path: Path, result: Result, _: object) -> None:
    _write(path, tiles_geojson(result))


def write_regions_and_tiles(path: Path, result: Result, _: object) -> None:
    features = regions_geojson(result)["features"] + tiles_geojson(result)["features"]
    _write(path, collection(features))


def _write(path: Path, content: Json) -> None:
    write_atomically(path, json.dumps(content, allow_nan=False, separators=(",", ":")))


def collection(features: list[Json]) -> Json:
    return {"type": "FeatureCollection", "features": features}


def _feature(geometry: Json, properties: Json) -> Json:
    return {"type": "Feature", "geometry": geometry, "properties": properties}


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


def read_shapes(path: str | Path) -> Imported:
    """A file's annotations that have an area. Those of the class Ignore* are to be left out.

    Raises ConfgradeError if it is no GeoJSON, holds no such annotation, or is past the limits.
    """
    path = Path(path)
    shapes: dict[str, Shape] = {}
    passed_over: Counter[str] = Counter()
    repaired = vertices = 0
    for number, feature in enumerate(_read_features(path), start=1):
        try:
            properties = feature.get("properties") or {}
            kind = properties.get("objectType") or properties.get("object_type")
            if fold(str(kind or feature.get("id"))) in _DETECTIONS:
                passed_over["as tiles or detections"] += 1
                continue
            drawn = shapely.MultiPolygon(_polygons(feature.get("geometry", feature)))
            name, exclude = _title(properties)
        except _MALFORMED as error:
            raise _refusal(path, f"has a malformed object (number {number:,})") from error
        vertices += shapely.count_coordinates(drawn)
        if vertices > MAX_VERTICES:
            raise _refusal(path, f"has over {MAX_VERTICES:,} vertices", "simplify its shapes")
        if any(map(_is_tangle, shapely.get_rings(drawn.geoms))):
            passed_over["too tangled to repair"] += 1
        elif (outline := enclosed(drawn)).is_empty:
            passed_over["with no area, such as points and lines"] += 1
        else:
            repaired += not drawn.is_valid
            name = _unused(name or f"annotation {number}", shapes)
            wkt = shapely.to_wkt(outline, rounding_precision=-1)
            shapes[name] = Shape(name=name, wkt=wkt, exclude=exclude)
        if len(shapes) > MAX_SHAPES:
            raise _refusal(path, f"has over {MAX_SHAPES:,} annotations", "merge some, or drop some")
    notes = [f"Passed over {counted(n, 'object')} {why}." for why, n in passed_over.items()]
    if not shapes:
        remedy = "draw a region in QuPath, and export it as GeoJSON"
        raise _refusal(path, "holds no annotation that outlines an area", remedy)
    if repaired:
        notes.append(f"Repaired {counted(repaired, 'outline')} whose edges crossed.")
    return Imported(tuple(shapes.values()), tuple(notes))


def _refusal(
    path: Path, cause: str, remedy: str = "export it from QuPath as uncompressed GeoJSON"
) -> ConfgradeError:
    return ConfgradeError(f"{path.name} {cause}: {remedy}.")


def _read_features(path: Path) -> list[Any]:
    try:
        if not path.is_file():
            raise ConfgradeError(f"There is no file at {path}: check the path.")
        if path.stat().st_size > MAX_BYTES:
            remedy = "export the annotations alone, without detections or tiles"
            raise _refusal(path, f"is over {MAX_BYTES // 1_000_000} MB", remedy)
        content = json.loads(path.read_bytes())
    except OSError as error:
        cause = f"cannot be read ({error.strerror})"
        raise _refusal(path, cause, "check your permissions") from error
    except (ValueError, RecursionError) as error:
        raise _refusal(path, "is no GeoJSON") from error
    if isinstance(content, dict) and "type" in content:
        content = content.get("features", [content])
    if not isinstance(content, list):
        raise _refusal(path, "is no GeoJSON")
    return content


def _polygons(geometry: Json | None) -> list[shapely.Polygon]:
    match geometry and geometry["type"], geometry:
        case "Polygon", {"coordinates": rings}:
            parts = [rings]
        case "MultiPolygon", {"coordinates": parts}:
            pass
        case "GeometryCollection", {"geometries": members}:
            return [polygon for member in members for polygon in _polygons(member)]
        case None | "Point" | "MultiPoint" | "LineString" | "MultiLineString", _:
            return []
        case _:
            raise ValueError("unknown geometry")
    return [
        shapely.Polygon(_ring(shell), [_ring(hole) for hole in holes if len(hole) > 2])
        for shell, *holes in filter(None, parts)
        if len(shell) > 2
    ]


def _ring(points: list[Any]) -> np.ndarray:
    xy = np.array(points, float)[:, [0, 1]]
    if not (abs(xy) <= MAX_COORDINATE).all():  # NaN fails too
        raise ValueError("no position on a slide")
    return xy


def _is_tangle(ring: shapely.LinearRing) -> bool:
    width = math.dist(ring.bounds[:2], ring.bounds[2:])
    return ring.length > _MAX_TANGLE * width and not ring.is_simple


def _title(properties: Json) -> tuple[str, bool]:
    """An object's name or else its class, and whether that class leaves it out."""
    group = properties.get("classification") or ""
    if isinstance(group, dict):
        group = group.get("name") or ": ".join(group.get("names", []))
    name = str(properties.get("name") or group)[:_MAX_NAME_LETTERS]
    name = "".join(letter if letter.isprintable() else " " for letter in name).strip()
    return name, fold(str(group)).rstrip("*") == "ignore"


def _unused(name: str, taken: dict[str, Shape]) -> str:
    unused, copies = name, 1
    while unused in taken:
        copies += 1
        unused = f"{name} ({copies})"
    return unused
