"""Exporting a whole folder of results and decisions, or all the files of one slide."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from napari_confgrade.cohorts.matching import SourceIndex
from napari_confgrade.errors import ConfgradeError, SlideError, cause_of
from napari_confgrade.exports.cases import CASES, write_case_report, write_cases
from napari_confgrade.exports.registry import EXPORTS
from napari_confgrade.exports.tables import FOLDER_TABLES, FolderTables
from napari_confgrade.files import outputs
from napari_confgrade.lab.cases import cases_of
from napari_confgrade.lab.decisions import DecisionLog, account_log, login_name
from napari_confgrade.lab.signout import UNREAD, SignOut
from napari_confgrade.lab.worklist import judge_items, last_model, load_worklist
from napari_confgrade.progress import Job, Notice, Progress
from napari_confgrade.records import digest
from napari_confgrade.results.result import Result
from napari_confgrade.results.store import Entry, ResultStore
from napari_confgrade.slides.fingerprint import fingerprint_if_there
from napari_confgrade.tables.table import fold
from napari_confgrade.tables.writing import write_table
from napari_confgrade.wording import listed, quoted

_MAX_STEM_BYTES = 120
# What Windows refuses in a file's name, a dot that would hide it, and Windows' device names.
_UNSAFE = re.compile(
    r'[<>:"/\\|?*\x00-\x1f]|^[. ]|^(?=(con|prn|aux|nul|com\d|lpt\d) *(\.|$))', re.IGNORECASE
)


@dataclass(frozen=True)
class Exported:
    """The names of the slides that were exported and that failed, and the number of labels."""

    slides: tuple[str, ...]
    failed: tuple[str, ...]
    labels: int


def file_stem(slide: str, *, tagged: bool = False) -> str:
    """A slide's name made safe for any file system. If altered or `tagged`, it gets a hash."""
    safe = _UNSAFE.sub("_", slide).encode(errors="replace")
    stem = safe[:_MAX_STEM_BYTES].decode(errors="ignore")
    return f"{stem}~{digest(slide)[:8]}" if tagged or stem != slide or not stem else stem


def export_slide(folder: Path, result: Result, signout: SignOut = UNREAD) -> None:
    """Write a slide's report, GeoJSON and tables. Raises ConfgradeError if it cannot write."""
    stem = file_stem(result.provenance.slide)
    exports = {stem + export.ending: export for export in EXPORTS if export.group}
    with outputs(folder, exports) as draft:
        for name, export in exports.items():
            export.write(draft / name, result, signout)


def export_all(
    results: Path,
    out: Path,
    *,
    slides: Sequence[str] = (),
    reports: bool = True,
    geojson: bool = True,
    tables: bool = True,
    similar: bool = False,
) -> Job[Exported]:
    """Write the tables of a whole results folder, then each slide's own files.

    This login can then no longer read the slides blind. A slide that fails gets a Notice and stops
    nothing. Raises ConfgradeError for a wrong request.
    """
    store = ResultStore(results)
    log = DecisionLog(results)
    folder = FolderTables(store, log)
    entries = folder.entries
    chosen = _choose(slides, entries) if slides else list(entries)
    kinds = {"reports": reports, "geojson": geojson, "tables": tables}
    exports = [export for export in EXPORTS if export.group and kinds.get(export.group, True)]
    twins = Counter(map(fold, entries))  # most desktops take "A" and "a" for the same file
    stems = {name: file_stem(name, tagged=twins[fold(name)] > 1) for name in entries}
    graded = [name for name in chosen if entries[name].is_graded]
    stale = [name for name, entry in entries.items() if entry.stale]
    # A stale slide's earlier files are deleted, or they would pass for current.
    names = [stems[name] + export.ending for name in graded for export in exports]
    names += [stems[name] + export.ending for name in stale for export in EXPORTS if export.group]
    written, failed = [], []
    with outputs(out, [*FOLDER_TABLES, CASES, *names]) as draft:
        folder.check_no_loss(out)
        yield Progress("Writing the tables")
        labels = folder.write(draft)
        for done, name in enumerate(graded if exports else []):
            yield Progress("Exporting", done, len(graded), name)
            try:
                result = store.load(entries[name])
                if not result:
                    raise ConfgradeError("its stored result is damaged: grade it again.")
                decision = folder.latest_decisions.get(name)
                signout = SignOut.read(log, name, result.provenance.fingerprint, decision)
                for export in exports:
                    path = draft / (stems[name] + export.ending)
                    export.write(path, result, signout)
                written.append(name)
            except Exception as error:  # whatever went wrong, the other slides are still wanted
                failed.append(name)
                yield Notice(f"{name} was not exported ({cause_of(error)}).", code="not_exported")
        yield from _export_cases(results, entries, draft, set(chosen) if reports else set())
        if similar:
            yield from _export_similar(store, draft, [entries[name] for name in graded])
        with suppress(ConfgradeError):
            account_log().record_seen(
                (entry.fingerprint for entry in entries.values()), login_name()
            )

    reported = written if reports else []
    absent = [name for name in reported if not folder.fingerprint_of(store.locate(entries[name]))]
    ungraded = [name for name in chosen if entries[name].row["status"] not in ("ok", "stale")]
    for code, said, concerned in [
        ("stale_results", "Marked as stale, and to be graded again", stale),
        ("not_graded", "In the summary only, as they were not graded", ungraded),
        ("stale_decision", "No label, as the file has changed since", folder.stale_decisions()),
        ("disputed", "No label, as the readers disagree", folder.disputed()),
        ("slide_absent", "Reported without tiles, as the file is out of reach", absent),
    ]:
        if concerned:
            yield Notice(f"{said}: {listed(concerned)}.", code=code)
    return Exported(tuple(written), tuple(failed), labels)


