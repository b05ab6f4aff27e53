"""A slide, another tool's features, or a table of tile scores, as one kind of bag."""
