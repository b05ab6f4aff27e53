"""From a label table to a model's folder."""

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
from napari_confgrade.cohorts.labelled import CohortFiles, Labelled, LabelledSlide
from napari_confgrade.cohorts.screening import check_distinct
from napari_confgrade.confidence.fitting import fit_policy
from napari_confgrade.encoders.description import FeaturesInfo, NetworkInfo
from napari_confgrade.encoders.devices import minding_memory
from napari_confgrade.encoders.encoder import open_encoder
from napari_confgrade.encoders.hub import encoder_files
from napari_confgrade.encoders.runtime import choose_runtime
from napari_confgrade.encoders.views import VIEWS_VERSION
from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.evaluation.graded import failure_note, grade_labelled
from napari_confgrade.evaluation.job import (
    EVALUATION_FILES,
    Evaluation,
    anonymous,
    evaluate_into,
    evaluate_run,
    write_second_look,
)
from napari_confgrade.evaluation.runs import Run, RunInfo, write_predictions
from napari_confgrade.files import check_output, outputs, write_atomically
from napari_confgrade.grading.batch import isolated
from napari_confgrade.grading.grader import Grader
from napari_confgrade.models.description import ModelInfo
from napari_confgrade.models.examples import ExampleTiles
from napari_confgrade.models.folder import (
    ENCODER,
    HOLDOUT,
    PRIVATE_FILES,
    ModelFolder,
    check_new_model,
    new_model,
    open_model,
    pack_weights,
    private_beside,
)
from napari_confgrade.progress import Job, Notice, Progress, as_part
from napari_confgrade.records import changed, digest
from napari_confgrade.results.outlines import outlines_digest
from napari_confgrade.slides.fingerprint import fingerprint_code
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.slide import choose_pixel_size
from napari_confgrade.slides.tiling import TILES_VERSION, Tiling, check_gradable
from napari_confgrade.standing import entries
from napari_confgrade.training.absent import absence_note, absent_grades
from napari_confgrade.training.bag_store import BagStore
from napari_confgrade.training.gathering import Gatherer
from napari_confgrade.training.image.job import ImageGatherer, fit_images
from napari_confgrade.training.mil.ensemble import Ensemble, Trainer
from napari_confgrade.training.recipes import ImageRecipe, Plan
from napari_confgrade.training.splitting import (
    check_size,
    fit_folds_to_sites,
    set_aside,
    split_groups,
)
from napari_confgrade.training.studies import study
from napari_confgrade.wording import counted


@dataclass(frozen=True)
class Trained:
    model: ModelFolder
    validation: Evaluation
    holdout: Evaluation | None
    failed: int


