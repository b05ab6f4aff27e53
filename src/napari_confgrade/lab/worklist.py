"""A folder's slides with their results and decisions, and the order to read them in."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from natsort import natsort_keygen, ns

from napari_confgrade.cohorts.sources import Source, find_sources, source_of
from napari_confgrade.confidence.flags import FLAGS, Flag, flag_levels
from napari_confgrade.confidence.measures import MEASURES
from napari_confgrade.confidence.policy import Policy
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.files import check_outside_models, is_writable
from napari_confgrade.grading.naming import with_unique_names
from napari_confgrade.lab.decisions import DECISIONS_FILE, Decision, DecisionLog
from napari_confgrade.lab.facts import Facts, SlideFacts, TableOfFacts, listed_slides, read_facts
from napari_confgrade.models.description import ModelInfo
from napari_confgrade.models.folder import ModelFolder, open_model
from napari_confgrade.records import digest
from napari_confgrade.results.staleness import latest_model_id, why_stale
from napari_confgrade.results.store import RESULTS_FILE, Entry, ResultStore
from napari_confgrade.slides.fingerprint import fingerprint_if_there, is_other_file
from napari_confgrade.slides.names import unsigned

RESULTS_FOLDER = "confgrade-results"
TABLE_SUFFIXES = ".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods"
_natural = natsort_keygen(alg=ns.IGNORECASE)


@dataclass(frozen=True)
class ModelAnswer:
    """The model's grade for a worklist row. `severity` is the grade's index on the scale."""

    grade: str
    severity: int
    confidence: float
    unfamiliar: bool
    probability: float

    @property
    def certainty(self) -> float:
        """The key to sort by: the confidence, or -1 for an unfamiliar slide."""
        return -1 if self.unfamiliar else self.confidence

    @classmethod
    def of(cls, row: dict[str, Any]) -> "ModelAnswer":
        grades = [name.removeprefix("p_") for name in row if name.startswith("p_")]
        grade, severity = row["grade"], grades.index(row["grade"])
        return cls(grade, severity, row["confidence"], row["unfamiliar"], row[f"p_{grade}"])


@dataclass(eq=False)
class WorklistItem:
    """One row of the worklist: a slide with its stored result, decision and metadata.

    `stale` says why the result is out of date, if it is. `flag` follows the current thresholds.
    """

    source: Source
    entry: Entry | None = None
    decision: Decision | None = None
    patient: str = ""
    facts: SlideFacts = field(default_factory=SlideFacts)
    fingerprint: str = ""  # of the file as it is now, once that is known
    stale: str = ""
    graded: ModelAnswer | None = None  # if there is a grade that still holds
    flag: Flag | None = None

    @property
    def fingerprints(self) -> tuple[str, ...]:
        """The file's fingerprint now, when graded and when decided. Each is "" if unknown."""
        graded = self.entry.fingerprint if self.entry else ""
        return self.fingerprint, graded, self.decision.fingerprint if self.decision else ""

    @property
    def verdict(self) -> str | None:
        return self.decision.verdict if self.decision else None

    @property
    def decided(self) -> bool:
        return bool(self.verdict) and not self.decision_is_stale

    @property
    def readers_grade(self) -> str | None:
        return self.decision.grade if self.decision and self.decided else None

    @property
    def disputed(self) -> bool:
        return self.decided and self.verdict == "disputed"

    @property
    def overrules(self) -> bool | None:
        """Whether the readers' grade differs from the one that the model gave them to judge."""
        if not (self.decision and self.readers_grade):
            return None
        if self.verdict == "consensus" and self.graded and not self.graded.unfamiliar:
            return self.readers_grade != self.graded.grade
        return {"agree": False, "overrule": True}.get(self.verdict or "")

    @property
    def case(self) -> str:
        return self.facts.case or self.patient

    @property
    def differs_from_reference(self) -> bool:
        return bool(self.graded and self.facts.reference not in (None, self.graded.grade))

    @property
    def wants_other_pixel_size(self) -> bool:
        """Whether the lab's pixel size differs from the one used, or may fix a failed grading."""
        row = self.entry.row if self.entry and self.facts.mpp else {}
        was_other = row.get("mpp_source") == "user" and row["mpp"] != self.facts.mpp
        return was_other or row.get("status") in ("no_mpp", "too_coarse", "no_tissue")

    @property
    def decision_is_stale(self) -> bool:
        return bool(self.decision and is_other_file(self.fingerprint, self.decision.fingerprint))


