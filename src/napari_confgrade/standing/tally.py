"""The readings of one attempt: those that certify the model, and the spot checks after that."""

import heapq
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from napari_confgrade.confidence import sequential
from napari_confgrade.confidence.fitting import ALL_FALSE_ALARMS
from napari_confgrade.confidence.policy import Basis
from napari_confgrade.records import changed, digest
from napari_confgrade.slides.fingerprint import sample_part
from napari_confgrade.standing.entries import (
    SPOT_SHARE,
    Alarm,
    Attempt,
    Certificate,
    GradedSlide,
    Reading,
)
from napari_confgrade.wording import counted, percent

WINDOW, _FEWEST_IN_WINDOW = 50, 10  # slides, for the unfamiliar share
_JUMP, _JUMP_SIGNIFICANCE = 0.1, 1e-4


def sampling_rank(fingerprint: str, seed: str) -> float:
    """A slide's place in a random order, from 0 to 1. It is the same on every machine."""
    return int(digest(seed, sample_part(fingerprint))[:12], 16) / 16**12


def is_spot_check(fingerprint: str, model_id: str, share: float = SPOT_SHARE) -> bool:
    """Whether a slide is in the random sample that is still read blind after certification."""
    return sampling_rank(fingerprint, f"spot check of {model_id}") < share


@dataclass(eq=False)
class Sample:
    """The random sample of the passing slides of one grade, or of all grades."""

    counted: list[str] = field(default_factory=list)
    sampled: str | None = None  # the slide that must be read next
    waiting: list[tuple[float, str]] = field(default_factory=list)  # a heap, by sampling rank


