from contextlib import ExitStack

import pytest

from napari_confgrade.slides.opening import open_slide


@pytest.fixture
def opened():
    """Opens slides, and closes them after the test."""
    with ExitStack() as stack:
        yield lambda source: stack.enter_context(open_slide(source))
