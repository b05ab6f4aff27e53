"""Outlines from QuPath, as GeoJSON, and from ASAP, ImageScope, HALO and NDP.view, as XML."""

import json
import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
import shapely
from defusedxml import DefusedXmlException
from shapely import affinity

from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.results.outline_xml import UnknownXml, xml_features
from napari_confgrade.results.regions import Shape, enclosed
from napari_confgrade.slides.fingerprint import fingerprint_if_there
from napari_confgrade.slides.names import is_url, slide_name
from napari_confgrade.slides.slide import Slide
from napari_confgrade.tables.table import fold
from napari_confgrade.wording import counted

_XML = ".xml", ".annotations", ".ndpa"
SUFFIXES = ".geojson", ".XML", *_XML
MAX_BYTES = 100_000_000
MAX_XML_BYTES = 50_000_000
MAX_SHAPES = 2000
MAX_VERTICES = 1_000_000
MAX_COORDINATE = 10_000_000
_MAX_NAME_LETTERS = 200
# In widths of the ring. Repair takes time with the crossings, which grow with this squared.
_MAX_TANGLE = 100
_DETECTIONS = {"tile", "detection", "cell"}
_DETECTIONS |= {f"path{kind}object" for kind in _DETECTIONS}  # QuPath 0.2 has them in the id
_MALFORMED = AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError

Json = dict[str, Any]


@dataclass(frozen=True)
class Imported:
    """A file's shapes, and sentences on what was repaired or passed over.

    `classes` has each shape's class, or else its name; but nothing for those that a model made.
    """

    shapes: tuple[Shape, ...]
    notes: tuple[str, ...]
    classes: tuple[str, ...] = ()


class NoOutlines(ConfgradeError):
    """A file that is sound, but of another kind or without any outlined area."""


def outline_files(slide: str) -> list[Path]:
    """The files beside a slide that have its name, with or without its own extension."""
    path = Path(slide)
    stems = () if is_url(slide) or not path.name else dict.fromkeys([slide_name(path), path.name])
    named = (path.with_name(stem + suffix) for stem in stems for suffix in SUFFIXES)
    return list({file.resolve(): file for file in named if file.is_file()}.values())


def outlines_digest(slide: str) -> str:
    """Changes with the files of outlines beside a slide, and is empty if there are none."""
    return "".join(map(fingerprint_if_there, outline_files(slide)))


def outlines_beside(slide: Slide) -> Imported:
    """All that is outlined in the files beside a slide. Raises SlideError for a damaged one."""
    shapes, notes, classes = list[Shape](), list[str](), list[str]()
    for file in outline_files(slide.source):
        try:
            found = read_shapes(file, slide)
        except NoOutlines:  # scanners write XML of their own
            continue
        except ConfgradeError as error:
            said = f"{error.message} It may leave out tissue, so {slide.name} waits for that."
            raise SlideError(said, code="bad_outlines") from error
        shapes += [shape.model_copy(update={"in_file": True}) for shape in found.shapes]
        notes += found.notes
        classes += found.classes
    return Imported(tuple(shapes), tuple(notes), tuple(classes))


def read_shapes(path: str | Path, slide: Slide | None = None) -> Imported:
    """A file's annotations that have an area. Those of the class Ignore* are to be left out.

    Their positions are put in the frame of the `slide`, if it is given.
    Raises ConfgradeError if it is of another kind, holds no such annotation, or is past the limits.
    """
    path = Path(path)
    shapes: dict[str, Shape] = {}
    classes: list[str] = []
    passed_over: Counter[str] = Counter()
    repaired = vertices = 0
    features, frame = _read_features(path), _frame(path, slide)
    for number, feature in enumerate(_tiles_joined(features) or features, start=1):
        try:
            properties = feature.get("properties") or {}
            if _kind(feature) in _DETECTIONS:
                passed_over["as tiles or detections"] += 1
                continue
            drawn = shapely.MultiPolygon(_polygons(feature.get("geometry", feature)))
            drawn = affinity.affine_transform(drawn, frame)
            name, exclude = _title(properties)
            group = "" if _by_a_model(properties) else _class(properties) or name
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
            classes.append(group)
        if len(shapes) > MAX_SHAPES:
            raise _refusal(path, f"has over {MAX_SHAPES:,} annotations", "merge some, or drop some")
    notes = [f"Passed over {counted(n, 'object')} {why}." for why, n in passed_over.items()]
    if not shapes:
        remedy = "draw a region in QuPath, and export it as GeoJSON"
        raise NoOutlines(f"{path.name} holds no annotation that outlines an area: {remedy}.")
    if slide and slide.scenes:
        notes.append(f"They are taken to be drawn on {slide.scenes[0].name}, the first scene.")
    if repaired:
        notes.append(f"Repaired {counted(repaired, 'outline')} whose edges crossed.")
    return Imported(tuple(shapes.values()), tuple(notes), tuple(classes))


