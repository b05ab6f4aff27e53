"""Exporting a folder of results, and merging or restoring its decisions."""

from pathlib import Path

from napari_confgrade.api.arguments import Folder, Paths, checked
from napari_confgrade.api.inputs import results_at, results_in
from napari_confgrade.progress import OnProgress, Summary, finish, ignore
from napari_confgrade.wording import counted

EXPORT_FOLDER = "export"


@checked
def export(
    folder: Folder,
    out: Folder | None = None,
    *,
    slides: Paths | None = None,
    reports: bool = True,
    geojson: bool = True,
    tables: bool = True,
    similar: bool = False,
    on_progress: OnProgress = ignore,
) -> Path:
    """Export reports, GeoJSON and tables, and the readers' decisions as a label table.

    Returns the folder that it wrote.

    Args:
        folder: A folder of results, or of slides that were reviewed.
        out: Where to write. By default, export/ in the results.
        slides: Write per-slide files for these slides only.
        reports: An HTML report for each slide.
        geojson: Each slide's regions and tiles, for QuPath.
        tables: Each slide's regions and tiles, as CSV.
        similar: The labelled tiles that are most like each slide's deciding ones.
        on_progress: Called with each step, in place of the progress bar.
    """
    from napari_confgrade.exports.job import export_all

    results = results_in(folder)
    out = out or results / EXPORT_FOLDER
    job = export_all(
        results,
        out,
        slides=slides or (),
        reports=reports,
        geojson=geojson,
        tables=tables,
        similar=similar,
    )
    done = finish(job, on_progress)
    counts = f"{counted(len(done.slides), 'slide')} and {counted(done.labels, 'label')}"
    on_progress(Summary(f"Exported the summary, {counts}: {out}", failed=len(done.failed)))
    return out


@checked
def merge(folder: Folder, other: Folder, *, on_progress: OnProgress = ignore) -> int:
    """Add another reader's decisions, findings and snapshots to a folder of the same slides.

    Returns the number of entries that were new. Merging twice adds nothing twice.

    Args:
        folder: A folder of results, or of slides that were reviewed. It gets both readers' work.
        other: The other reader's folder, which is only read.
        on_progress: Called with each step, in place of the progress bar.
    """
    from napari_confgrade.lab.decisions import DecisionLog
    from napari_confgrade.lab.merging import merge_logs

    results = results_in(folder)
    added = finish(merge_logs(results, results_at(other) or other), on_progress)
    disputed = sum(each.disputed for each in DecisionLog(results).latest_decisions().values())
    said = (
        f"Merged {counted(added, 'new row')}. The readers disagree on {counted(disputed, 'slide')}."
    )
    on_progress(Summary(said))
    return added


@checked
def restore(folder: Folder, *, on_progress: OnProgress = ignore) -> int:
    """Replace a damaged or lost decision log with its backup.

    Returns the number of decisions in it. The damaged file is kept beside it.

    Args:
        folder: A folder of results, or of slides that were reviewed.
        on_progress: Called with each step, in place of the progress bar.
    """
    from napari_confgrade.lab.decisions import DecisionLog

    log = DecisionLog(results_at(folder) or folder)
    kept, count = log.restore(), len(log.history())
    said = f" The damaged file is kept as {kept.name}." if kept else ""
    on_progress(Summary(f"Restored {counted(count, 'decision')}.{said}"))
    return count
