"""Recognising grades in cells and headings, however they are spelt, and their natural order."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import islice

from napari_confgrade.confidence.scale import DEFAULT_SCALE, MAX_GRADES, PRESETS, Scale, load_scale
from napari_confgrade.progress import Notice
from napari_confgrade.tables.table import Table, fold, is_missing, number
from napari_confgrade.wording import listed, quoted

ColumnLabels = dict[int, str]  # by column, the part of its heading that differs within a group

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
_NUMERALS = "i", "ii", "iii", "iv", "v"
_ROMAN = re.compile(f"(?:grade|who)?({'|'.join(_NUMERALS)})")
_GAP = re.compile(r"[ _.:=(\[-]+|(?<=[^\W\d_])(?=\d+$)")  # between a heading's stem and its label


def grade_key(text: str) -> str:
    """A grade in normal form, so that "Low grade" equals "LOW_GRADE", and "2" equals "2.0"."""
    value = number(text[:200])
    if value is not None:
        return f"{value + 0:.15g}"
    key = _FILLER.sub("", fold(text[:200]))
    if _DYSPLASIA.fullmatch(key):
        return "lowgrade" if key.startswith("l") else "highgrade"
    return key


def bare_key(text: str) -> str:
    """`grade_key` without words such as "grade": "2" for "G2: moderately differentiated"."""
    return _PREFIX.sub("", grade_key(_GLOSS.sub("", fold(text[:200]))))


def is_ungraded(text: str) -> bool:
    """Whether a cell is empty, a placeholder, or says that no grade could be given, as GX does."""
    return is_missing(text) or bool(_UNGRADED.fullmatch(re.sub(r"[\W_]", "", fold(text[:200]))))


def grades_named(texts: Iterable[str], scale: Scale) -> dict[str, int]:
    """Map each text that names exactly one of the scale's grades to that grade's position."""
    found: dict[str, int] = {}
    rest = set(texts) - {""}
    for spell in fold, grade_key, bare_key:  # the most exact first
        keys = [spell(grade) for grade in scale.grades]
        lookup = {key: keys.index(key) for key in keys if key and keys.count(key) == 1}
        found |= {text: lookup[spell(text)] for text in rest if spell(text) in lookup}
        rest -= found.keys()
    if scale.grades == PRESETS["isup"].grades:
        patterns = {text: _PATTERNS.fullmatch(grade_key(text)) for text in rest}
        found |= {text: _ISUP[p[1]] for text, p in patterns.items() if p and p[1] in _ISUP}
    return found


def is_numbered(scale: Scale) -> bool:
    """Whether any grade's name is a number, as 2 or G2 is. A number is then never a position."""
    return any(bare_key(grade).isdecimal() for grade in scale.grades)


def plain_order(names: Collection[str]) -> tuple[str, ...] | None:
    """The grades' names from mildest to worst, or None if only the user can tell their order."""
    keys = {name: grade_key(name) for name in names}
    counted = {name: _COUNTED.fullmatch(key) for name, key in keys.items()}
    roman = {name: _ROMAN.fullmatch(key) for name, key in keys.items()}
    healthy = {name: -1 for name in names if is_healthy(name)}
    is_one_series = len({match[1] for match in counted.values() if match}) == 1
    orderings = [
        {name: _RANK[key] for name, key in keys.items() if key in _RANK},
        healthy | {name: int(m[2]) for name, m in counted.items() if m and is_one_series},
        healthy | {name: _NUMERALS.index(m[1]) for name, m in roman.items() if m},
        *(grades_named(names, preset) for preset in PRESETS.values()),
    ]
    for ranks in orderings:
        if len(set(ranks.values())) == len(names):
            return tuple(sorted(names, key=ranks.__getitem__))
    return None


def is_healthy(name: str) -> bool:
    """Whether a grade's name is a word for no disease, such as "normal" or "benign"."""
    return _RANK.get(grade_key(name)) == 0


def as_option(grades: Iterable[str]) -> str:
    """The --scale option that a user would type for these grades."""
    text = listed(grades, most=MAX_GRADES, separator=",")
    return f'--scale "{text}"' if " " in text else f"--scale {text}"


def scale_of_labels(cells: Iterable[str], scale: Scale, source: str) -> tuple[Scale, list[Notice]]:
    """The user's scale, or one inferred from the labels if the default does not fit; and notes."""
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
    ordered = plain_order(names) if 2 <= len(names) <= MAX_GRADES else None
    if doubtful or not ordered:
        return scale, []
    own = load_scale(ordered)
    return own, [scale_note(own, f"the grades in {source}")]


def scale_note(scale: Scale, source: str) -> Notice:
    """The note that tells the user which scale was assumed, and from what."""
    costs = next((name for name, known in PRESETS.items() if known == scale), "linear costs")
    return Notice(
        f"Took the scale from {source}: {listed(scale.grades, most=MAX_GRADES)}, mildest first "
        f"({costs}); --scale gives another.",
        code="scale_assumed",
    )


def column_groups(table: Table, columns: Iterable[int]) -> list[tuple[str, ColumnLabels]]:
    """Group columns by a shared prefix or suffix of their headings, as (stem, labels) pairs.

    For p_benign and p_carcinoma, the stem is "p" and the labels are "benign" and "carcinoma". The
    first group has all the columns, and the stem "".
    """

    def label(text: str) -> str:
        return grade_key(text) if grade_key(text).isdecimal() else text

    groups: dict[tuple[str, str], ColumnLabels] = defaultdict(dict)
    for column in columns:
        heading = table.header[column][:200]
        groups["", ""][column] = label(heading)
        for gap in islice(_GAP.finditer(heading), 8):
            start, end = heading[: gap.start()], heading[gap.end() :]
            if start and end:
                is_bracketed = gap[0].endswith(("(", "["))
                groups[fold(start), ""][column] = label(end.rstrip(")]") if is_bracketed else end)
                groups["", fold(end)][column] = label(start)
    return [(start or end, labels) for (start, end), labels in groups.items() if len(labels) > 1]


def numbered(labels: ColumnLabels) -> ColumnLabels:
    """The columns whose labels are whole numbers, in rising order."""
    columns = [column for column, label in labels.items() if re.fullmatch("[0-9]{1,4}", label)]
    return {column: labels[column] for column in sorted(columns, key=lambda c: int(labels[c]))}


def in_scale_order(labels: ColumnLabels, scale: Scale, *, by_position: bool = True) -> ColumnLabels:
    """One column for each grade, in the scale's order, or nothing if the labels do not give that.

    With `by_position`, labels that count from 0 or from 1 also fit a scale of names.
    """
    grades, numbers = grades_named(labels.values(), scale), numbered(labels)
    named = sorted((grades[label], column) for column, label in labels.items() if label in grades)
    if [grade for grade, _ in named] == list(range(len(scale))):
        has_other_numbers = not grades.keys() >= set(numbers.values())
        return {} if has_other_numbers else {column: labels[column] for _, column in named}
    counts = [list(range(first, first + len(scale))) for first in (0, 1)]
    is_counting = list(map(int, numbers.values())) in counts
    return numbers if by_position and is_counting and not is_numbered(scale) else {}


def note_positions(table: Table, labels: ColumnLabels, scale: Scale) -> None:
    """Note which grade each column was taken for, unless the headings already say."""
    if len(grades_named(labels.values(), scale)) < len(scale):
        pairs = zip(labels, scale.grades, strict=True)
        meanings = listed(f"{quoted(table.header[column])} as {grade}" for column, grade in pairs)
        table.note(f"Read the columns of {table.name} in order: {meanings}.", "columns_in_order")
