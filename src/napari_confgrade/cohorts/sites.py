"""Where each slide comes from: a hospital, a lab or a scanner."""

import re
from collections.abc import Collection

from napari_confgrade.tables.table import Table, fold, heading_key, is_missing, patient_key

SITE = (
    "hospital hospitalid hospitalname hospitalcode institution institutionid institute clinic "
    "centre centreid centrename center centerid centername medicalcentre medicalcenter "
    "tissuesourcesite sourcesite studysite tss dataprovider zentrum klinik hopital centro",
    "site siteid sitename sitecode",
    "lab labid laboratory",
    "scanner scannerid scannername scannermodel",
)
# In a pathologist's table, "site" is as often a part of the body.
_ANATOMY = re.compile(
    r"\b(left|right|upper|lower|proximal|distal|anterior|posterior|apex|base|lobe|ascending|"
    r"descending|transverse|sigmoid|colon|rect(um|al)|ca?ecum|ileum|duodenum|stomach|antrum|"
    r"corpus|o?esophagus|anus|oral|mouth|tongue|lip|buccal|palate|gingiva|tonsil|\w*[ra]ynx|"
    r"\w*glottis|vocal|lung|bronchus|breast|cervix|uterus|ovary|vulva|prostate|bladder|kidney|"
    r"liver|pancreas|skin|trunk|limb|head|neck|brain|frontal|temporal|parietal|node|primary|"
    r"metastasis)\b"
)
_PUNCTUATION = re.compile(r"(?<!\d)[.,_-]|[.,_-](?!\d)")  # 1.1 and 1-1 are codes
_MOST_SITES = 20  # beyond it, a column with a value for every other row holds something else


def read_sites(table: Table, given: str | None, taken: Collection[int | None]) -> list[str]:
    """Each row's site, or "" where there is none. Only a `given` heading can raise an error."""
    if given is not None:
        return _names(table.cells(table.named(given, "site_column")))
    keys = {column: heading_key(table.header[column]) for column in table.besides(taken)}
    for group in SITE:
        for column, key in keys.items():
            if key in group.split() and _are_sites(names := _names(table.cells(column)), key):
                return names
    return [""] * len(table.rows)


def _names(cells: list[str]) -> list[str]:
    spelling: dict[str, str] = {}
    return ["" if is_missing(c) else spelling.setdefault(_key(c), c) for c in cells]


def _key(site: str) -> str:
    """A hospital with two spellings would be held out as one and learned from as the other."""
    return patient_key(_PUNCTUATION.sub(" ", fold(site).replace("'", "").replace("’", "")))


def _are_sites(names: list[str], heading: str) -> bool:
    filled = [name for name in names if name]
    if not filled or len(set(filled)) > max(_MOST_SITES, len(filled) / 2):
        return False
    anatomical = sum(bool(_ANATOMY.search(fold(name).replace("_", " "))) for name in filled)
    return not heading.startswith("site") or anatomical <= len(filled) / 2
