"""ASAP's and ImageScope's outlines, our own tiles, and training inside outlines."""

import shutil

import numpy as np
import pytest
import shapely

from napari_confgrade.cohorts.labelled import CohortFiles
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.exports.registry import export_file
from napari_confgrade.progress import finish
from napari_confgrade.records import changed
from napari_confgrade.results import outlines
from napari_confgrade.training.job import train
from napari_confgrade.training.recipes import Plan
from tests.cli.conftest import quicken_reports
from tests.conftest import QUICK
from tests.exports.test_geojson import make_result


def corners(tag, left, top, right, bottom):
    points = (left, top), (right, top), (right, bottom), (left, bottom)
    return "".join(f'<{tag} Order="{n}" X="{x}" Y="{y}"/>' for n, (x, y) in enumerate(points))


def asap(*box):
    return (
        f'<ASAP_Annotations><Annotations><Annotation Name="one" Type="Spline" PartOfGroup="T">'
        f"<Coordinates>{corners('Coordinate', *box)}</Coordinates></Annotation>"
        '<Annotation Name="dot" Type="Dot"><Coordinate Order="0" X="1" Y="1"/></Annotation>'
        "</Annotations></ASAP_Annotations>"
    )


def read(folder, text, origin=(0, 0)):
    (folder / "in.xml").write_text(text)
    found = outlines.read_shapes(folder / "in.xml", origin)
    return {shape.name: shapely.from_wkt(shape.wkt) for shape in found.shapes}


def test_asaps_decimal_commas_and_the_slides_origin(tmp_path):
    found = read(tmp_path, asap("110,5", 220, "310,25", 420), origin=(100, 200))
    assert found["one"].bounds == (10.5, 20, 210.25, 220)


def test_asaps_groups_name_unnamed_outlines_and_may_be_holes(tmp_path):
    drawn = (
        f'<Annotation Name="Annotation 0" Type="Polygon" PartOfGroup="{group}">'
        f"{corners('Coordinate', inset, inset, 100 - inset, 100 - inset)}</Annotation>"
        for group, inset in (("metastases", 0), ("normal", 20))
    )
    (path := tmp_path / "a.xml").write_text(
        f"<ASAP_Annotations>{''.join(drawn)}</ASAP_Annotations>"
    )
    lesion, hole = outlines.read_shapes(path, (0, 0)).shapes
    assert (lesion.name, lesion.exclude, hole.exclude) == ("metastases", False, True)


def test_imagescopes_holes_stay_in_their_layer_and_ellipses_fill_their_box(tmp_path):
    def region(name, vertices, kind=0, hole=0):
        return f'<Region Text="{name}" Type="{kind}" NegativeROA="{hole}">{vertices}</Region>'

    two = '<Vertex X="500" Y="100"/><Vertex X="300" Y="200"/>'
    first = region("ring", corners("Vertex", 0, 0, 100, 100)) + region("oval", two, kind=2)
    first += region("", corners("Vertex", 20, 20, 60, 60), hole=1) + region("ruler", two, kind=4)
    first += region("island", corners("Vertex", 30, 30, 40, 40))
    second = region("whole", corners("Vertex", 0, 0, 100, 100))
    layers = "".join(
        f"<Annotation><Regions>{each}</Regions></Annotation>" for each in (first, second)
    )
    found = read(tmp_path, f"<Annotations>{layers}</Annotations>")
    areas = {"ring": 8400, "oval": np.pi * 100 * 50, "island": 100, "whole": 10_000}
    assert {name: shape.area for name, shape in found.items()} == pytest.approx(areas, rel=1e-3)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('<!DOCTYPE a [<!ENTITY b "c">]><Annotations>&b;</Annotations>', "entities"),
        ("<Annotations>" + " " * 2000, "is over"),
        ("<html/>", "no outlines"),
        (asap("x", 0, 1, 1), "no outlines"),
        (asap("nan", 0, 9, 9), "malformed|no outlines"),
    ],
    ids=["entity", "large", "other", "text", "nan"],
)
@pytest.mark.filterwarnings("ignore")
def test_other_xml_is_refused(tmp_path, monkeypatch, text, said):
    monkeypatch.setattr(outlines, "MAX_XML_BYTES", 1000)
    with pytest.raises(ConfgradeError, match=said):
        read(tmp_path, text)


def test_our_own_tiles_come_back_as_a_region_for_each_grade(tmp_path):
    result = make_result()
    export_file(tmp_path / "a.tiles.geojson", result)
    grades = np.array(result.scale.grades)[result.maps.risks.argmin(axis=1)]
    shapes = outlines.read_shapes(tmp_path / "a.tiles.geojson").shapes
    assert {s.name: s.covers(result.maps.tiles).tolist() for s in shapes} == {
        grade: np.flatnonzero(grades == grade).tolist() for grade in grades
    }


def test_training_can_keep_to_the_tiles_inside(synthetic_cohort, model, tiny_encoder, tmp_path):
    slides = shutil.copytree(synthetic_cohort, tmp_path / "slides")
    (slides / "s03.xml").write_text(asap(230, 120, 330, 220))
    plan = Plan(encoder=str(tiny_encoder), recipe=changed(QUICK, epochs=1), outlines=True)
    with quicken_reports():
        trained = finish(train(CohortFiles(slides / "labels.csv"), tmp_path / "model", plan))
    tiles = trained.model.validation().observations.tiles
    assert tiles[3] == 1 and np.delete(tiles, 3).min() > 1
    assert "inside the outlines" in " ".join(trained.validation.metrics["notes"])
