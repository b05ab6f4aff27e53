"""The commands that open napari: demo and view."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from napari_confgrade.cli import options
from napari_confgrade.cli.output import run, say
from napari_confgrade.cli.slides import print_grades
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.slides.names import may_exist


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="For the slides and results.")] = Path(
        "demo-output"
    ),
    no_viewer: Annotated[bool, Option("--no-viewer", help="Only grade the slides.")] = False,
) -> None:
    """Draw synthetic slides, grade them, and open them in napari. It needs no network."""
    from napari_confgrade.demo.job import DEMO_MODEL, run_demo
    from napari_confgrade.viewer.display import has_display, rerun_hidden

    print_grades(run(run_demo(out)), out)
    print("The slides are synthetic: they show the workflow, and prove nothing about accuracy.")
    if no_viewer:
        return
    if has_display():
        view([str(out)], DEMO_MODEL)
        return
    picture = out / "screenshot.png"
    say("There is no display, so napari opens on a virtual one.")
    rerun_hidden(["view", str(out), "--model", DEMO_MODEL, "--screenshot", str(picture)])
    print(f"Screenshot: {picture}")


def view(
    paths: Annotated[
        list[str] | None,
        Argument(metavar="PATH", help="Slides, folders of slides, or a folder of results."),
    ] = None,
    model: Annotated[str | None, Option(metavar="M", help=options.MODEL_HELP)] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The folder for results and decisions.")
    ] = None,
    features: options.Features = None,
    blind: Annotated[
        bool, Option("--blind", help="Hide each grade until the reviewer has answered.")
    ] = False,
    reviewer: Annotated[
        str | None, Option(metavar="NAME", help="Who decides. By default, the login name.")
    ] = None,
    screenshot: Annotated[
        Path | None, Option(metavar="PNG", help="Save the window when grading ends, and quit.")
    ] = None,
) -> None:
    """Open napari on slides. With a model, they are graded as well."""
    from napari_confgrade.models.folder import open_model
    from napari_confgrade.viewer.display import check_display

    for path in paths or []:
        if not may_exist(path):
            raise ConfgradeError(f"There is no slide or folder at {path}: check the path.")
    if out and not paths:
        raise ConfgradeError("--out needs the slides whose results go there: add their folder.")
    folder = open_model(model) if model else None
    check_display()

    from napari_confgrade.viewer.launch import launch

    launch(
        paths or [],
        folder,
        out=out,
        features=features,
        blind=blind,
        reviewer=reviewer,
        screenshot=screenshot,
    )
