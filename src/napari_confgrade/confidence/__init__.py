"""The mathematics of trust: scales, measures, calibration, thresholds and flags."""
