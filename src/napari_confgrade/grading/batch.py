"""Grading many slides into a folder of results. One bad slide never stops the others."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from filelock import FileLock, Timeout

from napari_confgrade.cohorts.sources import Source
from napari_confgrade.errors import ConfgradeError, SlideError, cause_of
from napari_confgrade.files import WRITTEN, check_output, note_written, output
from napari_confgrade.grading.cluster import spread
from napari_confgrade.grading.naming import check_name_is_free, named_apart
from napari_confgrade.models.description import ModelInfo
from napari_confgrade.progress import Job, Notice, Progress, as_part, finish
from napari_confgrade.records import changed, digest
from napari_confgrade.results.outlines import outlines_digest
from napari_confgrade.results.result import Result, Settings
from napari_confgrade.results.rows import result_columns, with_regions
from napari_confgrade.results.staleness import current_entries
from napari_confgrade.results.store import Entry, ResultStore
from napari_confgrade.slides.fingerprint import fingerprint, fingerprint_if_there, is_other_file
from napari_confgrade.slides.tiling import TILES_VERSION
from napari_confgrade.tables.writing import read_rows, write_table
from napari_confgrade.wording import counted

if TYPE_CHECKING:
    from napari_confgrade.grading.grader import Grader, Memory

RESULTS_TABLE = "results.csv"
T = TypeVar("T")


def isolated(job: Job[T], name: str) -> Job[T]:
    """Run one slide's job, and make anything unforeseen that slide's failure alone."""
    try:
        return (yield from job)
    except ConfgradeError:
        raise
    except Exception as error:
        raise SlideError(
            f"{name} could not be graded ({type(error).__name__}: {cause_of(error)}): "
            "try again, and report it if it happens again.",
            "failed",
        ) from error


def result_key(model: "Grader", source: Source, settings: Settings) -> str:
    """Changes with anything that could change a slide's risks. Raises SlideError if it is gone."""
    contents = [fingerprint(path) for path in (source.slide, source.features) if path]
    outlines = outlines_digest(source.path)
    return digest(
        TILES_VERSION, model.info.id, model.runtime.precision, contents, settings, outlines
    )


def grade_into(
    store: ResultStore,
    model: "Grader",
    source: Source,
    settings: Settings,
    *,
    memory: "Memory | None" = None,
) -> Job[tuple[Entry, Result | None]]:
    """Store a slide's result, or why it has none. A result that is still right is kept."""
    job = _renew(model, source, settings, store.get(source.name), memory)
    entry, outcome = yield from _keep(store, model, source, job)
    return entry, outcome if isinstance(outcome, Result) else None


def grade_all(
    store: ResultStore,
    model: "Grader",
    settings: Mapping[Source, Settings],
    *,
    scheduler: str | None = None,
) -> Job[Sequence[Entry]]:
    """Grade each source with its settings, and write results.csv even when interrupted.

    Runs into one folder take turns. With the address of a dask `scheduler`, its workers grade,
    and this process stores.
    """
    for source in settings:
        model.check_takes(source)
    check_output(store.folder)
    lock = FileLock(store.folder / ".grading.lock", thread_local=False)
    store.folder.mkdir(parents=True, exist_ok=True)
    while not _acquired(lock):
        yield Progress("Waiting for another run into this folder")
    try:
        return (yield from _grade_all(store, model, settings, scheduler))
    finally:
        lock.release()


def _acquired(lock: FileLock) -> bool:
    with suppress(Timeout):
        lock.acquire(timeout=1)
    return lock.is_locked


def _grade_all(
    store: ResultStore, model: "Grader", settings: Mapping[Source, Settings], scheduler: str | None
) -> Job[Sequence[Entry]]:
    _check_table(store)
    store.remember(model.folder.address)
    sources = list(named_apart(settings, store, store.entries().values()))
    tasks = (
        (model, source, _with_reviewers(store, source, given), store.get(source.name))
        for source, given in zip(sources, settings.values(), strict=True)
    )
    entries: list[Entry] = []
    try:
        with closing(spread(_renew, tasks, scheduler)) as jobs:
            for done, (source, job) in enumerate(zip(sources, jobs, strict=True)):
                keeping = _keep(store, model, source, job)
                entry, outcome = yield from as_part(
                    keeping, "Grading", done, len(sources), source.name
                )
                entries.append(entry)
                if isinstance(outcome, SlideError):
                    yield Notice(outcome.message, code=outcome.code)
                yield Progress("Grading", done + 1, len(sources))
    finally:
        if entries:
            finish(write_results_table(store, model.refresh().info))
    if others := sum(entry.model_id != model.info.id for entry in store.entries().values()):
        yield Notice(
            f"{RESULTS_TABLE} marks as stale {counted(others, 'slide')} that another model graded "
            "into this folder: grade those again, or give each model a folder of its own.",
            code="other_models",
        )
    return entries


