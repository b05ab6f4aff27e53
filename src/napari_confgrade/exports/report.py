"""The slide report: the readers' sign-out, then the model's answer, in one printable file."""

import base64
import math
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import shapely
from markupsafe import Markup
from PIL import Image

from napari_confgrade.confidence.assessment import (
    CANNOT_JUDGE,
    describe_large_slides,
    without_figures,
)
from napari_confgrade.confidence.measures import MEASURES
from napari_confgrade.confidence.outputs import probabilities
from napari_confgrade.confidence.policy import ACCEPT_NOTHING
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.errors import SlideError
from napari_confgrade.evaluation import templating
from napari_confgrade.exports import pictures
from napari_confgrade.files import write_atomically
from napari_confgrade.lab.findings import describe_length
from napari_confgrade.lab.signout import Part, SignOut, signed_parts, tissue_by_grade
from napari_confgrade.models.description import DISCLAIMER
from napari_confgrade.results.maps import grade_colours, supporting_tiles
from napari_confgrade.results.result import Result
from napari_confgrade.results.rows import remarks
from napari_confgrade.slides.fingerprint import is_other_file
from napari_confgrade.slides.pictures import data_uri
from napari_confgrade.slides.slide import Slide
from napari_confgrade.wording import chance, counted, percent

# How many to list of those that no reader has touched. The readers' own are all listed.
MOST_FRAGMENTS, MOST_LESIONS = 16, 6
TILES_SHOWN = 4
_LETTERS_ACROSS = 34, 22  # sets the labels' size: letters across the overview, and a map
_CONSTANTS = {
    "accept_nothing": ACCEPT_NOTHING,
    "cannot_judge": CANNOT_JUDGE,
    "disclaimer": DISCLAIMER,
    "measures": MEASURES,
}

_Place = tuple[float, float]


class _Evidence(NamedTuple):
    """A tile's picture, its own probability of a grade, and its corner in level-0 pixels."""

    image: Image.Image
    p: float
    x: float
    y: float


Galleries = dict[str, list[_Evidence]]


def write_report(path: Path, result: Result, signout: SignOut) -> None:
    """Write a slide's report. Without the slide's file it says so, and shows no tiles."""
    title = f"{result.provenance.slide}: slide report"
    write_atomically(path, render_page(title, slide_section(result, signout)))


def pictures_of_grades(
    result: Result, grades: Iterable[int]
) -> tuple[Image.Image | None, Galleries]:
    """A slide's overview, and the two tiles most like each grade if its file can be read."""
    with pictures.graded_slide(result) as (slide, overview, _):
        return overview, {
            result.scale.grades[k]: _evidence(result, slide, k, supporting_tiles(result, k, 2))
            for k in grades
            if slide and result.maps.tiles
        }


def slide_section(result: Result, signout: SignOut) -> Markup:
    """The body of a slide's report as HTML, for its own page or a case's."""
    parts, decision, source = signed_parts(result, signout), signout.decision, result.provenance
    tiles = result.maps.tiles
    with pictures.graded_slide(result) as (slide, overview, lack):
        maps, frame = pictures.draw_maps(result, slide, overview)
        evidence = _galleries(result, slide) if slide and tiles else {}
    extent = max(frame[2], 1.6 * frame[3]) if frame else 0  # pictures sit in landscape boxes
    letter, digit = (extent / count for count in _LETTERS_ACROSS)
    fragments = [part for part in parts if part.kind == "fragment"]
    lesions = [part for part in parts if part.kind not in ("fragment", "unfamiliar")]
    listed = {"fragment": _numbered(fragments), "lesion": _lettered(lesions)}
    places = dict.fromkeys((tile.x, tile.y) for shown in evidence.values() for tile in shown)
    numbers = {place: number for number, place in enumerate(places, start=1)}
    return render(
        "slide.html",
        result=result,
        sentences=[*map(without_figures, result.reasons), *remarks(result)],
        limits_of_size=describe_large_slides(result.policy, result.scale),
        decision=decision,
        is_other_file=decision and is_other_file(decision.fingerprint, source.fingerprint),
        contradictions=signout.contradictions(result.scale),
        parts=parts,
        listed=listed,
        totals={"fragment": len(fragments), "lesion": len(lesions)},
        areas=tissue_by_grade(result, signout, parts),
        measurements=signout.measurements,
        snapshots=_snapshots(signout),
        colours=colours_by_grade(result.scale),
        lack=lack,
        overview=overview,
        frame=frame,
        maps=maps,
        evidence=evidence,
        tile_numbers=numbers,
        marks=_marks(numbers, tiles.size, digit) if tiles else {},
        digit=digit,
        letter=letter,
    )


