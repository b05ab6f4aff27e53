"""A model's standing in this lab. It alone says whether the model may accept a slide."""

from napari_confgrade.standing import entries
from napari_confgrade.standing.record import RECORD_FILE, StandingRecord
from napari_confgrade.standing.state import Standing
from napari_confgrade.standing.tally import WINDOW, Tally, is_spot_check

__all__ = [
    "RECORD_FILE",
    "WINDOW",
    "Standing",
    "StandingRecord",
    "Tally",
    "entries",
    "is_spot_check",
]
