"""napari's Save for the maps and outlines."""

from pathlib import Path
from typing import Any

from napari_confgrade.errors import ConfgradeError

SESSION_KEY = "confgrade_session"


def write_layer(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    """Save the result behind a layer as a report, GeoJSON or a table, by the path's ending."""
    from napari_confgrade.exports.registry import export_file

    session = meta["metadata"].get(SESSION_KEY)
    if session is None or session.shown is None:
        raise ConfgradeError(
            f"The layer {meta['name']} holds no grades: select the risk, attention or regions "
            "layer of a graded slide."
        )
    export_file(Path(path), session.shown, session.decision)
    return [path]
