"""A public function's arguments as a form of magicgui's widgets, with its help and its checks."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, get_args

from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, ComboBox, FileEdit, LineEdit
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QWidget

from napari_confgrade.api.arguments import argument_help, converted, plain_type
from napari_confgrade.cohorts.columns import Columns, read_with_roles
from napari_confgrade.tables.table import number
from napari_confgrade.viewer.controllers.workers import Worker
from napari_confgrade.viewer.widgets.basic import (
    button,
    caption,
    in_captions,
    row,
    shrinking,
    stack,
    tooltip,
)
from napari_confgrade.viewer.widgets.fields import TABLES, captioned, steady
from napari_confgrade.wording import options_in

_DIALOGS = {"DIR": "d", "PATH": "w", "TABLE": "r"}  # by the argument's metavar
_COLUMNS = "truth", "slide_column", "grade_column", "patient_column", "site_column", "mpp_column"


class Field:
    """One argument. All but a tick is typed or picked as text, so that empty means the default."""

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
            mode = _DIALOGS[takes.metavar]
            self.widget = FileEdit(
                mode=FileDialogMode(mode), filter=TABLES if mode == "r" else None
            )
            self.widget.choose_btn.text = "File…" if mode == "r" else "Folder…"
            self.line = self.widget.line_edit.native
        elif offers is not None:
            self.widget = ComboBox(choices=["", *offers])
            shrinking(self.widget.native).setEditable(True)
            self.line = steady(self.widget.native).lineEdit()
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
        """What is no number stays text, for the function to refuse."""
        if self.line is None:
            return self.widget.value
        if not (text := self.line.text().strip()):
            return None
        if self._kind is Path:
            return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111  # never raises
        if self._kind in (int, float) and (value := number(text)) is not None:
            return int(value) if value.is_integer() else value
        return text

    def set(self, value: object) -> None:
        self.line.setText(str(value))

    def add_picker(self, text: str, ask: Callable[..., None], title: str) -> None:
        """A further button, whose dialog fills the field."""
        self.row.layout().addWidget(button(text, title, lambda: ask(self.row, title, self.set)))


class Form(QWidget):
    """The arguments in `shown`, and those in `more` behind a button.

    `offers` lists what may be picked for one, and `hints` say what an empty one means.
    """

    edited = Signal(str)

    def __init__(
        self,
        function: Callable[..., Any],
        shown: Sequence[str],
        more: Sequence[str] = (),
        *,
        offers: Mapping[str, Sequence[str]] | None = None,
        hints: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        self._function, self._folded = function, set(more)
        parameters, described = inspect.signature(function).parameters, argument_help(function)
        offers = dict.fromkeys(_COLUMNS, ()) | dict(offers or {})
        self.fields: dict[str, Field] = {}
        for name in *shown, *more:
            field = Field(parameters[name], described[name], offers.get(name))
            signal = field.widget.native.toggled if field.line is None else field.line.textChanged
            signal.connect(lambda _, name=name: self.edited.emit(name))
            self.fields[name] = field
        for name, hint in (hints or {}).items():
            self[name].line.setPlaceholderText(hint)
        self._more = self._lay_out(more)
        self.more = button("", "Settings that are seldom needed.", self._fold)
        self.more.setCheckable(True)
        stack(self._lay_out(shown), self.more, self._more, into=self, spacing=4)
        self.more.setVisible(bool(more))
        self._fold()

    def __getitem__(self, name: str) -> Field:
        return self.fields[name]

    def read(self, **others: Any) -> dict[str, Any]:
        """The arguments that are filled in. Raises ConfgradeError, which names the one at fault."""
        return converted(self._function, {n: f.value for n, f in self.fields.items()} | others)

    def offer_headings(self, table: Path | None, worker: Worker) -> None:
        """List the table's headings in the drop-down of each column."""

        def offer(headings: Sequence[str]) -> None:
            for field in (self[name] for name in _COLUMNS if name in self.fields):
                typed = field.value
                field.widget.choices = ["", *dict.fromkeys(filter(None, headings))]
                field.set(typed or "")

        if table and table.is_file():  # if it cannot be read, the job will say why
            read = partial(read_with_roles, table, Columns())
            worker.start(read, done=lambda found: offer(found.header), failed=lambda _: offer([]))

    def explain(self, message: str) -> str:
        """A message in the docks' captions. A folded field that it names comes into view."""
        if self._folded.intersection(options_in(message)):
            self.more.setChecked(True)
            self._fold()
        return in_captions(message)

    def _lay_out(self, names: Sequence[str]) -> QWidget:
        return captioned({caption(name): self[name].row for name in names})

    def _fold(self) -> None:
        self._more.setVisible(self.more.isChecked())
        self.more.setText(f"{'▾' if self.more.isChecked() else '▸'} More settings")
