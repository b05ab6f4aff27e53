"""The napari plugin: controllers, layers, widgets and docks."""
