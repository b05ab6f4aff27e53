"""A job's settings as a form: magicgui's widgets, with the record's captions, help and checks."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar, get_args

from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, ComboBox, FileEdit, LineEdit
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QWidget

from napari_confgrade.api.settings import JobSettings, Setting
from napari_confgrade.messages import Message
from napari_confgrade.tables.table import number
from napari_confgrade.viewer.widgets.basic import (
    button,
    in_captions,
    row,
    shrinking,
    stack,
    tooltip,
)
from napari_confgrade.viewer.widgets.fields import TABLES, captioned, steady

S = TypeVar("S", bound=JobSettings)
_DIALOGS = {"DIR": "d", "MODEL": "w"}  # by the setting's metavar; any other path is a table


class Field:
    """One setting. All but a tick is typed or picked as text, so that empty means the default."""

    def __init__(self, setting: Setting, offers: Sequence[str] | None) -> None:
        self._kind, default = setting.kind, setting.field.default
        self.widget: Any
        self.line: Any = None
        if setting.kind is bool:
            self.widget = CheckBox(value=bool(default))
        elif setting.kind is Path:
            mode = _DIALOGS.get(setting.metavar or "", "r")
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
        self.widget.tooltip = tooltip(setting.field.description or "")
        self.row = row(self.widget.native, stretch=0)
        if self.line is not None:
            self.line.setMinimumWidth(40)
            self.line.setPlaceholderText(str(default) if isinstance(default, int | str) else "")
            self.line.returnPressed.connect(self.line.clearFocus)  # the reviewer's keys work again

    @property
    def value(self) -> Any:
        """What is no number stays text, for the record to refuse."""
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

    def add_picker(self, caption: str, ask: Callable[..., None], title: str) -> None:
        """A further button, whose dialog fills the field."""
        self.row.layout().addWidget(button(caption, title, lambda: ask(self.row, title, self.set)))


class Form(QWidget, Generic[S]):
    """The settings in `shown`, and those in `more` behind a button.

    `offers` lists what may be picked for a setting, and `hints` say what an empty one means.
    """

    edited = Signal(str)

    def __init__(
        self,
        record: type[S],
        shown: Sequence[str],
        more: Sequence[str] = (),
        *,
        offers: Mapping[str, Sequence[str]] | None = None,
        hints: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        self._record, self._folded = record, set(more)
        settings = {setting.name: setting for setting in record.settings()}
        self._captions = {name: each.field.title or name for name, each in settings.items()}
        self.fields: dict[str, Field] = {}
        for name in *shown, *more:
            choices = [kind for kind in get_args(settings[name].kind) if isinstance(kind, str)]
            field = Field(settings[name], (offers or {}).get(name, choices or None))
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

    def read(self, **others: Any) -> S:
        """Raises ConfgradeError, which names the setting at fault."""
        return self._record(**{name: field.value for name, field in self.fields.items()} | others)

    def explain(self, message: str) -> str:
        """A message in this form's captions. A folded field that it names comes into view."""
        if isinstance(message, Message) and self._folded.intersection(message.settings):
            self.more.setChecked(True)
            self._fold()
        return in_captions(message, self._captions)

    def _lay_out(self, names: Sequence[str]) -> QWidget:
        return captioned({self._captions[name]: self[name].row for name in names})

    def _fold(self) -> None:
        self._more.setVisible(self.more.isChecked())
        self.more.setText(f"{'▾' if self.more.isChecked() else '▸'} More settings")
