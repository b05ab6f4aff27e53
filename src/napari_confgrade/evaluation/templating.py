"""How the cohort report and the slide report load their HTML."""

from collections.abc import Callable
from typing import Any

import jinja2


def load_template(package: str, name: str, **filters: Callable[..., Any]) -> jinja2.Template:
    """A template from a package's templates folder, which escapes all that it is given."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(filters)
    return environment.get_template(name)
