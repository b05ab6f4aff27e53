"""The controllers without Qt: jobs wait in a queue, and run on this thread when asked."""

import shutil

import pytest

from napari_confgrade.lab.decisions import DecisionLog
from napari_confgrade.lab.worklist import RESULTS_FOLDER
from napari_confgrade.progress import SHOWN
from napari_confgrade.viewer.controllers.app import Controllers
from napari_confgrade.viewer.controllers.workers import explain, run


class FakeWorker:
    def __init__(self):
        self.task, self.paused = None, False

    @property
    def busy(self):
        return self.task is not None

    def start(self, job, *, done, failed, progress=None):
        self.task = job, done, failed, progress

    def linger(self, seconds):
        pass

    def cancel(self):
        self.task = None

    def pause(self, paused):
        self.paused = paused

    def run(self):
        job, done, failed, progress = self.task

        def step(report):
            if progress:
                progress(report)
            return SHOWN

        try:
            ending, outcome = done, run(job, step)
        except Exception as error:
            ending, outcome = failed, explain(error)
        self.task = None
        ending(outcome)


class FakeTimer:
    def __init__(self, timeout):
        self.timeout, self.due = timeout, None

    def start(self, milliseconds):
        self.due = milliseconds

    def stop(self):
        self.due = None

    def isActive(self):
        return self.due is not None


class FakeLoop:
    def __init__(self):
        self.workers, self.timers = [], []

    def worker(self, *, yields=False):
        self.workers.append(FakeWorker())
        return self.workers[-1]

    def timer(self, timeout):
        self.timers.append(FakeTimer(timeout))
        return self.timers[-1]

    def run_one(self):
        ready = [worker for worker in self.workers if worker.busy and not worker.paused]
        if ready:
            ready[0].run()
        return bool(ready)

    def wait(self, milliseconds):
        due = [timer for timer in self.timers if timer.isActive() and timer.due <= milliseconds]
        for timer in due:
            timer.stop()
            timer.timeout()
        return bool(due)

    def settle(self):
        while self.run_one() or self.wait(1000):
            pass


class Window(Controllers):
    def __init__(self, reviewer=None, *, blind=False, model="demo"):
        self.loop, self.said = FakeLoop(), []
        super().__init__(self.loop)
        self.settle = self.loop.settle
        for said in self.worklist.said, self.decisions.said:
            said.connect(self.said.append)
        if reviewer:
            self.worklist.set_reviewer(reviewer)
        self.worklist.set_blind(blind)
        if model:
            self.grading.use_model(model)

    def read(self, folder, out=None):
        self.worklist.open([folder], out)
        self.settle()
        return self

    def open(self, path):
        self.worklist.open_slide(path, grade=True)
        self.settle()
        return self.session.result

    def answer(self, grade=None):
        """Give a grade, or agree, and return how the decision stands."""
        item = self.worklist.current
        if grade:
            self.decisions.give_grade(grade)
        else:
            self.decisions.agree()
        self.settle()
        return item and item.decision

    @property
    def rows(self):
        return {row.title: row for row in map(self.row, self.worklist.rows)}


def verdicts(folder):
    latest_decisions = DecisionLog(folder / RESULTS_FOLDER).latest_decisions().values()
    return {each.slide: (each.verdict, each.grade) for each in latest_decisions if each.verdict}


@pytest.fixture(scope="session")
def graded_biopsies(biopsies, tmp_path_factory):
    folder = shutil.copytree(biopsies, tmp_path_factory.mktemp("graded") / "slides")
    with pytest.MonkeyPatch.context() as patch:
        for name in "CONFGRADE_CACHE", "XDG_DATA_HOME":
            patch.setenv(name, str(folder.parent / "cache"))
        Window(blind=True).read(folder)
    return folder


@pytest.fixture
def graded(graded_biopsies, tmp_path):
    """A folder of slides with their results, which nobody has seen."""
    return shutil.copytree(graded_biopsies, tmp_path / "graded")


@pytest.fixture
def ungraded(biopsies, tmp_path):
    return shutil.copytree(biopsies, tmp_path / "ungraded")
