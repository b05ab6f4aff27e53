"""A grading scale: grade names, usually in order, and what each mistake costs."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import (
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
    model_validator,
)

from napari_confgrade.errors import ConfgradeError
from napari_confgrade.records import Record
from napari_confgrade.wording import quoted

MAX_GRADES = 32
MAX_FILE_BYTES = 1_000_000
UNORDERED = "unordered:"  # before a list of classes
_EXPONENTS = {"linear": 1, "quadratic": 2}


class Scale(Record):
    """Grades from mildest to worst. `costs[truth][prediction]` is zero on the diagonal.

    `costs` may be given as "linear" (the default) or "quadratic", scaled to a maximum of 1.
    Classes that are not `ordered` have no mildest or worst, and every mistake costs 1.
    """

    model_config = ConfigDict(coerce_numbers_to_str=True)

    grades: tuple[str, ...]
    costs: tuple[tuple[float, ...], ...]
    ordered: bool = Field(default=True, strict=True)

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leave out `ordered` when it is true, so that older models' ids do not change."""
        return {name: v for name, v in dump(self).items() if name != "ordered" or not self.ordered}

    @model_validator(mode="before")
    @classmethod
    def _write_out_costs(cls, data: Any) -> Any:
        if not isinstance(data, dict) or not isinstance(data.get("grades"), list | tuple):
            return data
        count, costs = len(data["grades"]), data.get("costs", "linear")
        if not 2 <= count <= MAX_GRADES:
            raise ValueError(f"a scale has 2 to {MAX_GRADES} grades, not {count}")
        if data.get("ordered") is False and "costs" not in data:
            return data | {"costs": (1 - np.eye(count)).tolist()}
        if not isinstance(costs, str):
            return data
        if costs not in _EXPONENTS:
            raise ValueError('"costs" is "linear", "quadratic" or a matrix')
        steps = np.linspace(0, 1, count)
        return data | {"costs": (abs(steps[:, None] - steps) ** _EXPONENTS[costs]).tolist()}

    @model_validator(mode="after")
    def _check(self) -> Self:
        count = len(self)
        if len({grade.strip().casefold() for grade in self.grades} - {""}) != count:
            raise ValueError("each grade needs a name of its own")
        if [len(row) for row in self.costs] != [count] * count:
            raise ValueError(f"{count} grades need {count} rows of {count} costs")
        costs = np.array(self.costs)
        if not np.isfinite(costs).all() or (costs < 0).any() or costs.diagonal().any():
            raise ValueError("costs are finite, not negative, and zero on the diagonal")
        if not self.ordered and (costs != 1 - np.eye(count)).any():
            raise ValueError('classes with no order take no "costs"')
        return self

    def __len__(self) -> int:
        return len(self.grades)


PRESETS = {
    name: Scale.model_validate({"grades": grades, "costs": costs})
    for name, grades, costs in [
        (
            "dysplasia",
            ["benign", "low-grade", "high-grade", "carcinoma"],
            # Lubrano et al. 2023, table 3
            [[0, 0.1, 0.7, 1], [0.1, 0, 0.3, 0.7], [0.7, 0.3, 0, 0.3], [1, 0.7, 0.3, 0]],
        ),
        ("polyp", ["I", "IIo", "II", "IIIa", "IIIb"], "linear"),
        ("isup", ["0", "1", "2", "3", "4", "5"], "quadratic"),
    ]
}


# Used where the user chose no scale. It is a copy so that `scale is DEFAULT_SCALE` can tell that
# case: labels may then bring their own scale, and numbers are never read as these names.
DEFAULT_SCALE = PRESETS["dysplasia"].model_copy()


def load_scale(scale: str | Path | Scale | Sequence[str]) -> Scale:
    """A preset by its name, a JSON file, or grades from mildest to worst, as "a,b,c" or a list.

    Classes with no order are "unordered:a,b,c". Raises ConfgradeError otherwise.
    """
    if isinstance(scale, Scale):
        return scale
    if not isinstance(scale, str | Path):
        return _of_names(scale)
    if str(scale).casefold().startswith(UNORDERED):
        return _of_names(str(scale)[len(UNORDERED) :].split(","), ordered=False)
    if preset := PRESETS.get(str(scale).casefold()):
        return preset
    with suppress(OSError):  # a list of grades may be too long for a file's name
        if Path(scale).is_file():
            return _of_file(Path(scale))
    if isinstance(scale, str) and "," in scale and not scale.casefold().endswith(".json"):
        return _of_names(scale.split(","))
    raise ConfgradeError(
        f"There is no scale named {scale}: give --scale {', '.join(PRESETS)}, a JSON file, or the "
        "grades from mildest to worst, as in mild,moderate,severe.",
        code="no_scale",
    )


def _of_names(names: Iterable[object], *, ordered: bool = True) -> Scale:
    grades = tuple(str(name).strip() for name in names)
    try:
        own = Scale.model_validate({"grades": grades, "ordered": ordered})
    except ValidationError as error:
        raise ConfgradeError(
            f"{quoted(','.join(grades))} is no scale ({_cause(error)}): give --scale as in "
            "mild,moderate,severe.",
            code="bad_scale",
        ) from error
    return next((preset for preset in PRESETS.values() if ordered and preset.grades == grades), own)


def _of_file(path: Path) -> Scale:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError("it is over 1 MB")
        return Scale.model_validate(json.loads(path.read_bytes()))
    except (OSError, ValueError, RecursionError) as error:
        raise ConfgradeError(
            f'{path.name} is no scale ({_cause(error)}): write it like {{"grades": ["mild", '
            '"severe"], "costs": "linear"}.',
            code="bad_scale",
        ) from error


def _cause(error: Exception) -> str:
    cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error)
    return cause.removeprefix("Value error, ")
