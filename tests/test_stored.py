"""Files as format 1 wrote them, from synthetic data. Never make them again: add the next format."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from napari_confgrade import Bag, load_model, open_results
from napari_confgrade.evaluation.runs import open_run
from napari_confgrade.models.folder import open_model, version_of
from napari_confgrade.results.store import ResultStore
from napari_confgrade.review.decisions import DECISIONS_FILE, DecisionLog, Subject
from tests.adaptation.labs import AWAY, tissue
from tests.cli.running import write_features

STORED = Path(__file__).parent / "stored" / "1"


def test_a_model_gives_the_risks_that_it_gave(tmp_path):
    stored = shutil.copytree(STORED, tmp_path / "stored")  # opening a model migrates it
    model = load_model(stored / "model")
    result = model.grade(write_features(tmp_path / "a.h5", np.eye(8)[[2, 2, 0]]))
    assert list(result.risks.values()) == pytest.approx([7.0658, 6.6589, -5.3758, 6.6959], abs=1e-3)
    assert len(model.folder.validation()) == 24
    assert open_model(stored / "description").info.encoder.name == "demo-encoder"


def test_an_evaluation_opens():
    run = open_run(STORED / "evaluation")
    assert (len(run.cohort), run.slides[0]) == (24, "case-0")


def test_decisions_of_format_1_are_read_as_they_are_and_migrated_by_a_write(tmp_path):
    folder = shutil.copytree(STORED / "results", tmp_path / "results")
    log, file = DecisionLog(folder), folder / DECISIONS_FILE
    file.chmod(0o444)
    history, content = log.history(), file.read_bytes()
    first = next(event for event in history if event.verdict)
    copy = Subject("a copy", "/elsewhere", first.fingerprint, None)
    assert not log.has_seen(copy, "ben") and file.read_bytes() == content
    file.chmod(0o644)
    log.see([copy.fingerprint], "ben")
    assert log.has_seen(copy, "ben") and log.history() == history
    assert not log.decide(copy, first.reviewer, "other", blind=True).blind
    assert log.decide(copy, "someone new", "other", blind=True).blind


def test_decisions_of_format_2_open():
    log = DecisionLog(STORED.with_name("2") / "results")
    assert log.standings()["a"].blind
    unread = Subject("b", "/slides/b.tif", "b" * 32, None)
    assert log.has_seen(unread, "ana") and not log.has_seen(unread, "ben")


def test_decisions_of_format_3_open():
    log = DecisionLog(STORED.with_name("3") / "results")
    (finding,) = log.findings()
    assert (log.standings()["a"].grade, finding.grade, finding.note) == (
        "benign",
        "carcinoma",
        "deep",
    )
    assert log.facts().pixel_sizes == {".jpg": 0.62}


def test_a_stored_name_opens_the_built_in_model_that_it_meant():
    assert version_of("colorectal", {"682ac8e971faac85"}) == "colorectal-v1"
    assert version_of("colorectal", {"7599632519ebf067"}) == "colorectal-v2"
    assert version_of("colorectal", {open_model("colorectal").info.id}) == "colorectal"


def test_results_and_decisions_open(tmp_path):
    folder = shutil.copytree(STORED / "results", tmp_path / "results")
    result, _ = ResultStore(folder).get("synthetic")
    assert (result.grade, result.flag, len(result.maps.tiles)) == ("carcinoma", "accept", 10)
    assert result.confidence == pytest.approx(0.99641, abs=1e-5)
    assert DecisionLog(folder).standings()["synthetic"].describe() == "overruled: high-grade"


def test_an_adapted_model_its_results_and_its_evaluation_of_format_2_open(tmp_path):
    stored = shutil.copytree(STORED.with_name("2"), tmp_path / "stored")
    model, result = load_model(stored / "model"), open_results(stored / "graded")["s500"]
    basis = model.info.policy.thresholds.basis
    assert (model.adaptation.change, basis.certified, basis.count.attempt) == ("linear", True, 1)
    again = model.grade(Bag(tissue(0, 500) + AWAY))
    assert (result.grade, again.grade, again.flag) == ("benign", "benign", "accept")
    assert again.risks == pytest.approx(result.risks, abs=1e-3)
    assert again.tiles.novelty.to_numpy() == pytest.approx(result.tiles.novelty, rel=1e-3)
    assert not np.isnan(open_run(stored / "evaluation").cohort.observations.region_novelty).any()
