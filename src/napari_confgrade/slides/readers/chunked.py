"""The base class of readers that decode chunks themselves, and the conversion to 8-bit RGB."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial

import numpy as np
import simplejpeg
from PIL import Image

from napari_confgrade.slides.chunks import DECODED, Box, ChunkCache, Pixels, join
from napari_confgrade.slides.readers.base import Level, Reader, TooLarge, words_in

MAX_WHOLE_PIXELS = 250_000_000
# Blue first, because the first channel of a fluorescence image is usually the nuclei.
_CHANNEL_COLOURS = np.array(
    [[0, 0, 1], [0, 1, 0], [1, 0, 0], [1, 0, 1], [1, 1, 0], [0, 1, 1]], np.float32
)
_PRIMARIES = {"red": "FF0000", "green": "00FF00", "blue": "0000FF"}
MAX_CHANNELS = len(_CHANNEL_COLOURS)
_ADOBE_RGB_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


class ChunkedReader(Reader):
    """A reader whose subclass decodes raw chunks, which it converts to 8-bit RGB and caches."""

    _order: Sequence[int] = ()  # the numbers of the red, green and blue channels, if known

    def __init__(self, stored: list[Level]) -> None:
        self._tiles = {level.index: level.tile for level in stored}
        largest = max(self._tiles.values(), key=lambda tile: tile[0] * tile[1])
        check_decodable(*largest)
        size = 4 * largest[0] * largest[1]
        # An image in one piece would push everything else out of the shared cache.
        self._cache = DECODED if size <= 32 << 20 else ChunkCache(2 * size)

    @abstractmethod
    def decode(self, index: int, cell: Box) -> Pixels | None:
        """One chunk as (height, width, channels), or None if it was not scanned."""

    def identify_channels(
        self, count: int, dtype: np.dtype, channels: Sequence[tuple[str, str]]
    ) -> None:
        """Decide whether separately stored channels are red, green and blue, and in which order.

        `channels` has each one's name and display colour, such as "FF0000", where they are known.
        """
        fourth = self.sample()[:, 3:] if count == 4 and dtype == np.uint8 else np.empty(0)
        has_alpha = bool(fourth.any() and np.isin(fourth, (0, 255)).all())
        channels = channels[:3] if has_alpha else channels
        self.rgb = count == 3 or has_alpha
        named = _rgb_order([_primary_named(name) for name, _ in channels])
        if self.rgb and not named and dtype != np.uint8:
            # Fluorescence has three deep channels too, but no bright glass.
            sample = self.sample().astype(np.float32)
            self.rgb = bool(np.median(sample.min(axis=1)) > 0.25 * np.percentile(sample, 99) > 0)
        if self.rgb:
            self._order = named or _rgb_order([colour.upper() for _, colour in channels])
            if has_alpha:  # it is dropped, or a lost chunk of it would hide tissue
                self._order = self._order or [0, 1, 2]
        else:
            self.background = (0, 0, 0)

    def read(self, index: int, box: Box) -> Pixels:
        chunks = [
            (cell, self._cache.get(self, (index, cell), partial(self._convert, index, cell)))
            for cell in box.cells(*self._tiles[index])
        ]
        return join(box, chunks)

    def _convert(self, index: int, cell: Box) -> Pixels:
        samples = self.decode(index, cell)
        if samples is None:
            return np.zeros((cell.height, cell.width, 4), np.uint8)
        samples = samples[..., self._order] if self._order else samples
        if self.rgb and samples.dtype == np.uint8:
            return samples
        pixels = np.empty((*samples.shape[:2], samples.shape[2] if self.rgb else 3), np.uint8)
        for row in range(0, len(samples), 256):  # in bands, as floats take far more memory
            shares = np.nan_to_num(samples[row : row + 256].astype(np.float32) / self._white)
            if not self.rgb and samples.shape[2] > 1:
                colours = _CHANNEL_COLOURS[: samples.shape[2]]
                shares = shares.clip(0, 1) @ (colours / colours.sum(axis=0).clip(1))
            pixels[row : row + 256] = shares.clip(0, 1) * 255 + 0.5
        return pixels

    def sample(self) -> Pixels:
        """A (pixels, channels) sample of raw values, from nine places in the coarsest level."""
        level = self.levels[-1]
        assert level.index is not None
        shares = 0.17, 0.5, 0.83
        points = [(int(level.width * x), int(level.height * y)) for x in shares for y in shares]
        samples = []
        for cell in sorted({Box(*point, 1, 1).cells(*level.tile)[0] for point in points}):
            with suppress(Exception):  # a bad chunk is reported when it is read
                chunk = self.decode(level.index, cell)
                if chunk is not None:
                    step = max(chunk.shape[:2]) // 512 + 1
                    part = chunk[cell.overlap(level.box).slices(cell)][::step, ::step]
                    samples.append(part.reshape(-1, chunk.shape[2]))
        return np.concatenate(samples) if samples else np.zeros((1, 1), np.uint8)

    @cached_property
    def _white(self) -> Pixels:
        """The raw value of each channel that becomes 255 in 8 bits, estimated from a sample."""
        sample = self.sample()
        if sample.dtype == np.uint8 and sample.shape[1] == 1:
            return np.array([255], np.float32)
        values = np.nan_to_num(sample.astype(np.float32), posinf=0, neginf=0)
        if not self.rgb:
            return np.maximum(np.percentile(values, 99.9, axis=0), 1e-6).astype(np.float32)
        # Cameras store 10, 12 or 14 bits in 16, and floats end at 1 or 255.
        top = values[:, :3].max()
        white = np.full(values.shape[1], 1 if top <= 1.5 else 2 ** np.ceil(np.log2(top + 1)) - 1)
        white[3:] = max(values[:, 3:].max(initial=0), 1)
        return white.astype(np.float32)

    def close(self) -> None:
        self._cache.forget(self)


def _primary_named(name: str) -> str:
    """The hex code of the primary colour in a channel's name, such as "TL Blue" or "B"; else ""."""
    words = words_in(name)
    found = [code for colour, code in _PRIMARIES.items() if words & {colour, colour[0]}]
    return found[0] if len(found) == 1 else ""


