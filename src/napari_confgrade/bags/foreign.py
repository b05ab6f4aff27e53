"""What another tool computed for a slide's tiles: feature vectors, or class scores."""

from dataclasses import dataclass

import numpy as np

from napari_confgrade.encoders.description import FeaturesInfo


@dataclass(frozen=True, eq=False)
class ForeignFeatures:
    """One slide's tile vectors as another tool stored them, before they are placed on the slide."""

    vectors: np.ndarray  # (tiles, width)
    info: FeaturesInfo
    xy: np.ndarray | None = None  # each tile's top-left corner
    size: float | None = None  # the tiles' side
    in_um: bool = False  # whether `xy` and `size` are in µm rather than level-0 pixels
    classes: tuple[str, ...] = ()  # for a table of scores, the class of each column of `vectors`


def grid_step(xy: np.ndarray) -> float | None:
    """The most common distance between neighbouring tiles in a row or column, or None.

    The smallest distance would be wrong, as CLAM starts a new grid for each piece of tissue.
    """
    gaps = []
    for points in (xy, xy[:, ::-1]):
        along, across = np.diff(points[np.lexsort(points.T)], axis=0).T
        gaps.append(along[(across == 0) & (along > 0)])
    steps, counts = np.unique(np.concatenate(gaps).round(2), return_counts=True)
    return float(steps[counts.argmax()]) if len(steps) else None
