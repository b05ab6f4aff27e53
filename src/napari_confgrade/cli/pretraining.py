"""The pretrain command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from napari_confgrade.cli import options
from napari_confgrade.cli.output import print_facts, run, say
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.progress import Notice, Progress, finish
from napari_confgrade.slides.names import may_exist


def pretrain(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Slides, or folders of them.")],
    out: Annotated[Path, Option(metavar="ENCODER", help="The new encoder's folder.")],
    encoder: Annotated[
        str | None, Option(metavar="E", help="The encoder to start from, as for train.")
    ] = None,
    warm_up: Annotated[
        int | None, Option(metavar="N", help="Epochs with the encoder frozen; 5.")
    ] = None,
    epochs: Annotated[int | None, Option(metavar="N", help="Epochs after those; 100.")] = None,
    batch: Annotated[
        int | None, Option(metavar="N", help="Tiles in a step, over all processes; 256.")
    ] = None,
    learning_rate: Annotated[float | None, Option(metavar="X", help="Adam's; 0.001.")] = None,
    max_tiles: Annotated[
        int | None, Option(metavar="N", help="The most tiles from one slide; 1000.")
    ] = None,
    tile_px: Annotated[int | None, Option(metavar="N", help="A view's side; 224.")] = None,
    tile_mpp: Annotated[float | None, Option(metavar="X", help="A tile's µm/px; 1.")] = None,
    sensitivity: options.Sensitivity = None,
    icc: Annotated[bool, Option("--icc", help="Apply the slides' colour profiles.")] = False,
    seed: Annotated[int, Option(metavar="N", min=0, max=2**32 - 1)] = 0,
    mpp: options.Mpp = None,
    override_mpp: options.OverrideMpp = False,
    device: options.Device = None,
    exact: options.Exact = False,
) -> None:
    """Adapt an encoder to unlabelled slides. Run again, it goes on where it stopped."""
    from napari_confgrade.records import changed
    from napari_confgrade.slides.scan import find_slides
    from napari_confgrade.slides.tiling import Tiling

    settings = options.settings_of(mpp, override_mpp)
    tiling = changed(Tiling(), size_px=tile_px, mpp=tile_mpp, sensitivity=sensitivity, icc=icc)
    scan = find_slides(paths)
    if not any(map(may_exist, scan.slides.values())):
        raise ConfgradeError(f"There are no slides in {', '.join(paths)}: check the path.")

    from napari_confgrade.training.pretrain import job as pretraining
    from napari_confgrade.training.pretrain.processes import join_processes

    schedule = {"warm_up": warm_up, "epochs": epochs, "learning_rate": learning_rate, "seed": seed}
    sizes = {"batch": batch, "max_tiles": max_tiles, "tiling": tiling}
    plan = changed(pretraining.Pretraining(), encoder=encoder, **schedule, **sizes)
    with join_processes(device, exact=exact) as processes:
        job = pretraining.pretrain(scan, out, plan, settings, processes)
        if not processes.leads:
            finish(job, _say_notices)
            return
        done = run(job)
    print_facts(
        {
            "Tiles": f"{done.tiles:,}, from {done.slides:,} of {len(scan.slides):,} slides",
            "Loss": f"{done.losses[0]:.3f} in the first epoch, {done.losses[-1]:.3f} in the last",
            "Encoder": out,
        }
    )
    if processes.size == 1:  # torchrun would report any status but 0 as a crash
        raise Exit(done.slides < len(scan.slides))


def _say_notices(progress: Progress) -> None:
    if isinstance(progress, Notice):
        say(progress.stage)
