"""A result as a row of results.csv."""

from collections.abc import Iterable, Iterator
from typing import Any

from napari_confgrade.confidence.assessment import Assessment
from napari_confgrade.confidence.measures import MEASURES
from napari_confgrade.confidence.outputs import grade_sensitive, probabilities
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.results.result import Result

_MORE_MEASURES = [name for name in MEASURES if name != "confidence"]


def _assessment_columns(scale: Scale) -> list[str]:
    return [
        *("grade", "runner_up", "confidence", "flag", "reasons", "range_low", "range_high"),
        "tiles",
        *(f"{prefix}_{grade}" for prefix in ("p", "risk") for grade in scale.grades),
        *_MORE_MEASURES,
        "novelty",
    ]


def result_columns(scale: Scale) -> list[str]:
    return [
        *("slide", "path", "status", "message"),
        *_assessment_columns(scale),
        *("lost_tiles", "blurred_tiles", "excluded_mm2", "focus_grade", "focus"),
        *("mpp", "mpp_source", "model", "fingerprint"),
        "unfamiliar",
        "lesions",
        *(f"mm2_{grade}" for grade in scale.grades),
        *("model_id", "scene", "region"),
    ]


def _assessment_row(assessment: Assessment, scale: Scale) -> dict[str, Any]:
    grades = scale.grades
    return {
        "grade": grades[assessment.grade],
        "runner_up": grades[assessment.runner_up],
        "flag": assessment.flag,
        # No columns: they let a worklist follow the thresholds, and an audit draw.
        "forced_flag": assessment.forced,
        "cause": assessment.cause,
        "passes": assessment.passes,
        "unfamiliar": assessment.unfamiliar,
        "reasons": " ".join(assessment.reasons),
        "range_low": grades[assessment.range[0]],
        "range_high": grades[assessment.range[1]],
        **{f"p_{g}": float(p) for g, p in zip(grades, assessment.probabilities, strict=True)},
        **{f"risk_{g}": float(r) for g, r in zip(grades, assessment.risks, strict=True)},
        **assessment.measures,
    }


def result_row(result: Result) -> dict[str, Any]:
    source, seen = result.provenance, result.observations
    return {
        "slide": source.slide,
        "path": source.path,
        "status": "ok",
        "message": " ".join(remarks(result)),
        **_assessment_row(result.assessment, result.scale),
        "tiles": seen.tiles,
        "novelty": seen.novelty,
        "lost_tiles": seen.lost,
        "blurred_tiles": seen.blurred,
        "excluded_mm2": seen.excluded_mm2,
        "focus_grade": seen.focus and result.scale.grades[seen.focus.grade],
        "focus": seen.focus and seen.focus.name,
        "lesions": result.maps.tiles and len(result.maps.lesions),
        **{f"mm2_{grade}": area for grade, area in result.areas.items()},
        "mpp": source.pixel_size and source.pixel_size.mpp,
        "mpp_source": source.pixel_size and source.pixel_size.source,
        "model": source.model,
        "model_id": source.model_id,
        "fingerprint": source.fingerprint,
        "scene": seen.scene,
        "outlines": source.outlines,  # no column: it tells when the outlines have changed
        "regions": _region_rows(result) if source.settings.outlines else [],
        "graded_at": source.graded_at.isoformat(),  # no column: it orders an audit's draws
    }


def with_regions(rows: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Each slide's row, followed by those of the regions that it was asked to grade."""
    for row in rows:
        yield row
        shared = {name: row.get(name) for name in ("slide", "path", "model", "model_id")}
        yield from (shared | region for region in row.get("regions", ()))


def _region_rows(result: Result) -> list[dict[str, Any]]:
    """They have no flag, since calibration holds for whole slides only."""
    rows, grades = [], result.scale.grades
    for region in (each for each in result.regions if each.kind == "drawn"):
        row: dict[str, Any] = {"region": region.name, "tiles": len(region.tiles)}
        if region.risks is None:
            rows.append(row | {"status": "no_tissue", "message": "The region holds no tissue."})
            continue
        p = probabilities(region.risks[None], result.policy.temperature)
        best, second = region.risks.argsort(kind="stable")[:2]
        row |= {"status": "ok", "grade": grades[best], "runner_up": grades[second]}
        row |= {"confidence": float(grade_sensitive(p)[0]), "unfamiliar": result.is_guess(region)}
        row |= {f"p_{grade}": float(value) for grade, value in zip(grades, p[0], strict=True)}
        rows.append(
            row | {f"risk_{g}": float(r) for g, r in zip(grades, region.risks, strict=True)}
        )
    return rows


def remarks(result: Result) -> list[str]:
    """What was left out or set aside on the way to the grade."""
    settings, size = result.provenance.settings, result.provenance.pixel_size
    said = []
    if settings.mpp and size and size.source == "file" and abs(size.mpp / settings.mpp - 1) > 0.02:
        said.append(
            f"The file's own {size.mpp:.3g} µm/px was used, as the given {settings.mpp:g} was not "
            "set to override it."
        )
    source = result.provenance
    if source.scenes > 1:
        said.append(f"The grade is the worst of {source.scenes} scenes: that of {result.scene}.")
    if source.plane:
        said.append(f"Only {source.plane} was graded.")
    if (area := result.observations.excluded_mm2) >= 0.01:
        said.append(f"{area:.2f} mm² of ink or coverslip edge was left out.")
    if count := int((result.fragment_of_tile < 0).sum()):
        said.append(f"Outlines leave out {count} of the tiles.")
    return said
