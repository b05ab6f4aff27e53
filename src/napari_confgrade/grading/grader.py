"""The Grader: a loaded model that grades one slide at a time."""

import copy
import hashlib
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import numpy as np

from napari_confgrade import __version__
from napari_confgrade.bags.bag import Bag
from napari_confgrade.bags.inputs import Input, open_input
from napari_confgrade.bags.ordering import OnScreen, Priority
from napari_confgrade.bags.screening import ScreeningModel
from napari_confgrade.cohorts.sources import Source
from napari_confgrade.confidence.familiarity import Familiarity
from napari_confgrade.confidence.policy import ACCEPT_NOTHING, Basis
from napari_confgrade.encoders.description import NetworkInfo
from napari_confgrade.encoders.encoder import Encoder
from napari_confgrade.encoders.runtime import choose_runtime
from napari_confgrade.encoders.screen import screen_for
from napari_confgrade.errors import ConfgradeError, ModelError, SlideError
from napari_confgrade.files import printable
from napari_confgrade.grading.prediction import Prediction, pooled_by_lesions, predict
from napari_confgrade.grading.previews import Previewer
from napari_confgrade.models.correction import CorrectedOutput, Correction
from napari_confgrade.models.folder import ENCODER, ModelFolder, damaged, open_model
from napari_confgrade.models.heads import HEADS
from napari_confgrade.models.heads.protocol import Head, HeadOutput, HeadShape
from napari_confgrade.models.heads.tiles import TileOutput
from napari_confgrade.progress import Job, Notice, Progress, watch
from napari_confgrade.records import changed, digest
from napari_confgrade.results.outlines import outlines_digest
from napari_confgrade.results.regions import Shape, kept_tiles
from napari_confgrade.results.result import Provenance, Result, Settings
from napari_confgrade.results.support import leads
from napari_confgrade.slides.fingerprint import fingerprint

# Warns that a run's precision differs from the certificate's. The key: was that earned in int8?
_OTHER_ARITHMETIC = {
    True: "The certificate was earned in integers, and is only an estimate for this run in "
    "floats: set --device to cpu, without --exact.",
    False: "The certificate was earned in floats, and is only an estimate for this run in "
    "integers: use a GPU or --exact, or calibrate again here.",
}


@dataclass
class SlideCache:
    """The last slide's bag and head output, kept so that a new outline or lesson shows at once.

    `on_screen` tells which part of the slide the viewer shows, which is then encoded early.
    """

    on_screen: OnScreen | None = None
    bag: Bag | None = None
    made_from: object = None  # the model, file and settings that gave the bag
    screened_by: str = ""  # the id of the model that chose which of the bag's tiles to encode
    thumbnail: bytes = b""
    notices: tuple[str, ...] = ()
    raw: HeadOutput | None = None  # the head's output before teaching, so it outlasts a lesson
    novelty: tuple[str, np.ndarray | None] | None = None  # a model's id, and its tiles' scores
    # (model id, excluded shapes), then the output and the prediction that were computed for them.
    graded: tuple[object, HeadOutput, Prediction] | None = None


