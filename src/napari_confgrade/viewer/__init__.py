"""The napari plugin: reader, layers, session and docks."""
