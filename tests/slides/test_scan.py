import os
import shutil

import pytest

from napari_confgrade.slides.fingerprint import fingerprint
from napari_confgrade.slides.scan import find_slides
from tests.slides import files
from tests.slides.steps import refusal

SMALL = files.stain(300, 200)


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_each_slide_is_found_once_in_natural_order(tmp_path, opened):
    touch(tmp_path, "s10.svs", "S2.NDPI", "deep/er/s1.ome.tiff", "scan.isyntax", "v-1.jpg")
    touch(tmp_path, "labels.csv", "notes.TXT", "._s10.svs", ".cache/x.svs", "deep/s1.h5")
    (tmp_path / "v.vms").write_text("[Virtual Microscope Specimen]\r\nImageFile=v-1.jpg\r\n")
    files.write_mirax(tmp_path / "m.mrxs", SMALL)
    files.write_ome_zarr(tmp_path / "z.ome.zarr", SMALL)
    files.write_dicom(tmp_path / "case", SMALL)
    for series in 3, 4:
        files.write_dicom(tmp_path / "pacs", SMALL, series=series)
    again = [tmp_path / "case" / "s1-4.dcm", tmp_path / "pacs" / "s3-4.dcm", tmp_path / "deep"]
    scan = find_slides([tmp_path, tmp_path / "deep" / ".." / "s10.svs", *again])
    assert list(scan.slides) == ["case", "m", "s1", "S2", "s3-1", "s4-1", "s10", "v", "z"]
    assert scan.passed_over == [str(tmp_path / "scan.isyntax")]
    assert all(opened(scan.slides[name]).name == name for name in ("case", "s4-1", "m", "z"))


def test_outlines_beside_a_slide_are_not_reported_as_skipped(tmp_path):
    touch(tmp_path, "a.svs", "a.geojson", "a.xml", "a.annotations", "a.svs.ndpa")
    assert find_slides([tmp_path]).passed_over == []


def test_dicom_files_need_no_extension(tmp_path, opened):
    for file in list(files.write_dicom(tmp_path / "case", files.section()).iterdir()):
        file.rename(file.with_suffix(""))
    assert opened(find_slides([tmp_path]).slides["case"]).width == 1120


@pytest.mark.skipif(os.name == "nt", reason="links need privileges")
def test_links_neither_loop_nor_repeat(tmp_path):
    touch(tmp_path, "in/b.svs")
    (tmp_path / "in" / "loop").symlink_to(tmp_path)
    (tmp_path / "in" / "a.svs").symlink_to("b.svs")
    (tmp_path / "self").symlink_to("self")
    (tmp_path / "broken.svs").symlink_to("absent")
    assert list(find_slides([tmp_path]).slides) == ["b", "broken"]


def test_colliding_names_become_relative_paths(tmp_path):
    touch(tmp_path, "x/a.svs", "y/A.svs", "y/b.svs", "y/b.tif", "c.svs")
    assert set(find_slides([tmp_path]).slides) == {"x/a", "y/A", "b.svs", "b.tif", "c"}


def test_a_name_made_longer_takes_no_other_slides_place(tmp_path):
    touch(tmp_path, "b.svs", "b.tif", "b.svs.png")
    assert len(find_slides([tmp_path]).slides) == 3


def test_whatever_is_named_outright_gets_a_row(tmp_path):
    touch(tmp_path, "notes.txt")
    paths = [tmp_path / "absent.svs", tmp_path / "notes.txt", "http://127.0.0.1/remote.zarr"]
    expected = dict(zip(["absent", "notes.txt", "remote"], map(str, paths), strict=True))
    assert find_slides(paths).slides == expected


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.svs", files.write_svs),
        ("a.mrxs", files.write_mirax),
        ("a.zarr", files.write_ome_zarr),
        ("a", files.write_dicom),
    ],
)
def test_a_fingerprint_follows_the_content_and_not_the_place(tmp_path, name, write):
    for folder, seed in ("first", 0), ("changed", 1):
        (tmp_path / folder).mkdir()
        write(tmp_path / folder / name, files.stain(300, 200, seed=seed))
    shutil.copytree(tmp_path / "first", tmp_path / "moved", copy_function=shutil.copyfile)
    touch(tmp_path / "moved", "a/.DS_Store")
    first, moved, changed = (
        fingerprint(tmp_path / f / name) for f in ("first", "moved", "changed")
    )
    assert first == moved != changed
    assert refusal(fingerprint, tmp_path / name).status == "missing"
