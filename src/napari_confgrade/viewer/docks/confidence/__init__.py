"""The Confidence dock."""
