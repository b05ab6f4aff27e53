"""Grading many slides into a folder of results. One bad slide never stops the others."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from filelock import FileLock, Timeout

from napari_confgrade.cohorts.sources import Source
from napari_confgrade.errors import ConfgradeError, SlideError, cause_of
from napari_confgrade.files import WRITTEN, check_output, note_written, output
from napari_confgrade.grading.cluster import map_jobs
from napari_confgrade.grading.naming import check_name_is_free, with_unique_names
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
    from napari_confgrade.grading.grader import Grader, SlideCache

RESULTS_TABLE = "results.csv"
T = TypeVar("T")


def failing_alone(job: Job[T], name: str) -> Job[T]:
    """Run one slide's job, and turn any unexpected exception into a SlideError."""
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
    """A digest of all that affects a slide's risks, which tells if a stored result still holds.

    Raises SlideError if the slide's file is missing.
    """
    contents = [fingerprint(path) for path in (source.slide, source.features) if path]
    outlines = outlines_digest(source.path)
    given = settings.model_dump(mode="json", exclude={"every_tile"})  # checked on reuse instead
    return digest(TILES_VERSION, model.info.id, model.runtime.precision, contents, given, outlines)


def grade_into(
    store: ResultStore,
    model: "Grader",
    source: Source,
    settings: Settings,
    *,
    cache: "SlideCache | None" = None,
) -> Job[tuple[Entry, Result | SlideError]]:
    """Grade one slide and store its result or its failure. A result that still holds is reused."""
    model.refresh()
    settings = model.settings_for(settings)
    job = _reuse_or_infer(model, source, settings, store.get(source.name), cache)
    return (yield from _store_outcome(store, model, source, job))


def grade_all(
    store: ResultStore,
    model: "Grader",
    settings: Mapping[Source, Settings],
    *,
    scheduler: str | None = None,
) -> Job[Sequence[Entry]]:
    """Grade each source with its settings, and write results.csv even if interrupted.

    Runs into the same folder take turns. With the address of a dask `scheduler`, its workers grade
    the slides and this process stores the results.
    """
    for source in settings:
        model.check_takes(source)
    check_output(store.folder)
    lock = FileLock(store.folder / ".grading.lock", thread_local=False)
    store.folder.mkdir(parents=True, exist_ok=True)
    while not lock.is_locked:
        try:
            lock.acquire(timeout=1)
        except Timeout:
            yield Progress("Waiting for another run into this folder")
    try:
        return (yield from _grade_all(store, model, settings, scheduler))
    finally:
        lock.release()


def _grade_all(
    store: ResultStore, model: "Grader", settings: Mapping[Source, Settings], scheduler: str | None
) -> Job[Sequence[Entry]]:
    _check_table(store)
    store.set_last_model(model.refresh().address)
    sources = list(with_unique_names(settings, store, store.entries().values()))
    needed = map(model.settings_for, settings.values())  # a worker cannot tell if it may accept
    tasks = (
        (model, source, with_reviewer_settings(store, source, given), store.get(source.name))
        for source, given in zip(sources, needed, strict=True)
    )
    entries: list[Entry] = []
    try:
        with closing(map_jobs(_reuse_or_infer, tasks, scheduler)) as jobs:
            for done, (source, job) in enumerate(zip(sources, jobs, strict=True)):
                storing = _store_outcome(store, model, source, job)
                storing = as_part(storing, "Grading", done, len(sources), source.name)
                entry, outcome = yield from storing
                entries.append(entry)
                if isinstance(outcome, SlideError):
                    yield Notice(outcome.message, code=outcome.code)
                yield Progress("Grading", done + 1, len(sources))
    finally:
        if entries:
            finish(write_results_table(store, model.refresh().info))
    others = sum(entry.model_id != model.info.id for entry in store.entries().values())
    if others:
        yield Notice(
            f"{RESULTS_TABLE} marks as stale {counted(others, 'slide')} that another model graded "
            "into this folder: grade those again, or give each model a folder of its own.",
            code="other_models",
        )
    return entries


