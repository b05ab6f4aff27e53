"""A case of several slides: its grade is that of its worst slide."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from napari_confgrade.confidence.scale import Scale
from napari_confgrade.lab.worklist import WorklistItem
from napari_confgrade.wording import counted, listed


@dataclass(frozen=True)
class Case:
    """A case's slides, and its grade, which is that of the worst one: the `deciding` slide.

    `by_reader` says if a reader or the model graded that slide. `open` slides still await a reader.
    """

    name: str
    items: tuple[WorklistItem, ...]
    grade: str | None
    deciding: WorklistItem | None
    by_reader: bool
    open: tuple[WorklistItem, ...]

    @property
    def off_scale(self) -> list[str]:
        """The slides that were decided without a grade, each as in "s1 (not gradable)"."""
        done = (item for item in self.items if item not in self.open and not item.readers_grade)
        return [f"{item.source.name} ({item.decision.diagnosis})" for item in done if item.decision]

    def describe(self) -> str:
        slides = counted(len(self.items), "slide")
        if not self.deciding:
            lacking = "no grade yet" if self.open else "no single grade"
            return f"Case {self.name} has {lacking} ({slides})."
        whose = "reader's" if self.by_reader else "model's"
        said = f"Case {self.name}: {self.grade}, the {whose} grade of {self.deciding.source.name}"
        if self.off_scale:
            said += f". That leaves out {listed(self.off_scale)}"
        if disputed := [item.source.name for item in self.open if item.disputed]:
            return f"{said}. Not final: the readers disagree on {listed(disputed)}."
        if self.open:
            return f"{said}. Not final: a reader has yet to grade {len(self.open):,} of {slides}."
        return f"{said}. Every slide is decided ({slides})."


def cases_of(
    items: Iterable[WorklistItem],
    scale: Scale,
    hidden: Callable[[WorklistItem], bool] = lambda _: False,
) -> list[Case]:
    """Group worklist items into cases. The model's grades of `hidden` items are not used."""
    groups: dict[tuple[str, str], list[WorklistItem]] = {}
    for item in items:
        if item.case:
            groups.setdefault((item.patient, item.case), []).append(item)
    return [_case(name, group, scale, hidden) for (_, name), group in groups.items()]


def _case(
    name: str, items: list[WorklistItem], scale: Scale, hidden: Callable[[WorklistItem], bool]
) -> Case:
    grades: dict[WorklistItem, tuple[int, bool]] = {}  # the severity, and whether a reader gave it
    undecided = []
    for item in items:
        if item.readers_grade in scale.grades:
            grades[item] = scale.grades.index(item.readers_grade), True
        elif item.disputed:
            undecided.append(item)
        elif item.readers_grade or not item.decided or item.verdict == "second_opinion":
            undecided.append(item)
            if item.graded and not item.graded.unfamiliar and not hidden(item):
                grades[item] = item.graded.severity, False
    if not grades or not (scale.ordered or len({grade for grade, _ in grades.values()}) == 1):
        return Case(name, tuple(items), None, None, False, tuple(undecided))
    deciding = max(grades, key=grades.__getitem__)
    severity, by_reader = grades[deciding]
    return Case(name, tuple(items), scale.grades[severity], deciding, by_reader, tuple(undecided))
