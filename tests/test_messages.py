import ast
import pickle
import re
from pathlib import Path
from string import Formatter

import typer

import napari_confgrade
from napari_confgrade.api.evaluating import PredictionSettings
from napari_confgrade.cli import app
from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.messages import Message, as_option, setting, worded

SOURCE = Path(napari_confgrade.__file__).parent
OPTIONS = {
    name: {option for each in command.params for option in each.opts + each.secondary_opts}
    for name, command in typer.main.get_command(app).commands.items()
}
OPTIONS["evaluate_predictions"] = set(map(as_option, PredictionSettings.model_fields))  # no command
ENCODING = ("grade", "train", "evaluate", "calibrate", "pretrain")
# Each of these commands can meet the messages in these files.
COMMANDS_THAT_RUN = {
    "cohorts/arrays.py": ("evaluate_predictions",),
    "slides/": ("info", *ENCODING),
    "encoders/runtime.py": ENCODING,
    "training/pretrain/": ("pretrain",),
    "training/learner.py": ("train", "pretrain"),
    "training/backbone.py": ("train", "pretrain"),
    "training/image/": ("train",),
    "training/mil/": ("train",),
}


def test_a_message_names_its_settings_in_the_front_ends_words():
    inner = Message("no_column", "name it with {which}", which=setting("slide_column"))
    message = Message(
        "no_folder", "{path} has {n:,}: check {slides}, or {more}.", path="a", n=1200, more=inner
    )
    assert message == "a has 1,200: check --slides, or name it with --slide-column."
    assert worded(message, str.upper) == "a has 1,200: check SLIDES, or name it with SLIDE_COLUMN."
    assert message.settings == ("slides", "slide_column")


def test_a_users_text_is_never_taken_for_a_setting():
    message = Message("no_folder", "There is no {path}.", path="{slides} --mpp")
    assert worded(message, str.upper) == "There is no {slides} --mpp."
    assert message.settings == ()


def test_an_error_keeps_its_code_and_setting_on_the_way_from_another_process():
    error = SlideError(Message("no_mpp", "Give {mpp} for {name}.", name="a"), "no_mpp")
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), copy.code, copy.setting) == ("Give --mpp for a.", "no_mpp", "mpp")
    assert (ConfgradeError("No.").setting, SlideError("Gone.", "missing").code) == (None, "missing")


def options_named(code, *, in_strings=True):
    """The options that the code's messages name, as settings or spelled out."""
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.Call(
                ast.Name("Message") | ast.Attribute(attr="of"),
                [_, ast.Constant(template)],
                keywords,
            ):
                given = {keyword.arg for keyword in keywords}
                fields = {field for _, field, _, _ in Formatter().parse(template) if field}
                if None not in given:  # values that are unpacked cannot be seen
                    yield from map(as_option, fields - given)
            case ast.Call(ast.Name("setting"), [argument]):
                choices = (
                    [argument.body, argument.orelse]
                    if isinstance(argument, ast.IfExp)
                    else [argument]
                )
                yield from (as_option(c.value) for c in choices if isinstance(c, ast.Constant))
            case ast.Constant(str(text)) if in_strings:
                yield from re.findall(r"(?<![\w(-])--[a-z][a-z-]*", text)


def test_the_scan_finds_each_way_to_name_an_option():
    code = 'Message("a", "{n} {tile_px}", n=setting("b" if x == "no" else "c")); f"{x}: use --d."'
    assert set(options_named(code)) == {"--tile-px", "--b", "--c", "--d"}


def test_every_option_that_a_message_names_exists_for_the_commands_that_meet_it():
    unknown = []
    for path in SOURCE.rglob("*.py"):
        name = path.relative_to(SOURCE).as_posix()
        known = set.union(*(OPTIONS[each.name] for each in app.registered_commands))
        for start, commands in COMMANDS_THAT_RUN.items():
            if name.startswith(start):
                known = set.intersection(*(OPTIONS[command] for command in commands))
        is_front_end = name.startswith(("cli/", "viewer/"))
        named = options_named(path.read_text("utf-8"), in_strings=not is_front_end)
        unknown += [f"{name}: {option}" for option in named if option not in known]
    assert not unknown