ORDERS: dict[str, Callable[[ModelAnswer, Flag], tuple[float, float]]] = {
    "Least certain first": lambda graded, flag: (-FLAGS.index(flag), graded.certainty),
    "Most severe first": lambda graded, flag: (-graded.severity, graded.confidence),
    "Most certain first": lambda graded, flag: (FLAGS.index(flag), -graded.certainty),
}
BY_NAME = "By name"
OFFERED, OVERRULED = "For My lab", "Overruled"
AS_LISTED = "As listed"
FILTERS: dict[str, Callable[[WorklistItem], bool]] = {
    "All": lambda item: True,
    "Undecided": lambda item: not item.decided,
    "Decided": lambda item: item.decided,
    "Second opinion": lambda item: item.verdict == "second_opinion",
    "Not graded": lambda item: not item.graded,
}
# These give away what the model or another reader thinks, so blind mode hides them.
TELLING_FILTERS: dict[str, Callable[[WorklistItem], bool]] = {
    "Review": lambda item: item.flag == "review",
    "Review or caution": lambda item: item.flag in ("review", "caution"),
    "Accept": lambda item: item.flag == "accept",
    OVERRULED: lambda item: bool(item.overrules),
    "Readers disagree": lambda item: item.disputed,
    "Differs from reference": lambda item: item.differs_from_reference,
}


@dataclass(eq=False)
class Worklist:
    """A folder's slides by name, with the results store and decision log behind them."""

    store: ResultStore
    log: DecisionLog
    items: dict[str, WorklistItem]
    last_model: ModelFolder | None
    passed_over: list[str]
    paths: Sequence[str | Path] = ()  # as it was opened
    out: Path | None = None
    offered: list[str] = field(default_factory=list)  # the slides that My lab asks for, in order
    facts: Facts = field(default_factory=Facts)

    def take_entries(self, entries: dict[str, Entry]) -> None:
        for name, item in self.items.items():
            item.entry = entries.get(name)

    def take_decisions(self, latest_decisions: dict[str, Decision]) -> None:
        for name, item in self.items.items():
            item.decision = latest_decisions.get(name)

    def item_at(self, path: str | Path) -> WorklistItem | None:
        items = {os.path.normpath(item.source.path): item for item in self.items.values()}
        return items.get(os.path.normpath(source_of(path).path))

    def take_facts(self, facts: Facts, patients: dict[str, str]) -> None:
        self.facts = facts
        for name, item in self.items.items():
            item.patient = patients.get(name, "")
            item.facts = facts.of(name, item.source.path if facts.pixel_sizes else "")

    def read_table(self, path: Path, scale: Scale | None) -> TableOfFacts:
        """Store a table's metadata and patients in the log. The items are not updated."""
        files = {name: item.source.path for name, item in self.items.items()}
        table = read_facts(path, files, scale)
        self.log.change_facts(lambda facts: facts.with_slides(table.slides))
        known = self.log.patients()
        # A table may list a few slides, and a second-look list may name a slide as its own patient.
        said = {name: p for name, p in table.patients.items() if p != name or name not in known}
        if known | said != known:
            self.log.set_patients(known | said)
        return table

    def admit(self, sources: Sequence[Source]) -> list[WorklistItem]:
        """List the new sources, and mark the rescanned ones stale. Returns the items to grade."""
        by_path = {item.source.path: item for item in self.items.values()}
        entries = [item.entry for item in self.items.values() if item.entry]
        new = [source for source in sources if source.path not in by_path]
        for source in with_unique_names(new, self.store, entries):
            name = source.name if source.name not in self.items else source.path
            item = WorklistItem(replace(source, name=name), facts=self.facts.of(name, source.path))
            by_path[source.path] = self.items[name] = item
        items = [by_path[source.path] for source in sources]
        for item in [item for item in items if item.entry and item.entry.key]:
            before = item.fingerprints[0] or item.fingerprints[1]
            item.fingerprint = fingerprint_if_there(item.source.path)  # cached by `Arrivals.look`
            if is_other_file(before, item.fingerprint):
                judge_items([item], None)
            else:  # it was only touched, or copied again
                items.remove(item)
        return items

    def arranged(
        self, order: str, shown: str, text: str, hidden: Callable[[WorklistItem], bool]
    ) -> list[WorklistItem]:
        """The items that pass the filter `shown` and search `text`, sorted, grouped by patient.

        Neither the order nor the filter reveals the model's answer for a `hidden` item.
        """
        if shown == OFFERED:
            return [self.items[name] for name in self.offered if name in self.items]
        keep, text = (FILTERS | TELLING_FILTERS)[shown], text.strip().casefold()
        items = [
            item
            for name, item in self.items.items()
            if keep(item)
            and text in f"{name} {item.patient} {item.case} {item.facts.site or ''}".casefold()
        ]
        if shown in TELLING_FILTERS:
            items = [item for item in items if not hidden(item)]

        def place(item: WorklistItem) -> tuple[float, float]:
            if item.graded and item.flag and not hidden(item):
                return ORDERS[order](item.graded, item.flag)
            return np.inf, 0

        if order == AS_LISTED:
            return items
        items.sort(key=place if order in ORDERS else lambda item: _natural(item.source.name))
        groups: dict[object, list[WorklistItem]] = {}
        for item in items:
            groups.setdefault(item.patient or item, []).append(item)
        return [item for group in groups.values() for item in group]


