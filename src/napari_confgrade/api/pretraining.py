"""The pretrain job."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from napari_confgrade.api import groups
from napari_confgrade.api.calling import Outcome, as_text, python_function
from napari_confgrade.api.settings import Address, Location, about
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.progress import Job, Notice
from napari_confgrade.records import changed
from napari_confgrade.slides.names import may_exist

_OF_PLAN = "encoder", "warm_up", "epochs", "batch", "learning_rate", "max_tiles", "seed"


class PretrainSettings(groups.TileOptions, groups.PixelOptions, groups.DeviceOptions):
    """Adapt an encoder to unlabelled slides. Run again, it goes on where it stopped."""

    paths: groups.Paths = Field(kw_only=False)
    out: Annotated[Location, about("New encoder", "The new encoder's folder.", "ENCODER")]
    encoder: Annotated[
        Address | None, about("Encoder", "The encoder to start from, as for train.", "E")
    ] = None
    warm_up: Annotated[
        int | None, about("Warm-up", "Epochs with the encoder frozen; 5.", "N", ge=0)
    ] = None
    epochs: Annotated[int | None, about("Epochs", "Epochs after those; 100.", "N", ge=1)] = None
    batch: Annotated[
        int | None, about("Batch", "Tiles in a step, over all processes; 256.", "N", ge=2)
    ] = None
    learning_rate: Annotated[float | None, about("Learning rate", "Adam's; 0.001.", "X", gt=0)] = (
        None
    )
    max_tiles: Annotated[
        int | None, about("Most tiles", "The most tiles from one slide; 1000.", "N", ge=1)
    ] = None
    seed: groups.Seed = 0


def pretrain_job(settings: PretrainSettings) -> Job[Outcome[Path]]:
    """Returns the new encoder's folder, which `train` takes as its `encoder`."""
    from napari_confgrade.slides.scan import find_slides

    scan, out = find_slides(settings.paths), settings.out
    if not any(map(may_exist, scan.slides.values())):
        template = "There are no slides in {given}: check the path."
        raise ConfgradeError.of("no_slides", template, given=", ".join(settings.paths))

    import torch

    from napari_confgrade.training.pretrain import job as pretraining
    from napari_confgrade.training.pretrain.processes import join_processes

    changes = {name: getattr(settings, name) for name in _OF_PLAN}
    plan = changed(pretraining.Pretraining(), tiling=settings.tiling(settings.encoder), **changes)
    with (
        join_processes(settings.device, exact=settings.exact) as processes,
        torch.random.fork_rng(devices=[]),  # the job seeds torch's generator, which is the caller's
    ):
        job = pretraining.pretrain(scan, out, plan, settings.for_slides(), processes)
        if not processes.leads:
            yield from (step for step in job if isinstance(step, Notice))
            return Outcome(out, "")
        done = yield from job
    facts = {
        "Tiles": f"{done.tiles:,}, from {done.slides:,} of {len(scan.slides):,} slides",
        "Loss": f"{done.losses[0]:.3f} in the first epoch, {done.losses[-1]:.3f} in the last",
        "Encoder": out,
    }
    # torchrun would report any exit status but 0 as a crash.
    failed = len(scan.slides) - done.slides if processes.size == 1 else 0
    return Outcome(out, as_text(facts), failed)


pretrain = python_function("pretrain", PretrainSettings, pretrain_job)
