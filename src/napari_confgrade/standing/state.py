"""A model's standing, as a pure function of its record's entries."""

from collections import defaultdict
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
    """`trusted` is leave to accept with no certificate. An `alarm` lasts until the next one.

    `tally` is the count in force, and `attempt` the last that began.
    """

    model_id: str = ""
    parent: str = ""
    trusted: bool = False
    alarm: str = ""
    attempt: Attempt = field(default_factory=lambda: Attempt(number=0, limits=None))
    tally: Tally | None = None
    alarmed: Tally | None = None  # the count that the alarm ended
    learned: set[int] = field(default_factory=set)
    patients: set[str] = field(default_factory=set)  # whom it learned from
    spent: set[int] = field(default_factory=set)  # seen or read before this count
    seen: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    logged: set[str] = field(default_factory=set)
    folders: dict[Path, None] = field(default_factory=dict)
    copies: set[Path] = field(default_factory=set)
    _saw_model_grade: set[str] = field(default_factory=set)
    _graded_earlier: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, record: Iterable[StandingEntry]) -> Self:
        self = cls()
        for entry in record:
            self.take(entry)
        return self

    def policy_for(self, model_id: str, stored: Policy) -> Policy:
        """The model's policy as it holds here: on probation, unless certified or trusted."""
        basis, count, tally = stored.thresholds.basis, None, self.count_of(model_id, stored)
        if tally or self.alarm:
            count = Count(
                attempt=self.attempt.number, max_error=self.attempt.max_error, alarm=self.alarm
            )
        if tally and tally.certificate:
            basis = changed(tally.certificate.basis, count=count)
        else:
            trusted = self.trusted and self.model_id == model_id and not self.alarm
            basis = changed(basis, count=count, probation=not trusted)
        return stored.with_thresholds(changed(stored.thresholds, basis=basis))

    def count_of(self, model_id: str, policy: Policy) -> Tally | None:
        """The count in force, if it is one of these very weights and thresholds."""
        frozen = self.tally and (self.tally.model_id, self.tally.attempt.limits)
        return self.tally if frozen == (model_id, limits_of(policy)) else None

    def next_attempt(self, policy: Policy | None, **target: Any) -> Attempt:
        """A new count, by default for the last target. With no policy, the end of this one."""
        attempt = Attempt(
            number=self.attempt.number + bool(policy),
            limits=limits_of(policy) if policy else None,
            max_error=min(self.attempt.max_error, MAX_ERROR),
            spot_share=self.attempt.spot_share,
        )
        return changed(attempt, **target)

    def has_learned(self, code: int, patient: str) -> bool:
        """Whether a slide or its patient had a part in the model, its parents or thresholds."""
        return code in self.learned or patient in self.patients

    @property
    def met(self) -> set[int]:
        """The slides that any count has held, or whose grades a reader has seen."""
        return self.spent | set(map(fingerprint_code, self.fingerprints))

    @property
    def fingerprints(self) -> set[str]:
        """Of every slide that the record has met."""
        return {*self._graded_earlier, *(self.tally.slides if self.tally else ()), *self._shown}

    @property
    def _shown(self) -> list[str]:
        return [key for key, readers in self.seen.items() if readers]

    def is_new(self, slide: entries.Slide) -> bool:
        return not (self.has_learned(slide.code, slide.patient) or slide.code in self.spent)

    def consequences(self) -> list[StandingEntry]:
        """What the entries so far call for: a certificate, or an alarm."""
        if self.tally and (certificate := self.tally.earned()):
            return [certificate]
        if self.tally and (cause := self.tally.trouble()):
            return [entries.Alarm(cause=cause)]
        return []

    def take(self, entry: StandingEntry) -> None:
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
                    self.seen[fingerprint].add(entry.reviewer.casefold())
            case entries.Read():
                self._read(entry)
            case entries.Certificate() if self.tally:
                self.tally.certify(entry)
                self.alarm, self.alarmed = "", None
            case entries.Alarm():
                self.alarm, self.alarmed, self.trusted = entry.cause, self.tally, False
                again = self.next_attempt(None, number=self.attempt.number + 1, began=entry.time)
                self._begin(changed(again, limits=self.attempt.limits))
            case entries.Copy():
                self.copies.add(entry.path)
        if self.tally:
            self.tally.draw()

    def _become(self, made: entries.Made) -> None:
        if made.how != "copied":
            self.trusted, self.copies = made.how == "trained", set()
        if made.how == "trained" and made.model_id != self.model_id:
            self.alarm, self.alarmed = "", None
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
        self.spent |= set(map(fingerprint_code, self._shown))
        self._graded_earlier |= set(self.tally.slides if self.tally else ())
        self.tally = attempt.limits and Tally(attempt, self.model_id, self.is_new)

    def _add(self, graded: entries.Graded) -> None:
        self.spent |= set(map(fingerprint_code, graded.earlier))
        for slide in graded.slides:
            self.folders[slide.folder] = None
            if slide.code in self.learned:
                self.patients.add(slide.patient)
            if self.tally:
                self.tally.add(slide)

    def _read(self, read: entries.Read) -> None:
        # A table's order may follow its names, and those the grades.
        for reading in sorted(
            read.readings, key=lambda each: sampling_rank(each.fingerprint, self.model_id)
        ):
            key, reader = reading.fingerprint, reading.reviewer.casefold()
            if reading.logged:
                blind = reading.blind and self.seen[key].isdisjoint({"", reader})
                self._saw_model_grade |= set() if blind else {key}
            else:
                blind = reading.blind and key not in self._saw_model_grade
                # Nothing says when a table was read, so it may have chosen these thresholds.
                self.spent |= {fingerprint_code(key)} if key in self._graded_earlier else set()
            self.logged.add(reading.logged)
            self.seen[key].add(reader if reading.logged else "a table's reader")
            if self.tally:
                self.tally.read(reading, blind=blind)
        if self.tally and read.stated_by:
            self.tally.stated_by.add(read.stated_by)