def train(
    files: CohortFiles, out: Path, plan: Plan, *, scheduler: str | None = None
) -> Job[Trained]:
    """Train a model into the new folder `out`. Raises ConfgradeError, early where it can.

    With the address of a dask `scheduler`, its workers encode the slides.
    """
    check_new_model(out)
    out, recipe = out.resolve(), plan.recipe
    if files.features and isinstance(recipe, ImageRecipe):
        raise ConfgradeError(
            f"The recipe {recipe.name} reads images itself: drop --features.",
            code="recipe_reads_images",
        )
    if recipe.holdout:
        check_output(private_beside(out) / HOLDOUT, EVALUATION_FILES)
    whole = Labelled.read(files, plan.scale)
    plan = replace(plan, scale=whole.scale)
    labelled, held_out = set_aside(whole, plan)
    yield from [*labelled.notes, *check_size(labelled, plan)]
    plan = yield from fit_folds_to_sites(labelled, plan)
    yield from check_distinct(whole)
    sound = labelled if files.features else (yield from _sound_slides(labelled, plan))
    check_size(sound, plan)
    outlines, outlined = yield from _outlines(sound, plan)
    runtime, encoder = choose_runtime(plan.device, exact=plan.exact), None
    with _workspace(out) as (workspace, store):
        if not files.features:
            size = plan.tiling.size_px
            encoder = yield from open_encoder(
                plan.encoder,
                runtime,
                tile_px=size,
                pooling=plan.chosen_pooling,
                int8=recipe.name == "default",
            )
        graded = plan.scale if recipe.head == "lesion" else None
        gatherer = Gatherer(store, encoder, plan.tiling, recipe.views, plan.outlines, graded)
        if isinstance(recipe, ImageRecipe):
            gatherer = ImageGatherer(**vars(gatherer), frozen=recipe.frozen)
        usable = yield from gatherer.gather(sound, scheduler)
        check_size(usable, plan)
        plan = yield from fit_folds_to_sites(usable, plan)
        recipe, groups = plan.recipe, split_groups(usable, plan)
        if absent := absence_note(plan.scale, usable.truth):
            yield absent
        key = digest(
            *(
                __version__,
                TILES_VERSION,
                VIEWS_VERSION,
                plan.scale,
                recipe,
                plan.tiling,
                plan.seed,
            ),
            *(gatherer.info, runtime.precision, gatherer.fingerprints, usable.patients),
            *(groups.tolist(), usable.sites, *outlines),
            [
                (item.case.grade, item.settings.mpp, item.settings.override_mpp)
                for item in usable.items
            ],
        )
        validated = usable
        if encoder and isinstance(recipe, ImageRecipe):
            fitting = fit_images(store, encoder, usable, plan, workspace / key)
            ensemble, encoder, validated = yield from fitting
        else:
            trainer = Trainer(
                *(store, usable.truth, np.array(usable.patients), plan.scale, recipe, plan.seed),
                checkpoints=workspace / key,
                device=str(runtime.device) if runtime.device.type == "cuda" else "cpu",
                tile_mm2=tile_mm2(gatherer.info, plan.tiling),
                groups=groups,
                sites=np.array(usable.sites) if usable.sites else None,
            )
            remedy = "close other programs, or choose another --device"
            with minding_memory(torch.device(trainer.device), "train the head", remedy):
                ensemble = yield from trainer.fit()

        failed = len(labelled.items) - len(usable.items)
        weights = _weights(ensemble, gatherer.fingerprints)
        policy = fit_policy(ensemble.validation, fit_temperature=recipe.fit_temperature)
        policy = changed(policy, detection=ensemble.detection)
        info = ModelInfo(
            name=out.name,
            about=plan.about,
            scale=plan.scale,
            tiling=plan.tiling,
            encoder=encoder.info if encoder else gatherer.info,
            head=ensemble.info,
            weights_sha256=hashlib.sha256(weights).hexdigest(),
            policy=policy,
            training=_training_facts(usable, plan, ensemble),
        )
        notes = tuple(
            filter(
                None,
                [
                    plan.about,
                    str(absent or ""),
                    outlined,
                    *usable.anonymous_notes,
                    failure_note(failed),
                ],
            )
        )
        about = RunInfo(
            title=f"{info.name}, out of fold",
            scale=plan.scale,
            policy=policy,
            model_id=info.id,
            notes=notes,
        )
        run = Run(about, ensemble.validation, **validated.names())
        studies = yield from study(store, run.cohort, validated, plan)
        validation = yield from evaluate_run(run, studies)
        own = encoder.folder if encoder and not encoder.info.repository else None
        copies = {f"{ENCODER}/{path.name}": path for path in encoder_files(own)} if own else {}
        has_tiles = encoder and not info.whole_image
        examples = (yield from _examples(store, usable, ensemble)) if has_tiles else ExampleTiles()
        shared = anonymous(validation, run).files
        with new_model(out, info, weights, run.cohort, {**copies, **shared}) as model:
            model.record.append(entries.Made(model_id=info.id, how="trained"))
            model = model.note_learned([(0, patient) for patient in usable.patients])
            holdout = None
            if held_out.items:
                loaded = Grader(model, device=plan.device, exact=plan.exact)
                tested = yield from grade_labelled(loaded, held_out)
                holdout = yield from evaluate_into(model.private / HOLDOUT, tested.run)
                failed += tested.failed
            with outputs(model.private, PRIVATE_FILES) as draft:
                write_predictions(draft / model.predictions_path.name, run)
                examples.write(draft / model.examples_path.name)
                write_second_look(draft / model.second_look_path.name, run)
                write_atomically(draft / model.report_path.name, validation.report)
    return Trained(open_model(out), validation, holdout, failed)


