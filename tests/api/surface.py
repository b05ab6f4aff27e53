"""What users may rely on, as plain data. Run against a release, it prints that release's."""

import csv
import inspect
import json
import shutil
import tempfile
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer
from npe2 import PluginManifest

import napari_confgrade as cg
from napari_confgrade.cli import app
from tests.cli.running import confgrade, write_cohort

STORED = Path(__file__).parents[1] / "stored" / "1"


def stored_model(folder):
    """A copy, since opening a model migrates it."""
    return shutil.copytree(STORED / "model", folder / "stored")


def parameters(function):
    return {
        name: [each.kind.name, "required" if each.default is each.empty else repr(each.default)]
        for name, each in inspect.signature(function).parameters.items()
    }


def names():
    found = {}
    for name in cg.__all__:
        thing = getattr(cg, name)
        if not inspect.isclass(thing):
            found[name] = parameters(thing)
        elif issubclass(thing, Exception):
            found[name] = {"bases": {base.__name__: True for base in thing.__mro__}}
        else:
            found[name] = {
                member: parameters(value) if inspect.isfunction(value) else "property"
                for member, value in inspect.getmembers(thing)
                if not member.startswith("_")
                and (inspect.isfunction(value) or isinstance(value, property))
            }
    return found


def choices(command, name):
    def within(kind):
        inner = get_args(kind)
        return inner if get_origin(kind) is Literal else sum(map(within, inner), ())

    return within(inspect.signature(command.callback).parameters[name].annotation)


def commands():
    def described(command):
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        options = [each for each in command.params if each not in arguments]
        return {
            "arguments": [[each.metavar, each.required, each.nargs] for each in arguments],
            "options": {
                "/".join(each.opts + each.secondary_opts): {
                    "flag": each.is_flag,
                    "default": "required" if each.required else str(each.default),
                    "choices": dict.fromkeys(choices(command, each.name), True),
                }
                for each in options
            },
        }

    group = typer.main.get_command(app)
    return {"": described(group)} | {name: described(c) for name, c in group.commands.items()}


def manifest():
    plugin = PluginManifest.from_file(Path(cg.__file__).with_name("napari.yaml"))
    given = plugin.contributions
    return {
        "name": plugin.name,
        "display_name": plugin.display_name,
        "commands": {command.id: True for command in given.commands},
        "widgets": {widget.command: widget.display_name for widget in given.widgets},
        "readers": {r.command: dict.fromkeys(r.filename_patterns, True) for r in given.readers},
        "writers": {writer.command: writer.display_name for writer in given.writers},
        "samples": {sample.key: sample.display_name for sample in given.sample_data},
    }


def tables(folder):
    """The header of every table that the commands write."""
    (cohort := folder / "cohort").mkdir()
    labels, out = write_cohort(cohort, 12, first=500) / "labels.csv", folder / "out"
    on = "--features", cohort, "--model", stored_model(folder)
    reviewed = shutil.copytree(STORED / "results", folder / "reviewed")
    for command in (
        ["grade", cohort, *on[2:], "--out", out / "grade"],
        ["evaluate", labels, *on, "--out", out / "evaluate"],
        ["calibrate", labels, *on, "--out", out / "model"],
        ["export", reviewed, "--no-reports", "--no-geojson", "--out", out / "export"],
    ):
        ran = confgrade(*command)
        assert ran.status == 0, ran
    return {
        path.relative_to(out).as_posix(): next(csv.reader(path.read_text("utf-8-sig").splitlines()))
        for path in sorted(out.rglob("*.csv"))
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        parts = {"names": names(), "commands": commands(), "manifest": manifest()}
        print(json.dumps(parts | {"tables": tables(Path(work))}, indent=1))
