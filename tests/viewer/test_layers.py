"""What the layers hold on to, and what they let go."""

from napari_confgrade.viewer.layers import overlays
from napari_confgrade.viewer.layers.reader import SLIDE_KEY
from tests.review.results import make_result
from tests.slides.files import section, write_tiff


def test_a_slide_is_closed_with_its_layer(viewer, dock, tmp_path):
    dock("Grade")
    (layer,) = viewer.open(write_tiff(tmp_path / "a.tif", section()), plugin="napari-confgrade")
    assert not layer.metadata[SLIDE_KEY].closed
    viewer.layers.remove(layer)
    assert layer.metadata[SLIDE_KEY].closed


def test_many_fragments_are_one_image_and_a_few_outlines(viewer, dock, tmp_path):
    session = dock("Grade").session
    path = write_tiff(tmp_path / "a.tif", section())
    viewer.open(path, plugin="napari-confgrade")
    cells = [(2 * x, 2 * y) for x in range(15) for y in range(15)]
    session.result = make_result(path=path, cells=cells)
    assert (viewer.layers["risk"].data[..., 3] > 0).sum() == len(session.result.regions) == 225
    assert len(viewer.layers["regions"].data) == overlays.MAX_OUTLINES
