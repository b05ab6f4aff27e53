"""The tables of a whole folder: its labels, summary, decisions, findings and agreement."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.lab import agreement
from napari_confgrade.lab.decisions import EVENT_COLUMNS, Decision, DecisionLog
from napari_confgrade.lab.findings import Finding
from napari_confgrade.lab.worklist import last_model
from napari_confgrade.results.rows import Row
from napari_confgrade.results.staleness import current_entries
from napari_confgrade.results.store import ResultStore
from napari_confgrade.slides.fingerprint import fingerprint_if_there, is_other_file
from napari_confgrade.tables.writing import read_rows, write_table
from napari_confgrade.wording import counted

SUMMARY, DECISIONS = "summary.csv", "decisions.csv"
LABELS, BLIND_LABELS = "labels.csv", "labels-blind.csv"
AGREEMENT, FINDINGS, MEASUREMENTS = "agreement.csv", "findings.csv", "measurements.csv"
FOLDER_TABLES = SUMMARY, DECISIONS, LABELS, BLIND_LABELS, AGREEMENT, FINDINGS, MEASUREMENTS
_MARK_COLUMNS = ["reviewer", "time", "fingerprint", "wkt"]
_DECISION_COLUMNS = ["blind", "reviewer", "time", "verdict", "note", "note_by"]


class FolderTables:
    """A folder's results and decisions, read once for all of its tables."""

    def __init__(self, store: ResultStore, log: DecisionLog) -> None:
        model = last_model(store)
        self.entries = current_entries(store, model.info.id if model else None)
        self.latest_decisions = log.latest_decisions()
        self._store, self._log = store, log
        self._events, self._blind_answers = log.history(), log.blind_answers()
        self._patients, self._facts = log.patients(), log.facts()
        self._differed_blind = {s for s, each in self._blind_answers.items() if each.disputed}
        self._is_taught = bool(model and model.info.adaptation)
        self.fingerprint_of = cache(fingerprint_if_there)

    def check_no_loss(self, folder: Path) -> None:
        """Raise ConfgradeError if an earlier export there has decisions that the log lacks."""
        earlier = read_rows(folder / DECISIONS) if (folder / DECISIONS).exists() else []
        logged = {(str(event.id), event.time.isoformat(), event.slide) for event in self._events}
        lost = [row for row in earlier if (row["id"], row["time"], row["slide"]) not in logged]
        if lost:
            raise ConfgradeError(
                f"{folder / DECISIONS} has {counted(len(lost), 'decision')} that the log in "
                f"{self._store.folder} lacks, and may be their only copy: export elsewhere."
            )

    def write(self, folder: Path) -> int:
        """Write every table, and return the number of labels. Raises ConfgradeError."""
        self._write_summary(folder / SUMMARY)
        events = [
            vars(event) | {"time": event.time.isoformat(), "blind": _yes_or_no(event.blind)}
            for event in self._events
        ]
        write_table(folder / DECISIONS, events, EVENT_COLUMNS)
        if self._blind_answers:
            # Where readers differ, no one's first answer is the label: only their settlement is.
            differing = {*self.disputed(), *self._differed_blind}
            blind = {s: d for s, d in self._blind_answers.items() if s not in differing}
            self._write_labels(folder / BLIND_LABELS, self.latest_decisions | blind)
        self._write_findings(folder)
        if rows := self._agreement():
            write_table(folder / AGREEMENT, rows, agreement.COLUMNS)
        return self._write_labels(folder / LABELS, self.latest_decisions)

    def disputed(self) -> list[str]:
        return [slide for slide, decision in self.latest_decisions.items() if decision.disputed]

    def _agreement(self) -> list[Row]:
        rows = {name: entry.row for name, entry in self.entries.items() if entry.is_graded}
        grades = [key[2:] for key in next(iter(rows.values()), {}) if key.startswith("p_")]
        judged = {name: row["grade"] for name, row in rows.items() if not row["unfamiliar"]}
        current = [each for each in self.latest_decisions.values() if not self._has_changed(each)]
        later = {} if self._is_taught else judged  # an adapted model may just echo the readers
        return agreement.agreement_rows(current, later, self._patients, grades)

    def _write_findings(self, folder: Path) -> None:
        regions = [self._finding_row(each) for each in self._log.findings()]
        if regions:
            first = ["slide", "name", "grade", "note", "area_mm2", "longest_mm"]
            columns = [*first, *_MARK_COLUMNS, "kind", "deleted", "slide_changed"]
            write_table(folder / FINDINGS, regions, columns)
        lines = [self._finding_row(m) for m in self._log.marks() if m.kind == "measurement"]
        if lines:
            columns = ["slide", "length_mm", *_MARK_COLUMNS, "slide_changed"]
            write_table(folder / MEASUREMENTS, lines, columns)

    def _finding_row(self, finding: Finding) -> Row:
        """A finding's row, measured by the slide's current, perhaps corrected, pixel size."""
        entry = self.entries.get(finding.slide)
        is_old = self._has_changed(finding)
        if entry and not is_old:
            finding = replace(finding, mpp=entry.row.get("mpp") or finding.mpp)
        area, length = finding.size or (None, None)
        sizes = {"area_mm2": area, "longest_mm": length, "length_mm": length}
        states = {"deleted": _yes_or_no(finding.deleted), "slide_changed": _yes_or_no(is_old)}
        return asdict(finding) | sizes | states

    def stale_decisions(self) -> list[str]:
        """The slides whose verdict was given on another version of their file."""
        return [s for s, d in self.latest_decisions.items() if d.verdict and self._has_changed(d)]

    def _has_changed(self, said: Decision | Finding) -> bool:
        """Whether the slide's file, or if that is gone its result, is not what the reader saw."""
        entry = self.entries.get(said.slide)
        if entry:
            now = self.fingerprint_of(self._store.locate(entry)) or entry.fingerprint
        else:
            now = self.fingerprint_of(said.path) if isinstance(said, Decision) else ""
        return is_other_file(now, said.fingerprint)

    def _write_labels(self, path: Path, latest_decisions: Mapping[str, Decision]) -> int:
        # An answer that was withdrawn or gives no grade keeps its row. Otherwise a reader who saw
        # the model disagree could drop that slide, and the rest would still pass for blind.
        rows = []
        for slide in dict.fromkeys(event.slide for event in self._events if event.verdict):
            row: Row = {"slide": slide, "patient": self._patients.get(slide), "blind": "no"}
            entry, decision = self.entries.get(slide), latest_decisions.get(slide)
            row["site"] = self._facts.of(slide, "").site
            if entry and entry.row.get("mpp_source") == "user":
                row |= {"mpp": entry.row["mpp"], "override_mpp": "yes"}
            if decision and decision.verdict:
                if self._has_changed(decision):
                    continue
                row |= {"grade": decision.grade, "fingerprint": decision.fingerprint}
                row |= _decision_cells(decision)
                if slide in self._differed_blind:  # the other reader gave way after the reveal
                    row["blind"] = "no"
            rows.append(row)
        # A partly filled patient column still keeps the known patients on one side of a split,
        # and whoever reads the table is told which rows lack one.
        columns = [
            name
            for name in ("slide", "patient", "grade", "mpp", "override_mpp", "site")
            if name in ("slide", "grade") or any(row.get(name) for row in rows)
        ]
        write_table(path, rows, [*columns, *_DECISION_COLUMNS, "fingerprint"])
        return sum(bool(row.get("grade")) for row in rows)

    def _write_summary(self, path: Path) -> None:
        rows = []
        for slide in self.entries | self.latest_decisions:
            row: Row = {"slide": slide, "patient": self._patients.get(slide)}
            if entry := self.entries.get(slide):
                row |= entry.row | {"path": self._store.locate(entry)}
            if decision := self.latest_decisions.get(slide):
                row |= _decision_cells(decision) | {"final_grade": decision.grade}
                row["readings"] = decision.describe_readings()
                row["notes"] = "; ".join(f"{e.reviewer}: {e.note}" for e in decision.notes)
                row["slide_changed"] = _yes_or_no(self._has_changed(decision))
            rows.append(row)
        first = ["slide", "patient", "final_grade", *_DECISION_COLUMNS, "slide_changed", "status"]
        # The longest row comes first, so that a failed slide does not decide the columns' order.
        fullest = sorted((entry.row for entry in self.entries.values()), key=len, reverse=True)
        columns = dict.fromkeys(
            [*first, *(name for row in fullest for name in row), "readings", "notes"]
        )
        write_table(path, rows, [name for name in columns if name not in ("regions", "outlines")])


def _decision_cells(decision: Decision) -> Row:
    return {
        "blind": _yes_or_no(decision.blind) if decision.verdict else None,
        "reviewer": decision.reviewer,
        "time": decision.time.isoformat(),
        "verdict": decision.verdict,
        "note": decision.note,
        "note_by": decision.note_by,
    }


def _yes_or_no(value: object) -> str:
    return "yes" if value else "no"
