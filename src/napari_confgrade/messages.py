"""Sentences for users, which each front end words in its own terms."""

from collections.abc import Callable
from string import Formatter
from typing import Any, Self

Naming = Callable[[str], str]


def as_option(setting: str) -> str:
    """A setting as the command line calls it."""
    return f"--{setting.replace('_', '-')}"


class Message(str):
    """A sentence with a code that never changes, and the settings that it is about.

    `template` is a literal format string. A field that has no value among `values` names a
    setting: `Message("no_folder", "There is no {path}: check {slides}.", path=path)`. A value may
    be another message. As a plain string, a message names the command line's options.
    """

    code: str
    template: str
    values: dict[str, Any]

    def __new__(cls, code: str, template: str, /, **values: Any) -> Self:
        self = super().__new__(cls, _fill(template, values, as_option))
        self.code, self.template, self.values = code, template, values
        return self

    def __getnewargs_ex__(self) -> tuple[tuple[str, str], dict[str, Any]]:
        return (self.code, self.template), self.values

    @property
    def settings(self) -> tuple[str, ...]:
        """The settings that it names, in order."""
        named: list[str] = []

        def collect(setting: str) -> str:
            named.append(setting)
            return setting

        worded(self, collect)
        return tuple(dict.fromkeys(named))


def setting(name: str) -> Message:
    """A setting's name as a value, for where a template cannot spell it out."""
    return Message("setting", f"{{{name}}}")


def worded(text: str, naming: Naming) -> str:
    """The text with each setting as `naming` calls it. A plain string names none."""
    return _fill(text.template, text.values, naming) if isinstance(text, Message) else text


def _fill(template: str, values: dict[str, Any], naming: Naming) -> str:
    fields = [field for _, field, _, _ in Formatter().parse(template) if field]
    return template.format_map(
        {f: worded(values[f], naming) if f in values else naming(f) for f in fields}
    )
