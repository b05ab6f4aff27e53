"""Training a model, and adapting an encoder to unlabelled slides."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from napari_confgrade.api.arguments import (
    Address,
    Device,
    Folder,
    Mpp,
    Names,
    NewPath,
    Paths,
    ScaleLike,
    Seed,
    Share,
    Table,
    checked,
    conflict,
    temporary,
)
from napari_confgrade.api.reporting import as_text
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.progress import Notice, OnProgress, Summary, finish, ignore
from napari_confgrade.records import changed
from napari_confgrade.wording import listed

if TYPE_CHECKING:
    from napari_confgrade.api.model import Model
    from napari_confgrade.slides.tiling import Tiling


@checked
def train(
    labels: Table,
    *,
    out: NewPath | None = None,
    corrections: Table | None = None,
    scale: ScaleLike | None = None,
    encoder: Address | None = None,
    pooling: Literal["mean", "stages", "cls", "cls+mean"] | None = None,
    recipe: str = "default",
    head: str | None = None,
    frozen: bool = False,
    loss: str | None = None,
    balanced: bool | None = None,
    folds: int | None = None,
    split_by: Literal["patient", "site"] = "patient",
    seeds: int | None = None,
    epochs: int | None = None,
    views: int | None = None,
    holdout: float | None = None,
    min_tissue: Share | None = None,
    outlines: bool = False,
    raters: Names = (),
    seed: Seed = 0,
    scheduler: str | None = None,
    about: str = "",
    slides: Folder | None = None,
    features: Folder | None = None,
    slide_table: Table | None = None,
    sheet: str | None = None,
    subfolders: Literal["patients", "subtypes"] | None = None,
    slide_column: str | None = None,
    grade_column: str | None = None,
    patient_column: str | None = None,
    site_column: str | None = None,
    fold_column: str | None = None,
    split_column: str | None = None,
    splits: Table | None = None,
    mpp_column: str | None = None,
    mpp: Mpp | None = None,
    override_mpp: bool = False,
    tile_px: int | None = None,
    tile_mpp: float | None = None,
    sensitivity: Share | None = None,
    icc: bool = True,
    device: Device | None = None,
    exact: bool = False,
    on_progress: OnProgress = ignore,
) -> "Model":
    """Train a model, cross-validated by patient or site. Run again, it resumes where it stopped.

    The model's `validation` and `holdout` hold the report's figures. Without `out`, it lasts
    until Python ends, unless it is saved.

    Args:
        labels: A table of grades, by slide or by patient; or a folder for each grade.
        out: The new model's folder.
        corrections: Readers' exported labels, which override those in the table.
        scale: a,b,c, mildest first; unordered:a,b,c; dysplasia, polyp or isup; or a JSON file.
        encoder: A known, timm or Hugging Face name, or a folder.
        pooling: How the encoder's output becomes one vector for a tile.
        recipe: default, lubrano or carneiro. It sets the next options, unless they are given.
        head: lesion, attention, bulk, gated or mean; for carneiro, bayesian or plain.
        frozen: For carneiro: do not fine-tune the encoder.
        loss: sosr or cross-entropy.
        balanced: Sample the grades more evenly than the cohort has them.
        folds: The number of cross-validation folds.
        split_by: With site, whole hospitals are held out: a harder, fairer test.
        seeds: The number of ensemble members in each fold.
        epochs: The most epochs that each ensemble member trains for.
        views: The most augmented views of a slide: as scanned, then shifted, then restained.
        holdout: The share of patients to set aside, for testing the final model.
        min_tissue: The share of a tile that must be tissue. By default, 0.25.
        outlines: Use only the tiles inside the outlines beside a slide.
        raters: The headings of single raters' grades.
        seed: The random seed.
        scheduler: The address of a dask scheduler, whose workers encode the slides.
        about: Text that opens the model's card.
        slides: The folder of slides. By default, the table's own.
        features: A folder of features from CLAM, TRIDENT or STAMP, in place of slides.
        slide_table: A table of each patient's slides, where the labels are by patient.
        sheet: The workbook's sheet. By default, the one that fits best.
        subfolders: What the folders inside each grade's folder stand for.
        slide_column: The heading of the slides' names, if it is unusual.
        grade_column: The heading of the true grades.
        patient_column: The heading of the patients' ids.
        site_column: The heading of each slide's hospital or scanner.
        fold_column: The heading of each slide's fold, to use in place of random folds.
        split_column: The heading of a column that says train or test.
        splits: CLAM's split file, such as splits_0.csv, in place of that column.
        mpp_column: The heading of the pixel sizes.
        mpp: µm/px, for slides that state none or a wrong one.
        override_mpp: Use that µm/px even where a file has its own.
        tile_px: A tile's side in pixels. By default, 224.
        tile_mpp: A tile's µm/px. By default the encoder's own, or 1.
        sensitivity: Tissue detection, from 0 to 1. Higher finds paler tissue.
        icc: Apply the slides' colour profiles to the tiles.
        device: cpu, cuda, cuda:1 or mps. By default, the best.
        exact: Run the encoder in plain fp32 PyTorch: slower, for reference.
        on_progress: Called with each step, in place of the progress bar.
    """
    from napari_confgrade.cohorts.columns import Columns
    from napari_confgrade.cohorts.labelled import CohortFiles
    from napari_confgrade.confidence.scale import DEFAULT_SCALE
    from napari_confgrade.results.result import Settings
    from napari_confgrade.training.recipes import Plan, choose_recipe

    if features and (encoder or pooling):
        raise conflict("Features are already encoded: drop --encoder and --pooling.")
    if fold_column and (folds or split_by == "site"):
        raise conflict("--fold-column gives the folds: drop --folds and --split-by.")
    if sum(map(bool, (split_column, splits, holdout))) > 1:
        raise conflict("--split-column, --splits and --holdout each give the test set: keep one.")
    chosen = choose_recipe(
        recipe,
        head=head,
        frozen=frozen or None,
        loss=loss,
        balanced=balanced,
        folds=folds,
        seeds=seeds,
        epochs=epochs,
        views=views,
        holdout=(holdout or 0) if fold_column else holdout,  # no default with given folds
    )
    plan = Plan(
        scale=scale or DEFAULT_SCALE,
        recipe=chosen,
        encoder=encoder or chosen.encoder,
        pooling=pooling,
        tiling=changed(
            _tiling(encoder, tile_px, tile_mpp, sensitivity, icc), min_tissue=min_tissue
        ),
        split_by="given folds" if fold_column else split_by,
        outlines=outlines,
        seed=seed,
        device=device,
        exact=exact,
        about=about,
    )
    columns = Columns(
        slide=slide_column,
        grade=grade_column,
        patient=patient_column,
        site=site_column,
        mpp=mpp_column,
        raters=raters,
        fold=fold_column,
        split=split_column,
        splits=splits,
        sheet=sheet,
        slide_table=slide_table,
        subfolders=subfolders,
    )
    given = Settings(mpp=mpp, override_mpp=override_mpp)
    files = CohortFiles(labels, slides, features, columns, given, corrections)

    from napari_confgrade.api.model import Model
    from napari_confgrade.evaluation.job import REPORT
    from napari_confgrade.training import job

    out = out or temporary("model")
    trained = finish(job.train(files, out, plan, scheduler=scheduler), on_progress)
    facts = {
        **trained.validation.headline("Out-of-fold"),
        **(trained.holdout.headline("Hold-out") if trained.holdout else {}),
        "Thresholds": trained.model.info.policy.thresholds.basis.describe(),
        "Model": out,
        "Report": out / REPORT,
        "Report with names": trained.model.report_path,
        "Worth a second look": trained.model.second_look_path,
    }
    on_progress(Summary(as_text(facts), failed=trained.failed))
    return Model(trained.model, device=device, exact=exact)


@checked
def pretrain(
    paths: Paths,
    *,
    out: NewPath,
    encoder: Address | None = None,
    warm_up: int | None = None,
    epochs: int | None = None,
    batch: int | None = None,
    learning_rate: float | None = None,
    max_tiles: int | None = None,
    seed: Seed = 0,
    tile_px: int | None = None,
    tile_mpp: float | None = None,
    sensitivity: Share | None = None,
    icc: bool = True,
    mpp: Mpp | None = None,
    override_mpp: bool = False,
    device: Device | None = None,
    exact: bool = False,
    on_progress: OnProgress = ignore,
) -> Path:
    """Adapt an encoder to unlabelled slides. Run again, it goes on where it stopped.

    Returns the new encoder's folder, which `train` takes as its `encoder`.

    Args:
        paths: Slides, or folders of them.
        out: The new encoder's folder.
        encoder: The encoder to start from, as for train.
        warm_up: Initial epochs, with the encoder frozen. By default, 5.
        epochs: Epochs after the warm-up. By default, 100.
        batch: Tiles in a step, over all processes. By default, 256.
        learning_rate: Adam's learning rate. By default, 0.001.
        max_tiles: The most tiles from one slide. By default, 1000.
        seed: The random seed.
        tile_px: A tile's side in pixels. By default, 224.
        tile_mpp: A tile's µm/px. By default the encoder's own, or 1.
        sensitivity: Tissue detection, from 0 to 1. Higher finds paler tissue.
        icc: Apply the slides' colour profiles to the tiles.
        mpp: µm/px, for slides that state none or a wrong one.
        override_mpp: Use that µm/px even where a file has its own.
        device: cpu, cuda, cuda:1 or mps. By default, the best.
        exact: Run the encoder in plain fp32 PyTorch: slower, for reference.
        on_progress: Called with each step, in place of the progress bar.
    """
    from napari_confgrade.results.result import Settings
    from napari_confgrade.slides.names import may_exist
    from napari_confgrade.slides.scan import find_slides

    scan = find_slides(paths)
    if not any(map(may_exist, scan.slides.values())):
        said = f"There are no slides in {listed(paths)}: check the path."
        raise ConfgradeError(said, code="no_slides")

    import torch

    from napari_confgrade.training.pretrain import job
    from napari_confgrade.training.pretrain.processes import join_processes

    plan = changed(
        job.Pretraining(),
        tiling=_tiling(encoder, tile_px, tile_mpp, sensitivity, icc),
        encoder=encoder,
        warm_up=warm_up,
        epochs=epochs,
        batch=batch,
        learning_rate=learning_rate,
        max_tiles=max_tiles,
        seed=seed,
    )
    with (
        join_processes(device, exact=exact) as processes,
        torch.random.fork_rng(devices=[]),  # the job seeds torch's generator, which is the caller's
    ):
        steps = job.pretrain(
            scan, out, plan, Settings(mpp=mpp, override_mpp=override_mpp), processes
        )
        if not processes.leads:
            finish(steps, lambda step: isinstance(step, Notice) and on_progress(step))
            return out
        done = finish(steps, on_progress)
    facts = {
        "Tiles": f"{done.tiles:,}, from {done.slides:,} of {len(scan.slides):,} slides",
        "Loss": f"{done.losses[0]:.3f} in the first epoch, {done.losses[-1]:.3f} in the last",
        "Encoder": out,
    }
    # torchrun would report any exit status but 0 as a crash.
    failed = len(scan.slides) - done.slides if processes.size == 1 else 0
    on_progress(Summary(as_text(facts), failed=failed))
    return out


def _tiling(
    encoder: str | None, side: int | None, mpp: float | None, sensitivity: float | None, icc: bool
) -> "Tiling":
    from napari_confgrade.encoders.registry import own_mpp
    from napari_confgrade.slides.tiling import Tiling

    mpp = own_mpp(encoder or "") if mpp is None else mpp
    return changed(Tiling(), size_px=side, mpp=mpp, sensitivity=sensitivity, icc=icc)
