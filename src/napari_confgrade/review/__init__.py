"""Decisions, exports and the slide report."""
