import ast
import inspect
import pickle
from pathlib import Path

import typer

import napari_confgrade
from napari_confgrade.cli import app
from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.wording import option, options_in, rename_options

SOURCE = Path(napari_confgrade.__file__).parent
OPTIONS = {
    name: {flag for each in command.params for flag in each.opts + each.secondary_opts}
    for name, command in typer.main.get_command(app).commands.items()
}
OPTIONS["evaluate_predictions"] = set(
    map(option, inspect.signature(napari_confgrade.evaluate_predictions).parameters)
)
ENCODING = ("grade", "train", "evaluate", "calibrate", "pretrain")
# Each of these commands can meet the messages in these files.
COMMANDS_THAT_RUN = {
    "cohorts/arrays.py": ("evaluate_predictions",),
    "slides/": ("info", *ENCODING),
    "encoders/runtime.py": ENCODING,
    "training/pretrain/": ("pretrain",),
    "training/learner.py": ("train", "pretrain"),
    "training/image/": ("train",),
    "training/mil/": ("train",),
}


def test_a_message_names_its_options_in_each_front_ends_words():
    error = ConfgradeError("Check --slides, or name it with --slide-column.")
    assert str(error) == "Check slides=, or name it with slide_column=."
    assert rename_options(error.message, str.upper) == "Check SLIDES, or name it with SLIDE_COLUMN."
    assert error.setting == "slides"


def test_a_users_text_is_never_taken_for_an_option():
    assert not options_in('There is no a--mpp.svs, /--mpp or "--mpp".')


def test_an_error_keeps_its_code_and_setting_on_the_way_from_another_process():
    copy = pickle.loads(pickle.dumps(SlideError("Give --mpp for a.", "no_mpp")))
    assert (copy.message, copy.code, copy.setting) == ("Give --mpp for a.", "no_mpp", "mpp")
    assert (ConfgradeError("No.").setting, SlideError("Gone.", "missing").code) == (None, "missing")


def options_named(code):
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from map(option, options_in(node.value))


def test_the_scan_finds_options_in_plain_and_formatted_text():
    assert set(options_named('"give --tile-px"; f"{x}: use --d."')) == {"--tile-px", "--d"}


def test_every_option_that_a_message_names_exists_for_the_commands_that_meet_it():
    unknown = []
    for path in SOURCE.rglob("*.py"):
        name = path.relative_to(SOURCE).as_posix()
        known = set.union(*(OPTIONS[each.name] for each in app.registered_commands))
        for start, commands in COMMANDS_THAT_RUN.items():
            if name.startswith(start):
                known = set.intersection(*(OPTIONS[command] for command in commands))
        if not name.startswith(("cli/", "api/bag.py", "api/__init__.py")):
            named = options_named(path.read_text("utf-8"))
            unknown += [f"{name}: {flag}" for flag in named if flag not in known]
    assert not unknown
