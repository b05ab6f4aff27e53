"""Lengths that must not be mixed up. A tile's pixels are those that the encoder gets."""

from typing import NewType

Micrometres = NewType("Micrometres", float)
Mpp = NewType("Mpp", float)  # µm/px
Level0Pixels = NewType("Level0Pixels", float)
TilePixels = NewType("TilePixels", int)
