"""A labelled cohort: a label table's rows, each matched to its file."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from napari_confgrade.cohorts.columns import Columns, merged_note
from napari_confgrade.cohorts.flow import Flow, FlowStep
from napari_confgrade.cohorts.labels import (
    LabelRow,
    Labels,
    match_cases,
    read_grade_folders,
    read_labels,
)
from napari_confgrade.cohorts.sources import Source, cohort_files
from napari_confgrade.confidence.scale import DEFAULT_SCALE, Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.progress import Notice
from napari_confgrade.records import changed
from napari_confgrade.results.result import Settings
from napari_confgrade.slides.fingerprint import fingerprint_if_there, is_other_file
from napari_confgrade.slides.names import SUFFIXES
from napari_confgrade.tables.sheets import Frame
from napari_confgrade.tables.table import patient_key
from napari_confgrade.wording import counted, listed


@dataclass(frozen=True)
class CohortFiles:
    """Where a labelled cohort's files are. By default, the slides lie beside the label table.

    `corrections` is a second label table for slides in the same place, whose grades take priority.
    """

    labels: Path | Frame
    slides: Path | None = None
    features: Path | None = None
    columns: Columns = field(default_factory=Columns)
    settings: Settings = field(default_factory=Settings)
    corrections: Path | Frame | None = None

    @property
    def slide_folder(self) -> Path | None:
        if self.slides or isinstance(self.labels, Frame):
            return self.slides
        return self.labels if self.labels.is_dir() else self.labels.parent


@dataclass(frozen=True)
class LabelledSlide:
    """One slide's label, its file, and the settings to grade it with."""

    case: LabelRow
    source: Source
    settings: Settings

    def as_example(self, scale: Scale) -> tuple[str, str, str, str]:
        """The slide's name, path, fingerprint and grade name, which identify a training example."""
        path = self.source.path
        return self.case.slide, path, fingerprint_if_there(path), scale.grades[self.case.grade]


