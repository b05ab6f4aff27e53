"""Embedding images in HTML files."""

import base64
import io

from PIL import Image


def data_uri(image: Image.Image) -> str:
    """The image as a JPEG data URI, for the `src` of an HTML image."""
    buffer = io.BytesIO()
    image.convert("RGB").save(buffer, "JPEG", quality=88, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
