"""A result as a row of results.csv."""

from typing import Any

from napari_confgrade.confidence.assessment import Assessment
from napari_confgrade.confidence.measures import MEASURES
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
        "model_id",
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
        "graded_at": source.graded_at.isoformat(),  # no column: it orders an audit's draws
    }


def remarks(result: Result) -> list[str]:
    """What was left out or set aside on the way to the grade."""
    settings, size = result.provenance.settings, result.provenance.pixel_size
    said = []
    if settings.mpp and size and size.source == "file" and abs(size.mpp / settings.mpp - 1) > 0.02:
        said.append(
            f"The file's own {size.mpp:.3g} µm/px was used, as the given {settings.mpp:g} was not "
            "set to override it."
        )
    if (area := result.observations.excluded_mm2) >= 0.01:
        said.append(f"{area:.2f} mm² of ink or coverslip edge was left out.")
    if count := int((result.fragment_of_tile < 0).sum()):
        said.append(f"Drawn shapes leave out {count} of the tiles.")
    return said
