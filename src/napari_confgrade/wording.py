"""Formatting numbers, lists, options and users' text for messages.

Messages name an option as the command line does: --tile-px. Python and the docks rename it.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from html import escape

_OPTION = re.compile(r"""(?<![\w"'/\\.-])--([a-z]+(?:-[a-z]+)*)""")
# A scheme, a user and password, the rest of the address, and a query or fragment.
_URL = re.compile(r"(?<=\w\w)(://)(?:[^/?#\s]*@)?([^?#\s]*)(?:[?#][^\s\"]*[^\s\":.)])?")


def percent(share: float) -> str:
    """A share as a percentage that keeps its decimals: 0.05 is 5%, 0.999 is 99.9%."""
    return f"{100 * share:.6g}%"


def chance(probability: float) -> str:
    """A whole percentage, but never 0% or 100%, which would read as certainty."""
    return "<1%" if probability < 0.01 else ">99%" if probability > 0.99 else f"{probability:.0%}"


def counted(count: int, noun: str) -> str:
    """A count with its noun: 1 patient, 1,200 patients."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(text: str) -> str:
    """A user's text, made short and printable for a message."""
    text = "".join(letter if letter.isprintable() else " " for letter in text[:81])
    return f'"{text[:80]}…"' if len(text) > 80 else f'"{text}"'


def listed(items: Iterable[object], *, most: int = 10, separator: str = ", ") -> str:
    """The first few items, and a count of the rest."""
    items = list(items)
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return separator.join(map(str, items[:most])) + rest


def without_secrets(text: str) -> str:
    """The text with each URL in it cut down to its address: no password, and no token."""
    return _URL.sub(r"\1\2", text)


def option(keyword: str) -> str:
    """A keyword as the command line spells it."""
    return f"--{keyword.replace('_', '-')}"


def options_in(message: str) -> list[str]:
    """The keywords of the options that a message names, in order."""
    return [name.replace("-", "_") for name in _OPTION.findall(message)]


def rename_options(message: str, name_of: Callable[[str], str]) -> str:
    """The message with each option as `name_of` calls its keyword."""
    return _OPTION.sub(lambda found: name_of(found[1].replace("-", "_")), message)


def as_keywords(message: str) -> str:
    """The message for Python's users, with tile_px= for --tile-px."""
    return rename_options(message, "{}=".format)


def html_card(title: str, facts: Mapping[str, object], notes: Iterable[str] = ()) -> str:
    """HTML for a notebook: a title, notes and a table of facts, all escaped."""
    left = 'style="text-align: left"'
    rows = "".join(
        f"<tr><th {left}>{escape(name)}</th><td {left}>{escape(str(value))}</td></tr>"
        for name, value in facts.items()
    )
    said = "".join(f"<p>{escape(note)}</p>" for note in notes)
    return f"<div><p><strong>{escape(title)}</strong></p>{said}<table>{rows}</table></div>"