@dataclass(eq=False)
class Tally:
    """The slides, blind readings and errors of one attempt. Slides are keyed by fingerprint.

    Slides that pass the thresholds are sampled one at a time, and no further reading counts until
    the sampled slide is read. A reader who could choose or skip slides could certify on the easy
    ones. Each scope has its own sample, in the same order, and they share the readings.
    """

    attempt: Attempt
    model_id: str
    is_eligible: Callable[[GradedSlide], bool]
    slides: dict[str, GradedSlide] = field(default_factory=dict)
    readings: dict[str, Reading] = field(default_factory=dict)
    samples: dict[str, Sample] = field(default_factory=lambda: defaultdict(Sample))  # by scope
    spot_checks: list[str] = field(default_factory=list)  # read after the certificate
    stated_by: set[str] = field(default_factory=set)
    certificate: Certificate | None = None
    _graded_before: int = 0  # how many slides there were when it was certified

    @property
    def scope(self) -> str:
        """The grade that the certificate is for, or will first be for. "" stands for all."""
        return self.certificate.basis.only_grade if self.certificate else self.attempt.scopes[0]

    @property
    def open_scopes(self) -> tuple[str, ...]:
        """The certificates still to be earned: a grade's name, or "" for all grades."""
        if self.certificate:
            return ("",) if self.scope else ()
        return self.attempt.scopes

    @property
    def counted(self) -> list[str]:
        """The fingerprints of the slides whose readings count towards the certificate."""
        return self.samples[self.scope].counted

    @property
    def sampled(self) -> str | None:
        """The fingerprint of the slide that must be read next, towards the next certificate."""
        return next((self.samples[scope].sampled for scope in self.open_scopes), None)

    @property
    def has_begun(self) -> bool:
        """Whether there is a certificate, or a blind reading that may count towards one."""
        may_count = any(self.covers(self.slides[key], "") for key in self.readings)
        return may_count or bool(self.certificate or self.counted)

    def covers(self, slide: GradedSlide, scope: str) -> bool:
        """Whether a slide passes the thresholds, is eligible, and has this grade ("" for any)."""
        return slide.passes and scope in ("", slide.grade) and self.is_eligible(slide)

    def is_certified(self, slide: GradedSlide) -> bool:
        """Whether there is a certificate, and it covers the grade that the model gave the slide."""
        return self.certificate is not None and self.scope in ("", slide.grade)

    def add(self, slide: GradedSlide) -> None:
        """Add a graded slide. One that is graded again keeps its first grade, so errors stay."""
        key, old = slide.fingerprint, self.slides.get(slide.fingerprint)
        if old:
            named = slide.patient != key
            slide = changed(old, patient=slide.patient if named else None, path=slide.path)
        elif slide.passes:
            rank = sampling_rank(key, self.model_id)
            for scope in "", slide.grade:
                heapq.heappush(self.samples[scope].waiting, (rank, key))
        self.slides[key] = slide

    def read(self, reading: Reading, *, blind: bool) -> None:
        """Record a slide's first blind reading. A later one replaces it only to add an error."""
        key = reading.fingerprint
        if key not in self.slides or not (blind or key in self.readings):
            return
        if key not in self.readings or (self._contradicts(reading) and not self.is_wrong(key)):
            self.readings[key], slide = reading, self.slides[key]
            monitored = self.certificate and self.covers(slide, self.scope)
            if monitored and key not in self.spot_checks:
                self.spot_checks.append(key)

    def advance(self) -> None:
        """Count readings in sampling order, one for each patient, up to the first unread slide.

        Once the mildest grade is certified, its slides are accepted and shown, and so cannot be
        read blind. The count for all grades then samples only the others. That is safe: if all
        slides together err too often and the mildest do not, the others err more often still.
        """
        for scope in self.open_scopes:
            self._advance(self.samples[scope])

    def _advance(self, sample: Sample) -> None:
        patients: set[str] = set()

        def may_count(key: str) -> bool:
            return self.slides[key].patient not in patients and self.is_eligible(self.slides[key])

        before, sample.counted = sample.counted, []
        for key in before:  # a slide's patient may have been named since
            if may_count(key) or self.is_wrong(key):
                sample.counted.append(key)
                patients.add(self.slides[key].patient)
        while sample.sampled or sample.waiting:
            sample.sampled = key = sample.sampled or heapq.heappop(sample.waiting)[1]
            is_shown = self.is_certified(self.slides[key]) and key not in self.counted
            if may_count(key) and not is_shown:
                if key not in self.readings:
                    return
                sample.counted.append(key)
                patients.add(self.slides[key].patient)
            sample.sampled = None

    def certify(self, certificate: Certificate) -> None:
        """Record the certificate. Readings of slides not yet sampled become spot checks."""
        if not self.certificate:
            self._graded_before = len(self.slides)
        self.certificate = certificate
        sample = self.samples[self.scope]
        later = {key for _, key in sample.waiting if self.is_eligible(self.slides[key])}
        later |= set(self.spot_checks) - set(sample.counted)
        self.spot_checks = [key for key in self.readings if key in later]

    def is_wrong(self, key: str) -> bool:
        return key in self.readings and self._contradicts(self.readings[key])

    @property
    def score(self) -> tuple[int, int]:
        """The number of readings that count towards the certificate, and of errors among them."""
        if self.certificate:
            return self.certificate.basis.patients, self.certificate.wrong
        return self.score_of(self.scope)

    def score_of(self, scope: str) -> tuple[int, int]:
        """The readings that count in one scope's sample, and the errors among them."""
        keys = self.samples[scope].counted
        return len(keys), sum(map(self.is_wrong, keys))

    def needed(self, wrong: int, max_error: float | None = None) -> int:
        """How many readings in all, `wrong` of them errors, certify `max_error` or the target."""
        alpha = max_error or self.attempt.max_error
        return sequential.readings_needed(wrong, alpha, self.attempt.delta)

    @property
    def watch(self) -> list[float]:
        """The CUSUM of errors after each spot check. It raises an alarm when it gets too high."""
        return sequential.cusum([*map(self.is_wrong, self.spot_checks)], self.attempt.max_error)

    @property
    def unfamiliar_shares(self) -> list[tuple[int, int]]:
        """For each graded slide, (unfamiliar, total) among the last WINDOW slides up to it."""
        totals = np.cumsum([0, *(slide.unfamiliar for slide in self.slides.values())]).tolist()
        return [
            (total - totals[max(end - WINDOW, 0)], min(end, WINDOW))
            for end, total in enumerate(totals[1:], 1)
        ]

    def consequence(self) -> Certificate | Alarm | None:
        """The certificate or alarm that the readings so far call for, if any."""
        held = self.certificate
        if cause := held and (self._too_many_errors() or self._too_many_unfamiliar(held)):
            return Alarm(cause=cause)
        return next(filter(None, map(self._earned, reversed(self.open_scopes))), None)

    def _earned(self, scope: str) -> Certificate | None:
        (checked, wrong), alpha = self.score_of(scope), self.attempt.max_error
        if not sequential.certifies(checked, wrong, alpha, self.attempt.delta):
            return None
        basis = Basis(
            kind="certified",
            patients=checked,
            level=alpha,
            delta=sequential.DELTA,
            errors=self.attempt.errors,
            only_grade=scope,
            stated_by=", ".join(sorted(self.stated_by)),
        )
        unfamiliar = np.mean([slide.unfamiliar for slide in self.slides.values()])
        return Certificate(basis=basis, wrong=wrong, unfamiliar=float(unfamiliar))

    def _too_many_errors(self) -> str:
        alpha, share = self.attempt.max_error, self.attempt.spot_share
        # Easy slides that readers add would dilute the errors, so test the sample alone too.
        sample = [key for key in self.spot_checks if is_spot_check(key, self.model_id, share)]
        of_sample = sequential.cusum([*map(self.is_wrong, sample)], alpha)
        if max([0, *self.watch, *of_sample]) < sequential.ALARM_LEVEL:
            return ""
        return (
            f"Readers disagreed with {sum(map(self.is_wrong, self.spot_checks)):,} of the "
            f"{counted(len(self.spot_checks), 'accepted slide')} checked since the "
            f"certificate, far more than its {percent(alpha)} allows."
        )

    def _too_many_unfamiliar(self, certificate: Certificate) -> str:
        usual = max(certificate.unfamiliar, ALL_FALSE_ALARMS)
        for odd, among in self.unfamiliar_shares[self._graded_before :]:
            is_jump = among >= _FEWEST_IN_WINDOW and odd / among >= usual + _JUMP
            if is_jump and sequential.is_excess(odd, among, usual, _JUMP_SIGNIFICANCE):
                return (
                    f"{odd:,} of {among:,} slides in a row were unfamiliar, where about "
                    f"{usual:.0%} were before. Has the stain, the scanner or the tissue changed?"
                )
        return ""

    def _contradicts(self, reading: Reading) -> bool:
        """Whether a reading makes the model's grade an error. An answer without a grade does."""
        given = self.slides[reading.fingerprint].grade
        if self.attempt.errors == "under" and reading.grade:
            return given in reading.milder
        return reading.grade != given
