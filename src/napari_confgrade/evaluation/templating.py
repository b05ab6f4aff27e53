"""Loading the Jinja templates of reports and papers."""

import math
from collections.abc import Callable
from typing import Any

import jinja2

from napari_confgrade.wording import counted


def load_template(package: str, name: str, **filters: Callable[..., Any]) -> jinja2.Template:
    """Load a Jinja template from a package's templates folder. It escapes the values put in."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=not name.endswith(".md"),
        finalize=_in_markdown if name.endswith(".md") else None,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(filters)
    return environment.get_template(name)


def render(name: str, **facts: Any) -> str:
    """Fill in one of this package's templates."""
    filters: dict[str, Any] = {"number": number, "whole": "{:,}".format, "counted": counted}
    return load_template(__package__, name, **filters).render(**facts).strip() + "\n"


def number(value: float | None, style: str = ".3f") -> str:
    """A number with a proper minus sign and no "−0", or "undefined" for None and NaN."""
    if value is None or math.isnan(value):
        return "undefined"
    return format(value, style.replace(".", "z.")).replace("-", "−")


def _in_markdown(value: object) -> str:
    """Escape < and | for Markdown, where they open a tag or end a cell. It is idempotent."""
    return str(value).replace("<", "&lt;").replace("|", "&#124;")
