"""Making a model familiar with slides like a lab's labelled ones, and with nothing else."""

from collections.abc import Sequence

import numpy as np

from napari_confgrade.cohorts.labelled import LabelledSlide
from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.familiarity import Familiarity
from napari_confgrade.confidence.fitting import ALL_FALSE_ALARMS
from napari_confgrade.confidence.flags import overrides
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.confidence.sequential import is_excess
from napari_confgrade.grading.grader import Grader
from napari_confgrade.progress import Job, as_part

_SAMPLE_TILES, _FEWEST_EACH = 1024, 4


def is_another_lab(cohort: Cohort, policy: Policy) -> bool:
    """Whether far more patients are unfamiliar than false alarms explain: a binomial test."""
    single = cohort.one_per_patient()
    count = overrides(single.outputs.risks, single.observations, policy).unfamiliar.sum()
    return is_excess(count, len(single), ALL_FALSE_ALARMS)


def sample_size(slides: int) -> int:
    """How many tiles to take from each of so many slides."""
    return max(_SAMPLE_TILES // slides, _FEWEST_EACH)


def familiarise(model: Grader, items: Sequence[LabelledSlide]) -> Job[Familiarity]:
    """The model's familiarity, widened by these slides of two patients or more."""
    rng, each = np.random.default_rng(0), sample_size(len(items))
    samples = []
    for done, item in enumerate(items):
        job = model.bag_of(item.source, item.settings)
        bag = yield from as_part(job, "Learning the lab's look", done, len(items), item.source.name)
        samples.append(bag.vectors[rng.permutation(len(bag))[:each]])
    patients = np.array([item.case.patient for item in items])
    assert model.familiarity, "no slide is unfamiliar to a model that cannot tell"
    return model.familiarity.with_lab(samples, patients, model.info.policy.novelty_cuts[0])
