import base64
import html
import io
import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from napari_confgrade.confidence.policy import Basis, Thresholds
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.exports.job import export_slide
from napari_confgrade.exports.report import render_page, slide_section
from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.lab.signout import SignOut
from napari_confgrade.models.description import DISCLAIMER
from napari_confgrade.results.maps import grade_colours, supporting_tiles
from napari_confgrade.results.regions import Shape
from napari_confgrade.results.result import Focus
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.tiling import Tiles
from tests.lab.results import (
    CELLS,
    POLICY,
    SCALE,
    SHAPES,
    TEXTS,
    made_unfamiliar,
    make_result,
    subject_of,
)
from tests.slides.files import damage_tile, glass, write_svs

LABEL = (0, 255, 0)


@pytest.fixture
def path(tmp_path):
    """A synthetic slide whose tiles each have a red of their own, with a label and a header."""
    pixels = glass(1400, 700)
    for number, (x, y) in enumerate(CELLS):
        pixels[224 * y : 224 * (y + 1), 224 * x : 224 * (x + 1)] = 20 * number, 60, 160
    (tmp_path / "ward-7").mkdir()
    label = glass(300, 300, LABEL)
    return write_svs(tmp_path / "ward-7" / "case.svs", pixels, label=label, header="|ID = Jane Roe")


def report(result, decision=None):
    return render_page("A report", slide_section(result, SignOut(decision)))


def pictures(page):
    found = re.findall(r'"data:image/jpeg;base64,([^"]+)"', page)
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(data))), int) for data in found]


def words(page):
    return " ".join(html.unescape(re.sub(r"(?s)<style>.*</style>|<[^>]*>", "", page)).split())


def test_an_unfamiliar_slide_leads_with_that_and_shows_no_confidence(path):
    result = made_unfamiliar(make_result(path=path))
    text = words(report(result))
    assert text.index("cannot judge this slide") < text.index("Its guess")
    assert "Its guess, high-grade" in text and "Unfamiliarity" in text
    assert "Tile grade" not in text and f"{result.confidence:.2f}" not in text
    stored_earlier = replace(result, maps=replace(result.maps, novelty=None))
    assert "Attention" in words(report(stored_earlier))


def test_an_unfamiliar_region_is_outlined_and_takes_no_fragments_row(path):
    page = report(made_unfamiliar(make_result(path=path), tiles=[8, 9]))
    assert "A lesion 1" in words(page) and "F2 fragment 2" in words(page)
    assert "Tile grade" in words(page)
    assert page.count("<path d=") == 2


def test_the_report_says_what_the_result_and_the_reviewer_say(path, tmp_path):
    result = make_result(path=path, shapes=SHAPES)
    log = DecisionLog(tmp_path)
    page = report(result, log.decide(subject_of(result), "Ana", "overrule", grade="benign"))
    for phrase in [
        "Diagnosis benign",
        f"high-grade, {result.probabilities['high-grade']:.0%} likely {result.flag}",
        *result.reasons,
        "benign, which overrules the model. By Ana",
        "not read blind",
        "fold left out",
        "Estimate from 120 patients",
        result.provenance.fingerprint,
        result.provenance.model_id,
    ]:
        assert phrase in words(page)
    assert page.count(DISCLAIMER) == 1
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))


def test_a_certificate_is_called_one():
    basis = Basis(kind="certified", patients=300, level=0.05, delta=0.1)
    result = make_result(policy=POLICY.with_thresholds(Thresholds(basis=basis, uncertainty=0.2)))
    said = words(report(result))
    assert "Certificate from 300 patients" in said and "0.2 on entropy" in said


def test_maps_lie_on_their_tiles_and_the_gallery_shows_the_supporting_ones(path):
    result = make_result(path=path)
    overview, grade_map, _, *gallery = pictures(report(result))
    columns, rows = ((result.maps.tiles.xy + 112) * overview.shape[1] / 1400).astype(int).T
    distances = abs(grade_map[rows, columns, None] - grade_colours(SCALE)).sum(axis=-1)
    assert distances.argmin(axis=1).tolist() == result.maps.risks.argmin(axis=1).tolist()
    assert np.ptp(grade_map[240, 240]) < 5  # the glass in the ring stays grey
    expected = [*supporting_tiles(result, 2, 4), *supporting_tiles(result, 3, 4)]
    assert [round(tile[..., 0].mean() / 20) for tile in gallery] == expected


