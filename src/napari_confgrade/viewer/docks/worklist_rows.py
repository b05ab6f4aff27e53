"""The worklist's rows: each slide's thumbnail, model grade and flag, and decision."""

from cachetools import LRUCache
from qtpy.QtCore import QAbstractListModel, QModelIndex, QRect, QSize, Qt
from qtpy.QtGui import QColor, QFont, QPainter, QPixmap
from qtpy.QtWidgets import QStyledItemDelegate, QStyleOptionViewItem

from napari_confgrade.lab.worklist import WorklistItem
from napari_confgrade.results.store import Entry
from napari_confgrade.viewer.widgets.text import FLAG_COLOURS, FLAG_SIGNS, tooltip
from napari_confgrade.viewer.workspace import Workspace

HEIGHT_PX, THUMBNAIL_PX, BADGE_PX = 52, 48, 74
_SCREENFUL = 50  # rows


class RowModel(QAbstractListModel):
    """The worklist's rows as a Qt list model, with a cache of thumbnails."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace, self._worker = workspace, workspace.loop.worker(self)
        self.items = workspace.worklist.rows
        self._thumbnails: LRUCache[str, QPixmap] = LRUCache(6 * _SCREENFUL)

    def reset(self) -> None:
        self.beginResetModel()
        self.items = self.workspace.worklist.rows
        self.endResetModel()

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.items)

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        if role not in (Qt.ItemDataRole.DisplayRole, Qt.ItemDataRole.ToolTipRole):
            return None
        row = self.workspace.row(self.items[index.row()])
        lines = [row.title, row.grade, row.decision or row.why]
        if role == Qt.ItemDataRole.DisplayRole:
            return "\n".join(lines)
        return tooltip("\n".join(filter(None, [*lines, row.decided_by, row.reasons])))

    def thumbnail(self, item: WorklistItem) -> QPixmap | None:
        return self._thumbnails.get(item.entry.key) if item.entry else None

    def load_thumbnails(self, top: int) -> None:
        """Fetch the missing thumbnails for a screenful of rows, from row `top` down."""
        items, folder = self.items[top : top + _SCREENFUL], self.workspace.worklist.folder
        entries = [item.entry for item in items if item.entry and item.entry.key]
        lacking = [entry for entry in entries if entry.key not in self._thumbnails]
        if folder and lacking:
            self._worker.start(
                lambda: [(e, folder.store.thumbnail(e.slide)) for e in lacking],
                done=self._take,
                failed=lambda _: None,
            )

    def _take(self, thumbnails: list[tuple[Entry, bytes]]) -> None:
        fit = Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation
        for entry, content in thumbnails:
            picture = QPixmap()
            if picture.loadFromData(content):
                picture = picture.scaled(THUMBNAIL_PX, THUMBNAIL_PX, *fit)
            self._thumbnails[entry.key] = picture
        self.dataChanged.emit(self.index(0), self.index(len(self.items) - 1))


class RowPainter(QStyledItemDelegate):
    """Paints a row of a `RowModel`. One patient's adjacent slides get no line between them."""

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex) -> QSize:
        return QSize(100, HEIGHT_PX)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex) -> None:
        box, rows = option.rect, index.model()
        item, *after = rows.items[index.row() : index.row() + 2]
        row = rows.workspace.row(item)
        painter.save()
        painter.setPen(option.widget.palette().text().color())
        if item is rows.workspace.worklist.current:
            painter.fillRect(box, QColor(70, 130, 220, 90))
        if not (item.patient and after and after[0].patient == item.patient):
            painter.fillRect(box.left(), box.bottom(), box.width(), 1, QColor(128, 128, 128, 90))
        picture = rows.thumbnail(item)
        place = picture.rect() if picture else QRect(0, 0, THUMBNAIL_PX, THUMBNAIL_PX)
        place.moveCenter(QRect(box.left(), box.top(), HEIGHT_PX, HEIGHT_PX).center())
        painter.fillRect(place, QColor(128, 128, 128, 50))
        if picture:
            painter.drawPixmap(place, picture)

        text = box.adjusted(HEIGHT_PX + 4, 2, -4, 0)
        said = [row.grade, row.decision or row.why]
        if item.decided:
            said = [row.decision, f"model: {row.grade}"]
        for number, line in enumerate([row.title, *said]):
            font = QFont(option.font)
            font.setBold(number == 0 and not item.decided)
            font.setItalic(number == 2)
            painter.setFont(font)
            width = text.width() - (BADGE_PX + 4 if row.flag and number == 0 else 0)
            line = painter.fontMetrics().elidedText(line, Qt.TextElideMode.ElideRight, width)
            painter.drawText(QRect(text.left(), text.top() + 16 * number, width, 16), 0, line)
        if flag := row.flag:
            badge = QRect(text.right() - BADGE_PX, text.top(), BADGE_PX, 16)
            painter.fillRect(badge, QColor(FLAG_COLOURS[flag]))
            painter.setFont(option.font)
            painter.setPen(QColor("white"))
            painter.drawText(badge, Qt.AlignmentFlag.AlignCenter, f"{FLAG_SIGNS[flag]} {flag}")
        painter.restore()
