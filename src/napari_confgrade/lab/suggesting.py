"""Which slides to read first, so that a few labels teach the most."""

from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances

from napari_confgrade.confidence.outputs import probabilities
from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.models.folder import ModelFolder
from napari_confgrade.progress import Job, Progress
from napari_confgrade.results.staleness import latest_model_id
from napari_confgrade.results.store import ResultStore
from napari_confgrade.slides.fingerprint import fingerprint_code

MAX_CANDIDATES = 2000


def suggest(
    store: ResultStore, model: ModelFolder | None, count: int, patients: Mapping[str, str]
) -> Job[list[str]]:
    """Up to `count` diverse slides, of patients who are new to the readers and to the model."""
    entries = {name: entry for name, entry in store.entries().items() if entry.is_graded}
    owners = {name: name for name in entries} | dict(patients)
    slides = [(fingerprint_code(e.fingerprint), owners[name]) for name, e in entries.items()]
    learned = compress(entries, model.learned_from(slides)) if model else ()
    decisions = DecisionLog(store.folder).latest_decisions()
    read = [name for name, decision in decisions.items() if decision.verdict]
    known = {owners.get(name, name) for name in (*read, *learned)}
    model_id = latest_model_id(entries.values(), model.info.id if model else None)
    new = [e for e in entries.values() if e.model_id == model_id and owners[e.slide] not in known]
    sample = np.sort(np.random.default_rng(0).permutation(len(new))[:MAX_CANDIDATES])
    names, chances, vectors = [], [], []
    for done, entry in enumerate(new[number] for number in sample):
        yield Progress("Comparing the slides", done, len(sample))
        if result := store.load(entry):
            names.append(entry.slide)
            chances.append(probabilities(result.outputs.risks[0], result.policy.temperature))
            vectors.append(result.pooled)
    if not names:
        return []
    # Results of format 1 have no pooled vector.
    pooled = None if any(vector is None for vector in vectors) else np.array(vectors, float)
    chosen = spread_over(np.array(chances), pooled, [owners[name] for name in names], count)
    return [names[slide] for slide in chosen]


def spread_over(
    p: np.ndarray, pooled: np.ndarray | None, patients: Sequence[str], count: int
) -> list[int]:
    """The indices of a greedy core set of slides, at most one for each patient.

    Each pick most reduces the distances from all slides to their nearest pick, in probabilities `p`
    and `pooled` embeddings.
    """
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
    """Squared distances with a mean of 1, so that embeddings and probabilities weigh the same."""
    squares = euclidean_distances(points, squared=True)
    return squares / max(squares.mean(), 1e-12)