def judge_items(items: Sequence[WorklistItem], model_id: str | None) -> None:
    """Mark the items whose results are stale, and give the others their grades and flags."""
    for item in items:
        entry = item.entry
        item.stale = why_stale(entry, item.fingerprint, model_id) if entry else ""
        item.graded = item.flag = None
        if entry and not item.stale and entry.is_graded:
            item.graded, item.flag = ModelAnswer.of(entry.row), entry.row["flag"]


def flag_items(items: Sequence[WorklistItem], model: ModelInfo, policy: Policy) -> None:
    """Recompute the items' flags under thresholds that the user has moved, without the model."""
    # The stored measures are those at the model's temperature.
    if policy.temperature != model.policy.temperature:
        return
    stored_under = digest(model.policy)
    rows = {
        item: item.entry.row
        for item in items
        if item.graded and item.entry and item.entry.policy_id == stored_under
    }
    if not rows or policy == model.policy:
        return

    def column(name: str) -> np.ndarray:
        return np.array([row[name] for row in rows.values()])

    forced = np.array([FLAGS.index(flag) for flag in column("forced_flag")])
    measures = {name: column(name) for name in MEASURES if name in next(iter(rows.values()))}
    levels = flag_levels(measures, forced, policy.thresholds)
    for item, level in zip(rows, levels, strict=True):
        item.flag = FLAGS[level]


def load_worklist(paths: Sequence[str | Path], out: Path | None, features: Path | None) -> Worklist:
    """Open slides, a folder of results or a table of slides. Raises ConfgradeError."""
    first, store = Path(paths[0]), ResultStore(results_of(paths, out))
    check_outside_models(store.folder)
    entries, passed_over = store.entries(), list[str]()
    if not out and store.folder == first:
        sources = [source_of(store.locate(entry), name=name) for name, entry in entries.items()]
    else:
        if is_table(paths):
            sources = [source_of(file, name=name) for name, file in listed_slides(first).items()]
        else:
            sources, passed_over = find_sources(paths, features)
        sources = list(with_unique_names(sources, store, entries.values()))
    model = last_model(store)
    if model and latest_model_id(entries.values(), model.info.id) != model.info.id:
        model = None  # other weights now have its name, under which every result would be stale
    items = {source.name: WorklistItem(source) for source in sources}
    log = DecisionLog(store.folder)
    log.keep_backup()
    worklist = Worklist(store, log, items, model, passed_over, paths, out)
    worklist.take_entries(entries)
    worklist.take_decisions(log.latest_decisions())
    if is_table(paths):
        worklist.read_table(first, None)
    worklist.take_facts(log.facts(), log.patients())
    return worklist


def results_of(paths: Sequence[str | Path], out: Path | None) -> Path:
    """The results folder for what was opened: `out`, the folder itself, or the default."""
    holds_results = len(paths) == 1 and (Path(paths[0]) / RESULTS_FILE).is_file()
    return out or (Path(paths[0]) if holds_results else results_folder(paths))


def is_table(paths: Sequence[str | Path]) -> bool:
    return len(paths) == 1 and Path(paths[0]).suffix.lower() in TABLE_SUFFIXES


def results_folder(paths: Sequence[str | Path]) -> Path:
    """The default results folder: beside the slides, or in the user's data if that is read-only."""
    local = [Path(path).absolute() for path in paths if "://" not in str(path)]
    common = Path(os.path.commonpath(local)) if local else None
    if common:
        common = common if common.is_dir() else common.parent
        if is_writable(common / RESULTS_FOLDER) or is_writable(common):
            return common / RESULTS_FOLDER
    name = f"{common.name if common else 'remote'}-{digest(unsigned(str(common or paths[0])))[:8]}"
    own = platformdirs.user_data_path("confgrade") / "reviews" / name
    if common and (common / RESULTS_FOLDER / DECISIONS_FILE).is_file() and not own.exists():
        return common / RESULTS_FOLDER  # reviewed, then locked: its decisions must still show
    return own


def last_model(store: ResultStore) -> ModelFolder | None:
    """The model that last graded into this store, or None if it has moved or is gone."""
    address = store.last_model()
    with suppress(ConfgradeError):
        return open_model(address) if address else None
    return None