def _export_similar(store: ResultStore, out: Path, entries: Sequence[Entry]) -> Job[None]:
    from napari_confgrade.grading import likeness  # these import torch
    from napari_confgrade.grading.grader import Grader

    folder, rows = last_model(store), []
    if not folder or not folder.examples_path.is_file():
        yield Notice(
            "The model has no labelled tiles: only one trained or adapted here has them.",
            code="no_examples",
        )
        return
    model = Grader(folder)
    for done, entry in enumerate(entries):
        yield Progress("Finding similar tiles", done, len(entries), entry.slide)
        with suppress(SlideError):  # the export says which files are out of reach
            if result := store.load(entry):
                similar = likeness.similar_rows(model, result)
                rows += [{"slide": entry.slide} | row for row in similar]
    write_table(out / "similar-tiles.csv", rows, ["slide", *likeness.COLUMNS])


def _export_cases(
    results: Path, entries: dict[str, Entry], out: Path, reported: set[str]
) -> Job[None]:
    """Write the table of cases, and a report for each case that has a `reported` slide."""
    worklist = load_worklist([results], None, None)
    worklist.take_entries(entries)  # in which the stale ones are marked
    items = [item for item in worklist.items.values() if item.case]
    for item in items:
        item.fingerprint = fingerprint_if_there(item.source.path)
    judge_items(items, None)
    graded = (item.entry for item in items if item.entry and item.graded)
    first = next(filter(None, map(worklist.store.load, graded)), None)
    if not first:
        return
    cases = cases_of(items, first.scale)
    write_cases(out / CASES, cases)
    twins = Counter(fold(case.name) for case in cases)
    for case in cases:
        if len(case.items) > 1 and any(item.source.name in reported for item in case.items):
            is_twin = twins[fold(case.name)] > 1
            name = f"{case.items[0].patient} {case.name}" if is_twin else case.name
            path = out / f"{file_stem(name, tagged=is_twin)}.case.html"
            yield from write_case_report(path, case, worklist)


def _choose(slides: Sequence[str], entries: dict[str, Entry]) -> list[str]:
    index = SourceIndex({name: entry.path for name, entry in entries.items()})
    found = {slide: index.find(slide) for slide in slides}
    if wrong := [slide for slide, names in found.items() if len(names) != 1]:
        raise ConfgradeError(
            f"No single result matches {listed(map(quoted, wrong))}: name slides as the results "
            f"do, such as {listed(map(quoted, list(entries)[:3]))}."
        )
    return list(dict.fromkeys(name for (name,) in found.values()))
