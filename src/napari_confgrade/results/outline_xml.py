"""Reading the XML annotations of ASAP, ImageScope, HALO and NDP.view."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

import shapely
from defusedxml import ElementTree
from shapely import affinity

from napari_confgrade.results.regions import enclosed

_NO_AREA = {"dot", "pointset", "measurement"}
_AREAS, _ELLIPSES = ("0", "1", "Polygon", "Rectangle"), ("2", "Ellipse")  # ImageScope's and HALO's
# The CAMELYON challenges, for which ASAP was made, mark holes in a lesion by these groups.
_HOLE_GROUPS = {"_2", "exclusion"}
_MAX_HOLES = 2000


class Annotation(NamedTuple):
    """One object of an annotation file, in that file's units. `group` is its class."""

    area: shapely.Geometry  # empty for points and lines
    name: str = ""
    group: str = ""
    by_model: bool = False


class UnknownXml(ValueError):
    """Well-formed XML in none of the known annotation formats."""


def xml_annotations(content: bytes) -> list[Annotation]:
    """The annotations in an XML file. Raises ValueError or ParseError if it has another format."""
    root = ElementTree.fromstring(content, forbid_dtd=True)
    readers = {"ASAP_Annotations": _asap, "Annotations": _layers, "annotations": _ndpa}
    if root.tag not in readers:
        raise UnknownXml(root.tag)
    return list(readers[root.tag](root))


def _asap(root: Element) -> Iterator[Annotation]:
    groups = {each.get("PartOfGroup", "").lower() for each in root.iter("Annotation")}
    hole_groups = _HOLE_GROUPS | ({"normal"} if {"metastases", "normal"} <= groups else set())
    areas, holes = [], []
    for each in root.iter("Annotation"):
        corners = sorted(each.iter("Coordinate"), key=lambda corner: int(corner.get("Order", 0)))
        points = [] if each.get("Type", "").lower() in _NO_AREA else list(map(_point, corners))
        area = shapely.Polygon(points if len(points) > 2 else None)
        group, name = each.get("PartOfGroup", "None"), each.get("Name", "")
        group = "" if group == "None" else group
        name = group if re.fullmatch(r"Annotation \d+", name) and group.strip("_012") else name
        if group.lower() in hole_groups:
            holes.append(enclosed(area))
        else:
            areas.append((area, name, group))
    for area, name, group in areas:
        yield Annotation(_without(area, holes), name, group)
    yield from _exclusions(holes, [area for area, *_ in areas])


def _layers(root: Element) -> Iterator[Annotation]:
    """ImageScope and HALO. Negative regions cut holes in their layer, or if alone there, in all."""
    layers = []
    for layer in root.iter("Annotation"):
        regions = [(region, _area(region)) for region in layer.iter("Region")]
        drawn = [(region, area) for region, area in regions if region.get("NegativeROA") != "1"]
        holes = [enclosed(area) for region, area in regions if region.get("NegativeROA") == "1"]
        layers.append((layer.get("Name", ""), drawn, holes))
    everywhere = [hole for _, drawn, holes in layers if not drawn for hole in holes]
    for name, drawn, holes in layers:
        for region, area in drawn:
            yield Annotation(_without(area, holes + everywhere), region.get("Text", ""), name)
        yield from _exclusions(holes, [area for _, area in drawn])


def _ndpa(root: Element) -> Iterator[Annotation]:
    def point(element: Element) -> tuple[float, float]:
        return _number(element.findtext("x", "")), _number(element.findtext("y", ""))

    for view in root.iter("ndpviewstate"):
        for each in view.iter("annotation"):
            points = [] if each.findtext("closed") == "0" else list(map(point, each.iter("point")))
            area = shapely.Polygon(points if len(points) > 2 else None)
            if each.get("type") == "circle":
                area = shapely.Point(point(each)).buffer(_number(each.findtext("radius", "")), 32)
            yield Annotation(area, "", view.findtext("title", ""))


def _without(area: shapely.Geometry, holes: list[shapely.Geometry]) -> shapely.Geometry:
    """An area with the holes cut out. An island that lies within a hole is kept."""
    if len(holes) > _MAX_HOLES:
        raise ValueError("too many holes")
    near = (hole for hole in holes if hole.envelope.intersects(area.envelope))
    own = [hole for hole in near if not hole.covers(enclosed(area))]
    return enclosed(area).difference(shapely.union_all(own)) if own else area


def _exclusions(
    holes: list[shapely.Geometry], areas: list[shapely.Geometry]
) -> Iterator[Annotation]:
    """The holes that lie in no area, as annotations that exclude their tissue from grading."""
    for hole in holes:
        if not any(hole.intersects(enclosed(a)) for a in areas if a.envelope.intersects(hole)):
            yield Annotation(hole, "exclusion", "Ignore")


def _area(region: Element) -> shapely.Geometry:
    kind = region.get("Type", "0")
    points = [_point(each) for each in region.iter() if each.tag in ("Vertex", "V")]
    if kind not in _AREAS + _ELLIPSES or len(points) < 2:  # an arrow, a pin or a ruler
        return shapely.Polygon()
    box = shapely.MultiPoint(points).envelope
    if kind in _ELLIPSES:
        left, top, right, bottom = box.bounds
        return affinity.scale(box.centroid.buffer(0.5, 32), right - left, bottom - top)
    return shapely.Polygon(points) if len(points) > 2 else box


def _point(element: Element) -> tuple[float, float]:
    return _number(element.attrib["X"]), _number(element.attrib["Y"])


def _number(text: str) -> float:
    number = float(text.replace(",", "."))
    if not math.isfinite(number):
        raise ValueError("no position on a slide")
    return number
