"""Making a model familiar with slides like a lab's labelled ones, and with nothing else."""

from collections.abc import Sequence

import numpy as np
from scipy.special import bdtrc

from napari_confgrade.cohorts.labelled import Item
from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.familiarity import Familiarity
from napari_confgrade.confidence.fitting import ALL_FALSE_ALARMS
from napari_confgrade.confidence.flags import overrides
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.grading.grader import Grader
from napari_confgrade.progress import Job, as_part

SIGNIFICANCE = 0.01
_SAMPLE_TILES, _FEWEST_EACH = 1024, 4


def is_another_lab(cohort: Cohort, policy: Policy) -> bool:
    """Whether far more patients are unfamiliar than false alarms explain: a binomial test."""
    single = cohort.one_per_patient()
    count = overrides(single.outputs.risks, single.observations, policy).unfamiliar.sum()
    return count > 1 and bdtrc(count - 1, len(single), ALL_FALSE_ALARMS) < SIGNIFICANCE


def familiarise(model: Grader, items: Sequence[Item]) -> Job[Familiarity]:
    """The model's familiarity, widened by these slides of two patients or more."""
    rng, each = np.random.default_rng(0), max(_SAMPLE_TILES // len(items), _FEWEST_EACH)
    samples = []
    for done, item in enumerate(items):
        job = model.bag_of(item.source, item.settings)
        bag = yield from as_part(job, "Learning the lab's look", done, len(items), item.source.name)
        samples.append(bag.vectors[rng.permutation(len(bag))[:each]])
    patients = np.array([item.case.patient for item in items])
    return model.familiarity.with_lab(samples, patients, model.info.policy.novelty_cuts[0])
