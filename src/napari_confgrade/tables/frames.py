"""Converting pandas DataFrames to tables and back. Only `data_frame` imports pandas."""

import io
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from napari_confgrade.tables import limits
from napari_confgrade.tables.sheets import Frame
from napari_confgrade.tables.workbooks import cell_text

if TYPE_CHECKING:
    from pandas import DataFrame

# Our columns that may look like numbers, as the slide 007 and the grade 3 do.
_TEXT = {
    *("slide", "patient", "path", "model", "model_id", "fingerprint", "scene", "region"),
    *("similar_slide", "similar_grade", "site", "fold", "range_set"),
    *("truth", "grade", "runner_up", "range_low", "range_high", "focus_grade"),
}


def frame_of(table: "DataFrame", name: str) -> Frame:
    """A DataFrame's cells as text. A named or non-integer index becomes a column."""
    limits.check(name, cells=table.size)
    if any(table.index.names) or table.index.dtype.kind not in "iu":
        table = table.reset_index(allow_duplicates=True)
    header = [
        "_".join(filter(None, map(str, heading))) if isinstance(heading, tuple) else str(heading)
        for heading in table.columns
    ]
    cells = table.astype(object).where(table.notna(), "").to_numpy()
    return Frame(name, header, [list(map(cell_text, row)) for row in cells])


def data_frame(rows: Iterable[Mapping[str, object]], columns: Sequence[str]) -> "DataFrame":
    """The rows as pandas would read them from our CSV file, but with ids and grades as text."""
    import pandas as pd

    text = pd.DataFrame(list(rows), columns=list(columns), dtype=object).to_csv(
        index=False, lineterminator="\r\n"
    )
    return pd.read_csv(
        io.StringIO(text),
        dtype={name: str for name in columns if name in _TEXT or name.startswith("rater_")},
        keep_default_na=False,
        na_values=[""],
        low_memory=False,
    )
