import errno
import os

import pytest

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.files import atomic, write_atomically


def test_a_full_disk_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_atomically(tmp_path / "a.txt", "é")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ConfgradeError, match=r"No space left on device.*free some space"):
        write_atomically(tmp_path / "a.txt", "new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == ["é".encode()]


def test_an_interrupted_folder_leaves_nothing(tmp_path):
    def write():
        with atomic(tmp_path / "model") as draft:
            write_atomically(draft / "part", b"1")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write()
    assert not list(tmp_path.iterdir())


def test_a_file_that_another_program_holds_is_named_as_that(tmp_path, monkeypatch):
    (path := tmp_path / "results.csv").write_text("old")

    def locked(*_):
        raise PermissionError(13, "Access is denied")

    monkeypatch.setattr(type(path), "replace", locked)
    with pytest.raises(ConfgradeError, match="open in another program such as Excel"):
        write_atomically(path, "new")
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]
