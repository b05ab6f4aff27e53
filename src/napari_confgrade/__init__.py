"""Grade whole-slide images, and see how far each grade can be trusted.

>>> model = train("labels.csv", slides="slides/", out="my-model")
>>> result = model.grade("slide.svs")
>>> result.grade, result.confidence, result.flag
>>> model.grade_all("new-slides/", out="results").to_frame()
"""

import lazy_loader

__version__ = "0.1.0"

# The names are listed in __init__.pyi. Each is imported on first use, so napari starts quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
