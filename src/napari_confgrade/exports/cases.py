"""One report for a case of several slides, and the table of cases."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from napari_confgrade.exports.report import render, render_page, slide_section
from napari_confgrade.files import write_atomically
from napari_confgrade.lab.cases import Case
from napari_confgrade.lab.findings import describe_size
from napari_confgrade.lab.signout import SignOut
from napari_confgrade.lab.worklist import Worklist
from napari_confgrade.progress import Job, Progress
from napari_confgrade.tables.writing import write_table

CASES = "cases.csv"


def write_case_report(path: Path, case: Case, worklist: Worklist) -> Job[None]:
    """Write a case's report: its grade and readers' regions, then each slide's own report."""
    items = sorted(case.items, key=lambda item: item is not case.deciding)
    pages, findings = [], []
    for done, item in enumerate(items):
        yield Progress("Writing the case report", done, len(items))
        fingerprint = item.fingerprints[0] or item.fingerprints[1]
        signout = SignOut.read(worklist.log, item.source.name, fingerprint, item.decision)
        result = worklist.store.load(item.entry) if item.entry and item.graded else None
        if result:
            pages.append(slide_section(result, signout))
        for each in signout.findings:  # the pixel size may have been corrected since
            sized = replace(each, mpp=result.mpp) if result else each
            findings.append((each, describe_size(sized.size)))
    body = render("case.html", case=case, items=items, findings=findings, pages=pages)
    write_atomically(path, render_page(f"{case.name}: case report", body))


def write_cases(path: Path, cases: Sequence[Case]) -> None:
    rows = [
        {
            "case": case.name,
            "patient": case.items[0].patient,
            "slides": len(case.items),
            "final_grade": case.grade,
            "deciding_slide": case.deciding and case.deciding.source.name,
            "graded_by": case.deciding and ("reader" if case.by_reader else "model"),
            "undecided": len(case.open),
            "left_out": "; ".join(case.off_scale),
        }
        for case in cases
    ]
    write_table(path, rows, list(rows[0]))
