"""Types that keep units of length apart: µm, µm/px, slide pixels and resized tiles' pixels."""

from typing import NewType

Micrometres = NewType("Micrometres", float)
Mpp = NewType("Mpp", float)  # µm/px
Level0Pixels = NewType("Level0Pixels", float)
TilePixels = NewType("TilePixels", int)
