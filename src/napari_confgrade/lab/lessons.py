"""A lab's lessons: the readers' grades of slides and regions, as answers for a model to learn."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from napari_confgrade.cohorts.labelled import CohortFiles, Labelled
from napari_confgrade.cohorts.sources import find_sources, source_of
from napari_confgrade.cohorts.spelling import grades_named
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.lab.findings import Finding
from napari_confgrade.lab.labels import decided_labels, settings_as_read
from napari_confgrade.models.folder import ModelFolder, open_model
from napari_confgrade.results.result import Settings
from napari_confgrade.results.store import ResultStore
from napari_confgrade.slides.fingerprint import is_other_file
from napari_confgrade.training.adapting.answers import Answers, Outline, ungraded

MODELS = "models"  # the subfolder of a results folder for the models taught from its decisions


def answers_in_results(
    folder: Path, scale: Scale, features: Path | None, given: Settings
) -> Answers:
    """What a results folder can teach: readers' slide grades and regions, and outline files."""
    store, log = ResultStore(folder), DecisionLog(folder)
    drawn, entries = defaultdict(list), store.entries()
    for each in graded_findings(log):
        entry = entries.get(each.slide)
        is_current = entry and not is_other_file(entry.fingerprint, each.fingerprint)
        if is_current and each.grade in scale.grades:
            grade = scale.grades.index(each.grade)
            drawn[each.slide].append(Outline(each.wkt, grade, whole=each.kind != "fragment"))
    outlines = {name: tuple(sorted(each)) for name, each in drawn.items()}
    answers = Answers(decided_labels(folder, scale, features, given), outlines)
    patients, disputed, others = log.patients(), _disputed_slides(log), []
    for name, entry in sorted(entries.items()):
        if name not in disputed and answers.has_outlines(source_of(store.locate(entry), name=name)):
            source = source_of(store.locate(entry), features, name=name)
            settings = settings_as_read(store, source, given)
            others.append(ungraded(source, settings, patients.get(name, "")))
    return answers.with_outlined(others)


def answers_in_files(files: CohortFiles, scale: Scale) -> Answers:
    """The answers in a label table, a folder for each grade, or a folder of outlined slides."""
    folder = files.labels
    if isinstance(folder, Path) and folder.is_dir():
        sources = find_sources([folder], files.features)[0]
        if not grades_named((path.name for path in folder.iterdir() if path.is_dir()), scale):
            none = Answers(Labelled(folder.name, [], scale=scale))
            answers = none.with_outlined(ungraded(source, files.settings) for source in sources)
            if answers.slides.items:
                return answers
    return Answers(Labelled.read(files, scale))


def graded_findings(log: DecisionLog) -> list[Finding]:
    """The graded regions, oldest first, unless readers disagree on the region or on its slide."""
    graded, grades = [each for each in log.findings() if each.grade], defaultdict(set)
    disputed = _disputed_slides(log) if graded else ()
    for each in graded:
        grades[each.slide, each.wkt].add(each.grade)
    return [f for f in graded if len(grades[f.slide, f.wkt]) == 1 and f.slide not in disputed]


def _disputed_slides(log: DecisionLog) -> set[str]:
    return {name for name, decision in log.latest_decisions().items() if decision.disputed}


def untaught(model: ModelFolder, results: Path) -> ModelFolder:
    """The model as it was before this folder taught it, or its oldest ancestor that is left."""
    seen = set()
    with suppress(ConfgradeError):
        while model.path.parent == results.resolve() / MODELS and model.path not in seen:
            seen.add(model.path)
            parent = model.record.standing().parent
            model = open_model(parent) if parent else model
    return model
