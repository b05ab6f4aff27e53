from napari_confgrade.slides.prefetch import PREFETCHER
from napari_confgrade.slides.pyramid import as_zarr
from napari_confgrade.slides.slide import Slide
from tests.slides.files import stain, write_tiff


def wait_for_prefetching():
    PREFETCHER._thread.submit(PREFETCHER._work).result()


def test_the_chunks_around_a_view_are_decoded_before_they_are_asked_for(
    opened, tmp_path, monkeypatch
):
    pixels = stain(2048, 1024)
    finest = as_zarr(opened(write_tiff(tmp_path / "a.tif", pixels)))[0]
    finest[:10, :10]
    wait_for_prefetching()
    read, places = Slide.read, []

    def noted(self, level, x, y, *size, **options):
        places.append(max(x, y))
        return read(self, level, x, y, *size, **options)

    monkeypatch.setattr(Slide, "read", noted)
    assert (finest[:768, :768, :] == pixels[:768, :768]).all()
    wait_for_prefetching()
    assert set(places) == {768, 1024}
