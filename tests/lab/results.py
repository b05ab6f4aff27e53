"""Results built by hand from seeded arrays."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import shapely

from napari_confgrade.confidence.outputs import Outputs
from napari_confgrade.confidence.policy import Basis, Policy, Thresholds
from napari_confgrade.confidence.scale import PRESETS
from napari_confgrade.lab.verdicts import Subject
from napari_confgrade.results.regions import Shape, touching_groups
from napari_confgrade.results.result import Observations, Provenance, Result, Settings, TileMaps
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.pixel_size import PixelSize
from napari_confgrade.slides.tiling import Tiles

SCALE = PRESETS["dysplasia"]
POLICY = Policy(
    temperature=1.5,
    thresholds=Thresholds(confidence=0.4, basis=Basis(kind="error", patients=120, level=0.05)),
    range_cut=0.9,
    range_patients=120,
)
TEXTS = ["<script>alert(1)</script>", "'); DROP TABLE events; --", "=1+1", "é 病理 {{ 7 * 7 }}"]
# A ring of eight tiles around a hole, then two tiles that meet at a corner.
CELLS = [(x, y) for y in range(3) for x in range(3) if (x, y) != (1, 1)] + [(4, 0), (5, 1)]
HOLED = shapely.box(10.5, 10.25, 660, 660) - shapely.box(230, 230, 440, 440)
PARTS = shapely.box(900, 10, 1100, 200) | shapely.box(1130, 240, 1330, 430)
SHAPES = (
    Shape(name="holed", wkt=HOLED.wkt),
    Shape(name="two parts", wkt=PARTS.wkt),
    Shape(name="fold", wkt=shapely.box(20, 20, 200, 200).wkt, exclude=True),
)


def make_result(
    slide="case",
    *,
    path=None,
    grade=2,
    shapes=(),
    cells=CELLS,
    scale=SCALE,
    policy=POLICY,
    **source,
):
    """A result on 224 px tiles. With a `path`, it has that slide's fingerprint and origin."""
    rng = np.random.default_rng(0)
    tiles = Tiles(np.array(cells, float) * 224, 224.0)
    kept = np.arange(len(tiles))
    for shape in shapes:
        if shape.exclude:
            kept = np.setdiff1d(kept, shape.covers(tiles))
    attention, risks = np.full(len(tiles), np.nan, "f4"), np.full((len(tiles), len(scale)), np.nan)
    attention[kept] = rng.dirichlet(np.ones(len(kept)))
    risks[kept] = rng.normal(0, 2, (len(kept), len(scale)))
    fragments, fragment_of_tile = touching_groups(tiles, kept), np.full(len(tiles), -1)
    for number, members in enumerate(fragments):
        fragment_of_tile[members] = number
    shape_risks = rng.normal(0, 2, (len(shapes), len(scale)))
    shape_risks[[shape.exclude for shape in shapes]] = np.nan
    members = 2.5 * abs(np.arange(len(scale)) - grade - 0.1) + rng.normal(0, 0.01, (1, 2, 2, 1))
    if path:
        with open_slide(path) as opened:
            source = {"fingerprint": opened.fingerprint, "origin": opened.origin} | source
    defaults = {
        "slide": slide,
        "path": str(path or "/nowhere/case.svs"),
        "fingerprint": "f" * 32,
        "origin": (0, 0),
        "pixel_size": PixelSize(mpp=1.0, source="file"),
        "settings": Settings(shapes=shapes),
        "model": "handmade",
        "model_id": "0123456789abcdef",
        "runtime": "cpu, fp32",
        "version": "0.1",
        "graded_at": datetime(2026, 1, 2, 3, 4, tzinfo=UTC),
    }
    return Result(
        provenance=Provenance(**defaults | source),
        scale=scale,
        policy=policy,
        observations=Observations(
            tiles=len(kept), lost=0, blurred=0, excluded_mm2=0, novelty=0, focus=None
        ),
        outputs=Outputs(members),
        maps=TileMaps(tiles, attention, risks.astype("f4")),
        fragment_of_tile=fragment_of_tile,
        fragment_risks=np.array([risks[members].mean(axis=0) for members in fragments]),
        shape_risks=shape_risks,
    )


def made_unfamiliar(result, *, tiles=slice(None)):
    """The result with all of its tiles unfamiliar, or with a few that do not decide its grade."""
    novelty = np.zeros(len(result.maps.attention))
    novelty[tiles] = 100
    scores = {"novelty": float(np.median(novelty)), "region_novelty": 100.0}
    return replace(
        result,
        policy=result.policy.model_copy(update={"novelty_cut": 1.0}),
        observations=result.observations.model_copy(update=scores),
        maps=replace(result.maps, novelty=novelty),
    )


def subject_of(result):
    source = result.provenance
    return Subject(source.slide, source.path, source.fingerprint, result)
