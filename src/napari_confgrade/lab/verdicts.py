"""Readers' verdicts and notes on a slide, and the one decision that they add up to."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal, get_args

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.files import printable
from napari_confgrade.results.result import Result
from napari_confgrade.slides.fingerprint import is_other_file, sample_part
from napari_confgrade.slides.names import slide_name
from napari_confgrade.wording import listed, quoted

Verdict = Literal[
    "agree", "overrule", "graded", "ungradable", "other", "second_opinion", "consensus"
]
VERDICT_WORDS = {
    "agree": "agreed",
    "overrule": "overruled",
    "graded": "graded",
    "ungradable": "not gradable",
    "other": "other diagnosis",
    "second_opinion": "second opinion",
    "consensus": "consensus",
    "disputed": "in dispute",
}


@dataclass(frozen=True)
class Event:
    """A verdict, note or undo in the log, with the model's answer then. `thresholds` is JSON."""

    id: int
    time: datetime
    reviewer: str
    kind: Literal["verdict", "note", "undo"]
    slide: str
    fingerprint: str
    path: str
    verdict: Verdict | Literal["disputed"] | None  # only a Decision is ever "disputed"
    grade: str | None
    blind: bool
    note: str
    withdraws: int | None
    model: str | None
    model_id: str | None
    model_grade: str | None
    model_confidence: float | None
    model_flag: str | None
    thresholds: str | None
    policy_id: str | None

    @property
    def diagnosis(self) -> str:
        """The grade, or else words such as "not gradable". Empty without a verdict."""
        if self.verdict == "consensus":
            return self.grade or "no grade"
        return self.grade or VERDICT_WORDS.get(self.verdict or "", "")

    def is_by(self, reviewer: str) -> bool:
        return self.reviewer.casefold() == reviewer.strip().casefold()


@dataclass(frozen=True)
class Decision(Event):
    """Where a slide stands: its latest verdict and note, or the note alone if it has no verdict.

    While readers differ, its verdict is "disputed" and it has no grade. `readings` and `notes`
    hold each reader's own latest, and `consensus` is the last that was recorded.
    """

    note_by: str = ""
    readings: tuple[Event, ...] = ()
    notes: tuple[Event, ...] = ()
    consensus: Event | None = None

    @property
    def disputed(self) -> bool:
        return self.verdict == "disputed"

    @property
    def opinions(self) -> tuple[Event, ...]:
        """Each reader's latest verdict, followed by the consensus if there is one."""
        return (*self.readings, self.consensus) if self.consensus else self.readings

    def describe(self) -> str:
        """A few words for a worklist's cell."""
        if not self.verdict:
            return "note" if self.note else ""
        if self.disputed:
            differing = dict.fromkeys(each.diagnosis for each in _answers(self.opinions))
            return f"in dispute: {' or '.join(differing)}"
        graded = self.grade or self.verdict == "consensus"
        return VERDICT_WORDS[self.verdict] + (f": {self.diagnosis}" if graded else "")

    def describe_readings(self) -> str:
        """Who said what, as in "Ana: benign; Ben: low-grade"."""
        return "; ".join(
            f"{'Consensus' if each is self.consensus else each.reviewer}: {each.diagnosis}"
            for each in self.opinions
        )


def decisions_of(
    events: Iterable[Event], unsettled: Collection[tuple[int, int]] = ()
) -> dict[str, Decision]:
    """Each slide's decision, from the verdicts and notes in force, oldest first.

    `unsettled` pairs the id of a consensus with that of a reading which it did not know of.
    """
    by_slide: dict[str, list[Event]] = defaultdict(list)
    for event in events:
        by_slide[event.slide].append(event)
    return {slide: _decision(own, unsettled) for slide, own in by_slide.items()}


def _decision(events: list[Event], unsettled: Collection[tuple[int, int]]) -> Decision:
    verdicts = [event for event in events if event.kind == "verdict"]
    notes = [event for event in events if event.kind == "note"]
    last = (verdicts or notes)[-1]
    verdicts = [each for each in verdicts if not is_other_file(each.fingerprint, last.fingerprint)]
    readings = _each_readers_last(each for each in verdicts if each.verdict != "consensus")
    agreed = [each for each in verdicts if each.verdict == "consensus"]
    consensus, contending = None, _answers(readings)
    if agreed:
        # It settles only the readings that it knew of. One that was merged in has a higher id.
        consensus = agreed[-1]
        since = verdicts[verdicts.index(consensus) :]
        contending = [
            each
            for each in contending
            if each in since or each.id > consensus.id or (consensus.id, each.id) in unsettled
        ]
        contending.append(consensus)
    # A consensus of no grade covers both "not gradable" and "other diagnosis".
    if len({each.grade if consensus else each.diagnosis for each in contending}) > 1:
        last = replace(last, verdict="disputed", grade=None, blind=False)
    note = notes[-1] if notes else last
    return Decision(
        **vars(replace(last, note=note.note)),
        note_by=note.reviewer if note.note else "",
        readings=readings,
        notes=tuple(each for each in _each_readers_last(notes) if each.note),
        consensus=consensus,
    )


def _answers(verdicts: Iterable[Event]) -> list[Event]:
    """The verdicts that can be disputed: all but requests for a second opinion."""
    return [each for each in verdicts if each.verdict != "second_opinion"]


def _each_readers_last(events: Iterable[Event]) -> tuple[Event, ...]:
    return tuple({event.reviewer.casefold(): event for event in events}.values())


@dataclass(frozen=True)
class Subject:
    """The slide that a decision is about. `result` is None if the model has not graded it."""

    slide: str
    path: str
    fingerprint: str
    result: Result | None

    @property
    def keys(self) -> tuple[str, str, str]:
        """The keys under which the log may record that this slide's grade was shown."""
        return self.fingerprint, sample_part(self.fingerprint), name_key(self.slide)


def name_key(slide: str) -> str:
    """The log's key for a slide whose fingerprint is unknown, made from its name."""
    return f"name:{storable(slide_name(slide)).casefold()}"


def checked_verdict(
    subject: Subject, verdict: Verdict, grade: str | None
) -> tuple[Verdict, str | None]:
    """The verdict and grade to store. A grade is compared with the model's to name the verdict.

    Raises ConfgradeError if the two contradict each other, or the grade is not on the scale.
    """
    result = subject.result
    if verdict not in get_args(Verdict):
        raise ConfgradeError(f"{verdict} is no verdict: give one of {listed(get_args(Verdict))}.")
    if verdict == "agree":
        if result is None or result.unfamiliar or grade not in (None, result.grade):
            raise ConfgradeError(
                f"The model gave {subject.slide} no such grade to agree with: choose a grade."
            )
        return verdict, result.grade
    if verdict == "consensus" and not grade:  # that it is not gradable, or another diagnosis
        return verdict, None
    if verdict not in ("overrule", "graded", "consensus"):
        if grade is not None:
            raise ConfgradeError(f"The verdict {verdict} takes no grade: leave the grade out.")
        return verdict, None
    if not grade:
        raise ConfgradeError("To overrule takes a grade: choose one.")
    if result and grade not in result.scale.grades:
        raise ConfgradeError(
            f"{quoted(grade)} is not on the scale: choose one of {listed(result.scale.grades)}."
        )
    if verdict == "consensus":
        return verdict, grade
    if result is None or result.unfamiliar:  # the model gave no grade, or only a guess
        return "graded", grade
    return "agree" if grade == result.grade else "overrule", grade


def storable(text: str) -> str:
    return printable(text.strip())  # SQLite takes UTF-8 only
