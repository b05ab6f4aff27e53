"""A model's standing in this lab: on probation, certified, trusted, or under an alarm.

It alone decides whether the model may flag a slide "accept". It is computed from an append-only
record of entries. A certificate is earned in an attempt, during which the model and its thresholds
are frozen and readers grade randomly sampled slides blind.
"""

from napari_confgrade.standing.record import RECORD_FILE, StandingRecord
from napari_confgrade.standing.state import Standing
from napari_confgrade.standing.tally import WINDOW, Tally, is_spot_check

__all__ = ["RECORD_FILE", "WINDOW", "Standing", "StandingRecord", "Tally", "is_spot_check"]
