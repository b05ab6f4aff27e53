"""A model's standing, computed by replaying the entries of its record."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from napari_confgrade.confidence.policy import Count, Policy
from napari_confgrade.confidence.sequential import MAX_ERROR
from napari_confgrade.records import changed
from napari_confgrade.slides.fingerprint import fingerprint_code
from napari_confgrade.standing import entries
from napari_confgrade.standing.entries import Attempt, StandingEntry, limits_of
from napari_confgrade.standing.tally import Tally, sampling_rank


@dataclass(eq=False)
class Standing:
    """What a model has earned in this lab, and which slides can no longer count towards it."""

    model_id: str = ""
    parent: str = ""
    trusted: bool = False  # a user lets it accept without a certificate
    alarm: str = ""  # the cause of the last alarm, until a new certificate clears it
    attempt: Attempt = field(default_factory=lambda: Attempt(number=0, limits=None))
    tally: Tally | None = None  # of the latest attempt, unless that has ended
    learned: set[int] = field(default_factory=set)  # codes of the slides that it learned from
    patients: set[str] = field(default_factory=set)  # whom it learned from
    exposed: set[int] = field(default_factory=set)  # codes of slides seen before this attempt
    seen_by: dict[str, set[str]] = field(default_factory=dict)  # readers, by fingerprint
    logged: set[str] = field(default_factory=set)  # ids of the decisions that are recorded
    folders: dict[Path, None] = field(default_factory=dict)  # of results, as an ordered set
    copies: set[Path] = field(default_factory=set)
    _read_unblinded: set[str] = field(default_factory=set)
    _graded_earlier: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, record: Iterable[StandingEntry]) -> Self:
        self = cls()
        for entry in record:
            self.apply(entry)
        return self

    def policy_for(self, model_id: str, stored: Policy) -> Policy:
        """A model's saved thresholds, marked as certified, trusted or on probation in this lab."""
        basis, count, tally = stored.thresholds.basis, None, self.tally_for(model_id, stored)
        if tally or self.alarm:
            now = self.attempt
            count = Count(
                attempt=now.number, max_error=now.max_error, delta=now.delta, alarm=self.alarm
            )
        if tally and tally.certificate:
            basis = changed(tally.certificate.basis, count=count)
        else:
            trusted = self.trusted and self.model_id == model_id and not self.alarm
            basis = changed(basis, count=count, probation=not trusted)
        return stored.with_thresholds(changed(stored.thresholds, basis=basis))

    def tally_for(self, model_id: str, policy: Policy) -> Tally | None:
        """The running attempt's tally, if it is for exactly this model and these thresholds."""
        frozen = self.tally and (self.tally.model_id, self.tally.attempt.limits)
        return self.tally if frozen == (model_id, limits_of(policy)) else None

    def next_attempt(self, policy: Policy | None, **target: Any) -> Attempt:
        """The entry that starts a new attempt, or ends the running one if `policy` is None.

        `target` replaces fields such as `max_error`, which are otherwise those of the last attempt.
        """
        attempt = Attempt(
            number=self.attempt.number + bool(policy),
            limits=limits_of(policy) if policy else None,
            max_error=min(self.attempt.max_error, MAX_ERROR),
            first_grade=self.attempt.first_grade,
            spot_share=self.attempt.spot_share,
        )
        return changed(attempt, **target)

    def has_learned(self, code: int, patient: str) -> bool:
        """Whether this slide or patient fitted the model, an ancestor, or the thresholds."""
        return code in self.learned or patient in self.patients

    @property
    def known_slides(self) -> set[int]:
        """The codes of all slides that were in any attempt, or whose grades a reader saw."""
        return self.exposed | set(map(fingerprint_code, self.fingerprints))

    @property
    def fingerprints(self) -> set[str]:
        """The fingerprints of the slides in any attempt, and of those that a reader saw."""
        return {*self._graded_earlier, *(self.tally.slides if self.tally else ()), *self.seen_by}

    def is_eligible(self, slide: entries.GradedSlide) -> bool:
        """Whether a slide may count: neither learned from, nor seen before this attempt."""
        return not (self.has_learned(slide.code, slide.patient) or slide.code in self.exposed)

    def apply(self, entry: StandingEntry) -> None:
        """Update the standing with the record's next entry."""
        match entry:
            case entries.Made():
                self._become(entry)
            case entries.Learned():
                self.learned |= set(entry.slides)
                self.patients |= set(entry.patients)
            case entries.Trusted():
                self.trusted = bool(entry.by)
            case Attempt():
                self._begin(entry)
            case entries.Graded():
                self._add(entry)
            case entries.Seen():
                for fingerprint in entry.fingerprints:
                    self.seen_by.setdefault(fingerprint, set()).add(entry.reviewer.casefold())
            case entries.Read():
                self._read(entry)
            case entries.Certificate() if self.tally:
                self.tally.certify(entry)
                self.alarm = ""
            case entries.Alarm():
                self.alarm, self.trusted = entry.cause, False
                again = self.next_attempt(None, number=self.attempt.number + 1, began=entry.time)
                self._begin(changed(again, limits=self.attempt.limits))
            case entries.Copy():
                self.copies.add(entry.path)
        if self.tally:
            self.tally.advance()

    def _become(self, made: entries.Made) -> None:
        if made.how != "copied":
            self.trusted, self.copies = made.how == "trained", set()
        if made.how == "trained" and made.model_id != self.model_id:
            self.alarm = ""
        if made.model_id != self.model_id:
            self._begin(self.next_attempt(None))
        self.model_id = made.model_id
        self.parent = self.parent if made.how == "copied" else made.parent

    def _begin(self, attempt: Attempt) -> None:
        before, self.attempt = self.attempt, attempt
        self.folders |= dict.fromkeys(attempt.folders)
        if self.tally and (attempt.number, attempt.limits) == (before.number, before.limits):
            self.tally.attempt = attempt
            return
        self.exposed |= set(map(fingerprint_code, self.seen_by))
        self._graded_earlier |= set(self.tally.slides if self.tally else ())
        self.tally = attempt.limits and Tally(attempt, self.model_id, self.is_eligible)

    def _add(self, graded: entries.Graded) -> None:
        self.exposed |= set(map(fingerprint_code, graded.earlier))
        for slide in graded.slides:
            self.folders[slide.folder] = None
            if slide.code in self.learned:
                self.patients.add(slide.patient)
            if self.tally:
                self.tally.add(slide)

    def _read(self, read: entries.Read) -> None:
        # A table may be sorted by grade, so its readings are taken in the order of sampling.
        in_order = sorted(read.readings, key=lambda r: sampling_rank(r.fingerprint, self.model_id))
        for reading in in_order:
            key = reading.fingerprint
            seen_by = self.seen_by.setdefault(key, set())
            if reading.logged:
                reader = reading.reviewer.casefold()
                blind = reading.blind and seen_by.isdisjoint({"", reader})
                if not blind:
                    self._read_unblinded.add(key)
            else:
                reader = "a table's reader"
                blind = reading.blind and key not in self._read_unblinded
                # A table has no date, so its labels may have helped to choose these thresholds.
                if key in self._graded_earlier:
                    self.exposed.add(fingerprint_code(key))
            self.logged.add(reading.logged)
            seen_by.add(reader)
            if self.tally:
                self.tally.read(reading, blind=blind)
        if self.tally and read.stated_by:
            self.tally.stated_by.add(read.stated_by)
