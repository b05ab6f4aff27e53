"""ASAP's and ImageScope's XML outlines, as the GeoJSON features that they amount to."""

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
_IMAGESCOPE_AREAS, _ELLIPSE = ("0", "1", "2"), "2"
# The CAMELYON challenges, for which ASAP was made, mark holes in a lesion by these groups.
_HOLE_GROUPS = {"_2", "exclusion"}
_MAX_HOLES = 2000


def xml_features(content: bytes) -> list[Json]:
    """In the file's level-0 pixels. Raises ValueError, or a ParseError, for any other XML."""
    root = ElementTree.fromstring(content, forbid_dtd=True)
    if root.tag == "ASAP_Annotations":
        return list(_asap(root))
    if root.tag == "Annotations":
        return [feature for layer in root.iter("Annotation") for feature in _imagescope(layer)]
    raise ValueError("unknown outlines")


def _asap(root: Element) -> Iterator[Json]:
    groups = {each.get("PartOfGroup", "").lower() for each in root.iter("Annotation")}
    holes = _HOLE_GROUPS | ({"normal"} if groups == {"metastases", "normal"} else set())
    for each in root.iter("Annotation"):
        corners = sorted(each.iter("Coordinate"), key=lambda corner: int(corner.get("Order", 0)))
        points = [] if each.get("Type", "").lower() in _NO_AREA else list(map(_point, corners))
        group = each.get("PartOfGroup", "")
        group = "Ignore" if group.lower() in holes else group.replace("None", "")
        name = each.get("Name", "")
        name = group if re.fullmatch(r"Annotation \d+", name) and group.strip("_012") else name
        yield _feature(shapely.Polygon(points if len(points) > 2 else None), name, group)


def _imagescope(layer: Element) -> Iterator[Json]:
    regions = [(region, _area(region)) for region in layer.iter("Region")]
    holes = [enclosed(area) for region, area in regions if region.get("NegativeROA") == "1"]
    if len(holes) > _MAX_HOLES:
        raise ValueError("too many holes")
    if len(holes) == len(regions):  # with nothing to be holes in, they are counted as passed over
        yield from (_feature(shapely.Polygon(), None, "") for _ in holes)
    for region, area in regions:
        if region.get("NegativeROA") != "1":
            # An island within a hole is no part of that hole.
            own = [
                h
                for h in holes
                if h.envelope.intersects(area.envelope) and not h.covers(enclosed(area))
            ]
            area = enclosed(area).difference(shapely.union_all(own)) if own else area
            yield _feature(area, region.get("Text"), layer.get("Name", ""))


def _area(region: Element) -> shapely.Geometry:
    kind, points = region.get("Type", "0"), list(map(_point, region.iter("Vertex")))
    if kind not in _IMAGESCOPE_AREAS or len(points) < 2:  # an arrow or a ruler
        return shapely.Polygon()
    box = shapely.MultiPoint(points).envelope
    if kind == _ELLIPSE:
        left, top, right, bottom = box.bounds
        return affinity.scale(box.centroid.buffer(0.5, 32), right - left, bottom - top)
    return shapely.Polygon(points) if len(points) > 2 else box


def _point(element: Element) -> tuple[float, float]:
    x, y = (float(element.attrib[axis].replace(",", ".")) for axis in "XY")
    return x, y


def _feature(area: shapely.Geometry, name: str | None, group: str) -> Json:
    geometry = None if area.is_empty else shapely.geometry.mapping(area)
    return {"geometry": geometry, "properties": {"name": name, "classification": group}}
