"""From a head's output to a slide's prediction and maps, for grading and validation alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_confgrade.bags.bag import Bag
from napari_confgrade.confidence.outputs import Outputs, probabilities
from napari_confgrade.models.correction import attention
from napari_confgrade.models.description import HeadInfo
from napari_confgrade.models.heads.protocol import HeadOutput
from napari_confgrade.models.heads.tiles import TileOutput
from napari_confgrade.records import changed
from napari_confgrade.results.regions import Shape, kept_tiles, regional_novelty, touching_groups
from napari_confgrade.results.result import Focus, Observations, TileMaps
from napari_confgrade.slides.readers.base import Scene
from napari_confgrade.slides.tiling import Tiles

_SUPPORT_TEMPERATURE = 2  # a typical fitted value; fixed, so calibration cannot change novelty


@dataclass(frozen=True, eq=False)
class Prediction:
    """The parts of a Result that do not depend on thresholds or drawn regions."""

    observations: Observations
    outputs: Outputs
    maps: TileMaps
    fragment_of_tile: np.ndarray
    fragment_risks: np.ndarray
    pooled: np.ndarray


def pooled_by_lesions(
    output: HeadOutput, info: HeadInfo, bag: Bag, left_out: tuple[Shape, ...] = ()
) -> HeadOutput:
    """A head's output, pooled by lesions if the head does that and positions are known.

    Raises SlideError if the shapes in `left_out` exclude every tile.
    """
    if isinstance(output, TileOutput) and bag.tiles and info.bar is not None:
        return output.by_lesions(bag.tiles, kept_tiles(bag.tiles, len(bag), left_out), info.bar)
    return output


def predict(
    bag: Bag,
    output: HeadOutput,
    head: HeadInfo,
    novelty: np.ndarray | None,
    left_out: tuple[Shape, ...] = (),
    novelty_cut: float = 1.0,
    scenes: Sequence[Scene] = (),
) -> Prediction:
    """A slide's risks, maps, fragments and novelty, from the head's output and tiles' OOD scores.

    A file with several `scenes` gets the grade of the worst. `novelty_cut` only scales the novelty
    map. Raises SlideError if the shapes in `left_out` exclude every tile.
    """
    kept = kept_tiles(bag.tiles, len(bag), left_out)
    outputs = output.outputs(kept, folds=head.folds)
    kept = kept[~np.isnan(output.tile_risks[kept, 0])]  # drops a classifier's tiles of no grade
    scene = ""
    if scenes and bag.tiles:
        scene, worst = _worst_scene(scenes, bag.tiles, kept, output)
        own = output.outputs(worst, folds=head.folds)
        outputs = own if own.grades[0] > outputs.grades[0] else outputs
    maps = tile_maps(bag.tiles, len(bag), kept, output.scores[:, kept], output.tile_risks[kept])
    fragments = touching_groups(bag.tiles, kept) if bag.tiles else [kept]
    fragment_risks = np.array([output.risks(tiles) for tiles in fragments])
    fragment_of_tile = np.full(len(bag), -1, np.int32)
    for number, tiles in enumerate(fragments):
        fragment_of_tile[tiles] = number
    grade = int(outputs.grades[0])
    maps = replace(maps, full_bar=head.bar or 0, screened=bag.screened)
    observations = Observations(
        tiles=len(kept),
        lost=bag.lost,
        blurred=bag.blurred,
        excluded_mm2=bag.excluded_mm2,
        novelty=None,
        focus=_worse_lesion(maps, grade),
        scene=scene,
    )
    if novelty is not None:
        novelty = np.where(fragment_of_tile >= 0, novelty, np.nan)
        observations = changed(
            observations,
            novelty=float(np.median(novelty[kept])),
            deciding_novelty=float(novelty[kept] @ _deciding_weights(maps, kept, grade)),
            region_novelty=float(np.nanmax(regional_novelty(bag.tiles, novelty))),
        )
        maps = replace(maps, novelty=novelty, novelty_cut=novelty_cut)
    pooled = (np.nan_to_num(maps.attention) @ bag.vectors).astype(np.float32)
    return Prediction(observations, outputs, maps, fragment_of_tile, fragment_risks, pooled)


def _worst_scene(
    scenes: Sequence[Scene], tiles: Tiles, kept: np.ndarray, output: HeadOutput
) -> tuple[str, np.ndarray]:
    """The name and tiles of the worst-graded scene. A tie goes to the least likely benign."""
    places = np.searchsorted([scene.box.x for scene in scenes], tiles.xy[kept, 0] + tiles.size) - 1
    parts = {scenes[place].name: kept[places == place] for place in np.unique(places)}

    def severity(name: str) -> tuple[int, float]:
        risks = output.risks(parts[name])
        return int(risks.argmin()), float(risks[0] - risks[1:].min())

    worst = max(parts, key=severity)
    return worst, parts[worst]


def _worse_lesion(maps: TileMaps, grade: int) -> Focus | None:
    """The slide's worst lesion, if its grade is worse than the slide's."""
    for lesion in maps.lesions[:1]:
        if lesion.grade and lesion.grade > grade:
            lead = maps.risks[lesion.tiles, grade] - maps.risks[lesion.tiles, lesion.grade]
            return Focus(grade=lesion.grade, name=lesion.name, tile=lesion.tiles[lead.argmax()])
    return None


def _deciding_weights(maps: TileMaps, kept: np.ndarray, grade: int) -> np.ndarray:
    """Weights that sum to 1, highest for tiles that get attention and support the grade."""
    support = probabilities(maps.risks[kept], _SUPPORT_TEMPERATURE)[:, grade].clip(1e-200)
    weights = support * maps.attention[kept].clip(1e-30)
    return weights / weights.sum()


def tile_maps(
    tiles: Tiles | None, count: int, graded: np.ndarray, scores: np.ndarray, risks: np.ndarray
) -> TileMaps:
    """Attention and risk maps of `count` tiles, NaN except at the indices in `graded`."""
    maps = TileMaps(
        tiles, np.full(count, np.nan, np.float32), np.full((count, risks.shape[1]), np.nan, "f4")
    )
    maps.attention[graded] = attention(scores)
    maps.risks[graded] = risks
    return maps
