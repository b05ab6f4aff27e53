"""The state that one viewer's docks share, with a signal for each change. It needs no Qt."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

import shapely
from psygnal import SignalGroupDescriptor

from napari_confgrade.cohorts.sources import Source
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.exports.parts import leading_maps
from napari_confgrade.lab.decisions import Decision, login_name
from napari_confgrade.lab.signout import UNREAD, Part, SignOut, signed_parts
from napari_confgrade.models.folder import ModelFolder
from napari_confgrade.progress import Progress
from napari_confgrade.results.maps import MapKind, map_kinds
from napari_confgrade.results.result import Result, Settings, TileMaps
from napari_confgrade.results.store import ResultStore
from napari_confgrade.slides.slide import Slide
from napari_confgrade.slides.tiling import Tiling


@dataclass(eq=False)
class Session:
    """The state that all docks show: the model, the open slide, its result and the reviewer.

    Each field has a signal in `events`. Change the fields on the GUI thread only.
    """

    events: ClassVar[SignalGroupDescriptor] = SignalGroupDescriptor()

    model: ModelFolder | None = None
    chosen: bool = False  # the user picked the model, so a folder's own does not replace it
    policy: Policy | None = None  # the model's, or as the Thresholds dock has moved it
    features: Path | None = None
    device: str | None = None  # None is the best one

    source: Source | None = None
    slide: Slide | None = None  # None while the source is opening, or if it cannot be opened
    identified: bool = False  # the slide's fingerprint is known, so asking for it takes no time
    is_copy: bool = False  # the slide is a temporary copy of an image layer
    store: ResultStore | None = None  # where the open slide's result is kept
    settings: Settings = field(default_factory=Settings)
    progress: Progress | None = None  # None while the slide is not being graded
    message: str = ""
    preview: TileMaps | None = None
    provisional: str | None = None  # a large slide's grade so far, which has no flag
    early_outlines: tuple[shapely.Geometry, ...] = ()  # of the preview's lesions
    result: Result | None = None  # always under the policy in force
    decision: Decision | None = None
    signout: SignOut = UNREAD  # the decision, with the findings that this reviewer may see
    parts: tuple[Part, ...] = ()  # lesions, fragments and regions, from `shown` and `signout`
    finer: TileMaps | None = None  # the result's maps, with a part at twice the resolution
    awaiting_maps: bool = False  # a slide is opening, and may have stored maps

    reviewer: str = field(default_factory=login_name)
    named: bool = False  # the reviewer's name was entered in this window
    blind: bool = False
    concealed: bool = False  # the model's output is hidden until the reviewer has answered
    map_index: int = 0
    map_chosen: bool = False  # the user picked a map for this slide and model
    overlays: bool = True
    show_tissue: bool = False

    def __post_init__(self) -> None:
        self._parts_inputs: object = None
        for name in "result", "concealed", "signout":
            self.events[name].connect(self._update_parts)

    def _update_parts(self) -> None:
        result, signout = self.shown, self.signout
        graded = result and (result.maps, result.provenance, result.policy.novelty_cuts)
        inputs = graded, signout.decision, signout.findings
        if inputs != self._parts_inputs:  # a moved threshold changes no part
            self._parts_inputs = inputs
            self.parts = tuple(signed_parts(result, signout)) if result else ()

    def say(self, message: str) -> None:
        self.message = message

    def choose_map(self, index: int) -> None:
        self.map_index, self.map_chosen = index, True

    @property
    def model_features(self) -> Path | None:
        """The chosen folder of feature files, if the model reads features in place of pixels."""
        return self.features if self.takes_features else None

    @property
    def takes_features(self) -> bool:
        return bool(self.model and self.model.info.encoder.kind == "features")

    @property
    def whole_image(self) -> bool:
        """Whether the model grades an image whole, with no tiles and no pixel size."""
        return bool(self.model and self.model.info.whole_image)

    def with_features(self, source: Source) -> Source:
        """The source with the features chosen now, or with none if the model encodes slides."""
        folder = self.model_features
        is_paired = folder and source.features and Path(source.features).is_relative_to(folder)
        if is_paired or not source.slide:
            return source
        return replace(source, features=str(folder) if folder else None)

    @property
    def sensitivity(self) -> float:
        """The tissue mask's sensitivity: the user's for this slide, or else the model's."""
        if self.settings.sensitivity is not None:
            return self.settings.sensitivity
        return (self.model.info.tiling if self.model else Tiling()).sensitivity

    @property
    def shown(self) -> Result | None:
        """The result, unless blind mode hides it. Docks read this, not `result`."""
        return None if self.concealed else self.result

    @property
    def maps(self) -> TileMaps | None:
        if self.concealed:
            return None
        return (self.finer or self.result.maps) if self.result else self.preview

    @property
    def scale(self) -> Scale | None:
        if self.result:
            return self.result.scale
        return self.model.info.scale if self.model else None

    @property
    def temperature(self) -> float:
        policy = self.result.policy if self.result else self.policy
        return policy.temperature if policy else 1.0

    @property
    def map_kind(self) -> MapKind | None:
        if self.result and self.result.unfamiliar and not self.map_chosen:
            return leading_maps(self.result)[0]
        kinds = map_kinds(self.scale) if self.scale else []
        return kinds[self.map_index % len(kinds)] if kinds else None

    @property
    def mpp(self) -> float | None:
        """The open slide's pixel size in µm/px, by the same rule as grading."""
        return self.settings.pixel_size(self.slide.mpp if self.slide else None)
