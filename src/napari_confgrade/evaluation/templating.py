"""Loading the Jinja templates of the cohort report and the slide report."""

from collections.abc import Callable
from typing import Any

import jinja2


def load_template(package: str, name: str, **filters: Callable[..., Any]) -> jinja2.Template:
    """A template from a package's templates folder, with HTML escaping on."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(filters)
    return environment.get_template(name)
