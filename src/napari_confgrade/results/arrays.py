"""Named arrays as an .npz archive, whose checksums are checked in full before it is read."""

import io
import zipfile
from typing import Any

import numpy as np


def pack(**arrays: Any) -> bytes:
    """Those that are None are left out."""
    buffer = io.BytesIO()
    np.savez(buffer, **{name: array for name, array in arrays.items() if array is not None})
    return buffer.getvalue()


def unpack(content: bytes) -> dict[str, np.ndarray]:
    """Raises ValueError if the archive is damaged."""
    try:
        # NumPy stops where an array's header says, so on its own it may not reach the checksum.
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if name := archive.testzip():
                raise zipfile.BadZipFile(name)
        return dict(np.load(io.BytesIO(content)))
    except Exception as error:  # each decompressor that a damaged header names has its own
        raise ValueError("the archive is damaged") from error
