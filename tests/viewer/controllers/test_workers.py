import subprocess
import sys

# A stand-in for torch, whose import stays half done until the job has tripped over it.
TORCH = """
import __main__
__main__.importing.set()
__main__.tripped.wait()
class Tensor: pass
"""
SCRIPT = """
import threading
from scipy.special import logsumexp
from napari_confgrade.progress import finish
from napari_confgrade.viewer.controllers.workers import as_job

importing, tripped = threading.Event(), threading.Event()
threading.Thread(target=__import__, args=["torch"]).start()
importing.wait()

def call():
    try:
        return logsumexp([0.0])
    finally:
        tripped.set()

print(finish(as_job(call)))
"""


def test_a_job_outlasts_another_workers_import_of_torch(tmp_path):
    (tmp_path / "torch.py").write_text(TORCH)
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True)
    assert done.stdout.strip() == b"0.0", done.stderr.decode()
