"""napari's layers, which follow the session."""
