"""What readers have said of a lab's slides: a slide's grade, graded outlines, or both."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from napari_confgrade.cohorts.labelled import Labelled, LabelledSlide
from napari_confgrade.cohorts.labels import LabelRow
from napari_confgrade.cohorts.sources import Source
from napari_confgrade.results.outlines import outline_files
from napari_confgrade.results.result import Settings

UNGRADED = -1  # the grade of a slide that has only outlines


class Outline(NamedTuple):
    """An area that a reader has drawn and graded."""

    wkt: str  # its shape, in level-0 pixels
    grade: int
    whole: bool = True  # all of it has the grade; if False, only its worst part need have it


@dataclass(frozen=True)
class Answers:
    """The slides to learn from, and the outlines that were drawn on them in the viewer, by name.

    Outlines in files beside the slides are read along with the slides.
    """

    slides: Labelled
    drawn: Mapping[str, tuple[Outline, ...]] = field(default_factory=dict)

    def with_outlined(self, others: Iterable[LabelledSlide]) -> Self:
        """These answers plus each slide in `others` that has outlines, drawn or in a file."""
        known = {item.source.name for item in self.slides.items}
        new = [i for i in others if i.source.name not in known and self.has_outlines(i.source)]
        # In order of name, so that the same answers always give the same model.
        items = sorted([*self.slides.items, *new], key=lambda item: item.source.name)
        return replace(self, slides=replace(self.slides, items=items))

    def has_outlines(self, source: Source) -> bool:
        return source.name in self.drawn or bool(source.slide and outline_files(source.slide))


def ungraded(source: Source, settings: Settings, patient: str = "") -> LabelledSlide:
    """A slide that no reader has given a grade. Its name stands in for an unknown patient."""
    case = LabelRow(source.name, patient or source.name, UNGRADED, None, (), 0)
    return LabelledSlide(case, source, settings)
