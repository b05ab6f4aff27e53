"""Runs: a model's outputs on a labelled cohort, and the files that store them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from napari_confgrade.cohorts.labelled import Labelled
from napari_confgrade.cohorts.predictions import PredictionTable, read_predictions
from napari_confgrade.cohorts.splits import patient_folds
from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.fitting import cross_fit, fit_policy
from napari_confgrade.confidence.flags import FLAGS, CohortObservations
from napari_confgrade.confidence.outputs import Outputs
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.confidence.ranges import ends
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.confidence.scoring import Scored
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation.study import Study, read_training
from napari_confgrade.files import outputs, write_atomically
from napari_confgrade.models.cohort_file import load_cohort, save_cohort
from napari_confgrade.models.description import ModelInfo
from napari_confgrade.models.examples import ExampleTiles
from napari_confgrade.models.folder import HOLDOUT, ModelFolder, is_model, open_model
from napari_confgrade.progress import Notice
from napari_confgrade.records import Record
from napari_confgrade.results.result import Observations
from napari_confgrade.tables.writing import read_rows, write_table
from napari_confgrade.wording import rename_options

RUN_FORMAT = 3
DESCRIPTION, COHORT, PREDICTIONS = "run.json", "cohort.safetensors", "predictions.csv"
_TABLE_FOLDS = 5
_RATER = "rater_"


class RunInfo(Record):
    """A run's description, stored as run.json.

    `model_id` is None for a table of predictions. `uncertifiable` is empty, or the reason why
    this cohort cannot give a certificate.
    """

    format: int = RUN_FORMAT
    title: str
    scale: Scale
    policy: Policy
    model_id: str | None = None
    uncertifiable: str = ""
    notes: tuple[str, ...] = ()
    study: Study | None = None

    @classmethod
    def of(cls, model: ModelInfo, title: str, **others: Any) -> Self:
        """The description of a run of this model, under its own scale and policy."""
        return cls(title=title, scale=model.scale, policy=model.policy, model_id=model.id, **others)


@dataclass(frozen=True)
class Run:
    """A model's outputs on a labelled cohort, with per-slide metadata.

    Each list has one entry per slide, or is empty if unknown. `ratings` is (slides, raters).
    """

    info: RunInfo
    cohort: Cohort
    slides: Sequence[str] = ()
    patients: Sequence[str] = ()
    paths: Sequence[str] = ()
    ratings: np.ndarray | None = None
    sites: Sequence[str] = ()
    folds: Sequence[str] = ()  # the name of the fold or test set that each slide was held out in

    @property
    def owners(self) -> list[tuple[int, str]]:
        """Each slide's fingerprint code and patient id, with 0 and "" for unknown ones."""
        codes = [0] * len(self.cohort) if self.cohort.codes is None else self.cohort.codes.tolist()
        return list(zip(codes, self.patients or [""] * len(codes), strict=True))

    @cached_property
    def scored(self) -> Scored:
        """Each slide's grade, measures and flag, cross-fitted as in the report."""
        return cross_fit(self.reported, self.info.policy)

    @cached_property
    def reported(self) -> Cohort:
        """The cohort, with folds added for a table, so that its thresholds can be cross-fitted."""
        cohort = self.cohort
        if self.info.model_id is not None or cohort.patient_count < _TABLE_FOLDS:
            return cohort
        folds = patient_folds(cohort.patients, cohort.truth, folds=_TABLE_FOLDS, seed=0)
        return replace(cohort, folds=folds)


def in_words(note: Notice | str) -> str:
    """A note's text for reports and docks, with command-line options named as settings."""
    return rename_options(str(note), lambda name: f"the {name.replace('_', ' ')} setting")


def gather_cohort(
    scale: Scale,
    graded: Sequence[tuple[Outputs, Observations]],
    truth: Sequence[int] | np.ndarray,
    patients: Sequence[str] | np.ndarray,
    folds: np.ndarray | None = None,
) -> Cohort:
    """Join each slide's model outputs into one Cohort, with numbers in place of patient ids."""
    outputs = [one for one, _ in graded]
    passes = [one.passes for one in outputs if one.passes is not None]
    aleatoric = [one.aleatoric for one in outputs if one.aleatoric is not None]
    joined = Outputs(
        np.concatenate([one.members for one in outputs]),
        np.concatenate(passes) if passes else None,
        np.concatenate(aleatoric) if aleatoric else None,
    )
    rows = [vars(observations.as_cohort) for _, observations in graded]
    observed = CohortObservations(**{k: np.concatenate([row[k] for row in rows]) for k in rows[0]})
    if not scale.ordered:  # no lesion is worse than its slide
        observed = replace(observed, focus_grade=np.full(len(joined), -1))
    return Cohort(scale, joined, np.asarray(truth), _codes(patients), folds, observed)


def run_of_table(title: str, table: PredictionTable) -> Run:
    """A run from a table of predictions, with thresholds estimated from the table itself."""
    outputs = Outputs(table.risks[:, None, None], None)
    observations = CohortObservations.none(len(outputs))
    cohort = Cohort(table.scale, outputs, table.truth, _codes(table.patients), None, observations)
    policy = fit_policy(cohort, fit_temperature=False)
    notes, study = tuple(map(in_words, table.notes)), Study(flow=table.flow)
    info = RunInfo(title=title, scale=table.scale, policy=policy, notes=notes, study=study)
    return Run(info, cohort, table.slides, table.patients, ratings=table.ratings, sites=table.sites)


