"""Labels from a folder for each grade, in place of a table."""

from pathlib import Path

from napari_confgrade.cohorts.labels import LabelRow, Labels
from napari_confgrade.cohorts.spelling import grades_named, scale_of_labels
from napari_confgrade.confidence.scale import MAX_GRADES, Scale
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.progress import Notice
from napari_confgrade.slides.scan import find_slides
from napari_confgrade.wording import listed, quoted


def read_grade_folders(root: Path, scale: Scale) -> tuple[Labels, list[str]]:
    """The cases under `root`/grade/patient/, or `root`/grade/, and each one's file.

    Raises ConfgradeError if an image lies in no grade's folder.
    """
    scan = find_slides([root])
    files = list(scan.slides.values())
    routes = [Path(file).relative_to(root).parts for file in files]
    if not routes or any(len(route) < 2 for route in routes):
        raise ConfgradeError(
            f"{root} is a folder, but does not hold its images in a folder for each grade: "
            "sort them into such folders, or give a label table."
        )
    folders = {route[0] for route in routes}
    scale, notes = scale_of_labels(folders, scale, str(root))
    grades = grades_named(folders, scale)
    if unknown := sorted(folders - grades.keys()):
        raise ConfgradeError(
            f"The folders {listed(map(quoted, unknown))} in {root} are not on the scale "
            f"{listed(scale.grades, most=MAX_GRADES)}: rename them, or give another --scale.",
            code="unknown_grades",
        )
    cases = tuple(
        LabelRow(name, route[1] if route[2:] else "/".join(route), grades[route[0]], None, (), row)
        for row, (name, route) in enumerate(zip(scan.slides, routes, strict=True), 1)
    )
    notes += [
        Notice(f"Passed over, as no images: {listed(scan.passed_over)}.", code="files_passed_over")
    ] * bool(scan.passed_over)
    if any(len(route) == 2 for route in routes):
        notes.append(
            Notice(
                "Images that lie directly in a grade's folder count as a patient each. If a "
                "patient has several, the figures flatter the model: sort them as "
                "grade/patient/image.",
                code="no_patients",
            )
        )
    return Labels(cases, (), tuple(notes), blind=True, scale=scale), files
