"""The training job: from a label table to a model's folder."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from napari_confgrade import __version__
from napari_confgrade.cohorts.duplicates import check_distinct
from napari_confgrade.cohorts.given_splits import TEST
from napari_confgrade.cohorts.labelled import CohortFiles, Labelled, LabelledSlide
from napari_confgrade.confidence.familiarity import Familiarity
from napari_confgrade.confidence.fitting import fit_policy
from napari_confgrade.encoders.description import FeaturesInfo, NetworkInfo
from napari_confgrade.encoders.devices import minding_memory
from napari_confgrade.encoders.encoder import Encoder, open_encoder
from napari_confgrade.encoders.hub import encoder_files
from napari_confgrade.encoders.runtime import Runtime, choose_runtime
from napari_confgrade.encoders.views import VIEWS_VERSION
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.evaluation import job as evaluating
from napari_confgrade.evaluation.graded import failure_note, for_each_slide, grade_labelled
from napari_confgrade.evaluation.runs import Run, RunInfo, write_predictions
from napari_confgrade.evaluation.study import Study
from napari_confgrade.files import check_output, outputs, write_atomically
from napari_confgrade.grading.grader import Grader
from napari_confgrade.models import folder
from napari_confgrade.models.description import ModelInfo
from napari_confgrade.models.examples import ExampleTiles
from napari_confgrade.models.heads.protocol import Head
from napari_confgrade.models.writing import PRIVATE_FILES, check_new_model, new_model
from napari_confgrade.progress import Job, Notice, Progress
from napari_confgrade.records import changed, digest
from napari_confgrade.results.outlines import outlines_digest
from napari_confgrade.slides.fingerprint import fingerprint_code
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.slide import choose_pixel_size
from napari_confgrade.slides.tiling import TILES_VERSION, Tiling, check_gradable
from napari_confgrade.standing import entries
from napari_confgrade.training import splitting
from napari_confgrade.training.absent import absence_note, absent_grades
from napari_confgrade.training.bag_store import BagStore
from napari_confgrade.training.gathering import Gatherer
from napari_confgrade.training.image.job import ImageGatherer, fit_images
from napari_confgrade.training.mil.ensemble import Ensemble, Trainer
from napari_confgrade.training.recipes import ImageRecipe, Plan
from napari_confgrade.training.studies import study
from napari_confgrade.wording import counted


@dataclass(frozen=True)
class Trained:
    """A new model, its out-of-fold and hold-out evaluations, and how many slides failed."""

    model: folder.ModelFolder
    validation: evaluating.Evaluation
    holdout: evaluating.Evaluation | None
    failed: int


def train(
    files: CohortFiles, out: Path, plan: Plan, *, scheduler: str | None = None
) -> Job[Trained]:
    """Train a model into the new folder `out`. Raises ConfgradeError, early where it can.

    With the address of a dask `scheduler`, its workers encode the slides.
    """
    check_new_model(out)
    out, recipe = out.resolve(), plan.recipe.for_scale(plan.scale)
    if files.features and isinstance(recipe, ImageRecipe):
        raise ConfgradeError(
            f"The recipe {recipe.name} reads images itself: drop --features.",
            code="recipe_reads_images",
        )
    whole = Labelled.read(files, plan.scale)
    plan = replace(plan, scale=whole.scale, recipe=recipe)
    labelled, held_out = splitting.set_aside(whole, plan)
    if held_out.items:
        check_output(folder.private_beside(out) / folder.HOLDOUT, evaluating.EVALUATION_FILES)
    yield from labelled.notes
    if whole.unused_splits:
        yield Notice(
            f"The split in {whole.unused_splits} of {whole.name} is not used: to keep to it, name "
            "it with --fold-column or --split-column.",
            code="splits_unused",
        )
    yield from splitting.check_size(labelled, plan)
    plan = yield from splitting.adjust_folds(labelled, plan)
    yield from check_distinct(whole)
    usable = labelled
    if not files.features:
        usable, _ = yield from for_each_slide(labelled, "Checking", lambda i: _check_slide(i, plan))
    splitting.check_size(usable, plan)
    outlines, outlines_note = yield from _outlines(usable, plan)
    runtime = choose_runtime(plan.device, exact=plan.exact)

    with _workspace(out) as (workspace, store):
        encoder = None if files.features else (yield from open_planned_encoder(plan, runtime))
        if isinstance(recipe, ImageRecipe):
            gatherer: Gatherer = ImageGatherer(
                store, encoder, plan.tiling, recipe.views, frozen=recipe.frozen
            )
        else:
            scale = plan.scale if recipe.head == "lesion" else None
            gatherer = Gatherer(store, encoder, plan.tiling, recipe.views, plan.outlines, scale)
        usable = validated = yield from gatherer.gather(usable, scheduler)
        splitting.check_size(usable, plan)
        plan = yield from splitting.adjust_folds(usable, plan)
        if absent := absence_note(plan.scale, usable.truth):
            yield absent
        checkpoints = workspace / _checkpoint_key(usable, plan, gatherer, runtime, outlines)
        if encoder and isinstance(recipe, ImageRecipe):
            fitting = fit_images(store, encoder, usable, plan, checkpoints)
            ensemble, encoder, validated = yield from fitting
        else:
            ensemble = yield from _fit_bags(gatherer, usable, plan, runtime, checkpoints)

        failed = len(labelled.items) - len(usable.items)
        weights = model_weights(ensemble.head, ensemble.familiarity, gatherer.fingerprints)
        policy = fit_policy(ensemble.validation, fit_temperature=recipe.fit_temperature)
        info = ModelInfo(
            name=out.name,
            about=plan.about,
            scale=plan.scale,
            tiling=plan.tiling,
            encoder=encoder.info if encoder else gatherer.info,
            head=ensemble.info,
            weights_sha256=hashlib.sha256(weights).hexdigest(),
            policy=changed(policy, detection=ensemble.detection),
            training=_training_facts(usable, plan, ensemble, TEST in whole.folds),
        )
        notes = plan.about, absent, outlines_note, *usable.anonymous_notes, failure_note(failed)
        about = RunInfo.of(
            info,
            f"{info.name}, out of fold",
            notes=[str(n) for n in notes if n],
            study=Study.of(info, validated.flow),
        )
        folds = splitting.fold_names(validated, ensemble.validation.folds, plan)
        run = Run(about, ensemble.validation, folds=folds, **validated.names())
        studies = yield from study(store, run.cohort, validated, plan)
        validation, shared = yield from evaluating.evaluate_training(run, studies)
        has_tiles = encoder and not info.whole_image
        examples = (yield from _examples(store, usable, ensemble)) if has_tiles else ExampleTiles()

        extras: dict[str, Path | str | bytes] = {**encoder_copies(encoder), **shared.files}
        extras |= ensemble.kept.to_files() if ensemble.kept else {}
        with new_model(out, info, weights, run.cohort, extras) as model:
            model.record.append(entries.Made(model_id=info.id, how="trained"))
            model = model.note_learned([(0, patient) for patient in usable.patients])
            holdout = None
            if held_out.items:
                grader = Grader(model, device=plan.device, exact=plan.exact)
                tested = yield from grade_labelled(grader, held_out)
                test = replace(tested.run, folds=[TEST] * len(tested.run.cohort))
                holdout = yield from evaluating.evaluate_into(model.private / folder.HOLDOUT, test)
                failed += tested.failed
            with outputs(model.private, PRIVATE_FILES) as draft:
                write_predictions(draft / model.predictions_path.name, run)
                examples.write(draft / model.examples_path.name)
                evaluating.write_second_look(draft / model.second_look_path.name, run)
                write_atomically(draft / model.report_path.name, validation.report)
    return Trained(folder.open_model(out), validation, holdout, failed)


def open_planned_encoder(plan: Plan, runtime: Runtime) -> Job[Encoder]:
    """Open the plan's encoder, with the pooling and precision that its recipe prefers."""
    size, pooling, int8 = plan.tiling.size_px, plan.chosen_pooling, plan.recipe.name == "default"
    return open_encoder(plan.encoder, runtime, tile_px=size, pooling=pooling, int8=int8)


