"""Loading the Jinja templates of reports and papers."""

from collections.abc import Callable
from typing import Any

import jinja2


def load_template(package: str, name: str, **filters: Callable[..., Any]) -> jinja2.Template:
    """A template from a package's templates folder, in which users' text stays text."""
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


def _in_markdown(value: object) -> str:
    """Text that opens no HTML tag and ends no table cell. Escaping it twice changes nothing."""
    return str(value).replace("<", "&lt;").replace("|", "&#124;")
