import pytest

from napari_confgrade import load_model
from napari_confgrade.encoders.encoder import Encoder


@pytest.fixture(scope="session")
def demo():
    return load_model("demo", device="cpu")


@pytest.fixture
def encoded(monkeypatch):
    """A list that grows by one for each tile that goes through an encoder."""
    tiles, call = [], Encoder.__call__

    def counting(self, pixels, *size):
        tiles.extend(pixels)
        return call(self, pixels, *size)

    monkeypatch.setattr(Encoder, "__call__", counting)
    return tiles
