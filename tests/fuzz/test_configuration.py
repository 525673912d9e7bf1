"""An edit of swarmgate.yaml changes only what was meant, in any layout, or is refused with a message."""

import copy
from pathlib import Path
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

from swarmgate.config.load import load_text
from swarmgate.errors import SwarmgateError
from swarmgate.onboarding import yaml_text
from tests.fuzz.chance import chances

ONE = [
    "one: {command: a}",
    "one:  # mine\n  command: a\n  args:\n  - b\n  # mine\n  - c",
    '"one":\n  env: {A: b}\n  args: [b,\n    c]\n  command: "a"',
    "one:\n  command: a\n  args:\n    - |\n      b\n      # c\n  env:\n    A: b",
    "one: &one\n  command: >-\n    a\n  env: {}",
    "? one\n: command: a",
    "one:\n  <<: {command: a}",
]
TWO = [
    "two: {url: 'https://a.example'}",
    "two:\n  # mine\n  url: https://a.example",
    "two: !!map\n  url: https://a.example",
]
FLOW = '{"one": {"command": "a", "args": ["}"]}, # mine {\n   "two": {url: "https://a.example"}%s}'
SANDBOX = {"read": ['a", "b": c'], "network": []}


def any_layout(chance):
    def indented(text, width):
        return "\n".join(" " * width + line for line in text.split("\n"))

    blocks = chance.sample([chance.choice(ONE), chance.choice(TWO)], 2)
    block = "\n" + indented(chance.choice(["\n", "\n\n", "\n# mine\n"]).join(blocks), chance.randint(1, 4))
    section = chance.choice([block, block, block, FLOW % chance.choice(["", ","]), "{\n  }", "\n  {}"])
    key = chance.choice(["connectors: ", "'connectors' : ", "connectors: &all ", "# mine\nconnectors: "])
    parts = [key + section, "listen: 127.0.0.1:9000 # mine é😀"]
    text = chance.choice([indented("\n".join(chance.sample(parts, 2)), chance.choice([0, 0, 2]))] * 5 + [None])
    text = text or '{"connectors": ' + FLOW % "" + "}"
    text = chance.choice(["", "", "---\n", "# mine\n\n"]) + text + chance.choice(["", "\n", "\n...\n", "\n# mine"])
    return text.replace("\n", chance.choice(["\n", "\n", "\r\n", "\r"]))


def add(text, wanted):
    wanted["connectors"]["new"] = {"command": "b"}
    return yaml_text.with_connectors(
        text, [SimpleNamespace(name="new", settings={"command": "b"}, comment="It is new.")]
    )


def remove(text, wanted):
    del wanted["connectors"]["one"]
    return yaml_text.without_connector(text, "one")


def log_flow(text, wanted):
    wanted["flow"] = {"then": "log"}
    edited = yaml_text.with_flow_logged(text)
    assert yaml_text.without_flow_logged(edited) == text
    return edited


def log_in(text, wanted):
    wanted["connectors"]["two"]["oauth"] = "login"
    return yaml_text.with_login(text, "two")


def confine(text, wanted):
    one = wanted["connectors"]["one"]
    one |= {"sandbox": SANDBOX, "env": one.get("env", {}) | {"A": "c"}}
    edits = yaml_text.SandboxEdits(text)
    with edits.adding("one", SANDBOX, {"A": "c"}):
        pass
    return edits.text()


@pytest.mark.parametrize("edit", [add, remove, log_flow, log_in, confine])
def test_an_edit_changes_only_what_it_should(edit):
    yaml, edited = YAML(typ="safe", pure=True), 0
    for chance in chances(40):
        wanted = copy.deepcopy(yaml.load(text := any_layout(chance)))
        if not wanted["connectors"] and edit not in (add, log_flow):
            continue
        load_text(text, Path("swarmgate.yaml"))
        try:
            after = edit(text, wanted)
        except SwarmgateError as error:
            assert "yourself" in str(error), text
            continue
        assert YAML(typ="safe", pure=True).load(after) == wanted, (text, after)
        assert edit is remove or after.count("# mine") == text.count("# mine"), (text, after)
        assert ("\n" in after.replace("\r\n", "")) <= ("\r" not in text), (text, after)
        edited += 1
    assert edited > 15


def test_a_tilde_before_a_name_that_is_no_users_is_part_of_a_folders_name(tmp_path):
    config = load_text("data_dir: ~no-such-user/data\nconnectors: {}", tmp_path / "swarmgate.yaml")
    assert config.path(config.data_dir) == tmp_path / "~no-such-user/data"
