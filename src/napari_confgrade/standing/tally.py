"""One attempt's count: which readings certify the model, and which then watch it."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from napari_confgrade.confidence import sequential
from napari_confgrade.confidence.fitting import ALL_FALSE_ALARMS
from napari_confgrade.confidence.policy import Basis
from napari_confgrade.records import changed, digest
from napari_confgrade.slides.fingerprint import sample_part
from napari_confgrade.standing.entries import SPOT_SHARE, Attempt, Certificate, Reading, Slide
from napari_confgrade.wording import counted, percent

WINDOW, _FEWEST_IN_WINDOW = 50, 10  # slides, for the unfamiliar share
_JUMP, _JUMP_SIGNIFICANCE = 0.1, 1e-4


def sampling_rank(fingerprint: str, seed: str) -> float:
    """From 0 to 1, and the same on every machine."""
    return int(digest(seed, sample_part(fingerprint))[:12], 16) / 16**12


def is_spot_check(fingerprint: str, model_id: str, share: float = SPOT_SHARE) -> bool:
    """Whether this slide is to be read blind, if the certified model accepts it."""
    return sampling_rank(fingerprint, f"spot check of {model_id}") < share


@dataclass(eq=False)
class Tally:
    """Slides are known by their fingerprints. `is_new` says which may count at all.

    Chance picks each slide, and the count waits until that one is read: a reader who could
    choose, or pass over, slides could earn a certificate on the easy ones.
    """

    attempt: Attempt
    model_id: str
    is_new: Callable[[Slide], bool]
    slides: dict[str, Slide] = field(default_factory=dict)
    readings: dict[str, Reading] = field(default_factory=dict)
    counted: list[str] = field(default_factory=list)
    spot_checks: list[str] = field(default_factory=list)
    stated_by: set[str] = field(default_factory=set)
    drawn: str | None = None
    certificate: Certificate | None = None
    _graded_before: int = 0  # the certificate
    _waiting: list[tuple[float, str]] = field(default_factory=list)

    def add(self, slide: Slide) -> None:
        """Grading a slide again neither takes it out of the draw, nor mends an error."""
        key, old = slide.fingerprint, self.slides.get(slide.fingerprint)
        if old:
            named = slide.patient != key
            slide = changed(old, patient=slide.patient if named else None, path=slide.path)
        elif slide.passes:
            heapq.heappush(self._waiting, (sampling_rank(key, self.model_id), key))
        self.slides[key] = slide

    def read(self, reading: Reading, *, blind: bool) -> None:
        """The first blind answer stands, unless any later one contradicts the model."""
        key = reading.fingerprint
        if key not in self.slides or not (blind or key in self.readings):
            return
        if key not in self.readings or (self._contradicts(reading) and not self.is_wrong(key)):
            self.readings[key], slide = reading, self.slides[key]
            if self.certificate and slide.passes and self.is_new(slide):
                self.spot_checks += [key] * (key not in self.spot_checks)

    def draw(self) -> None:
        """Count the readings whose turn has come, one for each patient."""
        if self.certificate:
            return
        patients: set[str] = set()

        def may_count(key: str) -> bool:
            return self.slides[key].patient not in patients and self.is_new(self.slides[key])

        before, self.counted = self.counted, []
        for key in before:  # a slide's patient may have been named since
            if may_count(key) or self.is_wrong(key):
                self.counted.append(key)
                patients.add(self.slides[key].patient)
        while self.drawn or self._waiting:
            self.drawn = key = self.drawn or heapq.heappop(self._waiting)[1]
            if may_count(key):
                if key not in self.readings:
                    return
                self.counted.append(key)
                patients.add(self.slides[key].patient)
            self.drawn = None

    def certify(self, certificate: Certificate) -> None:
        """Readings that were waiting for their turn become spot checks."""
        self.certificate, self.drawn, self._graded_before = certificate, None, len(self.slides)
        waiting = {key for _, key in self._waiting if self.is_new(self.slides[key])}
        self.spot_checks = [key for key in self.readings if key in waiting]

    def is_wrong(self, key: str) -> bool:
        return key in self.readings and self._contradicts(self.readings[key])

    @property
    def score(self) -> tuple[int, int]:
        """The readings towards the certificate or behind it, and the errors among them."""
        if self.certificate:
            return self.certificate.basis.patients, self.certificate.wrong
        return len(self.counted), sum(map(self.is_wrong, self.counted))

    @property
    def watch(self) -> list[float]:
        """The CUSUM after each spot check."""
        return sequential.cusum([*map(self.is_wrong, self.spot_checks)], self.attempt.max_error)

    @property
    def unfamiliar_shares(self) -> list[tuple[int, int]]:
        """After each slide that was graded: how many of how many recent ones were unfamiliar."""
        totals = np.cumsum([0, *(slide.unfamiliar for slide in self.slides.values())]).tolist()
        return [
            (total - totals[max(end - WINDOW, 0)], min(end, WINDOW))
            for end, total in enumerate(totals[1:], 1)
        ]

    def earned(self) -> Certificate | None:
        """The certificate that is now due, if one is."""
        (checked, wrong), alpha = self.score, self.attempt.max_error
        if self.certificate or not sequential.certifies(checked, wrong, alpha):
            return None
        basis = Basis(
            kind="certified",
            patients=checked,
            level=alpha,
            delta=sequential.DELTA,
            errors=self.attempt.errors,
            stated_by=", ".join(sorted(self.stated_by)),
        )
        unfamiliar = np.mean([slide.unfamiliar for slide in self.slides.values()])
        return Certificate(basis=basis, wrong=wrong, unfamiliar=float(unfamiliar))

    def trouble(self) -> str:
        """What has gone wrong since the certificate, in plain words; or nothing."""
        if not self.certificate:
            return ""
        alpha, share = self.attempt.max_error, self.attempt.spot_share
        # Easy slides that a reader adds would dilute the drawn ones, which are also watched alone.
        drawn = [
            self.is_wrong(k) for k in self.spot_checks if is_spot_check(k, self.model_id, share)
        ]
        if max([0, *self.watch, *sequential.cusum(drawn, alpha)]) >= sequential.ALARM_LEVEL:
            return (
                f"Readers disagreed with {sum(map(self.is_wrong, self.spot_checks)):,} of the "
                f"{counted(len(self.spot_checks), 'accepted slide')} checked since the "
                f"certificate, far more than its {percent(alpha)} allows."
            )
        usual = max(self.certificate.unfamiliar, ALL_FALSE_ALARMS)
        for odd, among in self.unfamiliar_shares[self._graded_before :]:
            is_jump = among >= _FEWEST_IN_WINDOW and odd / among >= usual + _JUMP
            if is_jump and sequential.is_excess(odd, among, usual, _JUMP_SIGNIFICANCE):
                return (
                    f"{odd:,} of {among:,} slides in a row were unfamiliar, where about "
                    f"{usual:.0%} were before. Has the stain, the scanner or the tissue changed?"
                )
        return ""

    def _contradicts(self, reading: Reading) -> bool:
        """Another diagnosis does too: the model would have accepted a grade."""
        given = self.slides[reading.fingerprint].grade
        if self.attempt.errors == "under" and reading.grade:
            return given in reading.milder
        return reading.grade != given
