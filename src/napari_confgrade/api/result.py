"""The public Result class: one graded slide, with its tables, plot and exports."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Self

from napari_confgrade.api.arguments import NewPath, checked
from napari_confgrade.api.exporting import EXPORT_FOLDER
from napari_confgrade.confidence.assessment import CANNOT_JUDGE
from napari_confgrade.files import output
from napari_confgrade.results import result as stored
from napari_confgrade.results.rows import remarks
from napari_confgrade.tables.frames import data_frame
from napari_confgrade.wording import chance, html_card

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class Result(stored.Result):
    """A slide's grade, and how far to trust it."""

    _folder: Path | None = None  # the results folder, which has the readers' decisions

    @classmethod
    def of(cls, result: stored.Result, folder: Path | None = None) -> Self:
        parts = {field.name: getattr(result, field.name) for field in fields(stored.Result)}
        return cls(**parts, _folder=folder)

    @property
    def notes(self) -> list[str]:
        """Warnings from grading this slide, and remarks on what was ignored, such as ink."""
        return list(dict.fromkeys([*self.provenance.notices, *remarks(self)]))

    @property
    def tiles(self) -> "DataFrame":
        """A row for each tile: its position in level-0 pixels, attention, grade and novelty.

        Its probabilities are for the tile seen alone, and are not calibrated as a slide's are.
        Those of a `screened` tile are estimates.
        """
        from napari_confgrade.exports.parts import TILE_COLUMNS, tile_rows

        by_grade = [f"{prefix}_{grade}" for prefix in ("p", "risk") for grade in self.scale.grades]
        columns = [*TILE_COLUMNS, "grade", "confidence", *by_grade, "novelty"]
        frame = data_frame(tile_rows(self), columns)
        frame["attention"] = self.maps.attention  # unrounded, so that it sums to 1
        if self.maps.novelty is not None:
            frame["novelty"] = self.maps.novelty
        frame["screened"] = False if self.maps.screened is None else self.maps.screened
        return frame

    @property
    def lesions(self) -> "DataFrame":
        """A row for each lesion, worst first. `geometry` is its outline, in level-0 pixels."""
        from napari_confgrade.exports.parts import region_rows

        columns = ["region", "grade", "confidence", "area_mm2", "length_mm"]
        rows = [row for row in region_rows(self) if row["kind"] == "lesion"]
        frame, tiles = data_frame(rows, columns), self.maps.tiles
        frame["geometry"] = [lesion.outline(tiles) for lesion in self.maps.lesions if tiles]
        return frame.rename(columns={"region": "name"})

    @property
    def headline(self) -> str:
        """The grade, confidence and flag in one line; "cannot judge" for an unfamiliar slide."""
        if self.unfamiliar:
            return f"{CANNOT_JUDGE} (its guess: {self.grade}); {self.flag}"
        return f"{self.grade}, confidence {self.confidence:.2f}; {self.flag}"

    def plot(self) -> "Figure":
        """A matplotlib figure of the slide, its heat maps and each grade's probability."""
        from napari_confgrade.api.plotting import plot_result

        return plot_result(self, self.headline)

    @checked
    def export(self, out: NewPath | None = None) -> Path:
        """Save the slide's report (.html), GeoJSON (.geojson) or tile table (.csv), by the suffix.

        If `out` is a folder, by default export/, it gets all of them. Returns the path.
        """
        from napari_confgrade.exports.job import export_slide
        from napari_confgrade.exports.registry import export_file
        from napari_confgrade.lab.decisions import DecisionLog
        from napari_confgrade.lab.signout import UNREAD, SignOut

        path = out or (self._folder or Path()) / EXPORT_FOLDER
        signout, slide = UNREAD, self.provenance.slide
        if self._folder:
            log = DecisionLog(self._folder)
            decision = log.latest_decisions().get(slide)
            signout = SignOut.read(log, slide, self.provenance.fingerprint, decision)
        if path.is_dir() or not path.suffix:
            export_slide(path, self, signout)
        else:
            with output(path) as draft:
                export_file(draft, self, signout)
        return path

    def _repr_html_(self) -> str:
        facts = {
            "Slide": self.provenance.slide,
            "Model": self.provenance.model,
            "Range": (" to " if self.scale.ordered else " or ").join(dict.fromkeys(self.range)),
        }
        if not self.unfamiliar:
            facts |= {f"Probability of {g}": chance(p) for g, p in self.probabilities.items()}
        return html_card(self.headline, facts, [*self.reasons, *self.notes])
