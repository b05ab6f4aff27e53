"""A grader, and the one generator that grades a slide."""

import hashlib
import io
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from napari_confgrade import __version__
from napari_confgrade.bags.cache import Bag
from napari_confgrade.bags.features import read_features
from napari_confgrade.bags.images import encode_image
from napari_confgrade.bags.slides import check_features, encode_slide, place_features
from napari_confgrade.bags.visiting import OnScreen
from napari_confgrade.cohorts.sources import Source
from napari_confgrade.confidence.familiarity import Familiarity
from napari_confgrade.encoders.description import FeaturesInfo, NetworkInfo
from napari_confgrade.encoders.encoder import Encoder
from napari_confgrade.encoders.runtime import choose_runtime
from napari_confgrade.errors import ConfgradeError, ModelError, SlideError
from napari_confgrade.files import printable
from napari_confgrade.grading.prediction import Prediction, predict, read_bag
from napari_confgrade.grading.previews import Previewer
from napari_confgrade.models.correction import CorrectedOutput, Correction
from napari_confgrade.models.folder import ENCODER, ModelFolder, damaged, open_model
from napari_confgrade.models.heads import HEADS
from napari_confgrade.models.heads.protocol import Head, HeadOutput
from napari_confgrade.progress import Job, Notice, Progress, relay, watch
from napari_confgrade.records import changed
from napari_confgrade.results.outlines import outlines_beside, outlines_digest
from napari_confgrade.results.regions import Shape, kept_tiles
from napari_confgrade.results.result import Provenance, Result, Settings
from napari_confgrade.slides.fingerprint import fingerprint
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.slides.pixel_size import PixelSize
from napari_confgrade.slides.slide import Slide, choose_pixel_size

THUMBNAIL_PX = 128
# By whether the certificate was earned in integers.
_OTHER_ARITHMETIC = {
    True: "The certificate was earned in integers, and is only an estimate for this run in "
    "floats: set --device to cpu, without --exact.",
    False: "The certificate was earned in floats, and is only an estimate for this run in "
    "integers: use a GPU or --exact, or calibrate again here.",
}


@dataclass
class Memory:
    """The last slide as the head read it, so that a newly drawn shape is graded at once."""

    bag: Bag | None = None
    subject: object = None
    reading: HeadOutput | None = None
    left_out: tuple[Shape, ...] = ()
    prediction: Prediction | None = None
    thumbnail: bytes = b""
    notices: list[str] = field(default_factory=list)
    on_screen: OnScreen | None = None

    def note(self, step: Progress) -> Progress:
        if isinstance(step, Notice):
            self.notices.append(str(step.stage))
        return step