def encoder_copies(encoder: Encoder | None) -> dict[str, Path]:
    """The encoder's files to copy into a model, by their path there. Empty for one on the hub."""
    if not (encoder and encoder.folder) or encoder.info.repository:
        return {}
    return {f"{folder.ENCODER}/{path.name}": path for path in encoder_files(encoder.folder)}


def model_weights(head: Head, familiarity: Familiarity, fingerprints: list[str]) -> bytes:
    """The contents of a model's weights file. `fingerprints` are its training slides'."""
    slides = np.array(sorted(map(fingerprint_code, fingerprints)), np.int64)
    arrays = {"head": head.to_arrays(), "familiarity": familiarity.to_arrays()}
    return folder.pack_weights(arrays | {"training": {"slides": slides}})


def tile_mm2(encoder: NetworkInfo | FeaturesInfo, tiling: Tiling) -> float | None:
    """A tile's area in mm², or None for features that do not state their tiles' size."""
    side = encoder.tile_um if isinstance(encoder, FeaturesInfo) else tiling.size_um
    return (side / 1000) ** 2 if side else None


@contextmanager
def _workspace(out: Path) -> Iterator[tuple[Path, BagStore]]:
    """A checkpoint folder and a scratch BagStore. Checkpoints stay if the run fails or stops."""
    workspace = folder.private_beside(out) / "partial"
    try:
        workspace.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=workspace) as scratch:
            yield workspace, BagStore(scratch)
        shutil.rmtree(workspace, ignore_errors=True)
    except OSError as error:
        raise ConfgradeError(
            f"Cannot work in {workspace} ({error.strerror}): "
            "free some space or choose a folder that you may write to."
        ) from error
    finally:
        for empty in workspace, workspace.parent:
            with suppress(OSError):
                empty.rmdir()


