"""A trained model against foreign tissue and large slides, on synthetic features."""

import numpy as np
import pytest

from napari_confgrade import load_model
from napari_confgrade.results.maps import map_kinds
from tests.bags.test_features import write
from tests.cli.running import GRADES, QUICK, confgrade, read_rows

WIDTH = 48
BASIS = np.random.default_rng(0).normal(size=(10, WIDTH))
LAB, SKIN = 2 * np.random.default_rng(1).normal(size=(2, WIDTH))


def tissue(grade, seed, count=12):
    rng = np.random.default_rng(seed)
    signs = np.hstack([np.tile(3 * np.eye(4)[grade], (count, 1)), rng.normal(0, 0.3, (count, 6))])
    return signs @ BASIS + rng.normal(0, 0.2, (count, WIDTH))


def save(path, *fragments):
    """Each fragment lies apart, in rows of 40 tiles of 224 µm."""
    cells = [
        np.column_stack(np.divmod(np.arange(len(tiles)), 40)[::-1]) + np.array([0, 50 * number])
        for number, tiles in enumerate(fragments)
    ]
    about = {"/": {"tile_size_um": 224.0, "extractor": "uni"}}
    return write(path, about, feats=np.vstack(fragments), coords=224.0 * np.vstack(cells))


def cohort_in(folder, count, first=0, shift=0):
    lines = ["slide,patient,grade"]
    for number in range(first, first + count):
        save(folder / f"s{number}.h5", tissue(number % 4, number) + shift)
        lines.append(f"s{number},p{number},{GRADES[number % 4]}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder / "labels.csv", "--features", folder


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, quick_reports):
    folder = tmp_path_factory.mktemp("guarded")
    ran = confgrade(
        "train", *cohort_in(folder, 80), "--out", folder / "model", *QUICK, "--epochs", 10
    )
    assert ran.status == 0, ran.err
    return load_model(folder / "model")


def test_tiles_that_decide_must_be_familiar(guarded, tmp_path):
    mimic = tissue(3, 501, 6) + 0.3 * SKIN
    result = guarded.grade(save(tmp_path / "a.h5", tissue(0, 500), mimic))
    assert (result.grade, result.flag, result.unfamiliar) == ("carcinoma", "caution", False)
    assert "The tissue that decides" in result.reasons[0]


def test_a_foreign_fragment_is_named_outlined_and_mapped(guarded, tmp_path):
    assert guarded.grade(save(tmp_path / "a.h5", tissue(3, 500, 30))).flag == "accept"
    result = guarded.grade(save(tmp_path / "b.h5", tissue(3, 500, 30), tissue(0, 1, 3) + SKIN / 6))
    assert (result.grade, result.flag, result.unfamiliar) == ("carcinoma", "caution", False)
    (region,) = [region for region in result.regions if region.kind == "unfamiliar"]
    assert region.name in result.reasons[0]
    assert region.outline(result.maps.tiles).bounds == pytest.approx((0, 11200, 672, 11424), abs=1)
    (kind,) = [kind for kind in map_kinds(result.scale) if kind.shows == "unfamiliarity"]
    shares = kind.shares(result.maps, 1)
    assert np.median(shares[:30]) < 0.5 < shares[30:].min()


def test_the_terminal_leads_with_what_the_model_cannot_judge(guarded, tmp_path):
    path = save(tmp_path / "skin.h5", tissue(3, 500) + SKIN)
    ran = confgrade("grade", path, "--model", guarded.folder.path, "--out", tmp_path / "out")
    assert ran.out.splitlines()[1].startswith("skin   cannot judge (guess: ")
    (row,) = read_rows(tmp_path / "out" / "results.csv")
    assert (row["unfamiliar"], row["range_low"], row["range_high"]) == ("True", *GRADES[::3])


def test_a_model_of_small_slides_states_its_limit_and_accepts_no_far_larger_one(guarded, tmp_path):
    assert "mm² for carcinoma" in (guarded.folder.path / "README.md").read_text(encoding="utf-8")
    large = guarded.grade(save(tmp_path / "large.h5", tissue(0, 601, 1000)))
    assert (large.grade, large.flag) == ("benign", "caution") and "far more" in large.reasons[0]


def test_calibrating_makes_that_lab_familiar_and_nothing_else(guarded, tmp_path):
    lab = cohort_in(tmp_path, 24, first=200, shift=LAB / 4)
    out = tmp_path / "calibrated"
    ran = confgrade("calibrate", *lab, "--model", guarded.folder.path, "--keep", 0.5, "--out", out)
    assert "100% of these slides were unfamiliar" in ran.err
    model = load_model(out)

    def unfamiliar(shift):
        slides = [save(tmp_path / f"{n}.h5", tissue(n % 4, n) + shift) for n in range(300, 310)]
        return sum(model.grade(slide).unfamiliar for slide in slides)

    assert unfamiliar(LAB / 4) <= 2 and unfamiliar(0) <= 1
    assert unfamiliar(SKIN / 8) == unfamiliar(LAB) == 10
    assert model.info.id != guarded.info.id  # or stored results would keep their old novelty
