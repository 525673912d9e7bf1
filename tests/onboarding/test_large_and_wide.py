"""Clients' files that are large, or that were saved in UTF-16."""

import json
from functools import partial
from pathlib import Path

import pytest
import tomlkit
from typer.testing import CliRunner

from swarmgate import app as gateway_app
from swarmgate.cli import app
from swarmgate.errors import SwarmgateError
from swarmgate.onboarding import jsonc, sandboxes
from swarmgate.onboarding.client_file import ClientFile
from swarmgate.onboarding.clients import client_named
from swarmgate.onboarding.setups import setup_of
from tests.masking.work import count_lines
from tests.onboarding.conftest import connectors, save, vault

SERVERS = {"mcpServers": {"db": {"command": "db"}}}


def test_a_hook_in_utf_16_that_names_a_server_keeps_it_from_moving(home, run):
    (script := home / "guard.ps1").write_text('if ($tool -eq "mcp__db__drop") { exit 2 }\r\n', "utf-16")
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": f"pwsh {script}"}]}]}
    save(home / ".claude/settings.json", json.dumps({"hooks": hooks}))
    save(home / ".claude.json", json.dumps(SERVERS))
    run("init")
    assert "names it" in run("connect", "claude-code", "--replace")
    assert "db" in json.loads((home / ".claude.json").read_text())["mcpServers"]


def test_an_env_file_in_utf_16_is_read_if_it_has_its_mark(here, run, capsys):
    env = here.folder / "db.env"
    save(Path("mcp.json"), json.dumps({"servers": {"db": {"command": "db", "envFile": str(env)}}}))
    env.write_text("MODE=read-only\r\n", "utf-16-le")
    with pytest.raises(SwarmgateError, match="Not every server"):
        run("init", "--from", "mcp.json")
    assert "db.env: is not UTF-8" in capsys.readouterr().out
    env.write_text("MODE=read-only\r\n", "utf-16")
    run("init", "--from", "mcp.json")
    assert connectors()["db"]["env"] == {"MODE": "read-only"}


def test_a_secret_in_utf_16_is_refused(run):
    run("init")
    for encoding in ("utf-16", "utf-16-le"):
        done = CliRunner().invoke(app, ["secret", "set", "key"], input="Zq81x-made-up\r\n".encode(encoding))
        assert "must be UTF-8" in str(done.exception)
    assert vault() == {}


@pytest.mark.parametrize("client", ["codex", "gemini"])
def test_the_trust_of_all_projects_is_read_in_linear_work(home, here, client):
    def lines(size):
        projects = [home / f"project{number}" for number in range(size)]
        for each in projects:
            each.mkdir(exist_ok=True)
        levels = {str(each): {"trust_level": "trusted"} for each in projects}
        save(home / ".codex/config.toml", tomlkit.dumps({"projects": levels}))
        save(home / ".gemini/trustedFolders.json", json.dumps(dict.fromkeys(levels, "TRUST_FOLDER")))
        setup = setup_of(client_named(client))
        assert all(map(setup.is_trusted, projects)) and setup.projects_inside(home) == sorted(projects)
        return count_lines(lambda: list(map(setup_of(client_named(client)).projects_inside, projects)))

    assert lines(50) < 11 * lines(5)


def test_an_edit_of_json_runs_no_python_for_the_parts_that_it_passes_over():
    def lines(size):
        text = json.dumps({"history": [{"display": "a // b, ]"}] * size} | SERVERS)
        (document := jsonc.Document(text)).remove(("mcpServers", "db"))
        assert jsonc.loads(str(document)) == json.loads(text) | {"mcpServers": {}}
        return count_lines(lambda: jsonc.Document(text).remove(("mcpServers", "db")))

    assert lines(100) == lines(10)


@pytest.mark.parametrize("name", ["mcp.json", "config.toml"])
def test_edits_for_every_server_of_a_file_take_linear_work(tmp_path, name):
    write = tomlkit.dumps if name.endswith("toml") else partial(json.dumps, indent=2)

    def lines(size):
        names = [f"db{number}" for number in range(size)]
        file = ClientFile(save(tmp_path / name, write({"servers": {each: {"command": "db"} for each in names}})))

        def edit():
            for each in names:
                file.remove(("servers", each))
                file.put(("servers", f"new-{each}"), {"url": "u"})
                file.append(("servers", "gate", "allow"), each)
            assert file.is_changed()

        count = count_lines(edit)
        wanted = {f"new-{each}": {"url": "u"} for each in names} | {"gate": {"allow": names}}
        assert ClientFile(save(file.path, file.text)).section("servers") == wanted
        return count

    assert lines(50) < 11 * lines(5)


def test_confining_many_servers_takes_linear_work(here, home, monkeypatch):
    monkeypatch.setattr(sandboxes, "why_not_enforceable", lambda network=False: None)
    monkeypatch.setenv("PATH", "/usr/bin")

    def lines(size):
        text = "connectors:\n  first: &base {command: ./own, cwd: caller}\n"
        for number in range(size):
            project = home / f"project{number}"
            text += f"  s{number}:\n    <<: *base\n    command: mcp-server-sqlite\n    cwd: .\n"
            text += f"    args: [--db-path, {project}/a.db]\n"
            text += f"  f{number}: {{command: uvx, args: [mcp-server-time, -z{number}], cwd: caller}}\n"
        said = []
        count = count_lines(lambda: said.extend(sandboxes.with_sandboxes(text, here.folder / "swarmgate.yaml")[1]))
        assert sum(": confined to" in each for each in said) == 2 * size
        return count

    lines(1)
    assert lines(8) < 4.4 * lines(2)


def test_a_toml_table_is_written_once_however_many_rules_it_gains(tmp_path):
    def lines(size):
        file = ClientFile(save(tmp_path / "config.toml", '[mcp_servers.db]\ncommand = "db"\n'))

        def edit():
            for number in range(size):
                file.put(("mcp_servers", "db", "tools", f"tool{number}", "approval_mode"), "prompt")
            assert file.text.count('approval_mode = "prompt"') == size

        return count_lines(edit)

    assert lines(50) < 11 * lines(5)


def test_init_opens_the_data_folder_as_often_for_many_secrets_as_for_one(run, monkeypatch):
    opened, open_gateway = [], gateway_app.open_gateway
    monkeypatch.setattr(gateway_app, "open_gateway", lambda *a, **kw: opened.append(1) or open_gateway(*a, **kw))
    servers = {name: {"command": name, "env": {"API_KEY": f"made-up-{name}"}} for name in "abcde"}
    run("init", "--from", save(Path("mcp.json"), json.dumps({"mcpServers": servers})))
    assert len(opened) == 2 and sorted(vault().values()) == [f"made-up-{name}" for name in servers]
