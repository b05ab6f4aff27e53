"""Which map lies on the slide, and what its colours mean."""

import numpy as np
from qtpy.QtCore import QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent
from qtpy.QtWidgets import QCheckBox, QWidget

from napari_confgrade.results.maps import MapKind, map_kinds, ramp
from napari_confgrade.viewer.widgets.basic import Text, choice, row, stack, tooltip
from napari_confgrade.viewer.widgets.dock import follow
from napari_confgrade.viewer.workspace import Workspace


class Legend(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.kind: MapKind | None = None
        self.setFixedHeight(26)

    def paintEvent(self, event: QPaintEvent) -> None:
        if not (kind := self.kind):
            return
        painter, stepped = QPainter(self), kind.shows == "grade"
        colours = ramp(kind.anchors, np.linspace(0, 1, len(kind.ticks) if stepped else 100))
        step = self.width() / len(colours)
        for index, colour in enumerate(colours.tolist()):
            painter.fillRect(QRectF(index * step, 0, step + 1, 9), QColor(*colour))
        room, align = self.width() / len(kind.ticks), Qt.AlignmentFlag
        ends = {} if stepped else {0: align.AlignLeft, len(kind.ticks) - 1: align.AlignRight}
        for index, tick in enumerate(kind.ticks):
            text = self.fontMetrics().elidedText(tick, Qt.TextElideMode.ElideRight, int(room))
            box = QRectF(index * room, 10, room, 16)
            painter.drawText(box, ends.get(index, align.AlignHCenter), text)


class MapPanel(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._session = session = workspace.session
        self.smooth = QCheckBox("Smooth")
        self.smooth.setChecked(workspace.overlays.smooth)
        self.smooth.toggled.connect(workspace.overlays.set_smooth)
        self.smooth.setToolTip(tooltip("Contours, or else the square tiles that the model read."))
        self.choice, self.legend, self.visible = choice(""), Legend(), QCheckBox("Show")
        self.choice.activated.connect(session.choose_map)
        self.visible.toggled.connect(lambda on: setattr(session, "overlays", on))
        self.visible.setToolTip(
            tooltip("Hide all maps and outlines with H, or for a moment with G.")
        )
        self.lacking = Text("This result was stored without the values for this map.")
        chooser = row("Map", self.choice, self.smooth, self.visible, stretch=1)
        stack(chooser, self.legend, self.lacking, into=self)
        fields = "result", "preview", "concealed", "map_index", "map_chosen", "overlays"
        follow(self, session, self._update, *fields)

    def _update(self) -> None:
        session = self._session
        maps, kind = session.maps, session.map_kind
        if not (maps and maps.tiles and kind and session.scale):
            self.hide()
            return
        titles = [each.title for each in map_kinds(session.scale)]
        if titles != [self.choice.itemText(index) for index in range(self.choice.count())]:
            self.choice.clear()
            self.choice.addItems(titles)
        self.choice.setCurrentText(kind.title)
        self.visible.setChecked(session.overlays)
        self.setToolTip(tooltip(kind.meaning))
        lacking = kind.shows == "unfamiliarity" and maps.novelty is None
        self.lacking.setVisible(lacking and session.result is not None)
        self.legend.kind = kind
        self.legend.update()
        if self.parent():
            self.show()
