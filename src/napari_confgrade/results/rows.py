"""A result as a row of results.csv."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from napari_confgrade.confidence.measures import MEASURES
from napari_confgrade.confidence.outputs import grade_sensitive, probabilities
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.results.regions import Region, kept_tiles
from napari_confgrade.results.result import Result

Row = dict[str, Any]


def result_columns(scale: Scale) -> list[str]:
    return [
        *("slide", "path", "status", "message"),
        *("grade", "runner_up", "confidence", "flag", "reasons"),
        *(("range_low", "range_high") if scale.ordered else ("range_set",)),
        "tiles",
        *_by_grade(scale),
        *(name for name in MEASURES if name != "confidence"),
        "novelty",
        *("lost_tiles", "blurred_tiles", "excluded_mm2", "focus_grade", "focus"),
        *("mpp", "mpp_source", "model", "fingerprint"),
        "unfamiliar",
        "lesions",
        *(f"mm2_{grade}" for grade in scale.grades),
        *("model_id", "scene", "region", "screened_tiles"),
    ]


def result_row(result: Result) -> Row:
    """The row to store: the columns of results.csv, and a few keys that are not written there."""
    source, seen, assessment = result.provenance, result.observations, result.assessment
    regions = result.regions if source.settings.outlines else []
    return {
        "slide": source.slide,
        "path": source.path,
        "status": "ok",
        "message": " ".join(remarks(result)),
        "grade": result.grade,
        "runner_up": result.runner_up,
        "flag": result.flag,
        "forced_flag": assessment.forced,  # lets a worklist follow moved thresholds
        "cause": assessment.cause,
        "passes": assessment.passes,  # says which slides an audit may sample
        "unfamiliar": result.unfamiliar,
        "reasons": " ".join(result.reasons),
        **_range_cells(result),
        **{f"p_{grade}": p for grade, p in result.probabilities.items()},
        **{f"risk_{grade}": risk for grade, risk in result.risks.items()},
        **result.measures,
        "tiles": seen.tiles,
        "novelty": seen.novelty,
        "screened_tiles": 0 if result.maps.screened is None else int(result.maps.screened.sum()),
        "lost_tiles": seen.lost,
        "blurred_tiles": seen.blurred,
        "excluded_mm2": seen.excluded_mm2,
        "focus_grade": seen.focus and result.scale.grades[seen.focus.grade],
        "focus": seen.focus and seen.focus.name,
        "lesions": result.maps.tiles and len(result.maps.lesions) if result.scale.ordered else None,
        **{f"mm2_{grade}": area for grade, area in result.areas.items()},
        "mpp": source.pixel_size and source.pixel_size.mpp,
        "mpp_source": source.pixel_size and source.pixel_size.source,
        "model": source.model,
        "model_id": source.model_id,
        "fingerprint": source.fingerprint,
        "scene": seen.scene,
        "outlines": source.outlines,  # shows when the annotation files have changed
        "regions": [_region_row(result, region) for region in regions if region.kind == "drawn"],
        "graded_at": source.graded_at.isoformat(),
    }


def with_regions(rows: Iterable[Row]) -> Iterator[Row]:
    """Each slide's row, followed by a row for each of its outlines that was graded."""
    for row in rows:
        yield row
        shared = {name: row.get(name) for name in ("slide", "path", "model", "model_id")}
        yield from (shared | region for region in row.get("regions", ()))


def grade_columns(scale: Scale) -> list[str]:
    """The columns that describe the grade of a region or a tile."""
    return ["grade", "confidence", *_by_grade(scale)]


def grade_cells(result: Result, risks: np.ndarray, digits: int | None = None) -> list[Row]:
    """The values of `grade_columns` for each row of `risks`, rounded if `digits` is given."""
    p = probabilities(risks, result.policy.temperature)
    numbers = np.column_stack([grade_sensitive(p), p, risks])
    numbers = numbers if digits is None else numbers.round(digits)
    columns = grade_columns(result.scale)
    return [
        dict(zip(columns, [result.scale.grades[grade], *values], strict=True))
        for grade, values in zip(risks.argmin(axis=1), numbers.tolist(), strict=True)
    ]


def _range_cells(result: Result) -> Row:
    if result.scale.ordered:
        return {"range_low": result.range[0], "range_high": result.range[1]}
    return {"range_set": " | ".join(result.range)}


def _by_grade(scale: Scale) -> list[str]:
    return [f"{prefix}_{grade}" for prefix in ("p", "risk") for grade in scale.grades]


def _region_row(result: Result, region: Region) -> Row:
    """A drawn region's row. It has no flag, since calibration holds for whole slides only."""
    row: Row = {"region": region.name, "tiles": len(region.tiles), "status": "ok"}
    if region.risks is None:
        return row | {"status": "no_tissue", "message": "The region holds no tissue."}
    row["runner_up"] = result.scale.grades[region.risks.argsort(kind="stable")[1]]
    row["unfamiliar"] = result.is_guess(region)
    return row | grade_cells(result, region.risks[None])[0]


def remarks(result: Result) -> list[str]:
    """Sentences for the user on what grading ignored: a given pixel size, planes, ink, tiles."""
    source, said = result.provenance, []
    settings, size = source.settings, source.pixel_size
    if settings.mpp and size and size.source == "file" and abs(size.mpp / settings.mpp - 1) > 0.02:
        said.append(
            f"The file's own {size.mpp:.3g} µm/px was used, as the given {settings.mpp:g} was not "
            "set to override it."
        )
    if source.scenes > 1 and not result.scale.ordered:
        said.append(f"Its {source.scenes} scenes were graded together.")
    elif source.scenes > 1:
        said.append(f"The grade is the worst of {source.scenes} scenes: that of {result.scene}.")
    if source.plane:
        said.append(f"Only {source.plane} was graded.")
    area = result.observations.excluded_mm2
    if area >= 0.01:
        said.append(f"{area:.2f} mm² of ink or coverslip edge was left out.")
    total = len(result.maps.risks)
    if count := total - len(kept_tiles(result.maps.tiles, total, settings.shapes)):
        said.append(f"Outlines leave out {count} of the tiles.")
    if result.maps.screened is not None:
        share = result.maps.screened.mean()
        mildest = result.scale.grades[0]
        said.append(
            f"{share:.0%} of the tiles were only screened, as they looked plainly {mildest}."
        )
    return said
