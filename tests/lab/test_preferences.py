import json
import shutil

from napari_confgrade.lab.preferences import (
    MAX_RECENT,
    Preferences,
    Visit,
    own_models,
    preferences_path,
    read_preferences,
    remember,
    remember_model,
    remember_visit,
)
from napari_confgrade.models.folder import BUILT_IN, open_model


def test_a_change_keeps_the_rest_and_a_later_releases_keys(cache):
    assert preferences_path().is_relative_to(cache)
    preferences_path().write_text('{"model": "demo", "later": 1}')
    remember(reviewer="Dr Ö")
    assert (read_preferences().reviewer, read_preferences().model) == ("Dr Ö", "demo")
    assert json.loads(preferences_path().read_bytes())["later"] == 1


def test_a_damaged_file_is_started_afresh():
    preferences_path().write_bytes(b'{"recent": \xff')
    assert read_preferences() == Preferences()
    remember(reviewer="ana")
    assert read_preferences().reviewer == "ana"


def test_each_recent_folder_is_there_once_with_the_latest_first():
    for number in [*range(20), 15]:
        remember_visit(Visit(paths=(str(number),)))
    recent = [visit.paths[0] for visit in read_preferences().recent]
    assert recent[:6] == ["15", "19", "18", "17", "16", "14"] and len(recent) == MAX_RECENT


def test_own_models_are_listed_while_they_are_there(tmp_path):
    first, second = (shutil.copytree(BUILT_IN / "demo", tmp_path / name) for name in "ab")
    for model in first, "demo", second, first:
        remember_model(open_model(model))
    assert own_models() == [first, second]
    shutil.rmtree(first)
    assert own_models() == [second]
