"""Other programs' outlines, our own tiles, and training inside outlines."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import shapely

from napari_confgrade.cohorts.labelled import CohortFiles
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.exports.registry import export_file
from napari_confgrade.progress import finish
from napari_confgrade.records import changed
from napari_confgrade.results import outlines
from napari_confgrade.results.regions import kept_tiles
from napari_confgrade.slides.tiling import Tiles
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


def read(folder, text, name="in.xml", **slide):
    (folder / name).write_text(text)
    slide = SimpleNamespace(**{"origin": (0, 0), "stretch": (1, 1), "scenes": ()} | slide)
    found = outlines.read_shapes(folder / name, slide)
    return {shape.name: shapely.from_wkt(shape.wkt) for shape in found.shapes}


def test_asaps_decimal_commas_and_the_slides_origin(tmp_path):
    found = read(tmp_path, asap("110,5", 220, "310,25", 420), origin=(100, 200))
    assert found["one"].bounds == (10.5, 20, 210.25, 220)


def squares(*drawn):
    return "<ASAP_Annotations>{}</ASAP_Annotations>".format(
        "".join(
            f'<Annotation Name="Annotation {number}" Type="Polygon" PartOfGroup="{group}">'
            f"{corners('Coordinate', *box)}</Annotation>"
            for number, (group, box) in enumerate(drawn)
        )
    )


@pytest.mark.parametrize(("lesion", "hole"), [("metastases", "normal"), ("_0", "_2")])
@pytest.mark.parametrize("stray", [[], [("None", (900, 900, 910, 910))]])
def test_camelyons_holes_stay_holes_and_a_small_one_erases_no_tile(tmp_path, lesion, hole, stray):
    text = squares((lesion, (0, 0, 448, 448)), (hole, (100, 100, 120, 120)), *stray)
    (tmp_path / "a.xml").write_text(text)
    first, *others = outlines.read_shapes(tmp_path / "a.xml").shapes
    tiles = Tiles(np.array([[0, 0], [224, 0], [0, 224], [224, 224]], float), 224)
    assert shapely.from_wkt(first.wkt).area == 448**2 - 400 and len(others) == len(stray)
    assert kept_tiles(tiles, 4, [first, *others]).tolist() == [0, 1, 2, 3]
    assert first.covers(tiles).tolist() == [0, 1, 2, 3]


def test_imagescopes_exclusion_in_a_layer_of_its_own_holds(tmp_path):
    layers = "".join(
        f'<Annotation><Regions><Region Text="{name}" Type="0" NegativeROA="{hole}">'
        f"{corners('Vertex', 0, 0, side, side)}</Region></Regions></Annotation>"
        for name, side, hole in (("A", 448, 0), ("", 224, 1))
    )
    assert read(tmp_path, f"<Annotations>{layers}</Annotations>")["A"].area == 448**2 - 224**2


def test_halos_polygons_rectangles_and_holes(tmp_path):
    text = f"""<Annotations><Annotation Name="Tumour"><Regions>
        <Region Type="Polygon" NegativeROA="0"><Vertices>{corners("V", 0, 0, 90, 90)}</Vertices>
        </Region><Region Type="Rectangle" NegativeROA="1">
        <Vertices><V X="10" Y="10"/><V X="20" Y="30"/></Vertices></Region>
        </Regions></Annotation></Annotations>"""
    assert read(tmp_path, text, "a.annotations")["Tumour"].area == 8100 - 200


def test_hamamatsus_nanometres_count_from_the_centre_of_the_glass(tmp_path):
    text = """<annotations><ndpviewstate><title>focus</title><annotation type="circle">
        <x>50000</x><y>-100000</y><radius>10000</radius></annotation></ndpviewstate>
        </annotations>"""
    found = read(tmp_path, text, "a.ndpi.ndpa", glass_centre=(1000, 800), mpp=0.5)
    assert found["focus"].bounds == pytest.approx((1080, 580, 1120, 620))
    far = text.replace("50000", "20000000")  # 20 mm from the centre
    found = read(tmp_path, far, "a.ndpi.ndpa", glass_centre=(1000, 800), mpp=0.5)
    assert found["focus"].centroid.x == pytest.approx(41_000)
    with pytest.raises(ConfgradeError, match="only the NDPI file"):
        read(tmp_path, text, "a.ndpa", glass_centre=None)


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
        (asap("nan", 0, 9, 9), "no outlines"),
        (asap("1e30", 0, 9, 9), "malformed"),
    ],
    ids=["entity", "large", "other", "text", "nan", "far"],
)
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


def test_training_can_keep_to_the_tiles_inside(synthetic_cohort, tiny_encoder, tmp_path):
    slides = shutil.copytree(synthetic_cohort, tmp_path / "slides")
    (slides / "s03.xml").write_text(asap(230, 120, 330, 220))
    recipe = changed(QUICK, folds=2, seeds=1, epochs=1, passes=2)
    plan = Plan(encoder=str(tiny_encoder), recipe=recipe, outlines=True)
    with quicken_reports():
        trained = finish(train(CohortFiles(slides / "labels.csv"), tmp_path / "model", plan))
    tiles = trained.model.validation().observations.tiles
    assert tiles[3] == 1 and np.delete(tiles, 3).min() > 1
    assert "inside the outlines" in " ".join(trained.validation.metrics["notes"])
