"""Labels and tooltips. They show plain text, never HTML, and name no command-line option."""

import html
import re

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel
from superqt import QElidingLabel

from napari_confgrade.confidence.flags import Flag
from napari_confgrade.wording import rename_options

SMALL_PX = 11
SMALL = f"font-size: {SMALL_PX}px;"
# Each flag has a sign and a word as well, and white text is readable on all three colours.
FLAG_SIGNS: dict[Flag, str] = {"accept": "✔", "caution": "▲", "review": "✖"}
FLAG_COLOURS: dict[Flag, str] = {"accept": "#0072b2", "caution": "#a86400", "review": "#c0282d"}
# The caption of each option whose keyword would not make a good one.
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
    "max_error": "Errors allowed",
    "restart": "New count",
    "geojson": "GeoJSON",
    "similar": "Similar tiles",
}
_OR_COMMAND = re.compile(r""",? or (?:run|use) `?confgrade [a-z]+(?: "[^"]*")?`?""")


def caption(keyword: str) -> str:
    return _CAPTIONS.get(keyword, keyword.replace("_", " ").capitalize())


def in_captions(text: str) -> str:
    """Reword a message for a dock: name fields, not options, and drop "or run confgrade …"."""
    return rename_options(_OR_COMMAND.sub("", text), lambda keyword: f"“{caption(keyword)}”")


class Text(QLabel):
    """A label of wrapped plain text, hidden while empty. `setText` rewords any options in it."""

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

    def setStyleSheet(self, style: str) -> None:
        if style != self.styleSheet():  # setting one redraws the window
            super().setStyleSheet(style)


class Alert(Text):
    """A label with an orange bar, for an error or a warning."""

    def __init__(self) -> None:
        super().__init__(style="border-left: 3px solid #e69f00; padding: 2px 2px 2px 4px;")
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)


def tooltip(text: str) -> str:
    """Plain text escaped for a tooltip, which Qt would otherwise read as HTML."""
    escaped = html.escape(in_captions(text)).replace("\n", "<br>")
    return f"<p>{escaped}</p>" if text else ""


class ElidedText(QElidingLabel):
    """One line of plain text, which is shortened to fit."""

    def __init__(self) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setMinimumWidth(1)


class FlagBadge(Text):
    """A coloured badge that shows a flag (accept, caution or review), with an optional count."""

    def __init__(self, tip: str = "", *, style: str = "") -> None:
        super().__init__(tip=tip)
        self._style = (
            f"color: white; font-weight: bold; border-radius: 4px; padding: 0 8px; {style}"
        )
        self.setWordWrap(False)
        self.setAlignment(Qt.AlignmentFlag.AlignCenter)

    def show_flag(self, flag: Flag, count: int | None = None) -> None:
        self.setStyleSheet(f"QLabel {{ background: {FLAG_COLOURS[flag]}; {self._style} }}")
        number = "" if count is None else f" {count:,}"
        self.setText(f"{FLAG_SIGNS[flag]}{number} {flag}")
