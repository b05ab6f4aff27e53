"""Turning a reader's grades and outlines into labelled tiles, and fitting a correction to them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from napari_confgrade.bags.bag import Bag
from napari_confgrade.cohorts.labelled import Labelled, LabelledSlide
from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.evaluation.graded import for_each_slide
from napari_confgrade.grading.grader import Grader, SlideCache
from napari_confgrade.models.correction import Correction, attention
from napari_confgrade.models.heads.protocol import HeadOutput
from napari_confgrade.models.kept import KeptExamples
from napari_confgrade.progress import Job, Notice, Progress
from napari_confgrade.results.outlines import outline_files, outlines_beside, outlines_digest
from napari_confgrade.results.regions import Shape, kept_tiles
from napari_confgrade.slides.fingerprint import fingerprint_code, fingerprint_if_there
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.training.adapting.answers import UNGRADED, Answers, Outline
from napari_confgrade.training.adapting.fitting import (
    CorrectionFitter,
    HeldBy,
    Lesson,
    by_suspicion,
)
from napari_confgrade.training.gathering import graded_areas
from napari_confgrade.wording import counted, listed

# Tiles that are held in memory: for all slides together, and for each lesson.
_ALL_TILES, _FEWEST_TILES, _MOST_TILES = 2**14, 32, 512
_POOLED_SIZE = 4  # a pooled vector counts as so many tiles


@dataclass(frozen=True, eq=False)
class FittedLessons:
    """A fitted correction, with the slides that taught it and a list of lessons for each."""

    slides: Labelled
    lessons: Sequence[Sequence[Lesson]]
    failed: int  # slides
    correction: Correction
    harm: str  # a warning that names the grades which the model now gets right less often, or ""

    @property
    def outlines(self) -> int:
        return sum(lesson.drawn for each in self.lessons for lesson in each)


class Teacher:
    """Fits corrections for one model, which it never changes. It caches each slide's lessons.

    `cache` holds the last slide's vectors. Use it from one thread at a time.
    """

    def __init__(self, model: Grader) -> None:
        self.model, self.cache, self._read = model, SlideCache(), dict[object, list[Lesson]]()
        kept, known = KeptExamples.of(model.folder), None if model.info.blank else model.familiarity
        self.fitter = CorrectionFitter(
            self._risks_of,
            model.info.policy.temperature,
            (known.mean, known.std) if known else None,
            kept,
            self._risks_of(kept.vectors),
            model.info.blank,
            model.info.scale.ordered,
        )

    def teach(self, answers: Answers) -> Job[FittedLessons]:
        """Fit a new correction to all the answers. Raises ConfgradeError if they teach nothing."""
        slides = yield from self._new_to_model(answers)
        # A power of two, so that one more slide seldom makes all the others be read again.
        share = _ALL_TILES >> len(slides.items).bit_length()
        most = int(np.clip(share, _FEWEST_TILES, _MOST_TILES))
        earlier, read = self._read, dict[object, list[Lesson]]()

        def lessons_of(item: LabelledSlide) -> Job[list[Lesson]]:
            path, drawn = item.source.path, answers.drawn.get(item.source.name, ())
            key = item, drawn, most, fingerprint_if_there(path), outlines_digest(path)
            if key not in earlier:
                earlier[key] = yield from self._lessons(item, drawn, most)
            read[key] = earlier[key]
            return read[key]

        readable, found = yield from for_each_slide(slides, "Reading the lessons", lessons_of)
        self._read, failed = read, len(slides.items) - len(found)
        slides = readable.only([bool(each) for each in found])
        by_slide = [each for each in found if each]
        lessons = [lesson for each in by_slide for lesson in each]
        self._check_enough(lessons)
        yield Progress("Learning")
        correction = self.fitter.fit(lessons)
        pairs = zip(slides.items, by_slide, strict=True)
        if ignored := [
            i.source.name for i, own in pairs if any(e.is_ignored(correction) for e in own)
        ]:
            yield Notice(
                f"An outline on {listed(ignored)} was not learned, as other lessons or the model's "
                "own examples contradict it: check its grade, or draw more like it.",
                code="not_learned",
            )
        return FittedLessons(slides, by_slide, failed, correction, self._harm(correction))

    def _risks_of(self, vectors: np.ndarray) -> np.ndarray:
        if not len(vectors):
            return np.zeros((0, len(self.model.grades)), np.float32)
        return np.nan_to_num(self.model.output_of(Bag(vectors, None), sampling=False).tile_risks)

    def _new_to_model(self, answers: Answers) -> Job[Labelled]:
        """The slides to learn from. Patients that the model has learned from give only outlines."""
        items, new = answers.slides.items, []
        old = self.model.folder.learned_from([(code_of(item), item.case.patient) for item in items])
        for item, is_old in zip(items, old, strict=True):
            if not is_old:
                new.append(item)
            elif answers.has_outlines(item.source):
                new.append(replace(item, case=replace(item.case, grade=UNGRADED)))
        if len(new) < len(items):
            yield Notice(
                f"Left out {counted(len(items) - len(new), 'slide')}, of patients that the model "
                "has learned from already.",
                code="trained_on_cohort",
            )
        return replace(answers.slides, items=new)

    def _lessons(
        self, item: LabelledSlide, drawn: Sequence[Outline], most: int
    ) -> Job[list[Lesson]]:
        """A lesson for each of a slide's outlines, and one for its grade. Raises SlideError."""
        name, grade, grades = item.source.name, item.case.grade, self.model.grades
        outlines = [*self._outlines_beside(item), *drawn]
        ordered = self.model.info.scale.ordered  # with no order, a label holds for every tile
        if grade == UNGRADED and not outlines:
            return []
        bag, output, shapes = yield from self.model.whole_bag(
            item.source, item.settings, self.cache
        )
        kept = kept_tiles(bag.tiles, len(bag), shapes)
        kept = kept[~np.isnan(output.tile_risks[kept, 0])]
        owners = np.full(len(bag), -1)
        # The largest first, so that a focus inside another region keeps its grade.
        outlines.sort(key=lambda outline: (-shapely.from_wkt(outline.wkt).area, outline))
        for number, outline in enumerate(outlines if bag.tiles else ()):
            assert bag.tiles
            owners[Shape(name="", wkt=outline.wkt).covers(bag.tiles)] = number
        owners, lessons = owners[kept], []
        for number in np.unique(owners[owners >= 0]):
            _, own, whole = outlines[number]
            held_by: HeldBy = "all" if whole or not ordered else "some"
            lesson = _sample(bag, output, kept[owners == number], own, held_by, most)
            lessons.append(replace(lesson, drawn=True))
        worst = max((lesson.grade for lesson in lessons), default=UNGRADED)
        if outlines and not lessons:
            said = f"No outline on {name} holds a tile of tissue, so none teaches: draw it again."
            yield Notice(said, code="outlines_read")
        if ordered and UNGRADED < grade < worst:
            raise SlideError(
                f"{name} has an outline of {grades[worst]} and the grade {grades[grade]}, so it "
                "teaches nothing: correct the one or the other.",
                "mismatch",
            )
        rest = kept[owners < 0]
        if grade == UNGRADED or not len(rest):
            return lessons
        if not self.model.grades_tiles:  # it grades the pooled vector, so that is the lesson
            pooled = attention(output.scores[:, kept]) @ bag.vectors[kept]
            rows = pooled[None].astype(np.float32), output.risks(kept)[None], np.ones(1)
            return [*lessons, Lesson(*rows, min(len(kept), _POOLED_SIZE), grade, "all")]
        held_by = "none" if grade == worst else "some"
        return [*lessons, _sample(bag, output, rest, grade, held_by if ordered else "all", most)]

    def _outlines_beside(self, item: LabelledSlide) -> list[Outline]:
        if not (item.source.slide and outline_files(item.source.slide)):
            return []
        with open_slide(item.source.slide) as slide:
            areas = graded_areas(outlines_beside(slide), self.model.info.scale)
        parts = ((getattr(area, "geoms", [area]), grade) for grade, area in sorted(areas.items()))
        return [Outline(part.wkt, grade) for each, grade in parts for part in each]

    def _check_enough(self, lessons: Sequence[Lesson]) -> None:
        shown = {self.model.grades[lesson.grade] for lesson in lessons}
        if not shown:
            raise ConfgradeError(
                "There is nothing new to learn from: grade a slide of a new patient, or outline a "
                "region and give it one of the model's grades.",
                code="too_few_labels",
            )
        if self.model.info.blank and len(shown) < 2:
            raise ConfgradeError(
                f"Every lesson is {shown.pop()}, and a first model needs two grades: show it "
                "another.",
                code="one_grade",
            )

    def _harm(self, correction: Correction) -> str:
        lost = [
            f"{after} of its {self.model.grades[grade]} examples, down from {before}"
            for grade, (before, after) in self.fitter.forgotten(correction).items()
        ]
        if not lost:
            return ""
        return (
            f"These lessons contradict what the model knew. It is right on {', and on '.join(lost)}"
            ": check the lessons' grades, and remove any that is wrong."
        )


def code_of(item: LabelledSlide) -> int:
    """The short form of a slide's fingerprint, by which a model recognises it."""
    return fingerprint_code(fingerprint_if_there(item.source.path) or "0")


def _sample(
    bag: Bag, output: HeadOutput, tiles: np.ndarray, grade: int, held_by: HeldBy, most: int
) -> Lesson:
    """A lesson of about `most` of these tiles: some at random, and then the most suspicious."""
    chosen = np.random.default_rng(0).permutation(tiles)
    if len(tiles) > most:
        suspects = tiles[by_suspicion(output.tile_risks[tiles], grade)[: most // 4]]
        chosen = chosen[: most - len(suspects)]
        chosen = np.append(chosen, np.setdiff1d(suspects, chosen))
    shares = np.ones(len(chosen)) if bag.shares is None else bag.shares[chosen].clip(0.1)
    vectors = bag.vectors[chosen].astype(np.float32)
    return Lesson(
        vectors, output.tile_risks[chosen], shares, len(tiles), grade, held_by if grade else "all"
    )
