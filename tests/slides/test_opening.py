import os
import shutil
import struct
import subprocess
import sys
import tracemalloc
import zlib

import numpy as np
import pytest
import tifffile
import zarr

from napari_confgrade.slides.names import slide_name
from napari_confgrade.slides.opening import looks_like_slide, open_slide
from tests.slides import files
from tests.slides.steps import refusal, whole

SMALL = files.stain(300, 200)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("é 病理/a [1].v2.SVS", "a [1].v2"),
        ("1.10.ome.tiff", "1.10"),
        ("x/007.OME.ZARR/", "007"),
        ("case.1", "case.1"),
        ("http://127.0.0.1/a%20b.zarr/0", "a b"),
    ],
)
def test_only_known_extensions_leave_a_name(source, name):
    assert slide_name(source) == name


def test_a_missing_slide_is_called_missing(tmp_path):
    assert refusal(open_slide, tmp_path / "absent.svs").status == "missing"


@pytest.mark.parametrize("suffix", [".svs", ".tif", ".png", ".dcm", ".czi", ".ndpi", ".txt"])
@pytest.mark.parametrize(
    "content", [b"", b"no slide", b"II*\0" + bytes(99), b"\x89PNG" + bytes(99)]
)
def test_junk_gets_its_name_a_cause_and_a_way_to_convert(tmp_path, suffix, content):
    path = tmp_path / f"junk{suffix}"
    path.write_bytes(content)
    error = refusal(open_slide, path)
    assert error.status == "unreadable"
    assert str(error).startswith(f"junk{suffix} cannot be opened (")
    assert "bfconvert" in str(error)
    assert looks_like_slide(path) == (suffix in (".svs", ".dcm", ".czi", ".ndpi"))


def test_the_content_decides_the_reader_and_not_the_extension(tmp_path, opened):
    assert opened(files.write_picture(tmp_path / "a.svs", SMALL, format="PNG")).format == "PNG"
    webp = files.write_svs(tmp_path / "b.svs", SMALL, compression="webp")
    assert whole(opened(webp)).shape == SMALL.shape


def test_a_lone_mirax_file_names_its_missing_part_and_shows_no_preview(tmp_path):
    path = files.write_mirax(tmp_path / "a.mrxs", SMALL)
    (tmp_path / "a" / "Index.dat").unlink()
    assert "Index.dat" in str(refusal(open_slide, path))
    (tmp_path / "a" / "Slidedat.ini").unlink()
    assert "Slidedat.ini" in str(refusal(open_slide, path))
    shutil.rmtree(tmp_path / "a")
    assert "folder of the same name" in str(refusal(open_slide, path))
    assert looks_like_slide(path)


def test_any_file_of_a_dicom_series_opens_all_of_it(tmp_path, opened):
    folder = files.write_dicom(tmp_path / "case", files.section())
    slides = [opened(source) for source in (folder, *folder.iterdir())]
    assert {(s.name, s.width, s.levels[-1].width) for s in slides} == {("case", 1120, 280)}
    assert len({slide.fingerprint for slide in slides}) == 1


def test_a_folder_of_slides_is_not_a_slide(tmp_path):
    files.write_dicom(tmp_path, SMALL, series=1)
    files.write_dicom(tmp_path, SMALL, series=2)
    assert "folder" in str(refusal(open_slide, tmp_path))
    assert not looks_like_slide(tmp_path)


def test_other_readers_files_are_declined(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", np.zeros((5, 64, 64), np.uint16))
    tifffile.imwrite(tmp_path / "movie.tif", np.zeros((5, 64, 64, 3), np.uint8))
    zarr.create_array(tmp_path / "plain.zarr", shape=(64, 64), dtype="u1")
    files.write_picture(tmp_path / "small.png", SMALL)
    (tmp_path / "table.csv").write_text("a,b")
    others = [*tmp_path.iterdir(), tmp_path / "absent.tif", "a\0b", "x" * 5000]
    assert not any(map(looks_like_slide, others))
    assert "OME-Zarr" in str(refusal(open_slide, tmp_path / "plain.zarr"))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "a.svs")
    assert refusal(open_slide, tmp_path / "a.svs").status == "unreadable"


def _tiled(folder, side):
    return files.claim_size(files.write_tiff(folder / "a.tif", SMALL, factors=[1]), side, side)


def _stripped(folder, side):
    tifffile.imwrite(folder / "a.tif", SMALL, metadata=None)
    return files.claim_size(folder / "a.tif", side, side)


def _zarr(folder, side):
    return files.claim_size(files.write_ome_zarr(folder / "a.zarr", SMALL), side, side)


def _png(folder, side):
    data = files.write_picture(folder / "a.png", SMALL).read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    (folder / "a.png").write_bytes(data[:12] + header + zlib.crc32(header).to_bytes(4) + data[33:])
    return folder / "a.png"


@pytest.mark.parametrize("side", [500_000, 2_000_000_000])
@pytest.mark.parametrize("write", [_tiled, _stripped, _zarr, _png])
def test_an_absurd_header_is_refused_in_little_memory(tmp_path, write, side):
    path = write(tmp_path, side)
    tracemalloc.start()
    try:
        assert refusal(open_slide, path).status == "too_large"
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_a_header_that_claims_more_than_the_file_holds_is_damage(tmp_path):
    assert refusal(open_slide, _tiled(tmp_path, 5000)).status == "unreadable"


def test_another_process_reads_the_path_without_torch_or_qt(tmp_path):
    path = files.write_svs(tmp_path / "a [1].v2.SVS", SMALL)
    code = """if True:
        import sys
        from napari_confgrade.slides import opening, pyramid, scan, tiling
        with opening.open_slide(sys.argv[1]) as slide:
            print(pyramid.as_zarr(slide)[0][:].sum(), {"torch", "qtpy", "napari"} & {*sys.modules})
    """
    run = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert (run.stdout.strip(), run.stderr) == (f"{SMALL.sum()} set()", "")
