"""The Thresholds dock."""