class Grader:
    """A model loaded for grading: its encoder, its head and its thresholds. `Model` extends it."""

    def __init__(
        self, folder: ModelFolder, *, device: str | None = None, exact: bool = False
    ) -> None:
        self.folder, self.info = folder, folder.info
        self.options: dict[str, Any] = {"device": device, "exact": exact}
        self.runtime = choose_runtime(device, exact=exact, encoder=self.info.encoder)
        arrays = folder.arrays("head")
        self._head, self.correction, self.teaching, self.familiarity = _load_parts(folder, arrays)
        self.encoder: Encoder | None = None
        if isinstance(self.info.encoder, NetworkInfo):
            own = None if self.info.encoder.repository else folder.path / ENCODER
            self.encoder = Encoder(self.info.encoder, self.runtime, own)
            self.runtime = self.encoder.runtime
        self.screen = screen_for(self.encoder, self.info.tiling) if self.encoder else None
        # All that the head's raw output depends on, which teaching leaves as it is.
        head = [hashlib.sha256(array.tobytes()).hexdigest() for array in arrays.values()]
        described = self.info.head, self.info.encoder, self.info.tiling
        self._origin = digest(sorted(head), *described, str(self.runtime))

    def __repr__(self) -> str:
        return f"<Model {self.info.name}: {', '.join(self.grades)}; {self.runtime}>"

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle only the model's address: another process loads it for its own device."""
        device, exact = self.runtime.asked_for, self.runtime.precision == "exact"
        return _shared, (type(self), self.folder.address, self.info.id, device, exact)

    @property
    def grades(self) -> tuple[str, ...]:
        """The grade names, from mildest to worst."""
        return self.info.scale.grades

    @property
    def grades_tiles(self) -> bool:
        """Whether a slide's grade follows from its tiles' grades, and not from a pooled vector."""
        return self.info.head.kind in ("lesion", "tiles") and not self.correction

    def settings_for(self, settings: Settings) -> Settings:
        """The settings, with screening off if the model may accept slides without a reader."""
        thresholds = self.info.policy.thresholds
        may_accept = not thresholds.basis.probation and thresholds.confidence != ACCEPT_NOTHING
        return changed(settings, every_tile=True) if may_accept and self.screen else settings

    def taught(self, correction: Correction) -> "Grader":
        """An unsaved copy of this model, with a correction added to its earlier ones."""
        return self.draft(correction.after(self.teaching) if self.teaching else correction)

    def draft(self, teaching: Correction) -> "Grader":
        """An unsaved copy with `teaching` as its correction. It has a new id, and accepts nothing.

        Grade with its `infer`, since `steps` would reload the saved model's thresholds.
        """
        draft = copy.copy(self)
        draft.teaching = teaching
        draft.familiarity = None if self.info.blank else self.familiarity
        weights = hashlib.sha256(self.info.id.encode() + teaching.weight.tobytes()).hexdigest()
        thresholds = changed(self.info.policy.thresholds, basis=Basis(probation=True))
        draft.info = changed(
            self.info,
            name="taught (draft)",
            weights_sha256=weights,
            policy=self.info.policy.with_thresholds(thresholds),
        )
        return draft

    def refresh(self) -> ModelFolder:
        """Reload the model's thresholds and standing from disk, and return its folder."""
        self.folder = self.folder.reopened()
        self.info = self.folder.info
        return self.folder

    def check_takes(self, source: Source) -> None:
        """Raise ConfgradeError if the model takes features and gets a slide, or the reverse."""
        if self.encoder and source.features:
            raise ConfgradeError(
                f"The model {self.info.name} encodes slides itself and cannot read another tool's "
                "features: give it the slides, or train a model on the --features.",
                code="takes_slides",
            )
        if not self.encoder and not source.features:
            raise ConfgradeError(
                f"The model {self.info.name} takes {self.info.encoder.name}, not slides: grade "
                "the feature files, or give their folder with --features.",
                code="takes_features",
            )

    def steps(
        self, source: Source, settings: Settings, *, cache: SlideCache | None = None
    ) -> Job[Result]:
        """Grade one slide. A viewer passes its `cache`, and gets previews of the maps."""
        self.refresh()
        return self.judge((yield from self.infer(source, self.settings_for(settings), cache)))

    def judge(self, result: Result) -> Result:
        """The result, flagged by the model's thresholds and standing as they are on disk now."""
        return result.judged_by(self.refresh().info)

    def infer(self, source: Source, settings: Settings, cache: SlideCache | None) -> Job[Result]:
        """Compute a slide's result. Its flag may be out of date until it is passed to `judge`."""
        previews, cache = cache is not None, cache or SlideCache()
        given, identity = yield from self._fill_cache(source, settings, cache, previews=previews)
        return self._result(cache, given, source.path, identity)

    def whole_bag(
        self, source: Source, settings: Settings, cache: SlideCache
    ) -> Job[tuple[Bag, HeadOutput, tuple[Shape, ...]]]:
        """Encode every tile into `cache`. Returns the bag, the model's output and the outlines."""
        settings = changed(settings, every_tile=True)
        given, _ = yield from self._fill_cache(source, settings, cache, previews=False)
        assert cache.bag
        shapes = given.settings.shapes
        return cache.bag, self.output_of(cache.bag, raw=self._raw(cache), left_out=shapes), shapes

    def _fill_cache(
        self, source: Source, settings: Settings, cache: SlideCache, *, previews: bool
    ) -> Job[tuple[Input, str]]:
        """Encode a slide into `cache`, unless it is there. Returns the input and fingerprint."""
        self.check_takes(source)
        yield Progress("Opening the slide")
        bar = self.info.head.bar if self.info.scale.ordered else None
        previewer = Previewer(self.output_of, self.grades, bar, maps=previews)
        priority = Priority(cache.on_screen, previewer.suspects) if cache.on_screen else None
        with self._open(source, settings) as given:
            identity = given.slide.fingerprint if given.slide else fingerprint(source.path)
            file = identity, source.path, source.features
            made_from = self._origin, file, given.pixel_size, settings.sensitivity
            # An outlined region gets a grade of its own, for which estimates will not do.
            in_full = settings.every_tile or given.settings.shapes
            screening = None if in_full else self._screening_model()
            needs_full = cache.screened_by and not (screening and cache.screened_by == self.info.id)
            is_lost = cache.bag and cache.bag.lost
            if cache.made_from != made_from or needs_full or is_lost:
                bag = yield from watch(self._bag(given, priority, screening), previewer)
                yield Progress("Pooling the tiles")
                cache.bag, cache.made_from, cache.raw = bag, made_from, None
                cache.screened_by = "" if bag.screened is None else self.info.id
                cache.novelty = cache.graded = None
                cache.thumbnail, cache.notices = given.thumbnail(), tuple(previewer.notices)
            yield from given.notices
            return given, identity

    def _screening_model(self) -> ScreeningModel | None:
        """What screening needs from this model, or None if it must encode every tile in full."""
        bar, familiarity = self.info.head.bar, self.familiarity
        by_lesions = self.grades_tiles and self.info.scale.ordered
        if not (self.screen and familiarity and by_lesions) or bar is None:
            return None

        def worst_leads(vectors: np.ndarray) -> np.ndarray:
            return leads(self.output_of(Bag(vectors, None), sampling=False).tile_risks).max(axis=1)

        def novelty(bag: Bag) -> np.ndarray:
            return familiarity.novelty(bag.vectors, bag.shares)

        slide_cut, _, region_cut = self.info.policy.novelty_cuts
        return ScreeningModel(self.screen, worst_leads, bar, novelty, slide_cut, region_cut)

    def _raw(self, cache: SlideCache) -> HeadOutput:
        assert cache.bag
        cache.raw = cache.raw or self.run_head(cache.bag)
        return cache.raw

    def result_of(self, bag: Bag, name: str) -> Result:
        """Grade a bag that is already encoded. Raises SlideError if its width is wrong."""
        if bag.vectors.shape[1] != self.info.encoder.width:
            raise SlideError(
                f"{name} has vectors of {bag.vectors.shape[1]} numbers, and the model takes "
                f"{self.info.encoder.width}: use the model's own encoder.",
                "mismatch",
            )
        identity = hashlib.sha256(bag.vectors.tobytes()).hexdigest()[:32]
        given, path = Input(printable(name), Settings()), Source(name, name).path
        return self.judge(self._result(SlideCache(bag=bag), given, path, identity))

    def _result(self, cache: SlideCache, given: Input, path: str, identity: str) -> Result:
        assert cache.bag
        bag, info, shapes = cache.bag, self.info, given.settings.shapes
        left_out = tuple(shape for shape in shapes if shape.exclude)
        if cache.graded is None or cache.graded[0] != (info.id, left_out):
            if cache.novelty is None or cache.novelty[0] != self.folder.info.id:
                cache.novelty = self.folder.info.id, _novelty(self.familiarity, bag)
            novelty = cache.novelty[1] if self.familiarity else None
            output = self.output_of(bag, raw=self._raw(cache), left_out=left_out)
            cut, scenes = info.policy.novelty_cuts[2], given.slide.scenes if given.slide else ()
            scenes = scenes if info.scale.ordered else ()  # unordered classes have no worst scene
            prediction = predict(bag, output, info.head, novelty, left_out, cut, scenes)
            cache.graded = (info.id, left_out), output, prediction
        _, output, prediction = cache.graded
        provenance = Provenance(
            slide=given.name,
            path=printable(path),
            fingerprint=identity,
            pixel_size=given.pixel_size,
            settings=given.settings,
            model=info.name,
            model_id=info.id,
            runtime=str(self.runtime),
            version=__version__,
            graded_at=datetime.now(UTC),
            notices=(*cache.notices, *map(str, given.notices)),
            outlines=outlines_digest(path),
            **given.scan_facts(),
        )
        return Result(
            provenance=provenance,
            scale=info.scale,
            policy=info.policy,
            **vars(prediction),
            shape_risks=_shape_risks(shapes, output, prediction),
            thumbnail=cache.thumbnail,
        )

    def bag_of(self, source: Source, settings: Settings) -> Job[Bag]:
        """Encode a slide, and drop the tiles in areas that its outlines exclude."""
        self.check_takes(source)
        with self._open(source, settings) as given:
            bag = yield from self._bag(given, None, None)
            kept = kept_tiles(bag.tiles, len(bag), given.settings.shapes)
            return bag if len(kept) == len(bag) else bag.only(kept)

    def prediction_of(
        self, bag: Bag, familiarity: Familiarity | None = None, *, raw: HeadOutput | None = None
    ) -> Prediction:
        """The model's prediction for a bag, with novelty (OOD) scores only given `familiarity`."""
        output = self.output_of(bag, raw=raw)
        return predict(bag, output, self.info.head, _novelty(familiarity, bag))

    def run_head(self, bag: Bag, *, sampling: bool = True) -> HeadOutput:
        """The head's raw output. `sampling=False` skips the MC dropout passes where it can."""
        passes = self.info.head.passes if sampling or self.info.whole_image else 0
        return self._head.run(bag.vectors, passes)

    def output_of(
        self,
        bag: Bag,
        *,
        sampling: bool = True,
        left_out: tuple[Shape, ...] = (),
        raw: HeadOutput | None = None,
    ) -> HeadOutput:
        """The model's output for a bag: the head's, pooled by lesions and corrected by teaching.

        `left_out` are shapes whose tiles are excluded. `raw` spares running the head again.
        """
        output, teaching = raw or self.run_head(bag, sampling=sampling), self.teaching
        if teaching and self.grades_tiles and isinstance(output, TileOutput):
            output, teaching = output.shifted(teaching.shift(bag.vectors)), None
        output = pooled_by_lesions(output, self.info.head, bag, left_out)
        for correction in filter(None, [self.correction, teaching]):
            output = CorrectedOutput(output, bag.vectors, correction)
        return output

    def _open(self, source: Source, settings: Settings) -> AbstractContextManager[Input]:
        whole = self.info.whole_image
        return open_input(source.name, source.slide, source.features, settings, whole_image=whole)

    def _bag(
        self, given: Input, priority: Priority | None, screening: ScreeningModel | None
    ) -> Job[Bag]:
        integers = self.info.policy.thresholds.basis.integers
        if integers is not None and integers != (self.runtime.precision == "int8"):
            yield Notice(_OTHER_ARITHMETIC[integers], code="other_arithmetic")
        encoder = self.encoder or self.info.encoder
        assert not isinstance(encoder, NetworkInfo)
        return (yield from given.bag(encoder, self.info.tiling, priority, screening))


