"""The spellings of one grade, and the order of grades whose names make it plain."""

import re
from collections.abc import Collection, Iterable

from napari_confgrade.confidence.scale import DEFAULT_SCALE, MAX_GRADES, PRESETS, Scale, load_scale
from napari_confgrade.progress import Notice
from napari_confgrade.tables.table import fold, is_missing, number
from napari_confgrade.wording import listed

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
# From mildest to worst, as `grade_key` spells them. Two names of one rank have no plain order.
_RANKS = (
    "normal benign healthy negative none no absent false",
    "lowgrade mild",
    "moderate intermediate medium",
    "highgrade severe",
    "carcinoma adenocarcinoma cancer malignant invasive tumor tumour positive yes present true",
)
_RANK = {name: rank for rank, names in enumerate(_RANKS) for name in names.split()}
_COUNTED = re.compile(r"(|g|gg|grade|group|gradegroup|isup|gleason|class|cin|who)(\d+)\+?")
_ROMAN = re.compile(r"(?:grade|who)?(i{1,3}|iv|v)")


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


def plain_order(names: Collection[str]) -> tuple[str, ...] | None:
    """The names from mildest to worst, or None if only the user can tell."""
    keys = {name: grade_key(name) for name in names}
    counted = {name: match for name, key in keys.items() if (match := _COUNTED.fullmatch(key))}
    roman = {name: match for name, key in keys.items() if (match := _ROMAN.fullmatch(key))}
    healthy = {name: -1 for name in names if is_healthy(name)}
    series = {match[1] for match in counted.values()}
    readings = [
        {name: _RANK[key] for name, key in keys.items() if key in _RANK},
        healthy | {name: int(match[2]) for name, match in counted.items() if len(series) == 1},
        healthy | {name: ("i", "ii", "iii", "iv", "v").index(m[1]) for name, m in roman.items()},
        *(grades_named(names, preset) for preset in PRESETS.values()),
    ]
    for ranks in readings:
        if len(set(ranks.values())) == len(names):
            return tuple(sorted(names, key=ranks.__getitem__))
    return None


def is_healthy(name: str) -> bool:
    """Whether it is a word for no disease."""
    return _RANK.get(grade_key(name)) == 0


def inline(names: Iterable[str]) -> str:
    """Grades as a user would type them for a scale."""
    text = listed(names, most=MAX_GRADES, separator=",")
    return f'"{text}"' if " " in text else text


def scale_of_labels(cells: Iterable[str], scale: Scale, source: str) -> tuple[Scale, list[Notice]]:
    """The scale that the user chose, else the labels' own if their order is plain, with a note."""
    if scale is not DEFAULT_SCALE:
        return scale, []
    texts = sorted(text for text in set(cells) if fold(text) == "none" or not is_ungraded(text))
    named = grades_named(texts, scale)
    is_usual = any(grade in fold(text) for text in texts for grade in scale.grades)
    if is_usual and all(text in named or is_ungraded(text) for text in texts):
        return scale, []
    spellings = {grade_key(text): text for text in texts}
    names = [text if number(text) is None else key for key, text in spellings.items()]
    # "None" may be a grade or a blank, and a number past a gap may be a code for "unknown".
    values = sorted(int(key) for key in spellings if key.isdecimal())
    doubtful = "none" in spellings or (values and values[-1] - values[0] >= len(values))
    if doubtful or not 2 <= len(names) <= MAX_GRADES or not (ordered := plain_order(names)):
        return scale, []
    own = load_scale(ordered)
    return own, [scale_note(own, f"the grades in {source}")]


def scale_note(scale: Scale, source: str) -> Notice:
    costs = next((name for name, known in PRESETS.items() if known == scale), "linear costs")
    return Notice(
        f"Took the scale from {source}: {listed(scale.grades, most=MAX_GRADES)}, mildest first "
        f"({costs}); --scale gives another.",
        code="scale_assumed",
    )
