"""Outlines from QuPath, as GeoJSON, and from ASAP, ImageScope, HALO and NDP.view, as XML."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
import shapely
from defusedxml import DefusedXmlException
from shapely import affinity

from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.results.outline_xml import Annotation, UnknownXml, xml_annotations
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
# A self-crossing ring longer than this many times its width would take too long to repair.
_MAX_TANGLE = 100
_DETECTIONS = {"tile", "detection", "cell"}
_DETECTIONS |= {f"path{kind}object" for kind in _DETECTIONS}  # QuPath 0.2 has them in the id
_MALFORMED = AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError

Json = dict[str, Any]


@dataclass(frozen=True)
class ImportedOutlines:
    """The shapes of an annotation file, with notes on what was repaired or skipped.

    `classes` has each shape's class, or else its name. It is "" for a shape that a model made.
    """

    shapes: tuple[Shape, ...]
    notes: tuple[str, ...]
    classes: tuple[str, ...] = ()


class NoOutlines(ConfgradeError):
    """The file is not damaged, but it is no annotation file, or it outlines no area."""


def outline_files(slide: str) -> list[Path]:
    """The annotation files beside a slide: for a.svs, such as a.geojson or a.svs.xml."""
    path = Path(slide)
    stems = () if is_url(slide) or not path.name else dict.fromkeys([slide_name(path), path.name])
    named = (path.with_name(stem + suffix) for stem in stems for suffix in SUFFIXES)
    return list({file.resolve(): file for file in named if file.is_file()}.values())


def outlines_digest(slide: str) -> str:
    """A digest of the annotation files beside a slide, or "" if there are none."""
    return "".join(map(fingerprint_if_there, outline_files(slide)))


def outlines_beside(slide: Slide) -> ImportedOutlines:
    """The shapes in all annotation files beside a slide. Raises SlideError for a damaged one."""
    shapes, notes, classes = list[Shape](), list[str](), list[str]()
    for file in outline_files(slide.source):
        try:
            found = read_shapes(file, slide)
        except NoOutlines:  # scanners write XML of their own
            continue
        except ConfgradeError as error:
            said = f"{error.message} It may leave out tissue, so {slide.name} is not graded."
            raise SlideError(said, code="bad_outlines") from error
        shapes += [shape.model_copy(update={"in_file": True}) for shape in found.shapes]
        notes += found.notes
        classes += found.classes
    return ImportedOutlines(tuple(shapes), tuple(notes), tuple(classes))


def grade_named(name: str, grades: Sequence[str]) -> int | None:
    """The index of the grade with this name, or None. "Low Grade" matches low-grade."""

    def words(text: str) -> str:
        return re.sub(r"(?<=[^\W\d])[\s_-]+(?=\w)", " ", text.strip().casefold())

    return {words(grade): index for index, grade in enumerate(grades)}.get(words(name))


def read_shapes(path: str | Path, slide: Slide | None = None) -> ImportedOutlines:
    """Read an annotation file as shapes, in the level-0 pixels of `slide` if it is given.

    Shapes of the class Ignore* exclude their tissue. Raises ConfgradeError if the file has another
    format, outlines no area, or is too large.
    """
    path = Path(path)
    annotations, detections = _read_annotations(path)
    if shapely.count_coordinates([each.area for each in annotations]) > MAX_VERTICES:
        raise _refusal(path, f"has over {MAX_VERTICES:,} vertices", "simplify its shapes")
    shapes: dict[str, Shape] = {}
    classes, repaired, frame = [], 0, _frame(path, slide)
    passed_over: Counter[str] = Counter()
    for number, annotation in enumerate(annotations, start=1):
        drawn = affinity.affine_transform(annotation.area, frame)
        if (abs(shapely.get_coordinates(drawn)) > MAX_COORDINATE).any():
            raise _refusal(path, "has a malformed object, which lies far outside any slide")
        if any(map(_is_tangle, shapely.get_rings(shapely.get_parts(drawn)))):
            passed_over["too tangled to repair"] += 1
            continue
        outline = enclosed(drawn)
        if outline.is_empty:
            passed_over["with no area, such as points and lines"] += 1
            continue
        repaired += not drawn.is_valid
        title = _printable(annotation.name or annotation.group)
        name = _unused(title or f"annotation {number}", shapes)
        exclude = fold(annotation.group).rstrip("*") == "ignore"
        wkt = shapely.to_wkt(outline, rounding_precision=-1)
        shapes[name] = Shape(name=name, wkt=wkt, exclude=exclude)
        classes.append("" if annotation.by_model else annotation.group or title)
        if len(shapes) > MAX_SHAPES:
            raise _refusal(path, f"has over {MAX_SHAPES:,} annotations", "merge some, or drop some")
    if not shapes:
        remedy = "draw a region in QuPath, and export it as GeoJSON"
        raise NoOutlines(f"{path.name} holds no annotation that outlines an area: {remedy}.")
    passed_over["as tiles or detections"] = detections
    notes = [f"Passed over {counted(n, 'object')} {why}." for why, n in passed_over.items() if n]
    if slide and slide.scenes:
        notes.append(f"They are taken to be drawn on {slide.scenes[0].name}, the first scene.")
    if repaired:
        notes.append(f"Repaired {counted(repaired, 'outline')} whose edges crossed.")
    return ImportedOutlines(tuple(shapes.values()), tuple(notes), tuple(classes))


def _frame(path: Path, slide: Slide | None) -> list[float]:
    """The affine transform from the file's coordinates to the slide's, in shapely's order."""
    (across, down), (x, y) = slide.stretch if slide else (1, 1), (0.0, 0.0)
    if path.suffix.lower() == ".ndpa":  # in nanometres from the centre of the glass
        if not (slide and slide.glass_centre and slide.mpp):
            raise _refusal(path, "fits only the NDPI file that it was drawn on", "open that")
        across = down = 1 / (1000 * slide.mpp)
        x, y = slide.glass_centre
    elif slide and path.suffix.lower() in _XML:  # from the corner of the glass, not of the scan
        x, y = -slide.origin[0], -slide.origin[1]
    return [across, 0, 0, down, x, y]


