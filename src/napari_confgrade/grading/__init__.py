"""Grading slides: one at a time, in batches, or on a cluster."""
