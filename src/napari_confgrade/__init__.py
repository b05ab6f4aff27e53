"""Grade whole-slide images, and see how far each grade can be trusted."""
