"""Named arrays as the bytes of an .npz archive."""

import io
import zipfile
from typing import Any

import numpy as np


def pack(**arrays: Any) -> bytes:
    """The bytes of an .npz archive of these arrays, without those that are None."""
    buffer = io.BytesIO()
    np.savez(buffer, **{name: array for name, array in arrays.items() if array is not None})
    return buffer.getvalue()


def unpack(content: bytes) -> dict[str, np.ndarray]:
    """The arrays of an .npz archive. Raises ValueError if any checksum or header is wrong."""
    try:
        # NumPy stops where an array's header says, so on its own it may not reach the checksum.
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if name := archive.testzip():
                raise zipfile.BadZipFile(name)
        return dict(np.load(io.BytesIO(content)))
    except Exception as error:  # each decompressor raises errors of its own types
        raise ValueError("the archive is damaged") from error