def _reuse_or_infer(
    model: "Grader",
    source: Source,
    settings: Settings,
    stored: tuple[Result, str] | None,
    cache: "SlideCache | None" = None,
) -> Job[tuple[Result, str]]:
    key = result_key(model, source, settings)
    if stored and stored[1] == key:
        result = stored[0].moved_to(source.path)
        needs_full = settings.every_tile and result.maps.screened is not None
        if not (result.observations.lost or needs_full):
            return result, key
    return (yield from model.infer(source, settings, cache)), key


def _store_outcome(
    store: ResultStore, model: "Grader", source: Source, job: Job[tuple[Result, str]]
) -> Job[tuple[Entry, Result | SlideError]]:
    try:
        result, key = yield from failing_alone(job, source.name)
    except SlideError as error:
        check_name_is_free(source, store)
        return store.put_failure(source.name, source.path, model.info, error), error
    check_name_is_free(source, store)
    result = model.judge(result)
    return store.put(result, key), result


def judged_otherwise(entries: Iterable[Entry], model: ModelInfo) -> list[Entry]:
    """This model's stored results that were flagged under other thresholds or another name."""
    now = digest(model.policy), model.name
    own = (entry for entry in entries if entry.model_id == model.id and entry.key)
    return [entry for entry in own if (entry.policy_id, entry.row["model"]) != now]


def write_results_table(store: ResultStore, model: ModelInfo) -> Job[None]:
    """Flag the model's stored results by its current thresholds, and write results.csv."""
    with suppress(ConfgradeError):  # even if it cannot be replaced, stored results are updated
        _check_table(store)
    for entry in judged_otherwise(store.entries().values(), model):
        if stored := store.get(entry.slide):
            result, key = stored
            store.put(result.moved_to(store.locate(entry)).judged_by(model), key)
            yield Progress("Applying the thresholds")
    current_entries(store, model.id)  # fingerprints large files now, rather than under the lock
    with store.writing():  # blocks other writers, so that the table misses none of their results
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
    """Raise ConfgradeError if results.csv may not be replaced, as when a user has edited it."""
    table = store.folder / RESULTS_TABLE
    # An older folder has no list of the files we wrote, so compare the table with the database.
    if table.is_file() and not (store.folder / WRITTEN).exists():
        entries = store.entries()
        with suppress(ValueError, KeyError):
            rows = read_rows(table)
            if rows and all(_is_copy(row, entries[row["slide"]].row) for row in rows):
                note_written(store.folder, [table])
    check_output(store.folder, [RESULTS_TABLE])


def _is_copy(row: dict[str, str], stored: dict[str, Any]) -> bool:
    """Whether a row of results.csv matches the stored one, with nothing added by a user."""
    fixed = "status", "grade", "model", "fingerprint"
    return all(column in stored for column, cell in row.items() if cell) and all(
        row[column] in ("", stored.get(column)) for column in fixed
    )


def stored_settings(store: ResultStore, source: Source) -> Settings:
    """The settings and shapes last stored for a slide, or the defaults if its file has changed."""
    last = store.provenance(source.name)
    if last is None or last.settings == Settings():
        return Settings()
    now = fingerprint_if_there(source.path)
    if not now or is_other_file(last.fingerprint, now):
        return Settings()
    return changed(last.settings, shapes=tuple(s for s in last.settings.shapes if not s.in_file))


def with_reviewer_settings(store: ResultStore, source: Source, given: Settings) -> Settings:
    """The run's settings, plus a reviewer's shapes and those values that the run leaves to them.

    Their pixel size stands unless `override_mpp` is given, and their sensitivity unless one is.
    """
    stored = stored_settings(store, source)
    replaced = ["mpp", "override_mpp"] if given.override_mpp else []
    if given.sensitivity is not None:
        replaced.append("sensitivity")
    kept = {name: getattr(stored, name) for name in stored.by_reviewer if name not in replaced}
    return changed(given, shapes=stored.shapes or None, by_reviewer=tuple(kept) or None, **kept)
