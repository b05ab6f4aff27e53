"""Training attention heads on bags of tile vectors."""
