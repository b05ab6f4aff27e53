"""Any slide as a pyramid with a pixel size; its tissue; its tiles."""
