"""A client's settings, rules and policies: reading them, carrying them to the gateway's names, and undoing that."""

import json
import tomllib
from contextlib import suppress
from fnmatch import fnmatchcase

import pytest
import tomlkit

from swarmgate.config.load import load_text
from swarmgate.errors import SwarmgateError
from swarmgate.onboarding import jsonc
from swarmgate.onboarding.adoption import Adoption, Connection, Link
from swarmgate.onboarding.clients import client_named
from swarmgate.onboarding.connection import Connecting, Disconnecting
from swarmgate.onboarding.edits import ClientFiles, Edit
from swarmgate.onboarding.setups import setup_of
from swarmgate.onboarding.setups.moves import after_prefix, may_overlap
from swarmgate.onboarding.translate import translate
from tests.fuzz.chance import chances, damaged, damaged_value
from tests.fuzz.test_files import JSON, TOML
from tests.onboarding.conftest import home  # noqa: F401

SERVER = {"command": "db", "args": ["${HOME}"], "env": {"A": "{env:B}"}, "cwd": "/"}
HOOKS = {"hooks": {"PreToolUse": [{"matcher": "B.*", "hooks": [{"command": "~/check"}]}]}}


def files_of(name, project):
    """The files of a client with the server `db`, whose tool `drop` is denied."""
    trusted = {"hasTrustDialogAccepted": True, "enabledMcpjsonServers": ["near"], "disabledMcpServers": ["b"]}
    return {
        "claude-code": {
            ".claude.json": {"mcpServers": {"db": SERVER}, "projects": {project: trusted}},
            "work/.mcp.json": {"mcpServers": {"near": {"url": "https://near.example", "headers": {"A": "b"}}}},
            ".claude/settings.json": {
                "permissions": {"deny": ["mcp__db__drop"], "ask": ["mcp__db__put"], "allow": ["mcp__db"]},
                "deniedMcpServers": [{"serverCommand": ["a"]}, {"serverUrl": "https://a/*"}],
                "allowedMcpServers": [{"serverName": name} for name in ("db", "near", "swarmgate")],
                "disabledMcpjsonServers": ["c"],
                **HOOKS,
            },
        },
        "codex": {
            ".codex/config.toml": {
                "mcp_servers": {"db": SERVER | {"disabled_tools": ["drop"], "tools": {"a": {"approval_mode": "auto"}}}},
                "projects": {project: {"trust_level": "trusted"}},
            },
            "work/.codex/config.toml": {"mcp_servers": {"near": SERVER | {"default_tools_approval_mode": "prompt"}}},
        },
        "gemini-cli": {
            ".gemini/settings.json": {
                "mcpServers": {"db": SERVER | {"trust": True}},
                "tools": {"allowed": ["mcp_db_*"], "exclude": ["mcp_db_drop"]},
                "adminPolicyPaths": ["~/none"],
                **HOOKS,
            },
            ".gemini/trustedFolders.json": {project: "TRUST_FOLDER", f"{project[:-1]}/": "TRUST_PARENT"},
            ".gemini/policies/mine.toml": {
                "rule": [{"mcpName": "db", "toolName": ["put"], "decision": "ask_user", "priority": 300}]
            },
        },
        "opencode": {
            ".config/opencode/opencode.json": {
                "mcp": {"db": {"type": "local", "command": ["db", "{env:B}"], "environment": {"A": "b"}}},
                "permission": {"db_*": {"*": "ask"}, "db_drop": "deny"},
                "agent": {"plan": {"tools": {"db_put": False}}},
            },
            "work/opencode.json": {"tools": {"db_get": True}, "permission": {"bash": "ask"}},
        },
    }[name]


def with_odd_texts(chance, value):
    if isinstance(value, dict):
        return {key: with_odd_texts(chance, each) for key, each in value.items()}
    if isinstance(value, list):
        return [with_odd_texts(chance, each) for each in value]
    is_odd = isinstance(value, str) and chance.random() < 0.05
    return (
        chance.choice([damaged(chance, value), "~no-such-user/a", "{file:~no-such-user}", "a{9999999999}"])
        if is_odd
        else value
    )


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".toml":  # TOML has no null.
        return path.write_text(tomlkit.dumps(json.loads(json.dumps(value).replace("null", "false"))))
    return path.write_text(json.dumps(value, indent=1))


