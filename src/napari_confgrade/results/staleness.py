"""Finding stale results: those whose slide file, outlines or model have changed since grading."""

from collections.abc import Collection
from dataclasses import replace

from napari_confgrade.results.outlines import outlines_digest
from napari_confgrade.results.store import Entry, ResultStore
from napari_confgrade.slides.fingerprint import fingerprint_if_there, is_other_file

FILE_CHANGED, OTHER_MODEL, OUTLINES_CHANGED = "the file changed", "another model", "other outlines"
_MESSAGES = {
    OUTLINES_CHANGED: "The outlines beside it have changed since it was graded: grade it again.",
    FILE_CHANGED: "The file has changed since it was graded: grade it again.",
    OTHER_MODEL: "Another model has since graded into this folder: grade this slide with it too.",
}
_KEPT_WHEN_STALE = "slide", "path", "model", "model_id", "fingerprint"


def why_stale(entry: Entry, fingerprint: str, model_id: str | None) -> str:
    """Why a result is out of date for this file and model, or "". Empty arguments are ignored."""
    if is_other_file(entry.fingerprint, fingerprint):
        return FILE_CHANGED
    return OTHER_MODEL if model_id and entry.model_id != model_id else entry.stale


def latest_model_id(entries: Collection[Entry], in_use: str | None) -> str | None:
    """Which model's results count as current: `in_use` if it has any, else the last to grade."""
    if not entries or any(entry.model_id == in_use for entry in entries):
        return in_use
    return max(reversed(list(entries)), key=lambda entry: entry.row.get("graded_at", "")).model_id


def current_entries(store: ResultStore, in_use: str | None) -> dict[str, Entry]:
    """The store's entries, in which each stale one has the status "stale" and no grade."""
    entries = store.entries()
    model_id = latest_model_id(entries.values(), in_use)
    for name, entry in entries.items():
        path = store.locate(entry)
        now = fingerprint_if_there(path) if entry.key else ""
        reason, outlines = why_stale(entry, now, model_id), outlines_digest(path)
        # A row from before annotation files were read has no digest of them.
        if now and not reason and entry.row.get("outlines", outlines) != outlines:
            reason = OUTLINES_CHANGED
        if reason:
            row = {column: entry.row.get(column, "") for column in _KEPT_WHEN_STALE}
            row |= {"status": "stale", "message": _MESSAGES[reason]}
            entries[name] = replace(entry, row=row, stale=reason)
    return entries
