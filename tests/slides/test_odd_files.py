"""Scanner files and web servers that bend the rules."""

import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import imagecodecs
import numpy as np
import openslide
import pydicom
import pytest
import tifffile
from PIL import Image

from napari_confgrade.errors import SlideError
from napari_confgrade.slides.opening import open_slide
from tests.slides import files


def whole(source):
    with open_slide(source) as slide:
        return slide.read(0, 0, 0, slide.width, slide.height)


def test_aperios_ycbcr_jpeg_2000_without_subsampling_has_openslides_colours(tmp_path):
    ycbcr = np.asarray(Image.fromarray(files.stain(256, 256)).convert("YCbCr"))
    stream = imagecodecs.jpeg2k_encode(ycbcr, codecformat="j2k", reversible=True, mct=False)
    tifffile.imwrite(
        path := tmp_path / "a.svs",
        iter([stream]),
        shape=ycbcr.shape,
        dtype="uint8",
        tile=(256, 256),
        compression=33003,
        photometric="rgb",
        description="Aperio Image Library v1\n256x256 J2K/YUV16|MPP = 0.5",
        metadata=None,
    )
    expected = np.asarray(openslide.OpenSlide(path).read_region((0, 0), 0, (256, 256)))[..., :3]
    assert abs(whole(path).astype(int) - expected).max() <= 2


def test_a_dicom_series_with_no_image_type_opens(tmp_path):
    series = files.write_dicom(tmp_path / "series", files.stain(600, 500))
    expected = whole(series)
    for path in series.iterdir():
        instance = pydicom.dcmread(path)
        del instance.ImageType
        instance.save_as(path)
    assert abs(whole(series).astype(int) - expected).mean() < 1


class Bucket(SimpleHTTPRequestHandler):
    """Wants a signature, says 403 for an absent key, and is busy at each key's first request."""

    def do_GET(self):
        address, state = urlsplit(self.path), self.server
        self.path = address.path
        if address.query != state.signature:
            self.send_error(403)
        elif address.path not in state.asked:
            state.asked.add(address.path)
            self.send_error(503)
        else:
            super().do_GET()

    def send_error(self, code, *_):
        super().send_error(403 if code == 404 else code)

    def log_message(self, *_):
        pass


@contextmanager
def bucket(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Bucket, directory=folder)) as server:
        server.signature, server.asked = "sig=a%2Fb&until=9", set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server, f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture
def store(tmp_path, monkeypatch):
    for name in "http_proxy", "HTTP_PROXY", "no_proxy", "NO_PROXY", "all_proxy", "ALL_PROXY":
        monkeypatch.delenv(name, raising=False)
    return files.write_ome_zarr(tmp_path / "a.zarr", files.stain(600, 600))


def test_a_signed_url_on_a_busy_store_that_hides_absent_keys(store):
    with bucket(store.parent) as (server, url):
        with pytest.raises(SlideError, match="403"):
            open_slide(f"{url}/a.zarr")
        np.testing.assert_array_equal(whole(f"{url}/a.zarr?{server.signature}"), whole(store))


def test_an_expired_link_is_an_error_and_no_blank_tissue(store):
    with (
        bucket(store.parent) as (server, url),
        open_slide(f"{url}/a.zarr?{server.signature}") as slide,
    ):
        server.signature = "another"
        with pytest.raises(SlideError, match="403"):
            slide.read(0, 0, 0, 600, 600)


def test_the_proxy_settings_are_followed(store, monkeypatch):
    with bucket(store.parent) as (server, proxy), files.serve(store.parent / "nothing") as empty:
        monkeypatch.setenv("http_proxy", proxy)
        np.testing.assert_array_equal(whole(f"{empty}/a.zarr?{server.signature}"), whole(store))