class Grader:
    """A model's head and encoder, loaded. The public Model is one."""

    def __init__(
        self, folder: ModelFolder, *, device: str | None = None, exact: bool = False
    ) -> None:
        self.folder, self.info = folder, folder.info
        self.options: dict[str, Any] = {"device": device, "exact": exact}
        self.runtime = choose_runtime(device, exact=exact)
        self._head, self.correction, self.familiarity = _load_parts(folder)
        self.encoder = None
        if isinstance(encoder := self.info.encoder, NetworkInfo):
            own = None if encoder.repository else folder.path / ENCODER
            self.encoder = Encoder(encoder, self.runtime, own)
            self.runtime = self.encoder.runtime

    def __repr__(self) -> str:
        return f"<Model {self.info.name}: {', '.join(self.grades)}; {self.runtime}>"

    def __reduce__(self) -> tuple[object, ...]:
        """Another process gets the model's place, and loads it once for its own device."""
        exact = self.runtime.precision == "exact"
        return _shared, (
            type(self),
            self.folder.address,
            self.info.id,
            self.runtime.asked_for,
            exact,
        )

    @property
    def grades(self) -> tuple[str, ...]:
        """The grade names, from mildest to worst."""
        return self.info.scale.grades

    def refresh(self) -> ModelFolder:
        """Take up the model's thresholds and standing as they are now. Every flag begins here."""
        self.folder = self.folder.now()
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
        self, source: Source, settings: Settings, *, memory: Memory | None = None
    ) -> Job[Result]:
        """Grade one slide. A viewer passes its `memory`, and gets previews of the maps."""
        self.check_takes(source)
        yield Progress("Opening the slide")
        previews, memory = memory is not None, memory or Memory()
        with open_slide(source.slide) if source.slide else nullcontext() as slide:
            size = self._pixel_size(slide, source, settings)
            identity = slide.fingerprint if slide else fingerprint(source.path)
            subject = self.info.id, source, identity, size, settings.sensitivity
            if memory.subject != subject or (memory.bag and memory.bag.lost):
                previewer = Previewer(self._read_vectors, self.grades, maps=previews)
                job = relay(self._bag(slide, source, size, settings, memory.on_screen), previewer)
                memory.notices = []
                bag = yield from watch(job, memory.note)
                yield Progress("Pooling the tiles")
                memory.bag, memory.subject, memory.prediction = bag, subject, None
                memory.thumbnail = _thumbnail(slide)
            settings, notes = _with_outlines(slide, settings)
            yield from notes
            return self._result(memory, settings, source, identity, size, slide, notes)

    def result_of(self, bag: Bag, name: str) -> Result:
        """Grade tile vectors that are already there. Raises SlideError for another width."""
        if bag.vectors.shape[1] != self.info.encoder.width:
            raise SlideError(
                f"{name} has vectors of {bag.vectors.shape[1]} numbers, and the model takes "
                f"{self.info.encoder.width}: use the model's own encoder.",
                "mismatch",
            )
        memory, identity = Memory(bag), hashlib.sha256(bag.vectors.tobytes()).hexdigest()[:32]
        return self._result(memory, Settings(), Source(name, name), identity, None, None, ())

    def _result(
        self,
        memory: Memory,
        settings: Settings,
        source: Source,
        identity: str,
        size: PixelSize | None,
        slide: Slide | None,
        notes: Sequence[Notice],
    ) -> Result:
        assert memory.bag
        self.refresh()
        left_out = tuple(shape for shape in settings.shapes if shape.exclude)
        if not (memory.prediction and memory.reading) or memory.left_out != left_out:
            memory.reading = self.read(memory.bag, left_out=left_out)
            cut = self.info.policy.novelty_cuts[2]
            parts = memory.bag, memory.reading, self.info.head, self.familiarity
            memory.prediction = predict(*parts, left_out, cut, slide.scenes if slide else ())
            memory.left_out = left_out
        provenance = Provenance(
            slide=source.name,
            path=printable(source.path),
            fingerprint=identity,
            origin=slide.origin if slide else (0, 0),
            pixel_size=size,
            settings=settings,
            model=self.info.name,
            model_id=self.info.id,
            runtime=str(self.runtime),
            version=__version__,
            graded_at=datetime.now(UTC),
            notices=(*memory.notices, *map(str, notes)),
            outlines=outlines_digest(source.path),
        )
        if slide:
            scanned = {"plane": slide.plane, "scenes": len(slide.scenes) or 1}
            provenance = changed(provenance, stretch=slide.stretch, **scanned)
        return Result(
            provenance=provenance,
            scale=self.info.scale,
            policy=self.info.policy,
            **vars(memory.prediction),
            shape_risks=_shape_risks(settings.shapes, memory.reading, memory.prediction),
            thumbnail=memory.thumbnail,
        )

    def bag_of(self, source: Source, settings: Settings) -> Job[Bag]:
        """A slide's tile vectors, without those that outlines leave out."""
        self.check_takes(source)
        with open_slide(source.slide) if source.slide else nullcontext() as slide:
            size = self._pixel_size(slide, source, settings)
            bag = yield from self._bag(slide, source, size, settings)
            kept = kept_tiles(bag.tiles, len(bag), _with_outlines(slide, settings)[0].shapes)
            return bag if len(kept) == len(bag) else bag.only(kept)

    def prediction_of(self, bag: Bag, familiarity: Familiarity | None = None) -> Prediction:
        return predict(bag, self.read(bag), self.info.head, familiarity or self.familiarity)

    def read(
        self, bag: Bag, *, sampling: bool = True, left_out: tuple[Shape, ...] = ()
    ) -> HeadOutput:
        """Without `sampling`, a bag gets no MC passes. An image's risks are their mean."""
        passes = self.info.head.passes if sampling or self.info.whole_image else 0
        reading = read_bag(self._head, self.info.head, bag, passes, left_out)
        return (
            CorrectedOutput(reading, bag.vectors, self.correction) if self.correction else reading
        )

    def _read_vectors(self, vectors: np.ndarray) -> HeadOutput:
        return self.read(Bag(vectors, None), sampling=False)

    def _pixel_size(
        self, slide: Slide | None, source: Source, settings: Settings
    ) -> PixelSize | None:
        if slide is None or self.info.whole_image:
            return None
        if source.features and not slide.mpp and not settings.mpp:
            return None
        return choose_pixel_size(slide, settings.mpp, override=settings.override_mpp)

    def _bag(
        self,
        slide: Slide | None,
        source: Source,
        size: PixelSize | None,
        settings: Settings,
        on_screen: OnScreen | None = None,
    ) -> Job[Bag]:
        if isinstance(self.info.encoder, FeaturesInfo):
            features = read_features(Path(str(source.features)))
            check_features(source.name, features, self.info.encoder)
            if slide is None:
                return place_features(features, (0, 0), settings.mpp or 1.0)
            return place_features(features, slide.origin, size.mpp if size else None)
        assert slide and self.encoder
        integers = self.info.policy.thresholds.basis.integers
        if integers is not None and integers != (self.runtime.precision == "int8"):
            yield Notice(_OTHER_ARITHMETIC[integers], code="other_arithmetic")
        if size is None:  # a whole-image model
            return (yield from encode_image(slide, self.info.tiling, self.encoder))
        tiling = self.info.tiling
        if settings.sensitivity is not None:
            tiling = tiling.model_copy(update={"sensitivity": settings.sensitivity})
        return (yield from encode_slide(slide, size.mpp, tiling, self.encoder, on_screen=on_screen))


