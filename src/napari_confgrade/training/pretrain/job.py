"""Pretraining an encoder on unlabelled slides, by SimCLR as in Lubrano et al. (appendix A.4)."""

import json
import shutil
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from napari_confgrade import __version__
from napari_confgrade.encoders.encoder import open_encoder
from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.files import atomic, check_vacant, write_atomically
from napari_confgrade.grading.batch import failing_alone
from napari_confgrade.progress import Job, Notice, Progress, as_part
from napari_confgrade.records import Record, changed, digest
from napari_confgrade.results.result import Settings
from napari_confgrade.slides.chunks import read_ahead
from napari_confgrade.slides.fingerprint import fingerprint
from napari_confgrade.slides.scan import Scan
from napari_confgrade.slides.tiling import TILES_VERSION, Tiling
from napari_confgrade.training.augmenting import VIEW_AMOUNTS, contrastive_view
from napari_confgrade.training.learner import Backbone, Learner
from napari_confgrade.training.pretrain.pool import Pool, store_tiles
from napari_confgrade.training.pretrain.processes import Processes
from napari_confgrade.training.recipes import SMALL_ENCODER
from napari_confgrade.wording import counted, listed

HISTORY = "pretraining.json"
MIN_TILES = 8
_HIDDEN, _PROJECTED = 512, 128
_SAVING_MEMORY = "lower --batch or --tile-px, or choose a smaller --encoder"


class Pretraining(Record):
    """Pretraining's settings. Tiles are stored 1.5 times as wide as `tiling`, for cropping."""

    encoder: str = SMALL_ENCODER
    tiling: Tiling = Tiling()
    max_tiles: int = Field(default=1000, ge=1, description="From each slide")
    warm_up: int = Field(default=5, ge=0, description="Epochs with the encoder frozen")
    epochs: int = Field(default=100, ge=1, description="After the warm-up")
    batch: int = Field(default=256, ge=2, description="Tiles in a step, over all processes")
    temperature: float = Field(default=0.1, gt=0)
    learning_rate: float = Field(default=1e-3, gt=0)
    seed: int = Field(default=0, ge=0)


@dataclass(frozen=True)
class Pretrained:
    """How many slides and tiles an encoder was pretrained on, and its losses."""

    slides: int
    tiles: int
    losses: list[float]  # each epoch's mean, the warm-up's first


