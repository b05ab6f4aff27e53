"""Training multiple-instance heads on bags of tile vectors."""
