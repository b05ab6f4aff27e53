"""Recording what the reviewer finds on the open slide: regions, lengths and snapshots."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import shapely
from psygnal import Signal

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.lab.findings import Finding
from napari_confgrade.lab.signout import UNREAD, Part, SignOut
from napari_confgrade.results.regions import Shape
from napari_confgrade.viewer.controllers.decisions import NOT_A_FILE, SingleSlideController
from napari_confgrade.viewer.controllers.worklist import Controller, WorklistController


class FindingController(Controller):
    """Saves the reviewer's findings on the open slide, and keeps `session.signout` up to date.

    Each reader changes only their own findings. In blind mode, they see only their own.
    """

    recorded = Signal(object, object)  # the new finding or None, and those that it replaced

    def __init__(self, worklist: WorklistController, single: SingleSlideController) -> None:
        super().__init__(worklist)
        self._single = single
        self._inputs: object = None
        events = self.session.events
        for signal in worklist.changed, events.slide, events.identified, events.reviewer:
            signal.connect(self._follow)
        events.result.connect(self._restore)
        worklist.rearranged.connect(self._reload)  # as after a merge

    def describe(self, part: Part, name: str, grade: str, note: str) -> bool:
        """Save the reviewer's name, grade and note for a part. Returns whether it was saved."""
        name = name.strip() or part.name
        finding = replace(self._own(part), name=name, note=note)
        if grade or not finding.deleted:  # a note alone does not restore a deleted part
            finding = replace(finding, grade=grade, deleted=False)
        if not self._record(finding):
            return False
        if part.shape and not part.shape.in_file:
            self._swap_shapes([part], name, part.shape.wkt)
        return True

    def grade_shapes(self, graded: Iterable[tuple[Shape, str]]) -> None:
        """Save the reviewer's grade for each of these shapes, graded by the model or not."""
        for shape, grade in graded:
            self._record(self._new(wkt=shape.wkt, name=shape.name, grade=grade))

    def reshape(self, part: Part, outline: shapely.Geometry) -> None:
        """Give a part the outline that the reviewer has drawn for it."""
        wkt = shapely.to_wkt(outline, 2)
        finding = replace(self._own(part), wkt=wkt, area_px=None, length_px=None)
        if self._record(finding, [part]) and part.shape:
            self._swap_shapes([part], finding.name, wkt)

    def merge(self, parts: Sequence[Part]) -> None:
        """Join parts of the same kind into one, with the worst grade that the reviewer gave any."""
        scale = self.session.scale
        if len(parts) < 2 or len({part.kind for part in parts}) > 1 or not scale:
            self.session.say("Select two or more of one kind to merge, with Ctrl held.")
            return
        own = [self._own(part) for part in parts]
        given = {each.grade for each in own if not each.deleted}
        united = shapely.union_all([part.outline for part in parts])
        shared = sum(part.outline.area for part in parts) - united.area
        finding = replace(
            own[0],
            wkt=united.wkt,
            name=" + ".join(each.name for each in own),
            grade=next((grade for grade in reversed(scale.grades) if grade in given), ""),
            note="; ".join(each.note for each in own if each.note),
            replaces=_collection(shapely.from_wkt([each.replaces or None for each in own])),
            deleted=False,
            area_px=None if shared > 0.01 * united.area else sum(p.size_px[0] for p in parts),
            length_px=None,
        )
        if self._record(finding, parts) and parts[0].shape:
            self._swap_shapes(parts, finding.name, finding.wkt)

    def delete(self, part: Part) -> None:
        """Remove a drawn region. A model's lesion or fragment is only marked as rejected."""
        session = self.session
        if part.kind in ("lesion", "fragment") and session.scale:
            grade = session.scale.grades[0] if part.kind == "lesion" else ""
            self._record(replace(self._own(part), grade=grade, deleted=True))
        elif not all(each.is_by(session.reviewer) for each in part.findings):
            self.reset(part)
            session.say("Another reader has graded this region, so it stays.")
        elif not part.findings or self._record(None, [part]):
            self.grading.set_shapes(s for s in session.settings.shapes if s != part.shape)

    def reset(self, part: Part) -> None:
        """Withdraw the reviewer's finding, which brings back the model's own lesion or fragment."""
        if part.finding_by(self.session.reviewer):
            self._record(None, [part])

    def measure(self, line: shapely.LineString) -> None:
        self._record(self._new(wkt=shapely.to_wkt(line, 2), name="", kind="measurement"))

    def keep_snapshot(self, jpeg: bytes, bounds: Sequence[float]) -> bool:
        """Add a picture of the part of the slide within `bounds` to its report."""
        place = self.worklist.place
        try:
            name = place[0].log.keep_picture(jpeg) if place else ""
        except ConfgradeError as error:
            self.session.say(f"Not saved. {error.message}")
            return False
        wkt = shapely.to_wkt(shapely.box(*bounds), 2)
        return self._record(self._new(wkt=wkt, name=name, kind="snapshot"))

    def remove_mark(self, mark: Finding) -> None:
        if mark.is_by(self.session.reviewer):
            self.write(None, [mark])
        else:
            self.session.say(f"That is {mark.reviewer}'s, so only they can delete it.")

    def _new(self, **said: Any) -> Finding:
        session, place = self.session, self.worklist.place
        slide = place[1].source.name if place else ""
        fingerprint = session.slide.fingerprint if place and session.slide else ""
        return Finding(slide, fingerprint, mpp=session.mpp, reviewer=session.reviewer, **said)

    def _own(self, part: Part) -> Finding:
        """The reviewer's finding on a part, or else a new one that says nothing yet."""
        if own := part.finding_by(self.session.reviewer):
            return own
        if part.findings:
            other = part.findings[0]
            return replace(other, reviewer=self.session.reviewer, grade="", note="", deleted=False)
        if part.shape:
            return self._new(wkt=part.shape.wkt, name=part.name)
        (area, length), wkt = part.size_px, part.outline.wkt
        new = self._new(wkt=wkt, name=part.name, kind=part.kind, area_px=area, length_px=length)
        return replace(new, replaces=_collection([part.outline]))

    def _swap_shapes(self, parts: Sequence[Part], name: str, wkt: str) -> None:
        """Put one shape in the place of these parts' shapes, for the model to grade."""
        old, new = {p.shape.wkt for p in parts if p.shape}, Shape(name=name, wkt=wkt)
        shapes = (new if each.wkt in old else each for each in self.session.settings.shapes)
        self.grading.set_shapes(dict.fromkeys(shapes))

    def _record(self, finding: Finding | None, replaced: Sequence[Part] = ()) -> bool:
        own = (part.finding_by(self.session.reviewer) for part in replaced)
        return self.write(finding, list(filter(None, own)))

    def write(self, finding: Finding | None, removing: list[Finding]) -> bool:
        """Save a finding on the open slide, and withdraw others. Returns whether that worked."""
        session, place = self.session, self.worklist.place
        own = (each for each in session.signout.findings if each.is_by(session.reviewer))
        replaced = {each for each in own if finding and each.wkt == finding.wkt} | set(removing)
        if not (place and session.slide):
            session.say(NOT_A_FILE)
            return False
        try:
            place[0].log.record_finding(finding, removing=removing)
        except ConfgradeError as error:
            session.say(f"Not saved. {error.message}")
            return False
        self.read()
        self._single.keep_result()
        self.recorded.emit(finding, list(replaced))
        return True

    def _follow(self) -> None:
        session, place = self.session, self.worklist.place
        reader = session.decision, session.reviewer, session.blind, session.concealed
        inputs = place and place[1], session.slide, session.identified, reader
        if inputs != self._inputs:
            self._inputs = inputs
            self._reload()

    def _reload(self) -> None:
        self.read()
        self._restore()

    def read(self) -> None:
        """Read the open slide's findings from the log again."""
        session, place, signout = self.session, self.worklist.place, UNREAD
        try:
            if place and session.slide and session.identified:
                name, fingerprint = place[1].source.name, session.slide.fingerprint
                signout = SignOut.read(place[0].log, name, fingerprint, session.decision)
        except ConfgradeError as error:
            session.say(error.message)
        if session.blind or session.concealed:
            findings, marks = (
                tuple(each for each in found if each.is_by(session.reviewer))
                for found in (signout.findings, signout.marks)
            )
            signout = replace(signout, findings=findings, marks=marks)
        session.signout = signout

    def _restore(self) -> None:
        """Add any shape that is in the log but not in the result, as after a crash or a merge."""
        session = self.session
        drawn = {shape.wkt for shape in session.settings.shapes}
        found = {f.wkt: f.name for f in session.signout.findings if f.kind == "drawn"}
        lost = [Shape(name=name, wkt=wkt) for wkt, name in found.items() if wkt not in drawn]
        if lost and session.result and session.slide:
            self.grading.set_shapes([*session.settings.shapes, *lost])


def _collection(outlines: Iterable[shapely.Geometry | None]) -> str:
    """The outlines as the WKT of one flat GeometryCollection, or "" if there are none."""
    members = [
        member
        for each in filter(None, outlines)
        for member in (each.geoms if isinstance(each, shapely.GeometryCollection) else [each])
    ]
    return shapely.GeometryCollection(members).wkt if members else ""
