"""One report for a case of several slides, and the tables of cases and of readers' regions."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from napari_confgrade.exports.report import render, render_page, slide_section
from napari_confgrade.files import write_atomically
from napari_confgrade.lab.cases import Case
from napari_confgrade.lab.findings import Finding, describe_size
from napari_confgrade.lab.worklist import Worklist
from napari_confgrade.progress import Job, Progress
from napari_confgrade.slides.fingerprint import is_other_file
from napari_confgrade.tables.writing import write_table

CASES, FINDINGS = "cases.csv", "findings.csv"


def write_case_report(path: Path, case: Case, worklist: Worklist) -> Job[None]:
    """Write a case's report: its grade and readers' regions, then each slide's own report."""
    items = sorted(case.items, key=lambda item: item is not case.deciding)
    pages = []
    for done, item in enumerate(items):
        yield Progress("Writing the case report", done, len(items))
        result = worklist.store.load(item.entry) if item.entry and item.graded else None
        if result:
            pages.append(slide_section(result, item.decision))
    files = {item.source.name: item.fingerprints[0] or item.fingerprints[1] for item in items}
    findings = [
        (finding, describe_size(finding.size))
        for finding in worklist.log.findings()
        if finding.slide in files and not is_other_file(files[finding.slide], finding.fingerprint)
    ]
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
        }
        for case in cases
    ]
    write_table(path, rows, list(rows[0]))


def write_findings(path: Path, findings: Sequence[Finding]) -> None:
    sizes = "area_mm2", "longest_mm"
    rows = [asdict(each) | dict(zip(sizes, each.size or (), strict=False)) for each in findings]
    columns = ["slide", "name", "grade", "note", *sizes, "reviewer", "time", "fingerprint", "wkt"]
    write_table(path, rows, columns)
