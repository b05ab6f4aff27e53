"""Upgrading a model of format 1 or 2, which had no private folder.

Its standing was in model.json, and its private files lay beside it, as MODEL.predictions.csv.
"""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from markupsafe import escape

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.files import atomic, is_writable, write_atomically
from napari_confgrade.models.description import ModelInfo
from napari_confgrade.standing import RECORD_FILE, Standing, StandingRecord, entries
from napari_confgrade.tables.table import patient_key
from napari_confgrade.tables.writing import read_rows

_BESIDE = "predictions.csv", "report.html", "second-look.csv", "examples.npz", "holdout"
_PATIENTS = "earlier-patients.json"


def migrate(model: Path, private: Path, info: ModelInfo, description: bytes) -> None:
    """Move an old model's private files and standing into its private folder. Safe to repeat."""
    record = StandingRecord(private / RECORD_FILE)
    try:
        for name in *_BESIDE, _PATIENTS:
            _take(model.with_name(f"{model.name}.{name}"), private / name)
        if (model / "metrics.json").is_file() and is_writable(model):
            _hide_sites(model, private)
        if record.standing().model_id != info.id:
            old = json.loads(description)["policy"]["thresholds"]["basis"].get("count") or {}
            record.extend(lambda standing: _past(standing, model, private, info, old))
    except (OSError, ValueError, KeyError) as error:
        raise ConfgradeError(
            f"The lists beside the model {model} cannot be moved into {private} ({error}): "
            "restore them, or move them away."
        ) from error


def _take(source: Path, target: Path) -> None:
    """Move a file or folder, or copy it if its own folder is read-only."""
    if not source.exists() or target.exists():
        return
    if is_writable(source.parent):
        target.parent.mkdir(exist_ok=True)
        source.replace(target)
    else:
        with atomic(target) as draft:
            (shutil.copytree if source.is_dir() else shutil.copyfile)(source, draft)


def _hide_sites(model: Path, private: Path) -> None:
    """Replace hospitals' names in the shareable reports. The named metrics become private."""
    named = (model / "metrics.json").read_text("utf-8")
    metrics = json.loads(named)
    sites = [each for each in (metrics.get("sites") or {}).get("each", ()) if each["site"]]
    if not sites or (private / "metrics.json").exists():
        return
    report = (model / "report.html").read_text("utf-8")
    for number, site in enumerate(sites, 1):
        report = report.replace(f"<th>{escape(site['site'])}</th>", f"<th>Site {number}</th>")
        site["site"] = f"Site {number}"
    write_atomically(private / "metrics.json", named)
    write_atomically(model / "report.html", report)
    write_atomically(model / "metrics.json", json.dumps(metrics, indent=1) + "\n")


def _past(
    standing: Standing, model: Path, private: Path, info: ModelInfo, count: dict
) -> Iterator[entries.StandingEntry]:
    """The entries that reproduce an old model's standing: its patients, alarm and certificate.

    Readings that it had counted stay in the decision logs, and are counted at the next audit.
    """
    if standing.model_id == info.id:  # another process was quicker
        return
    basis, table = info.policy.thresholds.basis, private / "predictions.csv"
    # Only the lab that made a model has its table. Thresholds set by hand ended probation too.
    accepted = not (basis.probation or basis.certified) and (table.exists() or basis.kind == "hand")
    ledger = _read(model.with_name(f"{info.id}.lab.json")) or {}
    how: entries.How = "trained" if accepted else "received"
    yield entries.Made(model_id=info.id, how=how, parent=ledger.get("parent", ""))
    patients = _read(private / _PATIENTS) or []
    if table.exists():
        patients += [row["patient"] for row in read_rows(table)]
    yield entries.Learned(
        slides=count.get("slides", ()), patients=tuple(map(patient_key, patients))
    )
    if count.get("alarm"):
        yield entries.Alarm(cause=count["alarm"])
    if count or basis.certified:
        yield entries.Attempt(
            number=count.get("attempt", 1),
            limits=entries.limits_of(info.policy),
            max_error=basis.level if basis.certified else count["max_error"],
            errors=basis.errors,
            folders=ledger.get("folders", ()),
            **({"began": count["since"]} if count else {}),
        )
    if basis.certified:
        wrong, unfamiliar = count.get("wrong", 0), count.get("unfamiliar", 0)
        bare = basis.model_copy(update={"count": None})
        yield entries.Certificate(basis=bare, wrong=wrong, unfamiliar=unfamiliar)


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else None
