import subprocess
import sys

import pytest

SCRIPT = """
from qtpy.QtWidgets import QApplication, QOpenGLWidget

app, canvas = QApplication([]), QOpenGLWidget()
canvas.show()
app.processEvents()

from napari_confgrade import load_model

load_model("demo")
try:
    import triton  # as timm has torch do
except ImportError:
    pass
print("alive")
"""


@pytest.mark.slow
def test_a_model_is_loaded_after_opengl_without_a_crash():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).strip() == "alive"