def _frame(path: Path, slide: Slide | None) -> list[float]:
    """From the file's positions to the slide's, as shapely takes an affine transform."""
    (across, down), (x, y) = slide.stretch if slide else (1, 1), (0.0, 0.0)
    if path.suffix.lower() == ".ndpa":  # in nanometres from the centre of the glass
        if not (slide and slide.glass_centre and slide.mpp):
            raise _refusal(path, "fits only the NDPI file that it was drawn on", "open that")
        across = down = 1 / (1000 * slide.mpp)
        x, y = slide.glass_centre
    elif slide and path.suffix.lower() in _XML:  # from the corner of the glass, not of the scan
        x, y = -slide.origin[0], -slide.origin[1]
    return [across, 0, 0, down, x, y]


def _kind(feature: Json) -> str:
    properties = feature.get("properties") or {}
    return fold(
        str(properties.get("objectType") or properties.get("object_type") or feature.get("id"))
    )


def _tiles_joined(features: list[Any]) -> list[Json]:
    """A file of nothing but tiles, as ours is, gives one region for each of their classes."""
    classes: dict[str, list[shapely.Geometry]] = defaultdict(list)
    try:
        if any(_kind(feature) != "tile" for feature in features):
            return []
        for feature in features:
            name, _ = _title({"classification": feature["properties"].get("classification")})
            classes[name or "tiles"] += map(enclosed, _polygons(feature["geometry"]))
    except _MALFORMED:  # reading them one by one will say which
        return []
    # Rounded corners would leave hairline gaps between neighbours.
    areas = {
        name: shapely.union_all(shapely.buffer(tiles, 0.05, join_style="mitre"))
        for name, tiles in classes.items()
    }
    return [
        {
            "geometry": shapely.geometry.mapping(area.simplify(0.1)),
            "properties": {"name": name, "metadata": {"model": "unknown"}},
        }
        for name, area in areas.items()
    ]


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
        if path.suffix.lower() in _XML:
            return _read_xml(path)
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


def _read_xml(path: Path) -> list[Json]:
    remedy = "save the outlines again from the program that drew them"
    if path.stat().st_size > MAX_XML_BYTES:
        raise _refusal(path, f"is over {MAX_XML_BYTES // 1_000_000} MB", "simplify its shapes")
    try:
        return xml_features(path.read_bytes())
    except UnknownXml as error:
        raise NoOutlines(f"{path.name} holds no outlines that can be read: {remedy}.") from error
    except DefusedXmlException as error:
        raise _refusal(path, "declares a document type or entities", remedy) from error
    except ParseError as error:
        raise _refusal(path, f"is no XML in UTF-8 ({error})", remedy) from error
    except (*_MALFORMED, shapely.errors.ShapelyError) as error:
        raise _refusal(path, "holds no outlines that can be read", remedy) from error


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


def _by_a_model(properties: Json) -> bool:
    return "model" in (properties.get("metadata") or {})


def _class(properties: Json) -> str:
    group = properties.get("classification") or ""
    if isinstance(group, dict):
        group = group.get("name") or ": ".join(group.get("names", []))
    return str(group)


def _title(properties: Json) -> tuple[str, bool]:
    """An object's name or else its class, and whether that class leaves it out."""
    group = _class(properties)
    name = str(properties.get("name") or group)[:_MAX_NAME_LETTERS]
    name = "".join(letter if letter.isprintable() else " " for letter in name).strip()
    return name, fold(group).rstrip("*") == "ignore"


def _unused(name: str, taken: dict[str, Shape]) -> str:
    unused, copies = name, 1
    while unused in taken:
        copies += 1
        unused = f"{name} ({copies})"
    return unused
