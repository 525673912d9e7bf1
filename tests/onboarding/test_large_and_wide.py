"""Clients' files that are large, or that were saved in UTF-16."""

import json
from pathlib import Path

import pytest
import tomlkit
from typer.testing import CliRunner

from swarmgate.cli import app
from swarmgate.errors import SwarmgateError
from swarmgate.onboarding import jsonc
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
        assert jsonc.loads(jsonc.remove(text, ("mcpServers", "db"))) == json.loads(text) | {"mcpServers": {}}
        return count_lines(lambda: jsonc.remove(text, ("mcpServers", "db")))

    assert lines(100) == lines(10)


def test_a_toml_table_is_written_once_however_many_rules_it_gains(tmp_path):
    def lines(size):
        file = ClientFile(save(tmp_path / "config.toml", '[mcp_servers.db]\ncommand = "db"\n'))

        def edit():
            for number in range(size):
                file.put(("mcp_servers", "db", "tools", f"tool{number}", "approval_mode"), "prompt")
            assert file.text.count('approval_mode = "prompt"') == size

        return count_lines(edit)

    assert lines(50) < 11 * lines(5)
