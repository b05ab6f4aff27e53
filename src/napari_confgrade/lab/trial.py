"""Whether a folder's slides are of a kind that the model knows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from napari_confgrade.confidence.fitting import ALL_FALSE_ALARMS
from napari_confgrade.confidence.sequential import is_excess

SUGGESTED = 20


@dataclass(frozen=True)
class Trial:
    """How many of a folder's graded slides are unfamiliar (out of distribution) to the model."""

    slides: int
    unfamiliar: int

    @classmethod
    def of(cls, rows: Iterable[Mapping[str, Any]]) -> Self:
        """Count the graded slides in these rows of results.csv, and the unfamiliar ones."""
        marks = [row["unfamiliar"] for row in rows if row["status"] == "ok"]
        return cls(len(marks), sum(marks))

    @property
    def is_another_lab(self) -> bool:
        """Whether more slides are unfamiliar than chance explains: another lab, or tissue."""
        return is_excess(self.unfamiliar, self.slides, ALL_FALSE_ALARMS)

    def describe(self) -> str:
        said = (
            f"{self.unfamiliar:,} of these {self.slides:,} slides "
            f"{'is' if self.unfamiliar == 1 else 'are'} unlike what this model learned from"
        )
        if not self.is_another_lab:
            return f"{said}, which is no more than usual."
        return (
            f"{said}. If they are the tissue and stain that it is meant for, read "
            f"{min(SUGGESTED, self.slides)} or outline what it gets wrong, and it can learn."
        )
