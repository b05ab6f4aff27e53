"""The selected region's size, and the reader's own name, grade and note for it."""

from qtpy.QtWidgets import QWidget

from napari_confgrade.lab.findings import describe_size, measure
from napari_confgrade.results.regions import Shape
from napari_confgrade.viewer.widgets.basic import Text, button, choice, row, stack
from napari_confgrade.viewer.widgets.fields import line
from napari_confgrade.viewer.workspace import Workspace

_NO_GRADE = "No grade"


class FindingEditor(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self._shape: Shape | None = None
        self._saved = "", "", ""
        self.name, self.note = line("Name", "The region's name."), line("Note", "")
        self.grade, self.size = choice("Your own grade for this region."), Text()
        self.save = button("Save", "Keep it with your decisions.", self._save)
        for field in self.name, self.note:
            field.editingFinished.connect(self._save_changes)
        self.grade.activated.connect(self._save_changes)
        lines = row(self.name, self.grade), row(self.note, self.save, stretch=0)
        stack(self.size, *lines, into=self)
        self.hide()

    def edit(self, shape: Shape | None) -> None:
        """What is being typed stays while the same outline is selected."""
        session, same = (
            self._workspace.session,
            shape and self._shape and shape.wkt == self._shape.wkt,
        )
        self._shape = shape
        self.setVisible(shape is not None)
        if same or not (shape and session.scale):
            return
        found = self._workspace.findings.of(shape)
        self.name.setText(found.name if found else shape.name)
        self.note.setText(found.note if found else "")
        self.grade.clear()
        self.grade.addItems([_NO_GRADE, *session.scale.grades])
        self.grade.setCurrentText(found.grade if found else _NO_GRADE)
        self._saved = self._said()
        self._show_size("")

    def _said(self) -> tuple[str, str, str]:
        grade = self.grade.currentText() if self.grade.currentIndex() > 0 else ""
        return self.name.text(), grade, self.note.text()

    def _save_changes(self, *_: object) -> None:
        if self._said() != self._saved:
            self._save()

    def _save(self) -> None:
        if self._shape and self._workspace.findings.describe(self._shape, *self._said()):
            self._saved = self._said()
            self._show_size(". Saved.")

    def _show_size(self, ending: str) -> None:
        shape, mpp = self._shape, self._workspace.session.mpp
        self.size.setText(
            describe_size(measure(shape.wkt, mpp) if shape and mpp else None) + ending
        )
