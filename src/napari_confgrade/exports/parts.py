"""A result's regions and tiles as rows, which the tables, the GeoJSON and the report share."""

from pathlib import Path

import numpy as np

from napari_confgrade.results.maps import MapKind, map_kinds
from napari_confgrade.results.regions import longest_length
from napari_confgrade.results.result import Result
from napari_confgrade.results.rows import Row, grade_cells, grade_columns
from napari_confgrade.tables.writing import write_table

_DIGITS = 4


def write_regions(path: Path, result: Result, _: object) -> None:
    columns = ["slide", "region", "kind", "tiles", "area_mm2", "length_mm"]
    write_table(path, region_rows(result), columns + grade_columns(result.scale))


def write_tiles(path: Path, result: Result, _: object) -> None:
    columns = ["slide", "tile", "x", "y", "size", "fragment", "attention"]
    write_table(path, tile_rows(result), columns + grade_columns(result.scale))


def region_rows(result: Result) -> list[Row]:
    """A row for each of `result.regions`. The area is that of the tissue in its tiles."""
    tiles, mpp = result.maps.tiles, result.mpp
    rows = []
    for region in result.regions:
        row: Row = {"slide": result.provenance.slide, "region": region.name, "kind": region.kind}
        row["tiles"] = len(region.tiles)
        if tiles and mpp:
            tissue = float(tiles[region.tiles].shares.sum())
            row["area_mm2"] = round(tissue * (tiles.size * mpp / 1000) ** 2, 6)
            if region.kind == "lesion":
                row["length_mm"] = round(longest_length(region.outline(tiles)) * mpp / 1000, 3)
        if region.risks is not None:
            row |= grade_cells(result, region.risks[None], _DIGITS)[0]
        rows.append(row)
    return rows


def lesion_rows(result: Result) -> list[Row]:
    """A row for each lesion, worst first."""
    return [row for row in region_rows(result) if row["kind"] == "lesion"]


def describe_areas(result: Result) -> str:
    """The tissue's area by grade, the worst first; empty if it is not known."""
    parts = [f"{mm2:.2f} mm² {grade}" for grade, mm2 in reversed(result.areas.items()) if mm2]
    return f"Tissue: {', '.join(parts)}." if parts else ""


def leading_maps(result: Result) -> list[MapKind]:
    """The heat maps to show first. An unfamiliar slide gets no map of grades, which are guesses."""
    kinds = {kind.shows: kind for kind in map_kinds(result.scale)}
    if not result.unfamiliar:
        return [kinds["grade"], kinds["attention"]]
    if result.maps.novelty is None:
        return [kinds["attention"]]
    return [kinds["unfamiliarity"], kinds["attention"]]


def why_ungraded(kind: str) -> str:
    """The words to show in place of a grade, for an ungraded region of this kind."""
    return {"excluded": "left out", "unfamiliar": "cannot judge"}.get(kind, "no tissue")


def tile_rows(result: Result) -> list[Row]:
    """A row for each tile, in level-0 pixels. One that is left out has only its position."""
    maps, slide = result.maps, result.provenance.slide
    rows: list[Row] = [{"slide": slide, "tile": tile} for tile in range(len(maps.attention))]
    if maps.tiles:
        for row, (x, y) in zip(rows, maps.tiles.xy.round(2).tolist(), strict=True):
            row |= {"x": x, "y": y, "size": round(maps.tiles.size, 2)}
    kept = np.flatnonzero(~np.isnan(maps.attention))
    for tile, graded in zip(kept, grade_cells(result, maps.risks[kept], _DIGITS), strict=True):
        rows[tile] |= graded | {
            "fragment": int(result.fragment_of_tile[tile]) + 1,
            "attention": float(f"{maps.attention[tile]:.4g}"),
        }
    return rows
