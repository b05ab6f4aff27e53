import base64
import re
from collections import defaultdict
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from napari_confgrade.confidence.fitting import fit_policy
from napari_confgrade.confidence.measures import MEASURES
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.confidence.scoring import score
from napari_confgrade.confidence.thresholds import Certified
from napari_confgrade.evaluation.figures import line_of, plot_all, roc_of_halves, workload
from napari_confgrade.evaluation.metrics import evaluate_cohort
from napari_confgrade.evaluation.report import render_report
from napari_confgrade.evaluation.runs import Run, RunInfo
from tests.confidence.cohorts import simulated, table


def report(cohort, policy, *, ratings=None, title="Synthetic cohort", notes=(), plot=plot_all):
    """The metrics, the HTML without its images, and the text within the images."""
    metrics = evaluate_cohort(cohort, policy, ratings=ratings, bootstraps=50)
    run = Run(RunInfo(title=title, scale=cohort.scale, policy=policy, model_id="a"), cohort)
    images = plot(metrics, run.scored, policy)
    html = render_report(metrics, run, lambda: images, title=title, notes=notes)
    image = r'src="data:image/svg\+xml;base64,([^"]+)"'
    drawn = [ElementTree.fromstring(base64.b64decode(svg)) for svg in re.findall(image, html)]
    html = re.sub(image, "", html)
    assert not re.search(r"\b(src|href)=|url\(|<script|\b(None|nan)\b", html)
    assert len(drawn) == html.count("<figure>")
    return metrics, html, " ".join(text for svg in drawn for text in svg.itertext())


def test_a_full_report_keeps_the_users_text_as_text():
    scale = Scale(grades=["<i>mild</i>", r"$\bad{$", "高度\x01"])
    cohort = replace(simulated(120, grades=3, seeds=2, passes=2, folds=3), scale=scale)
    ratings = np.random.default_rng(0).integers(3, size=(120, 4))
    metrics, html, drawn = report(
        cohort, fit_policy(cohort), ratings=ratings, title="<i>T", notes=["<i>Overlap"]
    )
    assert "<i>" not in html
    assert all(name in drawn for name in ["<i>mild</i>", r"$\bad{$", "高度"])
    labels = [found.label for name, found in MEASURES.items() if name != "aleatoric"]
    assert all(label in html and label in drawn for label in labels)
    order = ["Overlap", f"{metrics['accuracy']:.1%}", "Estimate from 120 patients", "side by side"]
    assert sorted(order, key=html.index) == order
    assert html.count("not a medical device") == 1
    assert "cross-fitted" in html
    assert "no clear relation to how well the 4 raters agreed" in html


def test_a_certificate_stands_beside_the_errors_by_grade():
    cohort = simulated(900, grades=2)
    blank = defaultdict(lambda: "data:image/svg+xml;base64,PHN2Zy8+")
    metrics, html, _ = report(cohort, fit_policy(cohort, Certified(0.1)), plot=lambda *_: blank)
    target = workload(metrics, score(cohort, Policy()), fit_policy(cohort, Certified(0.1)))
    assert [0.1, 0.1] in [list(line.get_ydata()) for line in target.axes[0].lines]
    assert "Certificate from 600 patients" in html
    assert "somewhat kinder" in html
    assert "Unavailable" in html
    for rate in [*metrics["flags"]["errors_by_grade"], metrics["flags"]["under_graded"]]:
        assert f"{rate['count']} of {rate['total']};" in html


def test_a_report_on_one_slide_says_what_is_undefined():
    cohort = table([[0, 1]], [0])
    _, html, drawn = report(cohort, fit_policy(cohort), ratings=np.array([[0]]))
    assert "1 slide from 1 patient." in html
    assert "no slide whose true grade is “g1”" in html
    assert "accept no slide" in html
    assert "undefined" in html
    assert "undefined" in drawn


def test_the_drawn_roc_curves_enclose_the_auc():
    scored = score(simulated(200, grades=2), Policy())
    low = scored.measures["confidence"] < np.median(scored.measures["confidence"])
    x, y = roc_of_halves(scored).axes[1].lines[0].get_data()
    expected = roc_auc_score(scored.cohort.truth[low], scored.probabilities[low, 1])
    assert np.trapezoid(y, x) == pytest.approx(expected)


def test_a_measure_that_is_added_needs_no_style_of_its_own(monkeypatch):
    monkeypatch.setitem(MEASURES, "added", MEASURES["entropy"])
    assert line_of("added")["linestyle"] == line_of("raw_risk")["linestyle"] == "-"
    assert line_of("ensemble_risk")["linestyle"] == "--"
