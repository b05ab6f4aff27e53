"""A zarr store over HTTP, which copes with signed URLs, busy servers and 403 for absent keys."""

import asyncio
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any, NoReturn
from urllib.parse import quote, urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype, default_buffer_prototype

_TIMEOUT_S = 30
_RETRY = Retry(
    total=4,
    connect=1,
    read=2,
    backoff_factor=0.2,
    status_forcelist=(429, 502, 503, 504),
    respect_retry_after_header=False,  # a server may ask for an hour
    raise_on_status=False,
)
_METADATA = "zarr.json", ".zgroup", ".zarray", ".zattrs", ".zmetadata"


class WebStore(Store):
    """A read-only zarr store over HTTP. Every request carries the URL's query, such as a token."""

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, url: str) -> None:
        super().__init__(read_only=True)
        self._url, self._session = urlsplit(url), requests.Session()
        adapter = HTTPAdapter(pool_maxsize=32, max_retries=_RETRY)
        self._session.mount(f"{self._url.scheme}://", adapter)
        self._known: str | None = None  # a key that exists
        self._has_sent_404 = False
        self.was_refused = False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, WebStore) and other._url == self._url

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        content = await asyncio.to_thread(self._read, key, byte_range)
        return None if content is None else prototype.buffer.from_bytes(content)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def exists(self, key: str) -> bool:
        return await self.get(key, default_buffer_prototype()) is not None

    def _read(self, key: str, part: ByteRequest | None) -> bytes | None:
        header, wanted = _range(part)
        response = self._request(key, header)
        if response.status_code == HTTPStatus.NOT_FOUND:
            self._has_sent_404 = True
            return None
        if response.status_code == HTTPStatus.FORBIDDEN and self._means_absent(key):
            return None
        if not response.ok:  # its own message would show the URL's signature
            raise OSError(f"the server answered {response.status_code} {response.reason}")
        if key.endswith(_METADATA):
            self._known = key
        partial = response.status_code == HTTPStatus.PARTIAL_CONTENT
        return response.content if partial else response.content[wanted]

    def _means_absent(self, key: str) -> bool:
        """Whether a 403 means that the key is absent, and not that the link has expired."""
        self.was_refused = True
        if key.endswith(_METADATA):
            return True
        return not self._has_sent_404 and bool(self._known and self._request(self._known).ok)

    def _request(self, key: str, part: str | None = None) -> requests.Response:
        url = self._url._replace(path=f"{self._url.path.rstrip('/')}/{quote(key)}").geturl()
        headers = {"Range": part} if part else {}
        try:
            return self._session.get(url, headers=headers, timeout=_TIMEOUT_S)
        except requests.RequestException as error:  # its text has the URL, with any token
            raise OSError(f"no answer from {self._url.hostname}: {type(error).__name__}") from None

    def _unsupported(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("a web store is only read, by key")

    set = delete = list = list_prefix = list_dir = _unsupported


def _range(part: ByteRequest | None) -> tuple[str | None, slice]:
    """A byte range as an HTTP Range header, and as a slice for a server that ignores the header."""
    if part is None:
        return None, slice(None)
    if isinstance(part, RangeByteRequest):
        return f"bytes={part.start}-{part.end - 1}", slice(part.start, part.end)
    if isinstance(part, OffsetByteRequest):
        return f"bytes={part.offset}-", slice(part.offset, None)
    return f"bytes=-{part.suffix}", slice(-part.suffix, None)
