"""A MkDocs hook that writes each command's options into the reference."""

from html import escape
from inspect import signature
from typing import Any, Literal, get_args, get_origin

from typer.main import get_command

from napari_confgrade.cli import app

PLACE = "<!-- commands -->"


def on_page_markdown(markdown: str, **_: object) -> str:
    if PLACE not in markdown:
        return markdown
    sections = [_section(name, command) for name, command in get_command(app).commands.items()]
    return markdown.replace(PLACE, "\n\n".join(sections))


def _section(name: str, command: Any) -> str:
    lines = [f"## {name}", "", command.help, "", "| Option | Means | Default |", "| - | - | - |"]
    parameters = signature(command.callback).parameters
    for option in command.params:
        usage = _usage(option, parameters[option.name].annotation)
        lines.append(f"| `{usage}` | {escape(option.help)} | {_default(option)} |")
    return "\n".join(lines)


def _usage(option: Any, kind: Any) -> str:
    if option.param_type_name == "argument":
        return option.metavar
    flags = " / ".join([*option.opts, *option.secondary_opts])
    return f"{flags} {option.metavar or '|'.join(_choices(kind))}".strip()


def _choices(kind: Any) -> list[str]:
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    return [choice for inner in get_args(kind) for choice in _choices(inner)]


def _default(option: Any) -> str:
    if option.required:
        return "Required"
    if isinstance(option.default, bool):
        return "On" if option.default else "Off"
    return "" if option.default in (None, "") else f"`{option.default}`"
