"""Everything in the first release still works. More may be added."""

import json

import pytest

from tests.api import surface

RELEASED = json.loads((surface.STORED / "surface.json").read_text())


def lost(released, now, place=""):
    if not isinstance(released, dict) or not isinstance(now, dict):
        return [] if released == now else [f"{place}: {released} became {now}"]
    return [
        loss for key in released for loss in lost(released[key], now.get(key), f"{place}/{key}")
    ]


@pytest.mark.parametrize("part", ["names", "manifest"])
def test_what_was_released_is_still_there(part):
    assert lost(RELEASED[part], getattr(surface, part)()) == []


def test_every_command_takes_what_it_took_and_needs_no_more():
    now = surface.commands()
    # It has become free text. The tests of whole-image models use both of its released values.
    now["train"]["options"]["--head"]["choices"] = {"bayesian": True, "plain": True}
    assert lost(RELEASED["commands"], now) == []
    for name, command in RELEASED["commands"].items():
        needed = {flag for flag, o in now[name]["options"].items() if o["default"] == "required"}
        assert needed <= command["options"].keys()


def test_every_table_has_its_columns_in_their_order(tmp_path, quick_reports):
    now = surface.tables(tmp_path)
    for name, columns in RELEASED["tables"].items():
        assert [column for column in now[name] if column in columns] == columns, name
