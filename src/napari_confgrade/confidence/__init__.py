"""How far a grade can be trusted: scales, measures, calibration, thresholds and flags."""
