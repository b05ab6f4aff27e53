"""One viewer's session and controllers."""

from napari_confgrade.lab.worklist import Item
from napari_confgrade.viewer.controllers.decisions import DecisionController
from napari_confgrade.viewer.controllers.demo import DemoController
from napari_confgrade.viewer.controllers.findings import FindingController
from napari_confgrade.viewer.controllers.grading import GradingController
from napari_confgrade.viewer.controllers.intake import IntakeController
from napari_confgrade.viewer.controllers.lab.controller import LabController
from napari_confgrade.viewer.controllers.lone import LoneController
from napari_confgrade.viewer.controllers.queue import QueueController
from napari_confgrade.viewer.controllers.rows import Row, row_of
from napari_confgrade.viewer.controllers.session import Session
from napari_confgrade.viewer.controllers.slide import SlideController
from napari_confgrade.viewer.controllers.unblinding import UnblindingController
from napari_confgrade.viewer.controllers.workers import EventLoop
from napari_confgrade.viewer.controllers.worklist import WorklistController


class Controllers:
    """None waits for a model or raises: what goes wrong becomes a message."""

    def __init__(self, loop: EventLoop) -> None:
        self.session = session = Session()
        self.grading = GradingController(session, loop)
        self.slides = SlideController(session, loop, self.grading)
        self.worklist = WorklistController(session, loop, self.slides, self.grading)
        self.queue = QueueController(session, loop, self.grading, self.worklist)
        self.unblinding = UnblindingController(session, self.worklist)
        self.intake = IntakeController(session, loop, self.slides, self.worklist, self.queue)
        lone = LoneController(session, loop, self.grading, self.worklist)
        self.findings = FindingController(session, self.grading, self.worklist, lone)
        self.decisions = DecisionController(
            session, loop, self.slides, self.worklist, self.unblinding, lone
        )
        self.demo = DemoController(loop, self.grading, self.worklist)
        self.lab = LabController(session, loop, self.grading, self.worklist, self.queue)

    def row(self, item: Item) -> Row:
        concealed = self.worklist.conceals(item)
        return row_of(item, concealed=concealed, grading=item is self.queue.current)
