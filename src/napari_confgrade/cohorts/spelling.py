"""The spellings of one grade."""

import re
from collections.abc import Iterable

from napari_confgrade.confidence.scale import PRESETS, Scale
from napari_confgrade.tables.table import fold, number

# Marks between two digits, and signs at either end, carry meaning: 1.5, 3-4, -1, HER2-.
_FILLER = re.compile(
    r"(?<=[^\W\d_])[ _.\u2010–-]+(?=\w)|(?<=\d)[ _.\u2010–-]+(?=[^\W\d_])|\.$| ?(?=\+)|(?<=\+) "
)
_PREFIX = re.compile(r"^(isup)?(gradegroup|grade|group|class|type|gg|g(?=\d))?")
_DYSPLASIA = re.compile(r"(?:(low|high)(?:grade)?(?:dysplasia)?|(l|h)gd?)")
_ISUP = {
    patterns: group
    for group, sums in enumerate(["0+0", "3+3", "3+4", "4+3", "4+4 3+5 5+3", "4+5 5+4 5+5"])
    for patterns in sums.split()
}


def grade_key(text: str) -> str:
    """What the spellings of one grade share: "Low grade" and "LOW_GRADE", or "2" and "2.0"."""
    text = text[:200]
    if (value := number(text)) is not None:
        return f"{value + 0:.15g}"
    key = _FILLER.sub("", fold(text))
    if short := _DYSPLASIA.fullmatch(key):
        return "lowgrade" if short[0].startswith("l") else "highgrade"
    return key


def grades_named(texts: Iterable[str], scale: Scale) -> dict[str, int]:
    """The grade that each text names, for those that name exactly one."""
    spellings = (fold, grade_key, lambda text: _PREFIX.sub("", grade_key(text)))
    found: dict[str, int] = {}
    rest = set(texts) - {""}
    for spell in spellings:
        keys = [spell(grade) for grade in scale.grades]
        lookup = {key: keys.index(key) for key in keys if key and keys.count(key) == 1}
        found |= {text: lookup[key] for text in rest if (key := spell(text)) in lookup}
        rest -= found.keys()
    if scale.grades == PRESETS["isup"].grades:
        found |= {text: _ISUP[key] for text in rest if (key := grade_key(text)) in _ISUP}
    return found


def is_numbered(scale: Scale) -> bool:
    """Whether the scale has numbers of its own, so that a number cannot mean a position."""
    return any(_PREFIX.sub("", grade_key(grade)).isdecimal() for grade in scale.grades)
