"""From tiles to vectors."""