def _renew(
    model: "Grader",
    source: Source,
    settings: Settings,
    stored: tuple[Result, str] | None,
    memory: "Memory | None" = None,
) -> Job[tuple[Result, str]]:
    key = result_key(model, source, settings)
    if stored and stored[1] == key and not stored[0].observations.lost:
        return stored[0].moved_to(source.path), key
    return (yield from model.steps(source, settings, memory=memory)), key


def _keep(
    store: ResultStore, model: "Grader", source: Source, job: Job[tuple[Result, str]]
) -> Job[tuple[Entry, Result | SlideError]]:
    try:
        result, key = yield from isolated(job, source.name)
    except SlideError as error:
        check_name_is_free(source, store)
        return store.put_failure(source.name, source.path, model.info, error), error
    check_name_is_free(source, store)
    result = result.judged_by(model.refresh().info)
    return store.put(result, key), result


def judged_otherwise(entries: Iterable[Entry], model: ModelInfo) -> list[Entry]:
    """The results of this model's weights that have other thresholds, or another copy's name."""
    now = digest(model.policy), model.name
    own = (entry for entry in entries if entry.model_id == model.id and entry.key)
    return [entry for entry in own if (entry.policy_id, entry.row["model"]) != now]


def write_results_table(store: ResultStore, model: ModelInfo) -> Job[None]:
    """Write results.csv, with this model's results under its present thresholds."""
    with suppress(ConfgradeError):  # the stored results must follow the thresholds all the same
        _check_table(store)
    for entry in judged_otherwise(store.entries().values(), model):
        if stored := store.get(entry.slide):
            store.put(stored[0].moved_to(store.locate(entry)).judged_by(model), stored[1])
            yield Progress("Applying the thresholds")
    current_entries(store, model.id)  # any large file is read now, and not under the lock
    with store.locked():
        rows = [entry.row for entry in current_entries(store, model.id).values()]
        try:
            with output(store.folder / RESULTS_TABLE) as draft:
                write_table(draft, with_regions(rows), result_columns(model.scale))
        except ConfgradeError as error:
            raise ConfgradeError(
                f"{error.message} Every result is stored, so no slide will be graded twice.",
                code=error.code,
            ) from error


def _check_table(store: ResultStore) -> None:
    """Raise ConfgradeError if results.csv may not be replaced."""
    table = store.folder / RESULTS_TABLE
    # A folder of an older format has no list of what was written, but its rows show it.
    if table.is_file() and not (store.folder / WRITTEN).exists():
        entries = store.entries()
        with suppress(ValueError, KeyError):
            rows = read_rows(table)
            if rows and all(_is_copy(row, entries[row["slide"]].row) for row in rows):
                note_written(store.folder, [table])
    check_output(store.folder, [RESULTS_TABLE])


def _is_copy(row: dict[str, str], stored: dict[str, Any]) -> bool:
    """Whether a table's row has no cell of a user's. Flags and reasons are worded anew at times."""
    fixed = "status", "grade", "model", "fingerprint"
    return all(column in stored for column, cell in row.items() if cell) and all(
        row[column] in ("", stored.get(column)) for column in fixed
    )


def stored_settings(store: ResultStore, source: Source) -> Settings:
    """What a reviewer drew and typed outlives a new run, unless the slide has changed."""
    last = store.provenance(source.name)
    if last is None or last.settings == Settings():
        return Settings()
    now = fingerprint_if_there(source.path)
    if not now or is_other_file(last.fingerprint, now):
        return Settings()
    return changed(last.settings, shapes=tuple(s for s in last.settings.shapes if not s.in_file))


def _with_reviewers(store: ResultStore, source: Source, given: Settings) -> Settings:
    """The command's settings, with what a reviewer has said about this one slide."""
    stored = stored_settings(store, source)
    replaced = ["mpp", "override_mpp"] if given.override_mpp else []
    if given.sensitivity is not None:
        replaced.append("sensitivity")
    kept = {name: getattr(stored, name) for name in stored.by_reviewer if name not in replaced}
    return changed(given, shapes=stored.shapes or None, by_reviewer=tuple(kept) or None, **kept)