def _snapshots(signout: SignOut) -> list[tuple[str, str]]:
    """Each snapshot's data URI, which is empty if its file is gone, and who took it."""
    shown = []
    for mark in signout.marks:
        if mark.kind == "snapshot":
            content = base64.b64encode(signout.log.picture(mark) if signout.log else b"").decode()
            shown.append((content and f"data:image/jpeg;base64,{content}", mark.reviewer))
    return shown


def _marks(numbers: dict[_Place, int], side: float, digit: float) -> dict[_Place, list[int]]:
    """Where to write the tiles' numbers: inside large tiles, or grouped beside small ones."""
    if side > 1.2 * digit:
        return {(x + side / 2, y + side / 2): [number] for (x, y), number in numbers.items()}
    marks: dict[_Place, list[int]] = {}
    for x, y in sorted(numbers, key=lambda place: place[::-1]):
        beside = x + side / 2, y - 0.6 * digit if y > 1.2 * digit else y + side + 0.6 * digit
        near = next((mark for mark in marks if math.dist(mark, beside) < 2.5 * digit), beside)
        marks.setdefault(near, []).append(numbers[x, y])
    return marks


def _galleries(result: Result, slide: Slide) -> Galleries:
    """The example tiles for the grade, the runner-up, and any worse lesion that the flag names."""
    assessment, focus = result.assessment, result.observations.focus
    galleries = {
        role: _evidence(result, slide, grade, supporting_tiles(result, grade, TILES_SHOWN))
        for role, grade in {"grade": assessment.grade, "runner_up": assessment.runner_up}.items()
    }
    if focus and focus.grade > assessment.grade:
        galleries["focus"] = _evidence(result, slide, focus.grade, [focus.tile])
    return galleries


def _evidence(result: Result, slide: Slide, grade: int, chosen: Iterable[int]) -> list[_Evidence]:
    tiles, shown = result.maps.tiles, []
    assert tiles is not None
    for tile in chosen:
        p = probabilities(result.maps.risks[tile], result.policy.temperature)[grade]
        with suppress(SlideError):  # one unreadable tile costs only its own picture
            shown.append(_Evidence(pictures.draw_tile(slide, tiles, tile), p, *tiles.xy[tile]))
    return shown


def _numbered(fragments: list[Part]) -> dict[str, Part]:
    """The fragments to list, keyed by their labels on the overview: F1, F2 and so on."""
    marked = enumerate(fragments, 1)
    return {f"F{n}": part for n, part in marked if part.findings or n <= MOST_FRAGMENTS}


def _lettered(lesions: list[Part]) -> dict[str, Part]:
    """The lesions and regions to list, keyed A, B and so on: readers' first, deleted last."""
    unread = [part for part in lesions if not part.findings][:MOST_LESIONS]
    kept = sorted([p for p in lesions if p.findings] + unread, key=lambda part: part.deleted)
    return {chr(ord("A") + n % 26) * (1 + n // 26): part for n, part in enumerate(kept)}


def _middle(part: Part) -> tuple[float, float]:
    point = part.outline.point_on_surface()
    return point.x, point.y


def _svg_path(outline: shapely.Geometry) -> str:
    rings = map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(outline)))
    return "".join("M" + " ".join(f"{x:.0f},{y:.0f}" for x, y in ring) for ring in rings)


def colours_by_grade(scale: Scale) -> dict[str, list[int]]:
    return dict(zip(scale.grades, grade_colours(scale).tolist(), strict=True))


def render(name: str, **context: Any) -> Markup:
    """Render one of the report templates. All text in the context is escaped."""
    return Markup(_template(name).render(_CONSTANTS | context))


def render_page(title: str, body: Markup, *more_styles: str) -> str:
    """A whole HTML document around a report's body, with the styles and the disclaimer."""
    head, styles = Markup(templating.render("head.html")), ["slide.css", *more_styles]
    return render("page.html", head=head, title=title, body=body, styles=styles)


@cache
def _template(name: str) -> jinja2.Template:
    filters: dict[str, Any] = {
        "uri": data_uri,
        "counted": counted,
        "percent": percent,
        "middle": _middle,
        "path": lambda part: _svg_path(part.outline.simplify(part.grid.size / 20)),
        "ends": lambda mark: shapely.get_coordinates(shapely.from_wkt(mark.wkt)),
        "measured": lambda mark, mpp: describe_length(mark.size_px[1], mpp),
        "cut": lambda text, most: text if len(text) <= most else f"{text[:most]}…",
        "rgb": lambda colour: "rgb({}, {}, {})".format(*colour),
        "named": lambda grade: f"grade {grade}" if grade.isdigit() else grade,
        "share": chance,
        "utc": lambda time: f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC",
    }
    return templating.load_template(__package__, name, **filters)
