"""A label table matched to its slides, and a model run over them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from napari_confgrade.cohorts.columns import Columns
from napari_confgrade.cohorts.folders import read_grade_folders
from napari_confgrade.cohorts.labels import Case, read_labels
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.evaluation.runs import Run, RunInfo, gather_cohort
from napari_confgrade.grading.batch import isolated
from napari_confgrade.grading.sources import Source, sources_of_cases
from napari_confgrade.progress import Job, Notice, as_part
from napari_confgrade.results.description import changed
from napari_confgrade.results.result import Settings
from napari_confgrade.slides.names import SUFFIXES
from napari_confgrade.wording import counted

if TYPE_CHECKING:
    from napari_confgrade.grading.grader import Model


@dataclass(frozen=True)
class CohortFiles:
    """Where a labelled cohort is. Without `slides` or `features`, slides lie beside the table."""

    labels: Path
    slides: Path | None = None
    features: Path | None = None
    columns: Columns = field(default_factory=Columns)
    settings: Settings = field(default_factory=Settings)


@dataclass(frozen=True)
class Item:
    case: Case
    source: Source
    settings: Settings


@dataclass(frozen=True)
class Labelled:
    name: str
    items: Sequence[Item]
    notes: tuple[str, ...] = ()
    uncertifiable: str = ""

    @classmethod
    def read(cls, files: CohortFiles, scale: Scale) -> Self:
        """Raises ConfgradeError, with every row that has no slide."""
        if files.labels.is_dir() and not (files.slides or files.features):
            labels, paths = read_grade_folders(files.labels, scale)
            sources = [Source(c.slide, path) for c, path in zip(labels.cases, paths, strict=True)]
        else:
            labels = read_labels(files.labels, scale, files.columns)
            slides = files.slides or files.labels.parent
            sources = sources_of_cases(labels.cases, slides=slides, features=files.features)
        items = [
            Item(case, source, changed(files.settings, mpp=case.mpp))
            for case, source in zip(labels.cases, sources, strict=True)
        ]
        swayed = (
            f"Not all of {files.labels.name} was read blind, so its grades may lean towards the "
            "model's and can certify nothing: review in blind mode and use the exported "
            "labels-blind.csv, or settle for an estimate."
        ) * (not labels.blind)
        notes = tuple(filter(None, [*labels.notes, swayed]))
        return cls(files.labels.name, items, notes, swayed)

    @property
    def truth(self) -> np.ndarray:
        return np.array([item.case.grade for item in self.items], dtype=int)

    @property
    def patients(self) -> list[str]:
        return [item.case.patient for item in self.items]

    @property
    def anonymous_notes(self) -> list[str]:
        """The warnings that bear on the figures. Unlike `notes`, they quote no id or path."""
        cases = [item.case for item in self.items]
        alone = sum(c.patient == c.slide or c.patient.lower().endswith(SUFFIXES) for c in cases)
        leakage = (
            f"For {counted(alone, 'slide')}, the patient is known only by the slide's name. "
            "If one patient has several, they leak across splits and the figures look too good."
        )
        swayed = "Not every grade was read blind, so the labels may lean towards a model's."
        return [leakage] * bool(alone) + [swayed] * bool(self.uncertifiable)

    def only(self, kept: Sequence[bool] | np.ndarray) -> Self:
        return replace(self, items=[i for i, keep in zip(self.items, kept, strict=True) if keep])

    def names(self) -> dict:
        """What a Run says about the slides beside their numbers."""
        ratings = [[-1 if r is None else r for r in item.case.ratings] for item in self.items]
        return {
            "slides": [item.case.slide for item in self.items],
            "patients": self.patients,
            "paths": [item.source.path for item in self.items],
            "ratings": np.array(ratings) if ratings[0] else None,
        }


@dataclass(frozen=True)
class Graded:
    """`seen` marks the slides whose patients the model was trained on."""

    run: Run
    seen: np.ndarray
    failed: int


def fingerprint_code(fingerprint: str) -> int:
    """Enough of a fingerprint to know a training slide again, and nothing that names it."""
    return int(fingerprint[:15], 16)


def grade_labelled(model: "Model", labelled: Labelled) -> Job[Graded]:
    """Grade every case. Those that cannot be graded are named and left out."""
    model.check_takes(labelled.items[0].source)
    yield from map(Notice, labelled.notes)
    trained_on = set(model.folder.arrays("training")["slides"].tolist())
    graded, kept, seen = [], [], set()
    for done, item in enumerate(labelled.items):
        job = isolated(model.steps(item.source, item.settings), item.source.name)
        try:
            result = yield from as_part(job, "Grading", done, len(labelled.items), item.source.name)
        except SlideError as error:
            kept.append(False)
            yield Notice(str(error))
            continue
        kept.append(True)
        graded.append((result.outputs, result.observations))
        if fingerprint_code(result.provenance.fingerprint) in trained_on:
            seen.add(item.case.patient)
    if not graded:
        raise ConfgradeError(f"No slide of {labelled.name} could be graded: see the reasons above.")

    labelled, failed, info = labelled.only(kept), kept.count(False), model.info
    overlap = ""
    if seen:
        overlap = (
            f"The model was trained on slides of {counted(len(seen), 'patient')} in this cohort, "
            "so the figures flatter it and certify nothing: leave those patients out."
        )
        yield Notice(overlap)
    notes = [overlap, *labelled.notes, failure_note(failed)]
    about = RunInfo(
        title=f"{info.name} on {labelled.name}",
        scale=info.scale,
        policy=info.policy,
        model_id=info.id,
        uncertifiable=overlap or labelled.uncertifiable,
        notes=tuple(filter(None, notes)),
    )
    cohort = gather_cohort(info.scale, graded, labelled.truth, labelled.patients)
    was_seen = np.array([patient in seen for patient in labelled.patients])
    return Graded(Run(about, cohort, **labelled.names()), was_seen, failed)


def failure_note(failed: int) -> str:
    return f"{counted(failed, 'slide')} could not be graded and took no part." if failed else ""