class Projector(nn.Module):
    """An encoder under SimCLR's projection head: three dense layers that are dropped afterwards."""

    def __init__(self, encoder: nn.Module, width: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.projection = nn.Sequential(
            *(nn.Linear(width, _HIDDEN), nn.LayerNorm(_HIDDEN), nn.ReLU()),
            *(nn.Linear(_HIDDEN, _HIDDEN), nn.LayerNorm(_HIDDEN), nn.ReLU()),
            nn.Linear(_HIDDEN, _PROJECTED),
        )

    def forward(self, pixels: Tensor, *, frozen: bool) -> Tensor:
        self.encoder.train(not frozen)
        with torch.set_grad_enabled(not frozen):
            vectors = self.encoder(pixels)
        return self.projection(vectors).float()


def contrastive_loss(pairs: Tensor, temperature: float) -> Tensor:
    """The mean NT-Xent loss (Chen et al. 2020) of projections (tiles, 2 views, width)."""
    views = functional.normalize(pairs.flatten(0, 1), dim=1)
    numbers = torch.arange(len(views), device=views.device)
    similarity, itself = views @ views.T / temperature, numbers[:, None] == numbers
    return functional.cross_entropy(similarity.masked_fill(itself, -torch.inf), numbers ^ 1)


def pretrain(
    scan: Scan, out: Path, plan: Pretraining, settings: Settings, processes: Processes
) -> Job[Pretrained]:
    """Pretrain an encoder into the new folder `out`. Raises ConfgradeError, early where it can."""
    check_vacant(out)
    workspace = out.resolve().with_name(f"{out.resolve().name}.partial")
    encoder = yield from open_encoder(plan.encoder, processes.runtime, tile_px=plan.tiling.size_px)
    backbone = Backbone(encoder)
    try:
        archives = yield from _read_slides(scan, workspace, plan, settings, processes)
    finally:
        with suppress(OSError):
            workspace.rmdir()  # it stays only if it holds work to resume
    pool, needed = Pool(archives), max(MIN_TILES, processes.size)
    if len(pool) < needed:
        raise ConfgradeError(
            f"The slides gave {counted(len(pool), 'tile')}, and pretraining needs at least "
            f"{needed}: add slides, or mend those that were skipped."
        )

    torch.manual_seed(plan.seed)
    projector = Projector(backbone.network, encoder.info.width).to(processes.runtime.device)
    # The epochs are no part of the key, so that a stopped run can be shortened or lengthened.
    schedule = plan.model_dump(mode="json", exclude={"encoder", "epochs"})
    key = digest(__version__, schedule, encoder.info, [archive.stem for archive in archives])
    checkpoint = workspace / f"{key}.pt"
    learner = Learner(projector, processes.runtime, checkpoint, saves=processes.leads)
    if learner.steps and processes.leads:
        yield Notice(f"Resuming from step {learner.steps:,} in {workspace}.", code="resuming")
    elif processes.leads and any(workspace.glob("*.pt")):
        yield Notice(
            f"No checkpoint in {workspace} fits these slides and settings: starting anew.",
            code="starting_anew",
        )
    with learner.running(_SAVING_MEMORY):
        losses = yield from _fit(learner, pool, plan, processes)

    done = Pretrained(len(archives), len(pool), losses)
    processes.wait()
    if processes.leads:
        learner.save()  # so that a failure to write the encoder loses nothing
        history = {"from": encoder.info.name, "epochs": plan.epochs} | schedule | vars(done)
        with atomic(out) as draft:
            backbone.save(draft)
            write_atomically(draft / HISTORY, json.dumps(history, indent=2) + "\n")
        shutil.rmtree(workspace, ignore_errors=True)
    return done


def _read_slides(
    scan: Scan, workspace: Path, plan: Pretraining, settings: Settings, processes: Processes
) -> Job[list[Path]]:
    """Each process stores the tiles of its share of the slides. Returns all their archives."""
    tiling = changed(plan.tiling, size_px=plan.tiling.size_px * 3 // 2)
    if scan.passed_over and processes.leads:
        files = listed(scan.passed_over, most=50)
        yield Notice(f"Skipped these files, which are not slides: {files}", code="passed_over")
    archives = []
    for done, (name, source) in enumerate(scan.slides.items()):
        is_mine = done % processes.size == processes.rank
        try:
            key = digest(TILES_VERSION, fingerprint(source), settings, tiling, plan.max_tiles)
            archive = workspace / f"{key}.zip"
            archives.append(archive)
            if is_mine and not archive.exists():
                job = store_tiles(source, settings, tiling, plan.max_tiles, archive)
                job = as_part(job, "Sampling tiles", done, len(scan.slides), name)
                yield from failing_alone(job, name)
        except SlideError as error:
            if is_mine:
                yield Notice(error.message, code=error.code)
    processes.wait()
    return [archive for archive in archives if archive.exists()]


def _fit(learner: Learner, pool: Pool, plan: Pretraining, processes: Processes) -> Job[list[float]]:
    """Train, and return each epoch's loss. Each step has its own seed, so resuming is exact."""
    own = max(min(plan.batch, len(pool)) // processes.size, 1)
    batch, mine = own * processes.size, slice(own * processes.rank, own * (processes.rank + 1))
    per_epoch, epochs = len(pool) // batch, plan.warm_up + plan.epochs
    losses = learner.notes.setdefault("losses", [])
    projector, device = processes.share(learner.module), processes.runtime.device

    def wanted(first_step: int) -> Iterator[np.ndarray]:
        for epoch in range(first_step // per_epoch, epochs):
            order = np.random.default_rng([plan.seed, 0, epoch]).permutation(len(pool))
            for place in range(max(first_step - epoch * per_epoch, 0), per_epoch):
                yield order[place * batch :][mine]

    with closing(read_ahead(pool.read, wanted(learner.steps))) as batches:
        for tiles in batches:
            epoch, place = divmod(learner.steps, per_epoch)
            rng = np.random.default_rng([plan.seed, 1, learner.steps])
            amounts = rng.uniform(-1, 1, (batch, 2, VIEW_AMOUNTS))[mine].astype(np.float32)
            views = contrastive_view(
                torch.from_numpy(tiles).to(device).repeat_interleave(2, dim=0),
                torch.from_numpy(amounts).to(device).flatten(0, 1),
                plan.tiling.size_px,
            )
            with learner.autocast():
                projected = projector(views, frozen=epoch < plan.warm_up)
            pairs = processes.gather(projected.unflatten(0, (-1, 2)))
            loss = contrastive_loss(pairs, plan.temperature)
            learner.step(loss, plan.learning_rate)
            if not place:
                losses.append(0.0)
            losses[-1] += (loss.item() - losses[-1]) / (place + 1)
            learner.save_if_due()
            phase = "Warming up" if epoch < plan.warm_up else "Pretraining"
            end = (plan.warm_up if epoch < plan.warm_up else epochs) * per_epoch
            detail = f"epoch {epoch + 1}/{epochs}, loss {losses[-1]:.3f}, {processes.runtime}"
            yield Progress(phase, learner.steps, end, detail)
    return losses
