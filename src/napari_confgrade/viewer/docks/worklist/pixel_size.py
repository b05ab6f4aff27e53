"""Asking once for the pixel size of all the files that state none."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QWidget

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.lab.facts import kind_of
from napari_confgrade.slides.pixel_size import parse_pixel_size
from napari_confgrade.viewer.widgets.basic import Alert, button, choice, row, stack
from napari_confgrade.viewer.widgets.dock import follow, listen
from napari_confgrade.viewer.workspace import Workspace
from napari_confgrade.wording import counted

OBJECTIVES = "40× (0.25 µm/px)", "20× (0.5 µm/px)", "10× (1 µm/px)", "5× (2 µm/px)"
_TIP = (
    "An objective stands for a scanner's usual pixel size. A camera on a microscope can differ "
    "from that by half: measure its µm/px on a stage micrometer."
)


class PixelSizeQuestion(QWidget):
    """Once answered, it shrinks to a button that asks again."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self._kind, self._reopened = workspace, "", False
        self.question, self.size = Alert(), choice(_TIP, *OBJECTIVES)
        self.size.setEditable(True)
        self.size.setFocusPolicy(Qt.FocusPolicy.StrongFocus)  # or its digits would be decisions
        self.size.setCurrentIndex(-1)
        self.size.lineEdit().setPlaceholderText("µm/px, or the objective")
        self.size.lineEdit().returnPressed.connect(self._apply)
        self.apply = button("Use for all", "For every such file, now and later.", self._apply)
        self.change = button("", "Give these files another pixel size.", self._reopen)
        self._asking = stack(self.question, row(self.size, self.apply, stretch=0))
        stack(self._asking, self.change, into=self)
        listen(self, self._update, workspace.worklist.changed)
        follow(self, workspace.session, self._update, "slide", "settings")

    def _update(self) -> None:
        folder, current = self._workspace.worklist.folder, self._workspace.worklist.current
        lacking, kind = self._workspace.intake.lacking, current and kind_of(current.source.path)
        given = folder and kind and folder.facts.pixel_sizes.get(kind)
        self._kind = lacking[0] if lacking else kind or ""
        asking = bool(lacking or (given and self._reopened))
        if asking and self._asking.isHidden():
            files = counted(lacking[1], f"{self._kind} file") if lacking else f"{self._kind} files"
            self.question.setText(f"Grading needs a pixel size. What is it, for the {files} here?")
        self._asking.setVisible(asking)
        self.change.setText(f"{kind} files: {given:g} µm/px. Change…" if given else "")
        self.change.setVisible(bool(given) and not asking)
        self.setVisible(asking or bool(given))

    def _reopen(self) -> None:
        self._reopened = True
        self._update()

    def _apply(self) -> None:
        try:
            mpp = parse_pixel_size(self.size.currentText())
        except ConfgradeError as error:
            self.question.setText(error.message)
            return
        self._reopened = False
        self.size.clearFocus()
        self._workspace.intake.set_pixel_size(self._kind, mpp)
