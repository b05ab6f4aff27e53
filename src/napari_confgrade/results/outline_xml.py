"""The XML outlines of ASAP, ImageScope, HALO and NDP.view, as GeoJSON features."""

import re
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element

import shapely
from defusedxml import ElementTree
from shapely import affinity

from napari_confgrade.results.regions import enclosed

Json = dict[str, Any]
_NO_AREA = {"dot", "pointset", "measurement"}
_AREAS, _ELLIPSES = ("0", "1", "Polygon", "Rectangle"), ("2", "Ellipse")  # ImageScope's and HALO's
# The CAMELYON challenges, for which ASAP was made, mark holes in a lesion by these groups.
_HOLE_GROUPS = {"_2", "exclusion"}
_MAX_HOLES = 2000


class UnknownXml(ValueError):
    """XML that is none of these programs' outlines."""


def xml_features(content: bytes) -> list[Json]:
    """In the file's own units. Raises ValueError, or a ParseError, for any other XML."""
    root = ElementTree.fromstring(content, forbid_dtd=True)
    readers = {"ASAP_Annotations": _asap, "Annotations": _layers, "annotations": _ndpa}
    if root.tag not in readers:
        raise UnknownXml(root.tag)
    return list(readers[root.tag](root))


def _asap(root: Element) -> Iterator[Json]:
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
        yield _feature(_without(area, holes), name, group)
    yield from _exclusions(holes, [area for area, *_ in areas])


def _layers(root: Element) -> Iterator[Json]:
    """A negative region is a hole in its layer's regions; alone in a layer, it is one in all."""
    layers = []
    for layer in root.iter("Annotation"):
        regions = [(region, _area(region)) for region in layer.iter("Region")]
        drawn = [(region, area) for region, area in regions if region.get("NegativeROA") != "1"]
        holes = [enclosed(area) for region, area in regions if region.get("NegativeROA") == "1"]
        layers.append((layer.get("Name", ""), drawn, holes))
    everywhere = [hole for _, drawn, holes in layers if not drawn for hole in holes]
    for name, drawn, holes in layers:
        for region, area in drawn:
            yield _feature(_without(area, holes + everywhere), region.get("Text"), name)
        yield from _exclusions(holes, [area for _, area in drawn])


def _ndpa(root: Element) -> Iterator[Json]:
    def point(element: Element) -> tuple[float, float]:
        return float(element.findtext("x", "")), float(element.findtext("y", ""))

    for view in root.iter("ndpviewstate"):
        for each in view.iter("annotation"):
            points = [] if each.findtext("closed") == "0" else list(map(point, each.iter("point")))
            area = shapely.Polygon(points if len(points) > 2 else None)
            if each.get("type") == "circle":
                area = shapely.Point(point(each)).buffer(float(each.findtext("radius", "")), 32)
            yield _feature(area, None, view.findtext("title", ""))


def _without(area: shapely.Geometry, holes: list[shapely.Geometry]) -> shapely.Geometry:
    """An island within a hole is no part of that hole."""
    if len(holes) > _MAX_HOLES:
        raise ValueError("too many holes")
    near = (hole for hole in holes if hole.envelope.intersects(area.envelope))
    own = [hole for hole in near if not hole.covers(enclosed(area))]
    return enclosed(area).difference(shapely.union_all(own)) if own else area


def _exclusions(holes: list[shapely.Geometry], areas: list[shapely.Geometry]) -> Iterator[Json]:
    """Those that are a hole in nothing leave their tissue out."""
    for hole in holes:
        if not any(hole.intersects(enclosed(a)) for a in areas if a.envelope.intersects(hole)):
            yield _feature(hole, "exclusion", "Ignore")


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
    x, y = (float(element.attrib[axis].replace(",", ".")) for axis in "XY")
    return x, y


def _feature(area: shapely.Geometry, name: str | None, group: str) -> Json:
    geometry = None if area.is_empty else shapely.geometry.mapping(area)
    return {"geometry": geometry, "properties": {"name": name, "classification": group}}
