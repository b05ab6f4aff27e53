"""A case of several slides: its grade is that of its worst slide."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from napari_confgrade.confidence.scale import Scale
from napari_confgrade.lab.worklist import Item
from napari_confgrade.wording import counted


@dataclass(frozen=True)
class Case:
    """`by_reader` says whose grade the deciding slide has. An `open` slide has no settled one."""

    name: str
    items: tuple[Item, ...]
    grade: str | None
    deciding: Item | None
    by_reader: bool
    open: tuple[Item, ...]

    def describe(self) -> str:
        slides = counted(len(self.items), "slide")
        if not self.deciding:
            return f"Case {self.name} has no grade yet ({slides})."
        whose = "reader's" if self.by_reader else "model's"
        said = f"Case {self.name}: {self.grade}, the {whose} grade of {self.deciding.source.name}"
        if self.open:
            return f"{said}. Not final: a reader has yet to grade {len(self.open):,} of {slides}."
        return f"{said}. Every slide is decided ({slides})."


def cases_of(
    items: Iterable[Item], scale: Scale, hidden: Callable[[Item], bool] = lambda _: False
) -> list[Case]:
    """The slides that belong to one. Nothing is told of the model's view of `hidden` ones."""
    groups: dict[tuple[str, str], list[Item]] = {}
    for item in items:
        if item.case:
            groups.setdefault((item.patient, item.case), []).append(item)
    return [_case(name, group, scale, hidden) for (_, name), group in groups.items()]


def _case(name: str, items: list[Item], scale: Scale, hidden: Callable[[Item], bool]) -> Case:
    grades: dict[Item, tuple[int, bool]] = {}
    for item in items:
        if (own := item.readers_grade) in scale.grades:
            grades[item] = scale.grades.index(own), True
        elif _is_open(item, scale) and item.graded and not (item.graded.unfamiliar or hidden(item)):
            grades[item] = item.graded.severity, False
    still_open = tuple(item for item in items if _is_open(item, scale))
    if not grades:
        return Case(name, tuple(items), None, None, False, still_open)
    deciding = max(grades, key=grades.__getitem__)
    severity, by_reader = grades[deciding]
    return Case(name, tuple(items), scale.grades[severity], deciding, by_reader, still_open)


def _is_open(item: Item, scale: Scale) -> bool:
    set_aside = item.decided and item.verdict in ("ungradable", "other")
    return not set_aside and item.readers_grade not in scale.grades
