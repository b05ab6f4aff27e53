"""The slide report: one printable page that needs no other file."""

import io
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from typing import Any

import jinja2
from PIL import Image

from napari_confgrade.confidence.measures import MEASURES, probabilities
from napari_confgrade.confidence.policy import ACCEPT_NOTHING, counted
from napari_confgrade.errors import SlideError
from napari_confgrade.results.description import DISCLAIMER
from napari_confgrade.results.maps import grade_colours, map_kinds, supporting_tiles
from napari_confgrade.results.result import Result
from napari_confgrade.results.rows import remarks
from napari_confgrade.review import pictures
from napari_confgrade.review.decisions import Standing
from napari_confgrade.review.parts import Row, region_rows
from napari_confgrade.slides.slide import Slide

REGIONS_SHOWN = 6
TILES_SHOWN = 4


def slide_report(result: Result, slide: Slide | None, standing: Standing | None) -> str:
    """The report as HTML. Where the slide is absent, changed or damaged, it says so instead."""
    slide, overview, lack = _usable(result, slide)
    tiles, assessment, frame = result.maps.tiles, result.assessment, None
    if slide and overview:
        background, frame = overview, (0.0, 0.0, float(slide.width), float(slide.height))
    elif tiles:
        background, frame = pictures.blank_around(tiles)
    maps = [
        (kind, pictures.draw_map(result, kind, background, frame))
        for kind in map_kinds(result.scale)[:2]
        if tiles and frame
    ]
    evidence = {
        result.scale.grades[grade]: _evidence(result, slide, grade)
        for grade in (assessment.grade, assessment.runner_up)
        if slide and tiles
    }
    return _template().render(
        result=result,
        source=result.provenance,
        thresholds=result.policy.thresholds,
        accepts_nothing=result.policy.thresholds.confidence == ACCEPT_NOTHING,
        remarks=remarks(result),
        standing=standing,
        lack=lack,
        overview=overview or _stored_thumbnail(result),
        frame=frame,
        maps=maps,
        evidence=evidence,
        regions=_leading_regions(result),
        colours=dict(zip(result.scale.grades, grade_colours(result.scale).tolist(), strict=True)),
        measure=MEASURES[result.policy.thresholds.measure].label,
        disclaimer=DISCLAIMER,
    )


def _usable(result: Result, slide: Slide | None) -> tuple[Slide | None, Image.Image | None, str]:
    """The slide and its overview if it is the one that was graded, and otherwise why not."""
    if slide is None:
        return None, None, "The slide file was not available"
    try:
        if slide.fingerprint != result.provenance.fingerprint:
            return None, None, "The slide file has changed since it was graded"
        return slide, Image.fromarray(slide.thumbnail(pictures.OVERVIEW_PX)), ""
    except SlideError:
        return None, None, "Part of the slide file could not be read"


def _stored_thumbnail(result: Result) -> Image.Image | None:
    with suppress(OSError):
        return Image.open(io.BytesIO(result.thumbnail)).convert("RGB")
    return None


def _evidence(result: Result, slide: Slide, grade: int) -> list[tuple[Image.Image, float]]:
    """The tiles that most support a grade, each with its own probability of that grade."""
    assert result.maps.tiles is not None
    shown = []
    for tile in supporting_tiles(result, grade, TILES_SHOWN):
        p = probabilities(result.maps.risks[tile], result.policy.temperature)[grade]
        with suppress(SlideError):  # one unreadable tile costs only its own picture
            shown.append((pictures.draw_tile(slide, result.maps.tiles, tile), p))
    return shown


def _leading_regions(result: Result) -> list[Row]:
    """The worst regions that fit on the page, each with a point inside it for its letter."""
    tiles, rank = result.maps.tiles, {grade: k for k, grade in enumerate(result.scale.grades)}
    pairs = sorted(
        zip(result.regions, region_rows(result), strict=True),
        key=lambda pair: -rank.get(pair[1].get("grade", ""), -1),
    )
    rows = []
    for region, row in pairs[:REGIONS_SHOWN]:
        assert tiles is not None
        centres = tiles.xy[region.tiles] + tiles.size / 2
        if len(centres):
            row["at"] = centres[((centres - centres.mean(axis=0)) ** 2).sum(axis=1).argmin()]
        rows.append(row)
    return rows


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters: dict[str, Any] = {
        "uri": pictures.data_uri,
        "counted": counted,
        "cut": lambda text, most: text if len(text) <= most else f"{text[:most]}…",
        "rgb": lambda colour: "rgb({}, {}, {})".format(*colour),
        "share": _share,
        "utc": _utc,
    }
    environment.filters.update(filters)
    return environment.get_template("slide.html")


def _share(p: float) -> str:
    """Never 0% or 100%, which would read as certainty."""
    return "<1%" if p < 0.01 else ">99%" if p > 0.99 else f"{p:.0%}"


def _utc(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
