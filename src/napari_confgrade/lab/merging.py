"""Adding one reader's folder of decisions to another's. The folder that is added is only read."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.lab.decisions import EVENT_COLUMNS, DecisionLog, insert
from napari_confgrade.lab.facts import Facts
from napari_confgrade.lab.findings import Finding
from napari_confgrade.lab.verdicts import Event, Subject, name_key
from napari_confgrade.progress import Job, Notice
from napari_confgrade.results.store import ResultStore
from napari_confgrade.slides.fingerprint import is_other_file, sample_part
from napari_confgrade.wording import listed

GradeSeen = tuple[str, str, str]  # a slide's key, who saw its grade, and when


def merge_logs(folder: Path, other: Path) -> Job[int]:
    """Add the rows of `other`'s log that `folder`'s lacks, all or none. Returns how many.

    Raises ConfgradeError if one name stands for different slides in the two.
    """
    log, source = DecisionLog(folder), DecisionLog(other)
    if not source.path.exists() and not source.backup.exists():
        raise ConfgradeError(f"{other} holds no decisions: choose the other reader's folder.")
    if folder.samefile(other):
        raise ConfgradeError(f"{other} is the same folder: choose the other reader's.")
    names = _names_here(folder, other)
    events = [replace(e, slide=names.get(e.slide, e.slide)) for e in source.history()]
    findings = [
        (replace(each, slide=names.get(each.slide, each.slide)), removed)
        for each, removed in source.finding_history()
    ]
    for mark in source.marks():
        if picture := source.picture(mark):
            log.keep_picture(picture)
    renamed = {name_key(theirs): name_key(ours) for theirs, ours in names.items()}
    seen = {(renamed.get(key, key), who, when) for key, who, when in source.grades_seen()}
    policies = source.rows("SELECT id, policy FROM policies")
    patients = {names.get(slide, slide): owner for slide, owner in source.patients().items()}
    facts, unsettled = source.facts(), source.unsettled()
    # New ids follow the time, and would no longer show which readings came after a consensus.
    unsettled |= {
        (agreed.id, later.id)
        for agreed in events
        if agreed.verdict == "consensus"
        for later in events
        if later.verdict and later.slide == agreed.slide and later.id > agreed.id
    }
    with log.recording() as database:
        own_events, own_seen = log.history(), log.grades_seen()
        known_patients, known_facts = log.patients(), log.facts()
        database.executemany("INSERT OR IGNORE INTO policies VALUES (?, ?)", policies)
        ids = _add_events(database, events, own_events)
        theirs = [replace(event, id=ids[event.id]) for event in events]
        pairs = [(ids[consensus], ids[reading]) for consensus, reading in unsettled]
        pairs += _unknown_to_consensus(theirs, own_events)
        database.executemany("INSERT OR IGNORE INTO unsettled VALUES (?, ?)", pairs)
        given_here, given_there = _verdicts_given(own_events), _verdicts_given(theirs)
        unblinded = [
            *_seen_before(own_events, (seen - own_seen) | (given_there - given_here)),
            *_seen_before(theirs, (own_seen - seen) | (given_here - given_there)),
        ]
        unblinded += [(event.id,) for event in theirs if not event.blind and event.verdict]
        database.executemany("INSERT OR IGNORE INTO unblinded VALUES (?)", unblinded)
        for table in "sightings", "merged_sightings":
            database.executemany(f"INSERT OR IGNORE INTO {table} VALUES (?, ?, ?)", seen)
        added = _add_findings(database, log, findings)
        if patients | known_patients != known_patients:
            log.insert_patients(database, patients | known_patients)
        if (joined := _joined(facts, known_facts, names)) != known_facts:
            log.insert_facts(database, joined)
    if namesakes := _namesakes(theirs, own_events):
        yield Notice(
            f"Both folders have answers by {listed(namesakes)}, which differ. They count as one "
            "reader's, whose later answer stands: two readers need two names.",
            code="same_reader",
        )
    return added + len(set(ids.values()) - {event.id for event in own_events})


def _namesakes(theirs: list[Event], ours: list[Event]) -> list[str]:
    """The reviewers who gave a slide different verdicts in the two folders: maybe two people."""
    shared = {event.id for event in theirs} & {event.id for event in ours}
    here, there = (
        {(e.slide, e.reviewer.casefold()): e for e in events if e.verdict and e.id not in shared}
        for events in (ours, theirs)
    )
    both = here.keys() & there.keys()
    return sorted({here[k].reviewer for k in both if here[k].diagnosis != there[k].diagnosis})


def _names_here(folder: Path, other: Path) -> dict[str, str]:
    """For each slide that the other folder knows by another name, its name here."""
    ours, theirs = _files(folder), _files(other)
    if clash := [name for name in theirs if is_other_file(theirs[name], ours.get(name, ""))]:
        raise ConfgradeError(
            f"{listed(clash)} is another file in each of the two folders, so nothing was merged: "
            "merge only readings of the same scans."
        )
    named = defaultdict(list)
    for name, fingerprint in ours.items():
        named[sample_part(fingerprint)].append(name)
    found = {
        name: [each for each in named[sample_part(file)] if not is_other_file(ours[each], file)]
        for name, file in theirs.items()
        if name not in ours
    }
    return {name: matches[0] for name, matches in found.items() if len(matches) == 1}


def _files(folder: Path) -> dict[str, str]:
    """Each slide's fingerprint, by its result or else its latest decision."""
    decided = {event.slide: event.fingerprint for event in DecisionLog(folder).history()}
    graded = {name: entry.fingerprint for name, entry in ResultStore(folder).entries().items()}
    return {name: file for files in (decided, graded) for name, file in files.items() if file}