def _rgb_order(colours: list[str]) -> list[int]:
    """The indices of red, green and blue among hex colours. Empty unless it is just those three."""
    if sorted(colours) != sorted(_PRIMARIES.values()):
        return []
    return [colours.index(colour) for colour in _PRIMARIES.values()]


def check_decodable(width: int, height: int) -> None:
    """Raise TooLarge if a strip, chunk or picture is too large to decode in one piece."""
    if width * height > MAX_WHOLE_PIXELS:
        raise TooLarge(
            f"holds {width:,} × {height:,} pixels in one piece, "
            f"over the limit of {MAX_WHOLE_PIXELS:,}"
        )


def decode_jpeg(data: bytes, tile: tuple[int, int], *, tables: bytes = b"", rgb: bool) -> Pixels:
    """Decode an 8-bit JPEG tile, coded as RGB or YCbCr, to RGB. Raises ValueError if damaged.

    Pillow and imagecodecs would fill a damaged tile with grey instead.
    """
    stream = data[:2] + tables[2:-2] + data[2:]
    # Converters mislabel tiles as RGB, but only YCbCr is ever subsampled.
    if rgb and not _is_subsampled(stream):
        stream = stream[:2] + _ADOBE_RGB_MARKER + stream[2:]
    return simplejpeg.decode_jpeg(stream, buffer=np.empty(3 * tile[0] * tile[1], np.uint8))


def _is_subsampled(jpeg: bytes) -> bool:
    place = 2
    while jpeg[place : place + 1] == b"\xff" and jpeg[place + 1 : place + 2] not in b"\xc0\xc1\xc2":
        place += 2 + int.from_bytes(jpeg[place + 2 : place + 4])
    return len(set(jpeg[place + 11 : place + 18 : 3])) > 1  # each component's sampling


def from_ycbcr(samples: Pixels) -> Pixels:
    image = Image.frombytes("YCbCr", samples.shape[1::-1], samples.tobytes())
    return np.asarray(image.convert("RGB"))


def jpeg2000_to_rgb(decoded: Pixels, stream: bytes) -> Pixels:
    """Convert the pixels of a YCbCr JPEG 2000 stream to RGB, unless the decoder has done so.

    It does so only if the stream is subsampled, or asks for the colour transform.
    """
    components = stream[42:51]  # of its SIZ segment: the depth, and the steps across and down
    if stream[:4] != b"\xff\x4f\xff\x51" or components != b"\x07\x01\x01" * 3:
        return decoded
    has_transform = stream[stream.index(b"\xff\x52", 51) + 8]  # in its COD segment
    return decoded if has_transform else from_ycbcr(decoded)