@contextmanager
def _workspace(out: Path) -> Iterator[tuple[Path, BagStore]]:
    """A private folder, which stays only if it holds work to resume."""
    folder = private_beside(out) / "partial"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as scratch:
            yield folder, BagStore(scratch)
        shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise ConfgradeError(
            f"Cannot work in {folder} ({error.strerror}): "
            "free some space or choose a folder that you may write to."
        ) from error
    finally:
        with suppress(OSError):
            folder.rmdir()
        with suppress(OSError):
            folder.parent.rmdir()


def _sound_slides(labelled: Labelled, plan: Plan) -> Job[Labelled]:
    """Name and leave out the slides that do not open, or have no pixel size that will do."""

    def check(item: LabelledSlide) -> Job[None]:
        yield Progress("Opening")
        with open_slide(item.source.path) as slide:
            if not isinstance(plan.recipe, ImageRecipe):
                given = item.settings
                size = choose_pixel_size(slide, given.mpp, override=given.override_mpp)
                check_gradable(slide, plan.tiling, size.mpp)

    kept = np.ones(len(labelled.items), bool)
    for done, item in enumerate(labelled.items):
        name = item.source.name
        try:
            yield from as_part(isolated(check(item), name), "Checking", done, len(kept), name)
        except SlideError as error:
            kept[done] = False
            yield Notice(error.message, code=error.code)
    return labelled.only(kept)


def _outlines(labelled: Labelled, plan: Plan) -> Job[tuple[list[str], str]]:
    """The fingerprints of the outlines that will be used, and what the report says of them."""
    tiled = [i.source.slide for i in labelled.items if not isinstance(plan.recipe, ImageRecipe)]
    files = list(filter(None, (outlines_digest(slide) for slide in tiled if slide)))
    slides = counted(len(files), "slide")
    if plan.outlines and not files:
        raise ConfgradeError(
            "No tiled slide has a file of outlines of the same name beside it: put its "
            "outlines there, or drop --outlines.",
            code="no_outlines",
        )
    if not plan.outlines:
        if files:
            yield Notice(
                f"Outlines lie beside {slides}. The lesion head learns from those that are "
                "classed as a grade: to learn only from inside them all, add --outlines.",
                code="outlines_unused",
            )
        return files, ""
    said = (
        f"In {slides}, only the tiles inside the outlines were learned from and validated on. "
        "The model may do worse on whole slides: calibrate it on some before you trust its flags."
    )
    yield Notice(said, code="outlined")
    return files, said


def _examples(store: BagStore, labelled: Labelled, ensemble: Ensemble) -> Job[ExampleTiles]:
    parts = []
    for slide, item in enumerate(labelled.items):
        yield Progress("Choosing example tiles", slide, len(store))
        bag, named = store.bag(slide), item.as_example(labelled.scale)
        risks = ensemble.head.read(bag.vectors).tile_risks
        parts.append(ExampleTiles.of_slide(bag, risks, item.case.grade, len(store), named))
    return ExampleTiles.joined(parts)


def _training_facts(
    labelled: Labelled, plan: Plan, ensemble: Ensemble
) -> dict[str, str | int | float | bool]:
    facts = {
        "slides": len(labelled.items),
        "patients": len(set(labelled.patients)),
        "recipe": plan.recipe.name,
        "seed": plan.seed,
        **plan.recipe.model_dump(exclude={"name"}),
        "head": ensemble.info.kind,
    }
    if ensemble.choices:
        facts["bulk_shares"] = ", ".join(f"{choice.share:g}" for choice in ensemble.choices)
        facts["bulk_penalties"] = ", ".join(f"{choice.penalty:g}" for choice in ensemble.choices)
    if labelled.sites:
        facts |= {"sites": len(set(labelled.sites) - {""}), "split_by": plan.split_by}
    if absent := absent_grades(plan.scale, labelled.truth):
        facts["cannot_give"] = ", ".join(absent)
    return facts


def _weights(ensemble: Ensemble, fingerprints: list[str]) -> bytes:
    groups = {
        "head": ensemble.head.to_arrays(),
        "familiarity": ensemble.familiarity.to_arrays(),
        "training": {"slides": np.sort([fingerprint_code(each) for each in fingerprints])},
    }
    return pack_weights(groups)


def tile_mm2(encoder: NetworkInfo | FeaturesInfo, tiling: Tiling) -> float | None:
    side = encoder.tile_um if isinstance(encoder, FeaturesInfo) else tiling.size_um
    return (side / 1000) ** 2 if side else None