def _add_events(database: Connection, events: list[Event], known: list[Event]) -> dict[int, int]:
    """Append the events that are not `known`. Returns each event's id in this log."""

    def content(event: Event) -> Event:
        return replace(event, id=0, withdraws=None, blind=False)

    twins, ids = defaultdict(list), dict[int, int]()
    for event in known:
        twins[content(event)].append(event.id)
    withdrawn = {event.withdraws for event in known}
    for event in events:
        if same := twins[content(event)]:
            ids[event.id] = same.pop(0)
            continue
        row: dict[str, Any] = {name: getattr(event, name) for name in EVENT_COLUMNS if name != "id"}
        target = ids.get(event.withdraws or 0)
        row["time"] = event.time.isoformat()
        row["withdraws"] = None if target in withdrawn else target
        ids[event.id] = insert(database, "events", row)
        insert(database, "merged", {"source": "events", "row": ids[event.id]})
    return ids


def _add_findings(
    database: Connection, log: DecisionLog, findings: list[tuple[Finding, bool]]
) -> int:
    """Append the changes to findings that the log lacks. Returns how many."""
    added, unmatched = 0, log.finding_history()
    for change in findings:
        if change in unmatched:
            unmatched.remove(change)
        else:
            row = log.insert_finding(database, change[0], removed=change[1])
            insert(database, "merged", {"source": "findings", "row": row})
            added += 1
    return added


def _unknown_to_consensus(theirs: list[Event], ours: list[Event]) -> list[tuple[int, int]]:
    """(consensus id, verdict id) for each incoming consensus and local verdict that it missed."""
    shared = {event.id for event in theirs} & {event.id for event in ours}
    new = [event for event in theirs if event.verdict == "consensus" and event.id not in shared]
    only_here = [event for event in ours if event.verdict and event.id not in shared]
    return [(agreed.id, own.id) for agreed in new for own in only_here if own.slide == agreed.slide]


def _verdicts_given(events: list[Event]) -> set[GradeSeen]:
    """Each verdict as a `GradeSeen`, since its reader's later answers there are not blind."""
    given = (event for event in events if event.verdict)
    return {(e.fingerprint or name_key(e.slide), e.reviewer, e.time.isoformat()) for e in given}


def _seen_before(events: list[Event], elsewhere: set[GradeSeen]) -> Iterator[tuple[int]]:
    """The ids of "blind" verdicts whose reader had seen the slide's grade in the other folder."""
    by_key = defaultdict(list)
    for key, reviewer, time in elsewhere:
        by_key[sample_part(key)].append((reviewer.casefold(), datetime.fromisoformat(time)))
    for event in events:
        keys = Subject(event.slide, event.path, event.fingerprint, None).keys
        met = (each for key in keys for each in by_key[sample_part(key)])
        names = "", event.reviewer.casefold()
        if event.blind and any(who in names and when <= event.time for who, when in met):
            yield (event.id,)


def _joined(theirs: Facts, ours: Facts, names: dict[str, str]) -> Facts:
    """The metadata of both folders. Where they differ, this folder's stands."""
    slides = {names.get(name, name): each for name, each in theirs.slides.items()}
    sizes = theirs.pixel_sizes | ours.pixel_sizes
    return Facts(slides=slides, pixel_sizes=sizes).with_slides(ours.slides)
