"""A griffe extension for the functions that get their signatures and docstrings at run time."""

import inspect
from typing import Any

import griffe


class JobFunctions(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        pkg.docstring = None  # the page has an opening of its own
        api = pkg["api"]
        for module in api.modules.values():
            for name, attribute in module.attributes.items():
                if not attribute.is_alias and str(attribute.value).startswith("python_function("):
                    module.set_member(name, _function(attribute))
        method = _function(api["grading.grade_all"], skipping="model")
        api["model.Model"].set_member(method.name, method)


def _function(found: griffe.Object, skipping: str = "") -> griffe.Function:
    live = griffe.dynamic_import(found.path)
    parameters = [
        griffe.Parameter(
            each.name,
            kind=griffe.ParameterKind[each.kind.name.lower()],
            default=None if each.default is each.empty else repr(each.default),
        )
        for each in inspect.signature(live).parameters.values()
        if each.name != skipping
    ]
    lines = [line for line in live.__doc__.splitlines() if not line.startswith(f"    {skipping}:")]
    function = griffe.Function(
        found.name, parameters=griffe.Parameters(*parameters), lineno=found.lineno
    )
    function.docstring = griffe.Docstring(
        "\n".join(lines),
        parent=function,
        parser="google",
        parser_options={"warn_missing_types": False},
    )
    return function
