import pickle

from napari_confgrade.errors import ConfgradeError, SlideError
from napari_confgrade.messages import Message, setting, worded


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
