"""One worker may be importing torch while another views a slide or tunes thresholds."""

import subprocess
import sys

# scipy's logsumexp and log_softmax look for torch.Tensor, which a half-imported torch lacks.
SCRIPT = """
import sys, types
from napari_confgrade.confidence.fitting import fit_policy
from napari_confgrade.confidence.scoring import score
from napari_confgrade.confidence.sequential import log_evidence
from napari_confgrade.confidence.summary import summarise
from napari_confgrade.confidence.thresholds import EstimatedError
from napari_confgrade.models.folder import open_model
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.tissue import find_tissue
import scipy.optimize

sys.modules["torch"] = types.ModuleType("torch")
cohort = open_model("demo").validation()
summarise(score(cohort, fit_policy(cohort, EstimatedError(0.1))))
log_evidence(20, 1, 0.1)
find_tissue(open_slide(sys.argv[1]), 2.0)
"""


def test_work_that_needs_no_torch_never_looks_at_it(synthetic_cohort):
    command = [sys.executable, "-c", SCRIPT, synthetic_cohort / "s00.tif"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
