"""Finding copies of one file in a cohort, before any slide is encoded."""

from collections import defaultdict
from pathlib import Path

from napari_confgrade.cohorts.labelled import Labelled, LabelledSlide
from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.progress import Job, Notice, Progress
from napari_confgrade.slides.fingerprint import fingerprint_if_there
from napari_confgrade.slides.opening import open_slide
from napari_confgrade.wording import listed


def check_distinct(labelled: Labelled) -> Job[None]:
    """Look for identical files. Raises ConfgradeError if their patients differ, else warns."""
    by_content: dict[str, list[LabelledSlide]] = defaultdict(list)
    for done, item in enumerate(labelled.items):
        yield Progress("Looking for copies", done, len(labelled.items))
        if content := fingerprint_if_there(item.source.path):
            by_content[content].append(item)
    # Failed downloads are often alike too. They are left out later, each with its own reason.
    copies = [items for items in by_content.values() if items[1:] and _opens(items[0])]
    shared = [items for items in copies if len({item.case.patient for item in items}) > 1]
    if shared:
        raise ConfgradeError(
            f"{_named(shared)} are the same file, listed for different patients: keep one row for "
            "each file, or give its rows the same patient.",
            code="duplicate_slides",
        )
    if copies:
        yield Notice(
            f"{_named(copies)} are the same file, and each row counts as a slide.",
            code="repeated_slides",
        )


def _named(copies: list[list[LabelledSlide]]) -> str:
    groups = (listed((item.case.slide for item in items), separator=" and ") for items in copies)
    return listed(groups, most=50, separator="; ")


def _opens(item: LabelledSlide) -> bool:
    from napari_confgrade.bags.features import read_features

    try:
        if item.source.features:
            read_features(Path(item.source.features))
        else:
            with open_slide(item.source.path):
                pass
    except SlideError:
        return False
    return True
