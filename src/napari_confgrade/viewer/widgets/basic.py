"""Small parts that the docks share. Users' text is always shown as plain text."""

import html
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtGui import QImage, QPixmap
from qtpy.QtWidgets import (
    QComboBox,
    QFileDialog,
    QHBoxLayout,
    QLabel,
    QPushButton,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from napari_confgrade.confidence.flags import Flag
from napari_confgrade.wording import rename_options

# Each flag has a sign and a word as well, and white text is readable on all three colours.
FLAG_SIGNS: dict[Flag, str] = {"accept": "✔", "caution": "▲", "review": "✖"}
FLAG_COLOURS: dict[Flag, str] = {"accept": "#0072b2", "caution": "#a86400", "review": "#c0282d"}

# What the docks call an option, where that is more than its keyword.
_CAPTIONS = {
    "mpp": "Pixel size",
    "override_mpp": "Override the file's",
    "mpp_column": "Pixel size column",
    "tile_mpp": "Tile pixel size",
    "tile_size": "Tile side",
    "out": "Save in",
    "seeds": "Members",
    "holdout": "Hold-out",
    "outlines": "Inside outlines",
    "source": "Classifier",
    "std": "Deviation",
    "truth": "Truth column",
    "scores": "Score columns",
    "max_error": "Most errors",
    "restart": "New count",
    "geojson": "GeoJSON",
    "similar": "Similar tiles",
}


def caption(keyword: str) -> str:
    return _CAPTIONS.get(keyword, keyword.replace("_", " ").capitalize())


def in_captions(text: str) -> str:
    """A message with each option that it names as the docks call it."""
    return rename_options(text, lambda keyword: f"“{caption(keyword)}”")


class Text(QLabel):
    """Wrapped plain text, which takes no room while it is empty."""

    def __init__(self, text: str = "", *, style: str = "", tip: str = "") -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setWordWrap(True)
        self.setMinimumWidth(1)  # a long path must not widen the dock
        self.setStyleSheet(style)
        self.setToolTip(tooltip(tip))
        super().setText(text)
        if not text:
            self.hide()

    def setText(self, text: str) -> None:
        super().setText(in_captions(text))
        self.setVisible(bool(text))


class Alert(Text):
    """What went wrong, or needs attention."""

    def __init__(self) -> None:
        super().__init__(style="border-left: 3px solid #e69f00; padding: 2px 2px 2px 4px;")
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)


def tooltip(text: str) -> str:
    """Text for a tooltip, which Qt would otherwise read as HTML."""
    return f"<p>{html.escape(text).replace(chr(10), '<br>')}</p>" if text else ""


def button(text: str, tip: str, clicked: Callable[[], object]) -> QPushButton:
    made = QPushButton(text.replace("&", "&&"))
    made.setToolTip(tooltip(tip))
    made.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # a click leaves the keys with the viewer
    made.clicked.connect(lambda *_: clicked())
    return made


def choice(tip: str, *items: str) -> QComboBox:
    made = shrinking(QComboBox())
    made.addItems(items)
    made.setToolTip(tooltip(tip))
    made.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    return made


def shrinking(box: QComboBox) -> QComboBox:
    """Let a combo box shrink with the dock, however long its items are."""
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    box.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
    return box


def row(
    *parts: QWidget | str, stretch: int | None = None, into: QWidget | None = None, spacing: int = 4
) -> QWidget:
    """Widgets side by side; a string is a caption. The part at `stretch` takes the spare room."""
    return _line_up(QHBoxLayout, parts, stretch, into, spacing)


def stack(
    *parts: QWidget, stretch: int | None = None, into: QWidget | None = None, spacing: int = 2
) -> QWidget:
    """Widgets from the top down, `into` a widget or in a new one."""
    return _line_up(QVBoxLayout, parts, stretch, into, spacing)


def _line_up(
    kind: type, parts: Sequence[QWidget | str], stretch: int | None, into: QWidget, spacing: int
) -> QWidget:
    made = into or QWidget()
    layout = kind(made)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(spacing)
    for index, part in enumerate(parts):
        layout.addWidget(QLabel(part) if isinstance(part, str) else part, int(index == stretch))
    return made


def pixmap(pixels: np.ndarray) -> QPixmap:
    """From uint8 RGB."""
    height, width, _ = pixels.shape
    content = pixels.tobytes()
    return QPixmap.fromImage(
        QImage(content, width, height, 3 * width, QImage.Format.Format_RGB888).copy()
    )


def ask_folder(parent: QWidget, title: str, then: Callable[[Path], object]) -> None:
    if path := QFileDialog.getExistingDirectory(parent, title):
        then(Path(path))


def ask_file(parent: QWidget, title: str, then: Callable[[Path], object], kinds: str = "") -> None:
    if path := QFileDialog.getOpenFileName(parent, title, "", kinds)[0]:
        then(Path(path))


def ask_new_file(parent: QWidget, title: str, name: str, then: Callable[[Path], object]) -> None:
    if path := QFileDialog.getSaveFileName(parent, title, name)[0]:
        then(Path(path))
