"""What slides are called."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

DICOM_SUFFIXES = (".dcm", ".dicom")
SCANNER_SUFFIXES = (
    ".svs", ".avs", ".ndpi", ".vms", ".vmu", ".mrxs", ".scn", ".bif", ".czi", ".svslide", ".qptiff",
)  # fmt: skip
TIFF_SUFFIXES = (".ome.tiff", ".ome.tif", ".ome.btf", ".tiff", ".tif", ".btf", ".tf8")
FEATURE_SUFFIXES = (".h5", ".pt")  # in order of preference
# Older STAMP ends a feature file's name in a SHA-256.
STAMP_HASH = re.compile(r"(?<=.)[-._][0-9a-f]{64}$")
_OTHERS = (".ome.zarr", ".zarr", ".png", ".jpg", ".jpeg")
SUFFIXES = tuple(
    sorted(DICOM_SUFFIXES + SCANNER_SUFFIXES + TIFF_SUFFIXES + _OTHERS, key=len, reverse=True)
)


def is_url(source: str | Path) -> bool:
    scheme, separator, _ = str(source).partition("://")
    return bool(separator) and len(scheme) > 1 and scheme.isalnum()


def may_exist(source: str | Path) -> bool:
    """Whether something is at a path. A URL is taken on trust until it is opened."""
    return is_url(source) or Path(source).exists()


def slide_name(source: str | Path) -> str:
    """The last part of a path or URL, without an extension that slides are known to have."""
    if is_url(source):
        parts = unquote(urlsplit(str(source)).path).rstrip("/").split("/")
        # An image inside a store, as in "a.zarr/0", goes by the store's name.
        name = next((p for p in parts if p.lower().endswith(".zarr")), parts[-1]) or str(source)
    else:
        name = os.path.split(os.path.abspath(source))[1]  # noqa: PTH100 (links keep their name)
    suffix = next((suffix for suffix in SUFFIXES if name.lower().endswith(suffix)), "")
    return name[: len(name) - len(suffix)] or name
