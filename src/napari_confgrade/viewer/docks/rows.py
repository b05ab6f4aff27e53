"""The worklist's rows: a thumbnail, the model's verdict and the reviewer's."""

from contextlib import suppress

from cachetools import LRUCache
from qtpy.QtCore import QAbstractListModel, QModelIndex, QRect, QSize, Qt
from qtpy.QtGui import QColor, QFont, QPainter, QPixmap
from qtpy.QtWidgets import QStyledItemDelegate, QStyleOptionViewItem

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.review.worklist import Item
from napari_confgrade.viewer.docks.widgets import FLAG_COLOURS, FLAG_SIGNS, tooltip
from napari_confgrade.viewer.reviewing import Review

HEIGHT_PX, THUMBNAIL_PX, BADGE_PX = 52, 48, 74


def describe(item: Item, review: Review) -> tuple[str, str, str]:
    """A row's three lines: the slide, what the model says, and what was decided."""
    name = item.source.name + (f"  ({item.patient})" if item.patient else "")
    if review.conceals(item):
        return name, "hidden until you answer", ""
    if item.row:
        verdict = f"{item.row['grade']}, confidence {item.row['confidence']:.2f}"
    elif review.background and item is review.background.current:
        verdict = "grading…"
    elif item.stale:
        verdict = f"stale: {item.stale}"
    else:
        verdict = f"not graded: {item.entry.row['message']}" if item.entry else "waiting"
    said = []
    if (standing := item.standing) and standing.verdict:
        said.append(standing.describe() + (" (on an earlier file)" * item.decision_is_stale))
    if standing and standing.note:
        said.append(f"“{' '.join(standing.note.split())}”")
    return name, verdict, ", ".join(said)


class Rows(QAbstractListModel):
    def __init__(self, review: Review) -> None:
        super().__init__()
        self._review, self.items = review, review.rows

    def reset(self) -> None:
        self.beginResetModel()
        self.items = self._review.rows
        self.endResetModel()

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.items)

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        if role not in (Qt.ItemDataRole.DisplayRole, Qt.ItemDataRole.ToolTipRole):
            return None
        item = self.items[index.row()]
        lines = list(describe(item, self._review))
        if role == Qt.ItemDataRole.DisplayRole:
            return "\n".join(lines)
        if (standing := item.standing) and lines[2]:
            lines[2] += f" by {standing.note_by or standing.reviewer}"
            if standing.verdict and standing.note_by not in ("", standing.reviewer):
                lines.append(f"Decided by {standing.reviewer}")
        return tooltip("\n".join(filter(None, lines)))


class RowPainter(QStyledItemDelegate):
    def __init__(self, review: Review) -> None:
        super().__init__()
        self._review = review
        self._thumbnails: LRUCache[object, QPixmap] = LRUCache(300)

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex) -> QSize:
        return QSize(100, HEIGHT_PX)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex) -> None:
        review, box, items = self._review, option.rect, index.model().items
        item = items[index.row()]
        painter.save()
        painter.setPen(option.widget.palette().text().color())
        if item is review.current:
            painter.fillRect(box, QColor(70, 130, 220, 90))
        after = items[index.row() + 1 : index.row() + 2]
        if not (item.patient and after and after[0].patient == item.patient):
            painter.fillRect(box.left(), box.bottom(), box.width(), 1, QColor(128, 128, 128, 90))
        picture = self._thumbnail(item)
        place = picture.rect()
        place.moveCenter(QRect(box.left(), box.top(), HEIGHT_PX, HEIGHT_PX).center())
        painter.drawPixmap(place, picture)

        flag = None if review.conceals(item) else item.flag
        text = box.adjusted(HEIGHT_PX + 4, 2, -4, 0)
        for number, line in enumerate(describe(item, review)):
            font = QFont(option.font)
            font.setBold(number == 0 and not item.decided)
            font.setItalic(number == 2)
            painter.setFont(font)
            width = text.width() - (BADGE_PX + 4 if flag and number == 0 else 0)
            line = painter.fontMetrics().elidedText(line, Qt.TextElideMode.ElideRight, width)
            painter.drawText(QRect(text.left(), text.top() + 16 * number, width, 16), 0, line)
        if flag:
            review.seen.add(item.source.path)
            badge = QRect(text.right() - BADGE_PX, text.top(), BADGE_PX, 16)
            painter.fillRect(badge, QColor(FLAG_COLOURS[flag]))
            painter.setFont(option.font)
            painter.setPen(QColor("white"))
            painter.drawText(badge, Qt.AlignmentFlag.AlignCenter, f"{FLAG_SIGNS[flag]} {flag}")
        painter.restore()

    def _thumbnail(self, item: Item) -> QPixmap:
        key = item.entry and (item.source.path, item.entry.key)
        if key not in self._thumbnails:
            picture, worklist = QPixmap(THUMBNAIL_PX, THUMBNAIL_PX), self._review.worklist
            picture.fill(QColor(128, 128, 128, 50))
            with suppress(ConfgradeError):
                if key and worklist and (content := worklist.store.thumbnail(item.source.name)):
                    picture.loadFromData(content)
            fit = Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation
            self._thumbnails[key] = picture.scaled(THUMBNAIL_PX, THUMBNAIL_PX, *fit)
        return self._thumbnails[key]
