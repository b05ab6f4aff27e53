"""The info command, which describes a slide or a model."""

import json
from typing import Any

from napari_confgrade.api.arguments import Address, Mpp, checked
from napari_confgrade.api.reporting import as_text
from napari_confgrade.errors import SlideError


@checked
def describe(
    path: Address, *, mpp: Mpp | None = None, override_mpp: bool = False, as_json: bool = False
) -> str:
    """Describe a slide or a model.

    Args:
        path: A slide, or a model's folder or name.
        mpp: µm/px, for slides that state none or a wrong one.
        override_mpp: Use that µm/px even where a file has its own.
        as_json: Give JSON.
    """
    from napari_confgrade.models.card import model_facts
    from napari_confgrade.models.folder import is_model, open_model

    if not is_model(path):
        facts = _slide_facts(path, mpp, override_mpp)
        if as_json:
            return json.dumps(facts, indent=2)
        return as_text({name: "none" if value is None else value for name, value in facts.items()})
    model = open_model(path)
    model.arrays("head")  # read the weights, so that a damaged file is reported
    if as_json:
        return model.info.model_dump_json(indent=2)
    opening = {"About": model.info.about} if model.info.about else {}
    return as_text({"Model": model.info.name} | opening | model_facts(model.info))


def _slide_facts(path: str, given: float | None, override: bool) -> dict[str, Any]:
    from napari_confgrade.slides.opening import open_slide
    from napari_confgrade.slides.slide import choose_pixel_size
    from napari_confgrade.slides.tiling import Tiling, check_gradable, lay_tiles
    from napari_confgrade.slides.tissue import find_tissue

    tiling = Tiling()
    with open_slide(path) as slide:
        facts = {
            "slide": slide.name,
            "format": slide.format,
            "width": slide.width,
            "height": slide.height,
            "origin": slide.origin,
            "downsamples": [round(level.downsample, 4) for level in slide.levels],
            "stated_mpp": slide.stated_mpp,
            "mpp": slide.mpp,
            "scenes": [scene.name for scene in slide.scenes] or None,
            "plane": slide.plane or None,
            "icc_profile": slide.has_icc,
            "fingerprint": slide.fingerprint,
        }
        try:
            size = choose_pixel_size(slide, given, override=override)
            facts["mpp"] = mpp = size.mpp
            check_gradable(slide, tiling, mpp)
            tissue = find_tissue(slide, mpp)
            facts["tissue_mm2"] = round(tissue.area_mm2, 3)
            facts["excluded_mm2"] = round(tissue.excluded_mm2, 3)
            facts |= {"tiles": len(lay_tiles(slide, tissue, tiling, mpp)), "status": "ok"}
        except SlideError as error:
            facts |= {"status": error.status, "message": error.message}
    return facts
