"""Slides' file extensions and names, and keeping the passwords and tokens in URLs private."""

import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

DICOM_SUFFIXES = (".dcm", ".dicom")
SCANNER_SUFFIXES = (
    ".svs", ".avs", ".ndpi", ".vms", ".vmu", ".mrxs", ".scn", ".bif", ".czi", ".svslide", ".qptiff",
)  # fmt: skip
TIFF_SUFFIXES = (".ome.tiff", ".ome.tif", ".ome.btf", ".tiff", ".tif", ".btf", ".tf8")
FEATURE_SUFFIXES = (".h5", ".pt")  # in order of preference
_OTHERS = (".ome.zarr", ".zarr", ".png", ".jpg", ".jpeg")
SUFFIXES = tuple(
    sorted(DICOM_SUFFIXES + SCANNER_SUFFIXES + TIFF_SUFFIXES + _OTHERS, key=len, reverse=True)
)

_SIGNED: dict[str, str] = {}


def is_url(source: str | Path) -> bool:
    scheme, separator, _ = str(source).partition("://")
    return bool(separator) and len(scheme) > 1 and scheme.isalnum()


def without_token(source: str) -> str:
    """A URL without its login and query, so that it is safe to store or show. A path is kept."""
    if not is_url(source):
        return source
    url = urlsplit(source)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


def unsigned(source: str) -> str:
    """Remove a URL's password and query, and keep them in memory so that `signed` restores them."""
    bare = without_token(source)
    if bare != source:
        _SIGNED[bare] = source
    return bare


def signed(url: str) -> str:
    """The URL with the password and query that `unsigned` last removed from it, if any."""
    return _SIGNED.get(url, url)


def may_exist(source: str | Path) -> bool:
    """Whether a path exists. Always true for a URL, which is not contacted."""
    return is_url(source) or Path(source).exists()


def slide_name(source: str | Path) -> str:
    """A slide's name: the last part of its path or URL, without a known slide extension."""
    if is_url(source):
        parts = unquote(urlsplit(str(source)).path).rstrip("/").split("/")
        # An image inside a store, as in "a.zarr/0", goes by the store's name.
        name = next((p for p in parts if p.lower().endswith(".zarr")), parts[-1])
        name = name or unsigned(str(source))
    else:
        name = os.path.split(os.path.abspath(source))[1]  # noqa: PTH100 (links keep their name)
    suffix = next((suffix for suffix in SUFFIXES if name.lower().endswith(suffix)), "")
    return name[: len(name) - len(suffix)] or name
