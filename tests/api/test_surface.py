"""Everything in the first release still works. More may be added."""

import json

from tests.api import surface

RELEASED = json.loads((surface.STORED / "surface.json").read_text())


def lost(released, now, place=""):
    if not isinstance(released, dict) or not isinstance(now, dict):
        return [] if released == now else [f"{place}: {released} became {now}"]
    return [
        loss for key in released for loss in lost(released[key], now.get(key), f"{place}/{key}")
    ]


def test_the_released_names_are_still_there():
    assert lost(RELEASED["names"], surface.names()) == []


def test_the_manifest_keeps_its_entries_but_claims_no_plain_image():
    now = surface.manifest()
    (patterns,) = now["readers"].values()
    # napari would ask which reader to use for every such file.
    for pattern in "*.png", "*.jpg", "*.jpeg", "*.tif", "*.tiff", "*.btf", "*.tf8":
        assert pattern not in patterns
        patterns[pattern] = True
    assert lost(RELEASED["manifest"], now) == []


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
        name = name.replace("model.", "model.private/")
        assert [column for column in now[name] if column in columns] == columns, name
