"""The demo: draw the synthetic slides, and grade them as any others."""

from collections.abc import Sequence
from pathlib import Path

from napari_confgrade.cohorts.sources import source_of
from napari_confgrade.demo.cases import CASES, draw_case
from napari_confgrade.grading.batch import grade_all
from napari_confgrade.grading.grader import Grader
from napari_confgrade.models.folder import open_model
from napari_confgrade.progress import Job, Progress
from napari_confgrade.results.result import Settings
from napari_confgrade.results.store import Entry, ResultStore

DEMO_MODEL = "demo"


def run_demo(out: Path) -> Job[Sequence[Entry]]:
    sources = []
    for done, name in enumerate(CASES):
        yield Progress("Drawing synthetic slides", done, len(CASES))
        sources.append(source_of(draw_case(name, out / "slides")))
    settings = dict.fromkeys(sources, Settings())
    return (yield from grade_all(ResultStore(out), Grader(open_model(DEMO_MODEL)), settings))