def _check_slide(item: LabelledSlide, plan: Plan) -> Job[None]:
    """Raises SlideError if the slide does not open, or has no pixel size that will do."""
    yield Progress("Opening")
    with open_slide(item.source.path) as slide:
        if not isinstance(plan.recipe, ImageRecipe):
            size = choose_pixel_size(slide, item.settings.mpp, override=item.settings.override_mpp)
            check_gradable(slide, plan.tiling, size.mpp)


def _checkpoint_key(
    labelled: Labelled, plan: Plan, gatherer: Gatherer, runtime: Runtime, outlines: list[str]
) -> str:
    """A digest of all that training depends on, so that only the same run resumes."""
    versions = __version__, TILES_VERSION, VIEWS_VERSION, runtime.precision
    settings = plan.scale, plan.recipe, plan.tiling, plan.seed, plan.outlines, gatherer.info
    groups = splitting.split_groups(labelled, plan).tolist(), labelled.patients, labelled.sites
    rows = [(i.case.grade, i.settings.mpp, i.settings.override_mpp) for i in labelled.items]
    return digest(*versions, *settings, *groups, rows, gatherer.fingerprints, outlines)


def _fit_bags(
    gatherer: Gatherer, labelled: Labelled, plan: Plan, runtime: Runtime, checkpoints: Path
) -> Job[Ensemble]:
    device = runtime.device if runtime.device.type == "cuda" else torch.device("cpu")
    trainer = Trainer(
        gatherer.store,
        labelled.truth,
        np.array(labelled.patients),
        splitting.split_groups(labelled, plan),
        plan.scale,
        plan.recipe,
        plan.seed,
        checkpoints,
        str(device),
        tile_mm2(gatherer.info, plan.tiling),
        np.array(labelled.sites) if labelled.sites else None,
    )
    remedy = "close other programs, or choose another --device"
    with minding_memory(device, "train the head", remedy):
        return (yield from trainer.fit())


def _outlines(labelled: Labelled, plan: Plan) -> Job[tuple[list[str], str]]:
    """Digests of the outline files beside the slides, and the report's warning for --outlines."""
    tiled = [] if isinstance(plan.recipe, ImageRecipe) else [i.source.slide for i in labelled.items]
    files = [found for slide in tiled if slide and (found := outlines_digest(slide))]
    slides, note = counted(len(files), "slide"), ""
    if plan.outlines and not files:
        raise ConfgradeError(
            "No tiled slide has a file of outlines of the same name beside it: put its "
            "outlines there, or drop --outlines.",
            code="no_outlines",
        )
    if plan.outlines:
        note = (
            f"In {slides}, only the tiles inside the outlines were learned from and validated on. "
            "The model may do worse on whole slides: calibrate it before you trust its flags."
        )
        yield Notice(note, code="outlined")
    elif files:
        yield Notice(
            f"Outlines lie beside {slides}. The lesion head learns from those that are "
            "classed as a grade: to learn only from inside them all, add --outlines.",
            code="outlines_unused",
        )
    return files, note


def _examples(store: BagStore, labelled: Labelled, ensemble: Ensemble) -> Job[ExampleTiles]:
    parts = []
    for slide, item in enumerate(labelled.items):
        yield Progress("Choosing example tiles", slide, len(store))
        bag, named = store.bag(slide), item.as_example(labelled.scale)
        risks = ensemble.head.run(bag.vectors).tile_risks
        parts.append(ExampleTiles.of_slide(bag, risks, item.case.grade, len(store), named))
    return ExampleTiles.joined(parts)


def _training_facts(labelled: Labelled, plan: Plan, ensemble: Ensemble, given_test: bool) -> dict:
    """How the model was trained, for its card."""
    facts = {
        "slides": len(labelled.items),
        "patients": len(set(labelled.patients)),
        "recipe": plan.recipe.name,
        "seed": plan.seed,
        **plan.recipe.model_dump(exclude={"name"}),
        "head": ensemble.info.kind,
    }
    if ensemble.blends:
        facts["bulk_shares"] = ", ".join(f"{blend.share:g}" for blend in ensemble.blends)
        facts["bulk_penalties"] = ", ".join(f"{blend.penalty:g}" for blend in ensemble.blends)
    if labelled.sites:
        facts["sites"] = len(set(labelled.sites) - {""})
    if labelled.sites or plan.split_by != "patient":
        facts["split_by"] = plan.split_by
    if given_test:
        facts["holdout"] = "given"
    if absent := absent_grades(plan.scale, labelled.truth):
        facts["cannot_give"] = ", ".join(absent)
    return facts
