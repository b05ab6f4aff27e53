import subprocess
import sys

SCRIPT = """
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QOpenGLWidget
from napari_confgrade.viewer.tasks import Lane, as_job

def load():
    try:
        import triton  # as torch does
    except ImportError:
        pass
    return "alive"

app, canvas = QApplication([]), QOpenGLWidget()
canvas.show()
app.processEvents()
lane = Lane()
lane.start(as_job(load), done=print, failed=print)
while lane.busy:
    QTest.qWait(20)
"""


def test_a_job_survives_importing_triton_after_opengl():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).strip() == "alive"
