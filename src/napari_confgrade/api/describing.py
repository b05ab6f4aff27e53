"""What the info command says of a slide or a model."""

import json
from typing import Annotated, Any

from napari_confgrade.api import groups
from napari_confgrade.api.calling import as_text
from napari_confgrade.api.settings import Address, about
from napari_confgrade.errors import SlideError


class InfoSettings(groups.PixelOptions):
    """Describe a slide or a model."""

    path: Annotated[
        Address,
        about("Path", "A slide, or a model's folder or name.", "SLIDE|MODEL", argument=True),
    ]
    as_json: Annotated[bool, about("JSON", "Print JSON.", flag="--json")] = False


def describe(settings: InfoSettings) -> str:
    from napari_confgrade.models.card import model_facts
    from napari_confgrade.models.folder import is_model, open_model

    if not is_model(settings.path):
        facts = _slide_facts(settings)
        if settings.as_json:
            return json.dumps(facts, indent=2)
        return as_text({name: "none" if value is None else value for name, value in facts.items()})
    model = open_model(settings.path)
    model.arrays("head")  # so that damage shows now
    if settings.as_json:
        return model.info.model_dump_json(indent=2)
    opening = {"About": model.info.about} if model.info.about else {}
    return as_text({"Model": model.info.name} | opening | model_facts(model.info))


def _slide_facts(settings: InfoSettings) -> dict[str, Any]:
    from napari_confgrade.slides.opening import open_slide
    from napari_confgrade.slides.slide import choose_pixel_size
    from napari_confgrade.slides.tiling import Tiling, check_gradable, lay_tiles
    from napari_confgrade.slides.tissue import find_tissue

    tiling = Tiling()
    with open_slide(settings.path) as slide:
        facts = {
            "slide": slide.name,
            "format": slide.format,
            "width": slide.width,
            "height": slide.height,
            "origin": slide.origin,
            "downsamples": [round(level.downsample, 4) for level in slide.levels],
            "stated_mpp": slide.stated_mpp,
            "mpp": slide.mpp,
            "icc_profile": slide.has_icc,
            "fingerprint": slide.fingerprint,
        }
        try:
            size = choose_pixel_size(slide, settings.mpp, override=settings.override_mpp)
            facts["mpp"] = mpp = size.mpp
            check_gradable(slide, tiling, mpp)
            tissue = find_tissue(slide, mpp)
            facts["tissue_mm2"] = round(tissue.area_mm2, 3)
            facts["excluded_mm2"] = round(tissue.excluded_mm2, 3)
            facts |= {"tiles": len(lay_tiles(slide, tissue, tiling, mpp)), "status": "ok"}
        except SlideError as error:
            facts |= {"status": error.status, "message": str(error)}
    return facts