def run_of_model(model: ModelFolder) -> Run:
    """A model's validation cohort as a run, with slide names if its private folder has them."""
    why = (
        "These slides gave the model its temperature, so they cannot certify it: "
        "calibrate it to a certificate on other patients."
    )
    study, notes = read_training(model)
    title = f"{model.info.name}, validation"
    about = RunInfo.of(model.info, title, uncertifiable=why, study=study, notes=notes)
    cohort = model.validation()
    return Run(about, cohort, **_read_names(model.predictions_path, cohort))


def run_tested(model: ModelFolder) -> Run:
    """The run on a model's test set if it has one, and else the run on its validation cohort."""
    if (model.private / HOLDOUT / DESCRIPTION).is_file():
        tested = open_run(model.private / HOLDOUT)
        if tested.info.model_id == model.info.id:
            return tested
    return run_of_model(model)


def write_names(
    model: ModelFolder, cohort: Cohort, labelled: Labelled, *examples: ExampleTiles
) -> None:
    """Save a cohort's predictions and example tiles in a model's private folder; mark it seen."""
    run = Run(RunInfo.of(model.info, model.info.name), cohort, **labelled.names())
    known = ExampleTiles.read(model.examples_path)
    with outputs(model.private) as draft:
        write_predictions(draft / model.predictions_path.name, run)
        ExampleTiles.joined([known, *examples]).write(draft / model.examples_path.name)
    model.note_learned(run.owners)


def open_run(path: str | Path, **table_options: Any) -> Run:
    """Load a run from a model, an evaluation's folder or a table. Raises ConfgradeError."""
    if is_model(path):
        return run_of_model(open_model(path))
    path = Path(path)
    folder = path.parent if path.name in (DESCRIPTION, PREDICTIONS, "metrics.json") else path
    if not (folder / DESCRIPTION).is_file():
        if path.is_dir():
            raise ConfgradeError(
                f"{path} holds no cohort: choose a model, an evaluation's folder, "
                "or a table of predictions."
            )
        return run_of_table(path.name, read_predictions(path, **table_options))
    try:
        content = json.loads((folder / DESCRIPTION).read_bytes())
        if content["format"] > RUN_FORMAT:
            raise ConfgradeError(f"{folder} is from a newer release: upgrade napari-confgrade.")
        info = RunInfo.model_validate(content)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ConfgradeError(f"{folder / DESCRIPTION} is damaged: evaluate again.") from error
    cohort = load_cohort(folder / COHORT, info.scale)
    return Run(info, cohort, **_read_names(folder / PREDICTIONS, cohort))


def save_run(folder: Path, run: Run) -> None:
    save_cohort(folder / COHORT, run.cohort)
    write_predictions(folder / PREDICTIONS, run)
    write_atomically(folder / DESCRIPTION, run.info.model_dump_json(indent=2) + "\n")


def write_predictions(path: Path, run: Run) -> None:
    rows = prediction_rows(run)
    write_table(path, rows, list(rows[0]))


def prediction_rows(run: Run) -> list[dict[str, Any]]:
    """The rows of predictions.csv: one per slide, in the cohort's order."""
    cohort, scored = run.cohort, run.scored
    names, risks = np.array(cohort.scale.grades), cohort.outputs.risks
    unknown = [""] * len(cohort)
    low, high = names[ends(scored.plausible).T]
    ranges = {"range_low": low, "range_high": high}
    if not cohort.scale.ordered:
        ranges = {"range_set": [" | ".join(names[row]) for row in scored.plausible]}
    columns: dict[str, Any] = {
        "slide": run.slides or unknown,
        "patient": run.patients or unknown,
        "path": run.paths or unknown,
        "truth": names[cohort.truth],
        "grade": names[scored.grades],
        "runner_up": names[risks.argsort(axis=1, kind="stable")[:, 1]],
        "confidence": scored.measures["confidence"],
        "flag": np.array(FLAGS)[scored.levels],
        **ranges,
        **{f"p_{name}": p for name, p in zip(names, scored.probabilities.T, strict=True)},
        **{f"risk_{name}": risk for name, risk in zip(names, risks.T, strict=True)},
        **scored.measures,
    }
    if cohort.observations.has_novelty:
        columns |= {"novelty": cohort.observations.novelty, "unfamiliar": scored.unfamiliar}
    for number, given in enumerate(() if run.ratings is None else run.ratings.T, start=1):
        columns[f"{_RATER}{number}"] = np.where(given < 0, "", names[given])
    if run.sites:
        columns["site"] = run.sites
    if run.folds:
        columns["fold"] = run.folds
    values = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in values]


def _codes(patients: Sequence[str] | np.ndarray) -> np.ndarray:
    return np.unique(np.asarray(patients), return_inverse=True)[1]


def _read_names(path: Path, cohort: Cohort) -> dict[str, Any]:
    """A Run's per-slide metadata from predictions.csv; empty if that is gone or was reordered."""
    index = {grade: k for k, grade in enumerate(cohort.scale.grades)}
    try:
        rows = read_rows(path)
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        risks = np.array([columns[f"risk_{grade}"] for grade in index], dtype=float).T
        names: dict[str, Any] = {f"{name}s": columns[name] for name in ("slide", "patient", "path")}
    except (OSError, LookupError, ValueError):
        return {}
    if len(risks) != len(cohort) or not np.allclose(risks, cohort.outputs.risks):
        return {}
    names["sites"], names["folds"] = columns.get("site", ()), columns.get("fold", ())
    if raters := [cells for name, cells in columns.items() if name.startswith(_RATER)]:
        names["ratings"] = np.array([[index.get(cell, -1) for cell in cells] for cells in raters]).T
    return names if any(names["slides"]) else {}
