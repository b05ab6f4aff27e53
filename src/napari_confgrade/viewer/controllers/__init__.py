"""What the docks can do, as evented objects without Qt or napari."""
