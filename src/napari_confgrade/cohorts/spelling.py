"""The spellings of one grade."""

import re
from collections.abc import Iterable

from napari_confgrade.confidence.scale import PRESETS, Scale
from napari_confgrade.tables.table import fold, is_missing, number

# Marks between two digits, and signs at either end, carry meaning: 1.5, 3-4, -1, HER2-.
_FILLER = re.compile(
    r"(?<=[^\W\d_])[ _.\u2010–-]+(?=\w)|(?<=\d)[ _.\u2010–-]+(?=[^\W\d_])|\.$| ?(?=\+)|(?<=\+) "
)
_PREFIX = re.compile(r"^(isup)?(gradegroup|grade|group|class|type|gg|g(?=\d))?")
_GLOSS = re.compile(r"(?<=^g\d)[ :,(–-]+[a-z ]*differentiated\)?$")
_DYSPLASIA = re.compile(r"(?:(low|high)(?:grade)?(?:dysplasia)?|(l|h)gd?)")
_UNGRADED = re.compile(
    r"(g|grade)x(cannotbe(assessed|determined))?|ungraded|ungradable|cannotbe(assessed|determined)"
    r"|not(graded|assessed|assessable|evaluable|determined)"
)
_SIX_OR_LESS = "2+2 2+3 3+2 2+4 4+2 3+3"
# As in "3+4=7" and "7 (3+4)".
_PATTERNS = re.compile(r"(?:gleason)? ?(?:\d+ ?[=(] ?)?(\d\+\d)\)?(?: ?[=(] ?\d+\)?)?")
_ISUP = {
    patterns: group
    for group, sums in enumerate(["0+0", _SIX_OR_LESS, "3+4", "4+3", "4+4 3+5 5+3", "4+5 5+4 5+5"])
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


def bare_key(text: str) -> str:
    """Without what only says that it is a grade: 2 for "G2: moderately differentiated"."""
    return _PREFIX.sub("", grade_key(_GLOSS.sub("", fold(text[:200]))))


def is_ungraded(text: str) -> bool:
    """Whether a cell is empty, a placeholder, or says that no grade could be given, as GX does."""
    return is_missing(text) or bool(_UNGRADED.fullmatch(re.sub(r"[\W_]", "", fold(text[:200]))))


def grades_named(texts: Iterable[str], scale: Scale) -> dict[str, int]:
    """The grade that each text names, for those that name exactly one."""
    spellings = fold, grade_key, bare_key
    found: dict[str, int] = {}
    rest = set(texts) - {""}
    for spell in spellings:
        keys = [spell(grade) for grade in scale.grades]
        lookup = {key: keys.index(key) for key in keys if key and keys.count(key) == 1}
        found |= {text: lookup[key] for text in rest if (key := spell(text)) in lookup}
        rest -= found.keys()
    if scale.grades == PRESETS["isup"].grades:
        patterns = {text: _PATTERNS.fullmatch(grade_key(text)) for text in rest}
        found |= {text: _ISUP[p[1]] for text, p in patterns.items() if p and p[1] in _ISUP}
    return found


def is_numbered(scale: Scale) -> bool:
    """Whether the scale has numbers of its own, so that a number cannot mean a position."""
    return any(bare_key(grade).isdecimal() for grade in scale.grades)