def connected(client, config):
    """What `connect` would do after `init` had made the connector `db` of the server of that name."""
    adoption = Adoption()
    for server in setup_of(client).servers:
        with suppress(SwarmgateError):
            if translate(server, config.file.parent, []) and server.name == "db":
                adoption.imports.append(Link.of(client.name, server, "db"))
    wanted = Connection(client=client.name, path=client.file, name="swarmgate")
    return Connecting(client, config, adoption, wanted, True, lambda connector: ["get", "put", "drop"])


@pytest.mark.parametrize("name", ["claude-code", "codex", "gemini-cli", "opencode"])
def test_damaged_settings_are_refused_by_name_or_keep_their_denial_through_connect(home, monkeypatch, name):  # noqa: F811
    (project := home / "work").mkdir()
    monkeypatch.chdir(project)
    config = load_text("connectors: {db: {command: db}}", home / "swarmgate.yaml")
    good, client, denied = files_of(name, str(project)), client_named(name), 0
    for chance in chances(60):
        files = good | {(odd := chance.choice(list(good))): with_odd_texts(chance, damaged_value(chance, good[odd]))}
        for path, value in files.items():
            write(home / path, value)
        try:
            run = connected(client, config)
            changed = run.changed()
        except SwarmgateError as error:
            assert str(home) in str(error), files[odd]
            continue
        is_denied = any(fnmatchcase("db__drop", glob) for glob in run.token_rules()["deny"])
        is_served = any(move.server.name == "db" for move in run.made)
        # The denial is in another file, though in opencode one word as a project's permission overrules it.
        if odd == list(good)[1] and not isinstance(files[odd].get("permission"), str):
            assert is_denied or not is_served, files[odd]
        denied += is_denied
        before = {file.path: file.content.text for file in changed}
        for file in changed:
            file.path.parent.mkdir(parents=True, exist_ok=True)
            file.path.write_text(file.text)
        texts = {file.path: text for file, text in Disconnecting(client, config, run.connection).texts.items()}
        for path, text in before.items():
            loads = tomllib.loads if path.suffix == ".toml" else jsonc.loads
            assert filled(loads(texts[path])) == filled(loads(text)), files[odd]
            path.unlink()
    assert denied > 20


def filled(value):
    """The value without its nulls and empty sections, which mean nothing to a client."""
    if not isinstance(value, dict):
        return value
    return {key: kept for key, each in value.items() if (kept := filled(each)) not in (None, {}, [])}


@pytest.mark.parametrize(("name", "good", "section"), [("a.json", JSON, "mcpServers"), ("a.toml", TOML, "mcp_servers")])
def test_undoing_edits_gives_back_the_files_meaning_and_its_comments(tmp_path, name, good, section):
    path, loads, undone = tmp_path / name, tomllib.loads if name == "a.toml" else jsonc.loads, 0
    for chance in chances(150):
        path.write_bytes((text := damaged(chance, good, ["//", "/* , */", "\n", "\r\n", " # ["])).encode())
        value = damaged(chance, "a", ["//", '"""', "\n[b]\n", "\n# "])
        edits = [
            Edit(kind="append", path=path, place=(section, "one", "args"), value=value),
            Edit(kind="append", path=path, place=(section, "one", "off"), value=value),
            Edit(kind="add", path=path, place=(section, "two", value), value=1, after="url"),
            Edit(kind="add", path=path, place=("wait",), value=0),
            Edit(kind="remove", path=path, place=(section, chance.choice(["one", "two"]))),
        ]
        try:
            files = ClientFiles(client_named("cursor"))
            done = [files.apply(edit) for edit in chance.sample(edits, 3)]
            files[path].is_changed()
            assert all(files.undo(edit) for edit in reversed(done) if edit), text
            assert not files[path].is_changed() or filled(loads(files[path].text)) == filled(loads(text)), text
        except SwarmgateError as error:
            assert name in str(error)
            continue
        assert "mine" in files[path].text or "mine" not in text
        undone += 1
    assert undone > 40


def test_a_renamed_glob_matches_just_the_names_that_it_did():
    for chance in chances(2000):
        glob, other = ("".join(chance.choices("ab_*?", k=chance.randint(1, 5))) for _ in range(2))
        prefix, name = ("".join(chance.choices("ab_", k=chance.randint(1, 3))) for _ in range(2))
        assert any(fnmatchcase(name, rest) for rest in after_prefix(glob, prefix)) is fnmatchcase(prefix + name, glob)
        assert may_overlap(glob, other) or not (fnmatchcase(name, glob) and fnmatchcase(name, other))