@pytest.mark.parametrize("side", [224.0, 20.0], ids=["large tiles", "small tiles"])
def test_the_overview_marks_where_the_shown_tiles_lie(path, side):
    result = make_result(path=path, shapes=SHAPES)
    tiles = Tiles(np.array(CELLS) * side, side)
    result = replace(result, maps=replace(result.maps, tiles=tiles))
    page = report(result)
    shown = dict.fromkeys([*supporting_tiles(result, 2, 4), *supporting_tiles(result, 3, 4)])
    corners = re.findall(r'<rect x="([\d.]+)" y="([\d.]+)"', page)
    assert np.array(corners, float).tolist() == result.maps.tiles.xy[list(shown)].tolist()
    written = ",".join(re.findall(r">([\d,]+)</text>", page)).split(",")
    assert sorted(map(int, written)) == list(range(1, len(shown) + 1))
    outlines = re.findall(r'<path d="([^"]+)"', page)
    assert sorted(outline.count("M") for outline in outlines) == [1, 1, 2, 2]  # a hole, two parts


def test_a_focus_that_the_flag_names_is_shown(path):
    result, focus = make_result(path=path, grade=0), Focus(grade=3, name="fragment 2", tile=9)
    result = replace(result, observations=result.observations.model_copy(update={"focus": focus}))
    page = report(result)
    assert round(pictures(page)[-1][..., 0].mean() / 20) == focus.tile
    assert "from the place that looks like carcinoma" in words(page)


def test_no_export_holds_the_label_the_header_or_the_path(path, tmp_path):
    with open_slide(path) as slide:
        assert tuple(slide.label_image()[0, 0]) == LABEL
    export_slide(tmp_path / "out", make_result(path=path))
    files = sorted((tmp_path / "out").glob("case.*"))
    texts = [file.read_text("utf-8") for file in files]
    assert not re.search("Jane Roe|Aperio Image|ward-7", "".join(texts))
    shown = pictures(texts[0])
    assert len(shown) == 11
    assert all(abs(picture - LABEL).sum(axis=-1).min() > 60 for picture in shown)


def test_a_missing_changed_or_damaged_slide_is_not_shown(path):
    result = make_result(path=path)
    pages = {"was not available": report(result.moved_to(str(path.with_name("gone.svs"))))}
    damage_tile(path, 0, 0)
    pages["has changed"] = report(result)
    pages["could not be read"] = report(make_result(path=path))
    for cause, page in pages.items():
        assert cause in page and "ward-7" not in page and "fragment 2" in page
        assert len(pictures(page)) == 2


def test_a_result_without_positions_has_a_report():
    result = make_result(pixel_size=None)
    page = report(replace(result, maps=replace(result.maps, tiles=None)))
    assert "high-grade" in page and not pictures(page)


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"fingerprint": "new"}, "another version"),
        ({"model_id": "new", "grade": 0}, "another model"),
    ],
)
def test_an_older_decision_is_marked(tmp_path, change, warning):
    decision = DecisionLog(tmp_path).decide(subject_of(make_result()), "Ana", "agree")
    assert warning in report(make_result(**change), decision)
    assert warning not in report(make_result(model_id="taught, and of the same mind"), decision)


@pytest.mark.parametrize("text", TEXTS)
def test_text_stays_text(tmp_path, text):
    scale, shape = Scale(grades=("a", text)), Shape(name=text, wkt=SHAPES[0].wkt)
    result = make_result(text, grade=1, scale=scale, shapes=(shape,), model=text)
    log = DecisionLog(tmp_path)
    log.decide(subject_of(result), text, "agree")
    page = report(result, log.note(subject_of(result), text, text))
    assert "<script" not in page
    assert f"Note: {text}" in words(page) and f"By {text}" in words(page)


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_report_of_twelve_fragments_prints_on_one_page(tmp_path):
    path = write_svs(tmp_path / "tall.svs", glass(700, 2800))
    cells = [(0, y) for y in range(0, 12, 2)] + [(2, y) for y in range(0, 12, 2)]
    result = make_result("S" * 60, path=path, cells=cells, shapes=SHAPES)
    log, subject = DecisionLog(tmp_path), subject_of(result)
    log.decide(subject, "Ben", "agree")
    page, pdf = tmp_path / "report.html", tmp_path / "report.pdf"
    page.write_text(report(result, log.note(subject, "Ana", "A long note. " * 20)), "utf-8")
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --no-pdf-header-footer"
    ) + " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    places = [f"--user-data-dir={tmp_path / 'profile'}", f"--print-to-pdf={pdf}", page.as_uri()]
    subprocess.run(
        ["chromium", *flags.split(), offline, *places], capture_output=True, timeout=90, check=True
    )
    assert pdf.read_bytes().count(b"/MediaBox") == 1  # on US Letter, which is shorter than A4
