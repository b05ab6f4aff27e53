"""Opening whole-slide images of any format, masking their tissue, and cutting it into tiles."""
