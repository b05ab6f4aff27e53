"""Lining up several runs, so that each row is the same slide in all of them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from napari_confgrade.cohorts.matching import SourceIndex
from napari_confgrade.cohorts.spelling import grade_key
from napari_confgrade.cohorts.splits import site_groups
from napari_confgrade.confidence.scoring import Scored
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation.runs import Run
from napari_confgrade.progress import Notice
from napari_confgrade.wording import counted, listed, quoted


def pair(runs: Mapping[str, Run]) -> tuple[dict[str, Scored], list[Notice]]:
    """Each run's scores on the slides that all runs share, in the first run's order, and warnings.

    Raises ConfgradeError if they share too few slides, or differ in scale or in true grades.
    """
    (leader, first), notes = next(iter(runs.items())), []
    places = {name: _places(name, run, leader, first) for name, run in runs.items()}
    shared = np.all([rows >= 0 for rows in places.values()], axis=0)
    sizes = listed(f"{name} has {len(run.cohort):,}" for name, run in runs.items())
    if shared.sum() <= min(len(run.cohort) for run in runs.values()) / 2:
        raise ConfgradeError(
            f"These share only {counted(int(shared.sum()), 'slide')} by name ({sizes}): evaluate "
            "each model on the same slides.",
            code="different_slides",
        )
    if any(len(run.cohort) > shared.sum() for run in runs.values()):
        said = f"Compared only the {counted(int(shared.sum()), 'slide')} that all have ({sizes})."
        notes.append(Notice(said, code="different_slides"))
    if first.slides[0].startswith("row "):
        said = "The tables name no slides, so they were paired row by row."
        notes.append(Notice(said, code="paired_by_row"))

    slides, truth = np.array(first.slides)[shared], first.cohort.truth[shared]
    patients = first.cohort.patients[shared]
    for name, run in runs.items():
        own = run.cohort[places[name][shared]]
        if differing := slides[own.truth != truth].tolist():
            raise ConfgradeError(
                f"{leader} and {name} differ in the true grade of {listed(map(quoted, differing))}"
                ": evaluate both against the same labels.",
                code="different_truth",
            )
        # Slides are one patient's if any run says so, since a table may name no patients.
        groups = site_groups(list(map(str, patients)), list(map(str, own.patients)))
        patients = np.unique(groups, return_inverse=True)[1]
    paired = {name: run.scored[places[name][shared]] for name, run in runs.items()}
    return {
        name: replace(each, cohort=replace(each.cohort, scale=first.info.scale, patients=patients))
        for name, each in paired.items()
    }, notes


def _places(name: str, run: Run, leader: str, first: Run) -> np.ndarray:
    """For each slide of the first run, its row in this one, or −1."""
    if not run.slides:
        raise ConfgradeError(
            f"{name} names no slides, as a model does without its private folder: evaluate it on "
            "the slides, and compare that.",
            code="no_slide_names",
        )
    grades, wanted = run.info.scale.grades, first.info.scale.grades
    if list(map(grade_key, grades)) != list(map(grade_key, wanted)):
        raise ConfgradeError(
            f"{name} has the grades {listed(grades)}, and {leader} has {listed(wanted)}: compare "
            "models of one scale, or give a table's with --scale.",
            code="different_scales",
        )
    rows = {slide: row for row, slide in enumerate(run.slides)}
    index = SourceIndex({slide: slide for slide in rows})
    matches = [index.find(slide) for slide in first.slides]
    uses = Counter(run.slides) | Counter(found for each in matches for found in each)
    unclear = [slide for slide, count in uses.items() if count > 1]
    if unclear := unclear + [each[0] for each in matches if each[1:]]:
        raise ConfgradeError(
            f"{listed(map(quoted, unclear))} in {name} cannot be paired with one slide: give each "
            "slide one row, and a name of its own.",
            code="duplicate_slides",
        )
    return np.array([rows[each[0]] if each else -1 for each in matches])
