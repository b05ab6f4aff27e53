"""Sets of columns with one for each grade, such as scores or one-hot labels."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from napari_confgrade.cohorts.spelling import grade_key, grades_named, is_numbered
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.tables.table import Table, fold
from napari_confgrade.wording import listed, quoted

_GAP = re.compile(r"[ _.:=(\[-]+|(?<=[^\W\d_])(?=\d+$)")


@dataclass(frozen=True)
class Family:
    """Columns whose headings differ only in a label, as p_benign and p_carcinoma do."""

    stem: str
    labels: tuple[str, ...]
    columns: tuple[int, ...]

    def only(self, labels: Collection[str]) -> "Family":
        kept = [index for index, label in enumerate(self.labels) if label in labels]
        return self._take(kept)

    def numbered(self) -> "Family":
        """The columns whose labels are whole numbers, in rising order."""
        kept = [
            index for index, label in enumerate(self.labels) if re.fullmatch("[0-9]{1,4}", label)
        ]
        return self._take(sorted(kept, key=lambda index: int(self.labels[index])))

    def covering(self, scale: Scale) -> "Family | None":
        """One column for each grade, in the scale's order, or None if the labels do not say."""
        named = grades_named(self.labels, scale)
        kept = [index for index, label in enumerate(self.labels) if label in named]
        kept.sort(key=lambda index: named[self.labels[index]])
        numbered = self.numbered()
        if [named[self.labels[index]] for index in kept] == list(range(len(scale))):
            return self._take(kept) if named.keys() >= set(numbered.labels) else None
        values = [int(label) for label in numbered.labels]
        counts = [list(range(first, first + len(scale))) for first in (0, 1)]
        return numbered if values in counts and not is_numbered(scale) else None

    def _take(self, kept: Sequence[int]) -> "Family":
        labels, columns = [self.labels[i] for i in kept], [self.columns[i] for i in kept]
        return Family(self.stem, tuple(labels), tuple(columns))


def families(table: Table, columns: Iterable[int]) -> list[Family]:
    """Every way to group two or more of these columns by a shared start or end, or by none."""
    members: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for column in columns:
        heading = table.header[column][:200]
        members["", ""][column] = heading
        for gap in islice(_GAP.finditer(heading), 8):
            start, end = heading[: gap.start()], heading[gap.end() :]
            if start and end:
                members[fold(start), ""][column] = end.rstrip(")]") if gap[0][-1:] in "([" else end
                members["", fold(end)][column] = start
    return [
        Family(start or end, tuple(map(_label, labels.values())), tuple(labels))
        for (start, end), labels in members.items()
        if len(labels) > 1
    ]


def _label(text: str) -> str:
    key = grade_key(text)
    return key if key.isdecimal() else text


def note_positions(table: Table, scale: Scale, family: Family) -> None:
    """Say which grade each column was taken for, unless its heading already does."""
    if len(grades_named(family.labels, scale)) < len(scale):
        pairs = zip(family.columns, scale.grades, strict=True)
        meanings = listed(f"{quoted(table.header[column])} as {grade}" for column, grade in pairs)
        table.note(f"Read the columns of {table.name} in order: {meanings}.", "columns_in_order")
