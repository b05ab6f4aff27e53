"""A form of magicgui widgets, made from the signature and docstring of an API function."""

import inspect
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, get_args

from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, ComboBox, FileEdit, LineEdit
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QWidget

from napari_confgrade.api.arguments import argument_help, plain_type
from napari_confgrade.cohorts.columns import Columns, read_with_roles
from napari_confgrade.confidence.scale import PRESETS
from napari_confgrade.encoders.registry import ENCODERS
from napari_confgrade.tables.table import number
from napari_confgrade.training.recipes import DEFAULT_ENCODER, RECIPES
from napari_confgrade.viewer.controllers.workers import Worker
from napari_confgrade.viewer.widgets.controls import (
    button,
    captioned,
    choice,
    make_editable,
    row,
    stack,
)
from napari_confgrade.viewer.widgets.dialogs import TABLES
from napari_confgrade.viewer.widgets.text import caption, tooltip
from napari_confgrade.wording import options_in

_DIALOGS = {"DIR": "d", "PATH": "w", "TABLE": "r"}  # magicgui's dialog mode for each metavar
COLUMNS = "slide_column", "grade_column", "patient_column", "mpp_column", "site_column"
_HEADINGS = "truth", "fold_column", "split_column", *COLUMNS  # each names a table's column
_CHOICES = {
    "scale": list(PRESETS),
    "encoder": [record.name for record in ENCODERS],
    "recipe": list(RECIPES),
    **{name: [] for name in _HEADINGS},
}
_HINTS = {
    "slides": "the table's folder",
    "features": "in place of slides",
    "encoder": DEFAULT_ENCODER,
    **dict.fromkeys(COLUMNS, "by its heading"),
}


class Field:
    """The input widget for one function argument, chosen by its type. Empty means the default."""

    def __init__(
        self, parameter: inspect.Parameter, tip: str, offers: Sequence[str] | None
    ) -> None:
        self._kind, takes = plain_type(parameter.annotation)
        default = parameter.default
        offers = [each for each in get_args(self._kind) if isinstance(each, str)] or offers
        self.widget: Any
        self.line: Any = None
        if self._kind is bool:
            self.widget = CheckBox(value=bool(default))
        elif takes and self._kind is Path:
            mode, is_table = FileDialogMode(_DIALOGS[takes.metavar]), takes.metavar == "TABLE"
            self.widget = FileEdit(mode=mode, filter=TABLES if is_table else None)
            self.widget.choose_btn.text = "File…" if is_table else "Folder…"
            self.line = self.widget.line_edit.native
        elif offers is not None:
            self.widget = ComboBox(choices=["", *offers])
            self.line = make_editable(choice("", box=self.widget.native))
        else:
            self.widget = LineEdit()
            self.line = self.widget.native
        self.widget.tooltip = tooltip(tip)
        self.row = row(self.widget.native, stretch=0)
        if self.line is not None:
            self.line.setMinimumWidth(40)
            self.line.setPlaceholderText(str(default) if isinstance(default, int | str) else "")
            self.line.returnPressed.connect(self.line.clearFocus)  # the reviewer's keys work again

    @property
    def value(self) -> Any:
        """The entry as the argument's type, or None if empty. An invalid number is left as text."""
        if self.line is None:
            return self.widget.value
        text = self.line.text().strip()
        if not text:
            return None
        if self._kind is Path:
            return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111  # never raises
        value = number(text) if self._kind in (int, float) else None
        if value is None:
            return text
        return int(value) if value.is_integer() else value

    def set(self, value: object) -> None:
        self.line.setText(str(value))

    def add_picker(self, text: str, ask: Callable[..., None], title: str) -> None:
        """Add a button whose file dialog fills in the field."""
        self.row.layout().addWidget(button(text, title, lambda: ask(self.row, title, self.set)))


class Form(QWidget):
    """Input fields for a function's arguments: those in `shown`, and `more` under More settings.

    Each of the `hints` is the placeholder that says what an empty field means.
    """

    edited = Signal(str)

    def __init__(
        self,
        function: Callable[..., Any],
        shown: Sequence[str],
        more: Sequence[str] = (),
        **hints: str,
    ) -> None:
        super().__init__()
        self._folded = set(more)
        self.fields: dict[str, Field] = {}
        parameters, described = inspect.signature(function).parameters, argument_help(function)
        for name in *shown, *more:
            field = self.fields[name] = Field(parameters[name], described[name], _CHOICES.get(name))
            if field.line is not None:
                field.line.textChanged.connect(lambda _, name=name: self.edited.emit(name))
            if hint := hints.get(name, _HINTS.get(name)):
                field.line.setPlaceholderText(hint)
        self._more = self._lay_out(more)
        self.more = button("", "Settings that are seldom needed.", self._fold)
        self.more.setCheckable(True)
        stack(self._lay_out(shown), self.more, self._more, into=self, spacing=4)
        self.more.setVisible(bool(more))
        self._fold()

    def __getitem__(self, name: str) -> Field:
        return self.fields[name]

    def read(self) -> dict[str, Any]:
        """The fields that are filled in, as keyword arguments. The function checks them itself."""
        return {name: field.value for name, field in self.fields.items() if field.value is not None}

    def offer_headings(self, table: Path | None, worker: Worker) -> None:
        """Read the table's headings in the background, and offer them in each column drop-down."""

        def offer(headings: Sequence[str]) -> None:
            for field in (self[name] for name in _HEADINGS if name in self.fields):
                typed = field.value
                field.widget.choices = ["", *dict.fromkeys(filter(None, headings))]
                field.set(typed or "")

        if table and table.is_file():  # if it cannot be read, the job will say why
            read = partial(read_with_roles, table, Columns())
            worker.start(read, done=lambda found: offer(found.header), failed=lambda _: offer([]))

    def follow_labels(self, worker: Worker) -> None:
        """Offer the label table's headings whenever the path in `labels` is edited."""
        labels = self["labels"]
        labels.line.textChanged.connect(lambda _: self.offer_headings(labels.value, worker))

    def explain(self, message: str) -> str:
        """Open More settings if the message names a field in there. Returns the message."""
        if self._folded.intersection(options_in(message)):
            self.more.setChecked(True)
            self._fold()
        return message

    def _lay_out(self, names: Sequence[str]) -> QWidget:
        return captioned({caption(name): self[name].row for name in names})

    def _fold(self) -> None:
        self._more.setVisible(self.more.isChecked())
        self.more.setText(f"{'▾' if self.more.isChecked() else '▸'} More settings")