@dataclass(frozen=True)
class Labelled:
    """A cohort of labelled slides, each matched to its file.

    `uncertifiable` is empty, or why it cannot certify a model. `flow` counts what was left out.
    """

    name: str
    items: Sequence[LabelledSlide]
    notes: tuple[Notice, ...] = ()
    uncertifiable: str = ""
    scale: Scale = DEFAULT_SCALE
    flow: Flow = ()
    unused_splits: str = ""  # headings that look like a split

    @classmethod
    def read(cls, files: CohortFiles, scale: Scale) -> Self:
        """Read the labels and match them to their files. Rows with no file get a note.

        Raises ConfgradeError, listing every row that is ambiguous.
        """
        slides, is_placed = files.slide_folder, bool(files.slides or files.features)
        if isinstance(files.labels, Frame) and not is_placed:
            raise ConfgradeError(
                "A DataFrame lies in no folder: add --slides or --features.", code="missing_setting"
            )
        if isinstance(files.labels, Path) and files.labels.is_dir() and not is_placed:
            labels, paths = read_grade_folders(files.labels, scale, files.columns)
        else:
            labels, paths = _read_table(files, scale)
        items = []
        for case, path in zip(labels.cases, paths, strict=True):
            source = Source(case.slide, None, path) if files.features else Source(case.slide, path)
            settings = changed(files.settings, mpp=case.mpp, override_mpp=case.overrides or None)
            items.append(LabelledSlide(case, source, settings))
        _check_same_files(files.labels.name, items)
        notes, uncertifiable = labels.notes, ""
        if not labels.blind:
            uncertifiable = (
                f"Not all of {files.labels.name} was read blind, so its grades may lean towards "
                "the model's and can certify nothing: review in blind mode and use the exported "
                "labels-blind.csv, or settle for an estimate."
            )
            notes += (Notice(uncertifiable, code="not_blind"),)
        name, flow = files.labels.name, (*labels.flow, FlowStep("labelled slides", len(items)))
        labelled = cls(name, items, notes, uncertifiable, labels.scale, flow, labels.unused_splits)
        if not files.corrections:
            return labelled
        chosen = labels.scale.model_copy()  # so that the corrections bring no scale of their own
        later = CohortFiles(files.corrections, slides, files.features, settings=files.settings)
        return labelled._corrected(cls.read(later, chosen))

    def _corrected(self, by: "Labelled") -> Self:
        """This cohort with the grades of a second one, and with any slides that it adds."""
        items = {item.source.path: item for item in self.items}
        unrated, regraded = (None,) * len(self.items[0].case.ratings), 0
        # Patients known only by their slide's name are never merged: 7 and 007 are two slides.
        known = [item.case.patient for item in self.items if item.case.patient != item.case.slide]
        spellings, merged = {patient_key(patient): patient for patient in known}, {}
        folds = {item.case.patient: item.case.fold for item in self.items}
        for new in by.items:
            patient = new.case.patient
            if patient != new.case.slide:
                patient = spellings.get(patient_key(patient), patient)
            if patient != new.case.patient:
                merged[new.case.patient] = patient
            case = replace(new.case, patient=patient, ratings=unrated, fold=folds.get(patient, ""))
            joining = replace(new, case=case)
            old = items.get(new.source.path, joining)
            regraded += old.case.grade != new.case.grade
            settings = new.settings if new.case.mpp else old.settings
            corrected = replace(old.case, grade=new.case.grade)
            items[new.source.path] = LabelledSlide(corrected, old.source, settings)
        added = len(items) - len(self.items)
        done = Notice(
            f"{by.name} changed {counted(regraded, 'grade')} and added {counted(added, 'slide')}.",
            code="corrected",
        )
        # Slides that were there already keep their patients, so only new ones can lack them.
        theirs = [note for note in by.notes if added or note.code != "no_patients"]
        if merged:
            theirs.append(merged_note(merged, f"{by.name} and {self.name}"))
        # The exported table is called labels.csv, as the cohort's often is.
        marked = (Notice(f"Corrections: {note}", code=note.code) for note in (done, *theirs))
        step = FlowStep(f"slides after readers' corrections, {regraded:,} regraded", len(items))
        return replace(
            self,
            items=[*items.values()],
            notes=(*self.notes, *marked),
            uncertifiable=self.uncertifiable or by.uncertifiable,
            flow=(*self.flow, step),
        )

    @property
    def truth(self) -> np.ndarray:
        return np.array([item.case.grade for item in self.items], dtype=int)

    @property
    def patients(self) -> list[str]:
        return [item.case.patient for item in self.items]

    @property
    def sites(self) -> list[str]:
        """Each slide's site, with "" for an unknown one. An empty list if none is known."""
        sites = [item.case.site for item in self.items]
        return sites if any(sites) else []

    @property
    def anonymous_notes(self) -> list[str]:
        """Warnings about the figures that are safe to share: they quote no id or path."""
        cases = [item.case for item in self.items]
        alone = sum(c.patient == c.slide or c.patient.lower().endswith(SUFFIXES) for c in cases)
        leakage = (
            f"For {counted(alone, 'slide')}, the patient is known only by the slide's name. "
            "If one patient has several, they leak across splits and the figures look too good."
        )
        not_blind = "Not every grade was read blind, so the labels may lean towards a model's."
        circular = "The labels may be a model's own grades, so the figures may mean nothing."
        codes = {note.code for note in self.notes}
        warnings = {
            leakage: alone,
            not_blind: self.uncertifiable,
            circular: "truth_is_prediction" in codes,
            "Rows of the labels that matched no slide were left out.": "rows_unmatched" in codes,
        }
        return [warning for warning, applies in warnings.items() if applies]

    @property
    def folds(self) -> list[str]:
        """Each slide's given fold: its name, "test", or "" if training may choose."""
        return [item.case.fold for item in self.items]

    def only(self, kept: Sequence[bool] | np.ndarray, others: str = "") -> Self:
        """The cohort with only the slides for which `kept` is true.

        `others` describes the rest in the flow, as in "slides that are unreadable".
        """
        items = [item for item, keep in zip(self.items, kept, strict=True) if keep]
        flow = self.flow
        if others and len(items) < len(self.items):
            flow = flow or (FlowStep("labelled slides", len(self.items)),)
            flow += (FlowStep(others, len(self.items) - len(items), left_out=True),)
        return replace(self, items=items, flow=flow)

    def names(self) -> dict:
        """The slides' names, patients, sites, paths and ratings, as keyword arguments of a Run."""
        ratings = [[-1 if r is None else r for r in item.case.ratings] for item in self.items]
        return {
            "slides": [item.case.slide for item in self.items],
            "patients": self.patients,
            "sites": self.sites,
            "paths": [item.source.path for item in self.items],
            "ratings": np.array(ratings) if ratings[0] else None,
        }


def _read_table(files: CohortFiles, scale: Scale) -> tuple[Labels, list[str]]:
    """The label table's rows, and for each the path of its slide or feature file."""
    try:
        found = cohort_files(slides=files.slide_folder, features=files.features)
    except ConfgradeError:
        read_labels(files.labels, scale, files.columns)  # a table's own faults are told first
        raise
    labels = read_labels(files.labels, scale, files.columns, found)
    return labels, match_cases(labels.cases, found)


def _check_same_files(table: str, items: Sequence[LabelledSlide]) -> None:
    """Raise ConfgradeError if a file's fingerprint is not the one that the table recorded."""
    stated = [item for item in items if item.case.fingerprint and item.source.slide]
    others = [
        item.case.slide
        for item in stated
        if is_other_file(fingerprint_if_there(item.source.path), item.case.fingerprint)
    ]
    if others:
        raise ConfgradeError(
            f"{table} graded other files than those found for {listed(others)}: add the right "
            "folder to each name, or empty its fingerprint cell if the file was only converted."
        )