@lru_cache(maxsize=1)
def _shared(
    kind: type[Grader], address: str, identity: str, device: str | None, exact: bool
) -> Grader:
    model = kind(open_model(address), device=device, exact=exact)
    if model.info.id != identity:
        raise ModelError(f"The model {address} is not the same on every machine: copy it again.")
    return model


def _load_parts(folder: ModelFolder) -> tuple[Head, Correction | None, Familiarity | None]:
    info = folder.info
    try:
        correction = Correction(**stored) if (stored := folder.arrays("correction")) else None
        familiarity = (
            None if info.imported else Familiarity.from_arrays(folder.arrays("familiarity"))
        )
        head = (
            HEADS[info.head.kind]
            .load_class()
            .load(
                folder.arrays("head"),
                width=info.encoder.width,
                grades=len(info.scale),
                members=info.head.folds * info.head.seeds,
                dropout=info.head.dropout,
            )
        )
    except (IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise damaged(folder.path, "its weights do not fit its description") from error
    return head, correction, familiarity


def _with_outlines(slide: Slide | None, settings: Settings) -> tuple[Settings, list[Notice]]:
    """With what the outlines beside the slide leave out, and if asked for, with their regions."""
    if slide is None:
        return settings, []
    own = [shape for shape in settings.shapes if not shape.in_file]
    found, drawn = outlines_beside(slide), {shape.wkt for shape in own}
    wanted = [s for s in found.shapes if (s.exclude or settings.outlines) and s.wkt not in drawn]
    notes = [*found.notes] if wanted else []
    if settings.outlines and all(shape.exclude for shape in found.shapes):
        notes.append("No region is outlined in a file of the same name.")
    said = [
        Notice(f"In the outlines of {slide.name}: {note}", code="outlines_read") for note in notes
    ]
    return changed(settings, shapes=(*own, *wanted)), said


def _shape_risks(
    shapes: tuple[Shape, ...], reading: HeadOutput, prediction: Prediction
) -> np.ndarray:
    risks = np.full((len(shapes), prediction.fragment_risks.shape[1]), np.nan)
    for row, shape in zip(risks, shapes, strict=True):
        if prediction.maps.tiles and not shape.exclude:
            tiles = shape.covers(prediction.maps.tiles)
            if len(tiles := tiles[prediction.fragment_of_tile[tiles] >= 0]):
                row[:] = reading.risks(tiles)
    return risks


def _thumbnail(slide: Slide | None) -> bytes:
    buffer = io.BytesIO()
    if slide:
        with suppress(SlideError):  # a slide with lost tiles is still graded
            Image.fromarray(slide.thumbnail(THUMBNAIL_PX)).save(buffer, "JPEG", quality=85)
    return buffer.getvalue()
