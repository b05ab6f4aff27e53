"""Grades whose order is plain from their names, and the scale of labels that came without one."""

import re
from collections.abc import Collection, Iterable

from napari_confgrade.cohorts.spelling import grade_key, grades_named, is_ungraded
from napari_confgrade.confidence.scale import DEFAULT_SCALE, MAX_GRADES, PRESETS, Scale, load_scale
from napari_confgrade.messages import Message
from napari_confgrade.tables.table import fold, number
from napari_confgrade.wording import listed

# As `grade_key` spells them. Two names on one rung have no plain order.
_RUNGS = (
    "normal benign healthy negative none no absent false",
    "lowgrade mild",
    "moderate intermediate medium",
    "highgrade severe",
    "carcinoma adenocarcinoma cancer malignant invasive tumor tumour positive yes present true",
)
_RUNG = {name: rung for rung, names in enumerate(_RUNGS) for name in names.split()}
_COUNTED = re.compile(r"(|g|gg|grade|group|gradegroup|isup|gleason|class|cin|who)(\d+)\+?")
_ROMAN = re.compile(r"(?:grade|who)?(i{1,3}|iv|v)")


def plain_order(names: Collection[str]) -> tuple[str, ...] | None:
    """The names from mildest to worst, or None if only the user can tell."""
    keys = {name: grade_key(name) for name in names}
    counted = {name: match for name, key in keys.items() if (match := _COUNTED.fullmatch(key))}
    roman = {name: match for name, key in keys.items() if (match := _ROMAN.fullmatch(key))}
    clear = {name: -1 for name in names if is_clear(name)}
    series = {match[1] for match in counted.values()}
    readings = [
        {name: _RUNG[key] for name, key in keys.items() if key in _RUNG},
        clear | {name: int(match[2]) for name, match in counted.items() if len(series) == 1},
        clear | {name: ("i", "ii", "iii", "iv", "v").index(m[1]) for name, m in roman.items()},
        *(grades_named(names, preset) for preset in PRESETS.values()),
    ]
    for ranks in readings:
        if len(set(ranks.values())) == len(names):
            return tuple(sorted(names, key=ranks.__getitem__))
    return None


def is_clear(name: str) -> bool:
    """Whether it is a word for no disease."""
    return _RUNG.get(grade_key(name)) == 0


def inline(names: Iterable[str]) -> str:
    """Grades as a user would type them for a scale."""
    text = listed(names, most=MAX_GRADES, separator=",")
    return f'"{text}"' if " " in text else text


def scale_of_labels(cells: Iterable[str], scale: Scale, source: str) -> tuple[Scale, list[Message]]:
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


def scale_note(scale: Scale, source: str) -> Message:
    return Message(
        "scale_assumed",
        "Took the scale from {source}: {grades}, mildest first ({costs}); {scale} gives another.",
        source=source,
        grades=listed(scale.grades, most=MAX_GRADES),
        costs=next((name for name, known in PRESETS.items() if known == scale), "linear costs"),
    )