def _refusal(
    path: Path, cause: str, remedy: str = "export it from QuPath as uncompressed GeoJSON"
) -> ConfgradeError:
    return ConfgradeError(f"{path.name} {cause}: {remedy}.")


def _read_annotations(path: Path) -> tuple[list[Annotation], int]:
    """A file's annotations, and how many tiles and detections it holds besides."""
    is_xml = path.suffix.lower() in _XML
    limit = MAX_XML_BYTES if is_xml else MAX_BYTES
    try:
        if not path.is_file():
            raise ConfgradeError(f"There is no file at {path}: check the path.")
        if path.stat().st_size > limit:
            remedy = "export the annotations alone, without detections or tiles"
            raise _refusal(path, f"is over {limit // 1_000_000} MB", remedy)
        content = path.read_bytes()
    except OSError as error:
        cause = f"cannot be read ({error.strerror})"
        raise _refusal(path, cause, "check your permissions") from error
    return (_from_xml(path, content), 0) if is_xml else _from_geojson(path, content)


def _from_geojson(path: Path, content: bytes) -> tuple[list[Annotation], int]:
    try:
        features = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise _refusal(path, "is no GeoJSON") from error
    if isinstance(features, dict) and "type" in features:
        features = features.get("features", [features])
    if not isinstance(features, list):
        raise _refusal(path, "is no GeoJSON")
    try:
        if all(_kind(feature) == "tile" for feature in features):
            return _joined_by_class(map(_annotation, features)), 0
        annotations = [_annotation(each) for each in features if _kind(each) not in _DETECTIONS]
    except _MALFORMED as error:
        raise _refusal(path, "has a malformed object") from error
    return annotations, len(features) - len(annotations)


def _kind(feature: Json) -> str:
    properties = feature.get("properties") or {}
    kind = properties.get("objectType") or properties.get("object_type") or feature.get("id")
    return fold(str(kind))


def _annotation(feature: Json) -> Annotation:
    properties = feature.get("properties") or {}
    group = properties.get("classification") or ""
    if isinstance(group, dict):
        group = group.get("name") or ": ".join(group.get("names", []))
    area = shapely.MultiPolygon(_polygons(feature.get("geometry", feature)))
    by_model = "model" in (properties.get("metadata") or {})
    return Annotation(area, str(properties.get("name") or ""), str(group), by_model)


def _joined_by_class(tiles: Iterable[Annotation]) -> list[Annotation]:
    """One annotation for each class of tiles, for a file such as our own .tiles.geojson."""
    classes = defaultdict(list)
    for tile in tiles:
        classes[tile.group or "tiles"].append(enclosed(tile.area))
    # Without the margin, rounded coordinates would leave hairline gaps between neighbours.
    grown = {name: shapely.buffer(each, 0.05, join_style="mitre") for name, each in classes.items()}
    return [
        Annotation(shapely.union_all(areas).simplify(0.1), name, by_model=True)
        for name, areas in grown.items()
    ]


def _from_xml(path: Path, content: bytes) -> list[Annotation]:
    remedy = "save the outlines again from the program that drew them"
    try:
        return xml_annotations(content)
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


def _printable(name: str) -> str:
    return "".join(c if c.isprintable() else " " for c in name[:_MAX_NAME_LETTERS]).strip()


def _unused(name: str, taken: dict[str, Shape]) -> str:
    unused, copies = name, 1
    while unused in taken:
        copies += 1
        unused = f"{name} ({copies})"
    return unused
