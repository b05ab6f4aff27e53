"""A result's regions and tiles as rows, which the tables, the GeoJSON and the report share."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from napari_confgrade.lab.signout import UNREAD, Part, SignOut, signed_parts
from napari_confgrade.results.maps import MapKind, map_kinds
from napari_confgrade.results.result import Result
from napari_confgrade.results.rows import Row, grade_cells, grade_columns
from napari_confgrade.tables.writing import write_table

TILE_COLUMNS = "slide", "tile", "x", "y", "size", "fragment", "attention"
_DIGITS = 4


def write_regions(path: Path, result: Result, signout: SignOut) -> None:
    columns = ["slide", "region", "kind", "tiles", "area_mm2", "length_mm"]
    columns += [*grade_columns(result.scale), "graded_by", "model_grade", "reviewer", "note"]
    columns.append("screened_tiles")
    write_table(path, region_rows(result, signout), columns)


def write_tiles(path: Path, result: Result, _: object) -> None:
    columns = [*TILE_COLUMNS, *grade_columns(result.scale), "screened"]
    write_table(path, tile_rows(result), columns)


def region_rows(result: Result, signout: SignOut = UNREAD) -> list[Row]:
    return [part_row(part) for part in signed_parts(result, signout)]


def part_row(part: Part) -> Row:
    """A region's table row. `grade` is the readers' if they gave one; scores are the model's."""
    kind = f"deleted {part.kind}" if part.deleted else part.kind
    row: Row = {"slide": part.result.provenance.slide, "region": part.name, "kind": kind}
    row["tiles"] = len(part.tiles)
    if part.result.maps.screened is not None:
        row["screened_tiles"] = int(part.result.maps.screened[part.tiles].sum())
    if size := part.size:
        row |= {"area_mm2": round(size[0], 6), "length_mm": round(size[1], 3)}
    if part.worst_region and part.worst_region.risks is not None:
        row |= grade_cells(part.result, part.worst_region.risks[None], _DIGITS)[0]
        row["model_grade"] = row.pop("grade")
    by = part.by if part.grade or part.by != "model" else ""
    said = {"grade": part.grade, "graded_by": by, "reviewer": part.reviewers, "note": part.note}
    return row | {name: text for name, text in said.items() if text}


def describe_areas(areas: Mapping[str, float]) -> str:
    """A sentence with the tissue's area by grade, worst first; empty if that is unknown."""
    parts = [f"{mm2:.2f} mm² {grade}" for grade, mm2 in reversed(list(areas.items())) if mm2]
    return f"Tissue: {', '.join(parts)}." if parts else ""


def leading_maps(result: Result) -> list[MapKind]:
    """The heat maps to show first. An unfamiliar slide gets no map of grades, which are guesses."""
    kinds = {kind.shows: kind for kind in map_kinds(result.scale)}
    if not result.unfamiliar:
        return [kinds["grade"], kinds["attention"]]
    if result.maps.novelty is None:
        return [kinds["attention"]]
    return [kinds["unfamiliarity"], kinds["attention"]]


def tile_rows(result: Result) -> list[Row]:
    """A row for each tile, in level-0 pixels. An excluded tile has no grade or scores."""
    maps, slide = result.maps, result.provenance.slide
    rows: list[Row] = [{"slide": slide, "tile": tile} for tile in range(len(maps.attention))]
    if maps.tiles:
        for row, (x, y) in zip(rows, maps.tiles.xy.round(2).tolist(), strict=True):
            row |= {"x": x, "y": y, "size": round(maps.tiles.size, 2)}
    if maps.screened is not None:
        for row, screened in zip(rows, maps.screened, strict=True):
            row["screened"] = int(screened)
    kept = np.flatnonzero(~np.isnan(maps.attention))
    for tile, graded in zip(kept, grade_cells(result, maps.risks[kept], _DIGITS), strict=True):
        rows[tile] |= graded | {
            "fragment": int(result.fragment_of_tile[tile]) + 1,
            "attention": float(f"{maps.attention[tile]:.4g}"),
        }
    return rows
