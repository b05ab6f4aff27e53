"""Which slides to read first, so that a few labels teach the most."""

from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances

from napari_confgrade.confidence.outputs import probabilities
from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.models.folder import ModelFolder
from napari_confgrade.progress import Job, Progress
from napari_confgrade.results.store import ResultStore
from napari_confgrade.slides.fingerprint import fingerprint_code

MAX_CANDIDATES = 2000


def suggest(
    store: ResultStore, model: ModelFolder | None, count: int, patients: Mapping[str, str]
) -> Job[list[str]]:
    """At most `count` graded slides, of patients whom neither a reader nor the model has met."""
    entries = {n: e for n, e in store.entries().items() if e.row["status"] == "ok"}
    slides = [
        (fingerprint_code(e.row["fingerprint"]), patients.get(n, n)) for n, e in entries.items()
    ]
    learned = compress(entries, model.learned_from(slides)) if model else ()
    met = {patients.get(name, name) for name in (*DecisionLog(store.folder).verdicts(), *learned)}
    ids = [entry.model_id for entry in entries.values()]
    last = model.info.id if model and model.info.id in ids else next(reversed(ids), "")
    names = [n for n, e in entries.items() if e.model_id == last and patients.get(n, n) not in met]
    drawn = np.sort(np.random.default_rng(0).permutation(len(names))[:MAX_CANDIDATES])
    found = {}
    for done, name in enumerate(names[number] for number in drawn):
        yield Progress("Comparing the slides", done, len(drawn))
        if stored := store.get(name):
            result = stored[0]
            p = probabilities(result.outputs.risks[0], result.policy.temperature)
            found[name] = p, result.pooled
    if not found:
        return []
    names, (chances, vectors) = list(found), zip(*found.values(), strict=True)
    owners = [patients.get(name, name) for name in names]
    # Results of format 1 have no pooled vector.
    pooled = None if any(vector is None for vector in vectors) else np.array(vectors, float)
    return [names[slide] for slide in spread_over(np.array(chances), pooled, owners, count)]


def spread_over(
    p: np.ndarray, pooled: np.ndarray | None, patients: Sequence[str], count: int
) -> list[int]:
    """Slides of different patients, each the one that brings all others nearest to a chosen one."""
    distances = _distances(p)
    if pooled is not None:
        distances += _distances(pooled / pooled.std(axis=0).clip(1e-9))
    nearest, free, chosen = np.full(len(p), np.inf), np.ones(len(p), bool), list[int]()
    while free.any() and len(chosen) < count:
        left = np.minimum(distances, nearest).sum(axis=1)
        chosen.append(int(np.where(free, left, np.inf).argmin()))
        nearest = np.minimum(nearest, distances[chosen[-1]])
        free &= np.asarray(patients) != patients[chosen[-1]]
    return chosen


def _distances(points: np.ndarray) -> np.ndarray:
    """Squared, and 1 on average, so that vectors and probabilities weigh the same."""
    squares = euclidean_distances(points, squared=True)
    return squares / max(squares.mean(), 1e-12)
