"""Take the docs' screenshots of the demo, whose slides are synthetic.

xvfb-run -a -s "-screen 0 1366x768x24" python scripts/screenshots.py
"""

import tempfile
from pathlib import Path

import napari
from qtpy.QtTest import QTest

from napari_confgrade.api.grading import grade_demo
from napari_confgrade.demo.synthetic import write_slide
from napari_confgrade.progress import SHOWN
from napari_confgrade.viewer.launch import arrange
from napari_confgrade.viewer.widgets.placing import frames_in

PICTURES = Path(__file__).parents[1] / "docs" / "pictures"
SEVERITIES = {f"synthetic-{number:02}": number % 4 + 0.6 for number in range(10, 34)}


def main(folder: Path) -> None:
    grade_demo(folder, lambda _: SHOWN)
    viewer = napari.Viewer(title="ConfGrade")
    dock = arrange(viewer, worklist=True)

    def settle() -> None:
        while dock.workspace.busy:
            QTest.qWait(50)
        QTest.qWait(2000)

    dock.workspace.worklist.set_reviewer("demo")
    dock.workspace.worklist.open([folder])
    settle()
    dock.workspace.worklist.show(dock.workspace.worklist.folder.items["synthetic-1"])
    PICTURES.mkdir(exist_ok=True)
    for name in "Grade", "Confidence", "Thresholds":
        dock.bring_forward(name)
        settle()
        shown = dock.window() if name == "Grade" else frames_in(dock.window())[name]
        shown.grab().save(str(PICTURES / f"{name.lower()}.png"))

    lab, worklist = dock.workspace.lab, dock.workspace.worklist
    dock.bring_forward("My lab")
    lab.open(write_other_lab(folder / "other lab"))
    settle()
    lab.suggest()
    settle()
    for _ in range(3):
        grade = SEVERITIES[worklist.current.source.name]
        dock.workspace.decisions.give_grade(dock.session.scale.grades[int(grade)])
        lab.read_suggested()
        settle()
    dock.window().grab().save(str(PICTURES / "my-lab.png"))
    viewer.close()


def write_other_lab(folder: Path) -> Path:
    folder.mkdir()
    options = {"size_um": (1100, 700), "mpp": 2.0, "fragments": 1, "stain": "ihc"}
    for seed, (name, severity) in enumerate(SEVERITIES.items()):
        write_slide(folder / f"{name}.tif", severity=severity, seed=seed, **options)
    return folder


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        main(Path(scratch))
