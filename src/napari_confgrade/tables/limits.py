"""Size limits for tables, and the error for one that exceeds them."""

from napari_confgrade.errors import ConfgradeError

MAX_BYTES = 500_000_000
MAX_ROWS = 200_000
MAX_COLUMNS = 1_000
MAX_CELLS = 25_000_000
MAX_LINE = 1_000_000


def check(name: str, *, cells: int = 0, rows: int = 0, columns: int = 0) -> None:
    """Raise ConfgradeError if a table of this size is past a limit."""
    if columns > MAX_COLUMNS:
        raise too_large(name, f"{MAX_COLUMNS:,} columns")
    if rows > MAX_ROWS:
        raise too_large(name, f"{MAX_ROWS:,} rows")
    if cells > MAX_CELLS:
        raise too_large(name, f"{MAX_CELLS:,} cells")


def too_large(name: str, limit: str) -> ConfgradeError:
    return ConfgradeError(
        f"{name} is past the limit of {limit} for a table: "
        "keep only the rows and columns that are needed, and save them as CSV."
    )
