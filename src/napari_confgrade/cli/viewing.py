"""The commands that open napari: demo and view."""

from pathlib import Path

from napari_confgrade.api.arguments import Folder, ModelLike, NewPath, Paths, checked, conflict
from napari_confgrade.api.grading import check_paths, grade_demo
from napari_confgrade.api.inputs import folder_of
from napari_confgrade.cli.commands import printing, say


@checked
def demo(*, out: Folder = Path("demo-output"), no_viewer: bool = False) -> None:
    """Draw synthetic slides, grade them, and open them in napari. It needs no network.

    Args:
        out: The folder for the slides and the results.
        no_viewer: Only grade the slides.
    """
    from napari_confgrade.viewer.display import has_display, rerun_hidden

    with printing() as report:
        grade_demo(out, report)
    print("The slides are synthetic: they show the workflow, and prove nothing about accuracy.")
    if no_viewer:
        return
    if has_display():
        view(out, model="demo")
        return
    picture = out / "screenshot.png"
    say("There is no display, so napari opens on a virtual one.")
    rerun_hidden(["view", str(out), "--model", "demo", "--screenshot", str(picture)])
    print(f"Screenshot: {picture}")


@checked
def view(
    paths: Paths | None = None,
    *,
    model: ModelLike | None = None,
    out: Folder | None = None,
    features: Folder | None = None,
    blind: bool = False,
    reviewer: str | None = None,
    screenshot: NewPath | None = None,
) -> None:
    """Open napari on slides. With a model, they are graded as well.

    Args:
        paths: Slides, folders of slides, or a folder of results.
        model: A model's folder, or a built-in model such as demo.
        out: The folder for results and decisions.
        features: A folder of features from CLAM, TRIDENT or STAMP.
        blind: Hide each grade until the reviewer has answered.
        reviewer: Who decides. By default, the login name.
        screenshot: Save the window as this PNG file when grading ends, and quit.
    """
    from napari_confgrade.viewer.display import check_display

    for path in paths or []:
        check_paths([path])
    if out and not paths:
        raise conflict("--out needs the slides whose results go there: add their folder.")
    folder = folder_of(model) if model else None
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
