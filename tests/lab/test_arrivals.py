import os

from napari_confgrade.lab.arrivals import Arrivals
from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.lab.worklist import RESULTS_FOLDER, judge_items, load_worklist
from napari_confgrade.results.store import ResultStore
from tests.lab.results import make_result, subject_of
from tests.lab.test_lessons import picture


def test_a_rescan_of_a_listed_slide_is_noticed_and_a_touch_is_not(tmp_path):
    paths = {name: picture(tmp_path / f"{name}.png", ord(name)) for name in "abc"}
    for name, path in paths.items():
        result = make_result(name, path=path)
        ResultStore(tmp_path / RESULTS_FOLDER).put(result, "key")
        DecisionLog(tmp_path / RESULTS_FOLDER).decide(subject_of(result), "ana", "agree")
    folder, arrivals = load_worklist([tmp_path], None, None), Arrivals([tmp_path], None)
    judge_items(list(folder.items.values()), None)

    def look():
        return folder.admit(arrivals.look(set(map(str, paths.values())), ()))

    assert not look() and not look()
    os.utime(picture(paths["a"], 1), (1, 1))  # a copy may keep its older time
    paths["b"].touch()
    assert not look()
    (item,) = look()
    assert item is folder.items["a"] and item.stale and not (item.graded or item.decided)
    assert folder.items["b"].graded and folder.items["b"].decided and not look()