@lru_cache(maxsize=1)
def _shared(
    kind: type[Grader], address: str, identity: str, device: str | None, exact: bool
) -> Grader:
    """Load a model once in a cluster's worker, and check that it is the client's model."""
    model = kind(open_model(address), device=device, exact=exact)
    if model.info.id != identity:
        raise ModelError(f"The model {address} is not the same on every machine: copy it again.")
    return model


def _novelty(familiarity: Familiarity | None, bag: Bag) -> np.ndarray | None:
    if not familiarity:
        return None
    if bag.screened is None:
        return familiarity.novelty(bag.vectors, bag.shares)
    # An estimate is smoother than any real tile, and would seem too familiar.
    encoded = bag.only(np.flatnonzero(~bag.screened))
    scores = familiarity.novelty(encoded.vectors, encoded.shares)
    novelty = np.full(len(bag), np.median(scores), scores.dtype)
    novelty[~bag.screened] = scores
    return novelty


def _load_parts(
    folder: ModelFolder, of_head: dict[str, np.ndarray]
) -> tuple[Head, Correction | None, Correction | None, Familiarity | None]:
    """The head, an earlier release's correction, the teaching, and the novelty detector."""
    info, kind = folder.info, HEADS[folder.info.head.kind]
    members = info.head.folds * info.head.seeds
    shape = HeadShape(info.encoder.width, len(info.scale), members, info.head.dropout)
    try:
        stored = map(folder.arrays, ["correction", "teaching"])
        correction, teaching = (Correction(**arrays) if arrays else None for arrays in stored)
        familiarity = None
        if not info.imported:
            familiarity = Familiarity.from_arrays(folder.arrays("familiarity"))
        head = (kind.frozen or kind).load_class().load(of_head, shape)
    except (IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise damaged(folder.path, "its weights do not fit its description") from error
    return head, correction, teaching, familiarity


def _shape_risks(
    shapes: tuple[Shape, ...], output: HeadOutput, prediction: Prediction
) -> np.ndarray:
    """The risks of each shape's tiles as a bag of their own. NaN if it has no graded tile."""
    risks = np.full((len(shapes), prediction.fragment_risks.shape[1]), np.nan)
    for row, shape in zip(risks, shapes, strict=True):
        if prediction.maps.tiles and not shape.exclude:
            tiles = shape.covers(prediction.maps.tiles)
            tiles = tiles[prediction.fragment_of_tile[tiles] >= 0]
            if len(tiles):
                row[:] = output.risks(tiles)
    return risks
