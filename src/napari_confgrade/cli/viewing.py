"""The commands that open napari: demo and view."""

from pathlib import Path
from typing import Annotated

from napari_confgrade.api import groups
from napari_confgrade.api.grading import check_paths, demo_job
from napari_confgrade.api.loading import folder_of
from napari_confgrade.api.settings import JobSettings, about, conflict
from napari_confgrade.cli.output import run, say


class DemoSettings(JobSettings):
    """Draw synthetic slides, grade them, and open them in napari. It needs no network."""

    out: Annotated[Path, about("Folder", "For the slides and results.", "DIR")] = Path(
        "demo-output"
    )
    no_viewer: Annotated[bool, about("No viewer", "Only grade the slides.")] = False


class ViewSettings(JobSettings):
    """Open napari on slides. With a model, they are graded as well."""

    paths: Annotated[
        list[str] | None,
        about(
            "Slides", "Slides, folders of slides, or a folder of results.", "PATH", argument=True
        ),
    ] = None
    model: Annotated[str | None, groups.MODEL] = None
    out: Annotated[
        Path | None, about("Results", "The folder for results and decisions.", "DIR")
    ] = None
    features: groups.Features = None
    blind: Annotated[bool, about("Blind", "Hide each grade until the reviewer has answered.")] = (
        False
    )
    reviewer: Annotated[
        str | None, about("Reviewer", "Who decides. By default, the login name.", "NAME")
    ] = None
    screenshot: Annotated[
        Path | None, about("Screenshot", "Save the window when grading ends, and quit.", "PNG")
    ] = None


def demo(settings: DemoSettings) -> None:
    from napari_confgrade.viewer.display import has_display, rerun_hidden

    out = settings.out
    print(run(demo_job(out)).summary)
    print("The slides are synthetic: they show the workflow, and prove nothing about accuracy.")
    if settings.no_viewer:
        return
    if has_display():
        view(ViewSettings(paths=[str(out)], model="demo"))
        return
    picture = out / "screenshot.png"
    say("There is no display, so napari opens on a virtual one.")
    rerun_hidden(["view", str(out), "--model", "demo", "--screenshot", str(picture)])
    print(f"Screenshot: {picture}")


def view(settings: ViewSettings) -> None:
    from napari_confgrade.viewer.display import check_display

    for path in settings.paths or []:
        check_paths([path])
    if settings.out and not settings.paths:
        raise conflict("{out} needs the slides whose results go there: add their folder.")
    folder = folder_of(settings.model) if settings.model else None
    check_display()

    from napari_confgrade.viewer.launch import launch

    launch(settings.paths or [], folder, **settings.model_dump(exclude={"paths", "model"}))
