"""Each client's approvals, projects and rules hold through `init`, `connect` and `disconnect`."""

import asyncio
import json
import sqlite3
import sys
import tomllib
from contextlib import closing
from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmgate.config.load import load_config
from swarmgate.errors import SwarmgateError
from swarmgate.onboarding import jsonc
from swarmgate.onboarding.clients import client_named
from swarmgate.onboarding.setups.moves import after_prefix
from tests.onboarding.conftest import client_of, connectors, save
from tests.support.gateway import text_of

DB = {"command": "db-server", "env": {"DB_PASSWORD": "invented-0987654321"}}


@pytest.fixture
def projects(tmp_path):
    for name in "ab":
        (tmp_path / name / ".git").mkdir(parents=True)
    return tmp_path / "a", tmp_path / "b"


@pytest.fixture
def with_tools(monkeypatch):
    """Every connector has the same two tools, and none is started."""
    monkeypatch.setattr("swarmgate.cli.connect._tool_lister", lambda config: lambda connector: ["read", "write"])


def write(path, data):
    return save(path, json.dumps(data, indent=2))


def read(path):
    return (tomllib.loads if path.suffix == ".toml" else jsonc.loads)(path.read_text("utf-8-sig"))


def rules(run, client):
    [token] = [each for each in json.loads(run("token", "list", "--json")) if each["name"] == client]
    return token["scopes"]["deny"], token["scopes"]["ask"]


def contents(*folders):
    paths = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in paths if "backup" not in path.name and path.parent.name != "swarmgate"}


def test_claude_code_keeps_its_projects_approvals_and_rules(run, home, projects, tmp_path):
    a, b = projects
    state = {
        str(a): {"hasTrustDialogAccepted": True, "mcpServers": {"db": DB | {"args": ["a.db"]}}},
        str(b): {"mcpServers": {"mine": {"command": "m"}}, "disabledMcpServers": ["db", "mine"]},
    }
    file = write(home / ".claude.json", {"mcpServers": {"db": DB}, "projects": state})
    permissions = {"deny": ["mcp__db__drop", "Bash(rm *)"], "ask": ["mcp__db__put"], "allow": ["mcp__db", "mcp__*"]}
    user = write(home / ".claude/settings.json", {"permissions": permissions})
    write(tmp_path / "etc/managed-settings.json", {"permissions": {"deny": ["mcp__team__purge*"]}})
    team = write(a / ".mcp.json", {"mcpServers": {name: {"command": name} for name in ("team", "no", "new")}})
    write(a / ".claude/settings.json", {"permissions": {"deny": ["mcp__team__push"], "allow": ["mcp__team__get"]}})
    local = write(
        a / ".claude/settings.local.json", {"enabledMcpjsonServers": ["team"], "disabledMcpjsonServers": ["no"]}
    )
    write(b / ".mcp.json", {"mcpServers": {"cloned": {"command": "c"}}})
    write(b / ".claude/settings.json", {"enableAllProjectMcpServers": True})
    before = contents(home, a, b)

    said = run("init")
    assert {name: each.get("projects") for name, each in connectors().items()} == {
        "db": None,
        "team": [str(a)],
        "db-2": [str(a)],
    }
    assert said.count("not been approved") == 2 and "rejected" in said and "switched off" in said
    assert "invented" not in run("connect", "claude-code", "--replace")

    deny, ask = rules(run, "claude-code")
    assert deny == ["db-2__drop", f"db__*@{a}", f"db__*@{b}", "db__drop", "team__purge*", f"team__push@{a}"]
    assert ask == ["db-2__put", "db__put"]
    added = {kind: set(read(user)["permissions"][kind]) - set(permissions[kind]) for kind in permissions}
    assert added == {
        "deny": set(),
        "ask": {"mcp__swarmgate__db__put", "mcp__swarmgate__db-2__put"},
        "allow": {"mcp__swarmgate__db__*", "mcp__swarmgate__db-2__*", "mcp__swarmgate__gateway__more"},
    }
    assert "mcp__swarmgate__team__get" in read(local)["permissions"]["allow"]
    assert read(local)["disabledMcpjsonServers"] == ["no", "team"] and team.read_bytes() == before[team]
    assert list(read(file)["mcpServers"]) == ["swarmgate"] and "invented" not in file.read_text()
    assert "No change" in run("connect", "claude-code") and "No change" in run("init")

    assert "Revoked the token claude-code" in run("disconnect", "claude-code")
    assert contents(home, a, b) == before and "not connected" in run("disconnect", "claude-code")


def test_disconnect_keeps_what_the_user_added_and_renames_their_new_rules(run, here, home):
    file = write(home / ".claude.json", {"mcpServers": {"db": DB, "other": {"command": "o"}}})
    user = write(home / ".claude/settings.json", {"permissions": {"ask": ["mcp__db__put"]}})
    run("init")
    run("connect", "claude-code", "--replace")
    assert b"invented" not in (here.folder / ".swarmgate/clients").read_bytes()
    added = {"other": {"command": "newer"}, "late": {"command": "l"}}
    write(file, {"mcpServers": read(file)["mcpServers"] | added, "theme": "dark"})
    write(user, {"permissions": read(user)["permissions"] | {"deny": ["mcp__swarmgate__db__drop"]}})
    assert "another server named other" in run("disconnect", "claude-code")
    assert read(file) == {"mcpServers": {"db": DB} | added, "theme": "dark"}
    assert read(user)["permissions"] == {"ask": ["mcp__db__put"], "deny": ["mcp__swarmgate__db__drop", "mcp__db__drop"]}


def hook(matcher, command="true"):
    return json.dumps({"hooks": {"PreToolUse": [{"matcher": matcher, "hooks": [{"command": command}]}]}})


@pytest.mark.parametrize(
    ("name", "text", "is_held"),
    [
        ("settings.json", hook("mcp__db__.*"), True),
        ("settings.json", hook("Bash|mcp__db__drop"), True),
        ("settings.json", hook("mcp__(db|x)__.*"), True),
        ("settings.json", hook("*", "sh ~/guard.sh"), True),
        ("settings.json", hook("mcp__.*__write.*"), False),
        ("settings.json", hook("Bash", "sh ~/guard.sh"), False),
        ("settings.json", '{"permissions": {"deny": ["mcp__db__query(sql:DROP *)"]}}', True),
        ("agents/reader.md", "---\nname: reader\ndisallowedTools: Write, mcp__db__drop\n---\nRead.", True),
    ],
)
def test_a_server_whose_hook_or_rule_cannot_be_carried_is_left_alone(run, home, name, text, is_held):
    file = write(home / ".claude.json", {"mcpServers": {"db": DB}})
    save(home / "guard.sh", "grep -q mcp__db__drop && exit 2")
    cause = save(home / ".claude" / name, text)
    run("init")
    said = run("connect", "claude-code", "--replace")
    assert ("db" in read(file)["mcpServers"], "db: left alone" in said and str(cause) in said) == (is_held, is_held)
    assert rules(run, "claude-code")[0] == ["db__*"] * is_held


def test_a_client_gets_only_its_own_servers_and_only_its_own_rules(run, home):
    claude = write(home / ".claude.json", {"mcpServers": {"db": DB, "mail": {"command": "m"}}})
    write(home / ".claude/settings.json", {"permissions": {"deny": ["mcp__db__drop", "mcp__late__drop"]}})
    write(client_named("cursor").file, {"mcpServers": {"db": DB}})
    run("init")
    run("connect", "claude-code", "--replace")
    assert "not offered them: mail" in run("connect", "cursor", "--replace")
    assert (rules(run, "claude-code")[0], rules(run, "cursor")[0]) == (["db__drop"], ["mail__*"])
    run("connect", "cursor", "--all")
    assert rules(run, "cursor")[0] == []

    write(claude, {"mcpServers": read(claude)["mcpServers"] | {"late": {"command": "l"}}})
    run("init")
    assert rules(run, "claude-code")[0] == ["db__drop", "late__*"]
    run("connect", "claude-code", "--replace")
    assert rules(run, "claude-code")[0] == ["db__drop", "late__drop"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("hôme/.claude/settings.json", '{"permissions": {"deny": "mcp__db"}}', "must be a list"),
        ("hôme/.claude/settings.json", '{"permissions": ', "not valid JSON"),
        ("etc/managed-settings.json", '{"allowedMcpServers": [{"serverName": "db"}]}', "would not start the gateway"),
    ],
)
def test_settings_that_cannot_be_honoured_stop_connect(run, home, tmp_path, name, text, cause):
    write(home / ".claude.json", {"mcpServers": {"db": DB}})
    run("init")
    save(tmp_path / name, text)
    before = contents(home)
    with pytest.raises(SwarmgateError, match=cause):
        run("connect", "claude-code", "--replace")
    assert contents(home) == before and json.loads(run("token", "list", "--json")) == []


def test_codex_keeps_its_approvals_timeouts_and_trust(run, home, projects, with_tools):
    a, b = projects
    text = f"""\
[projects."{a}"]
trust_level = "trusted"
[projects."{b}"]
trust_level = "untrusted"

[mcp_servers.db]  # mine
command = "db-server"
env_vars = [{{name = "AWS_PROFILE", source = "local"}}, "DB_TOKEN"]
tool_timeout_sec = 900
default_tools_approval_mode = "approve"
disabled_tools = ["drop"]
[mcp_servers.db.tools.write]
approval_mode = "prompt"

[mcp_servers.wiki]
url = "https://wiki.example/mcp"
auth = "oauth"
scopes = ["read"]
"""
    file = save(client_named("codex").file, text, windows=True)
    save(a / ".codex/config.toml", '[mcp_servers.wiki]\nenabled = false\n[mcp_servers.own]\ncommand = "o"\n')
    save(b / ".codex/config.toml", '[mcp_servers.cloned]\ncommand = "c"\n')
    before = contents(home, a, b)

    assert "does not trust" in run("init")
    db, wiki, own = connectors().values()
    assert (db["env"], db["inherit_env"], db["cwd"]) == ({"DB_TOKEN": "${env:DB_TOKEN}"}, "caller", "caller")
    assert wiki["oauth"] == {"grant": "login", "scopes": ["read"]}
    assert own == {"command": "o", "cwd": "caller", "projects": [str(a)]}
    run("connect", "codex", "--replace")
    [entry] = read(file)["mcp_servers"].values()
    assert entry["tools"] == {"db__read": {"approval_mode": "approve"}, "db__write": {"approval_mode": "prompt"}}
    assert read(file)["mcp_optional_startup_grace_ms"] == 0
    assert entry["tool_timeout_sec"] > 900 and "AWS_PROFILE" in entry["env_vars"]
    assert "default_tools_approval_mode" not in entry and read(a / ".codex/config.toml") == {}
    assert rules(run, "codex") == (["db__drop", f"wiki__*@{a}"], ["db__write"])
    assert "No change" in run("connect", "codex")
    run("disconnect", "codex")
    assert contents(home, a, b) == before

    run("connect", "codex", "--replace")
    save(file, file.read_text("utf-8-sig") + '\n[mcp_servers.swarmgate.tools.wiki__edit]\napproval_mode = "prompt"\n')
    run("disconnect", "codex")
    expected = tomllib.loads(text)
    expected["mcp_servers"]["wiki"]["tools"] = {"edit": {"approval_mode": "prompt"}}
    assert read(file) == expected


def test_gemini_keeps_its_filters_policies_and_trust(run, home, projects, with_tools):
    a, b = projects
    servers = {
        "db": DB | {"trust": True, "excludeTools": ["drop"], "timeout": "30000"},
        "wiki": {"httpUrl": "https://wiki.example/mcp", "headers": {"X-Key": "$WIKI_TOKEN"}, "includeTools": ["read"]},
        "off": {"command": "x"},
    }
    tools = {"allowed": ["mcp_wiki_read"], "exclude": ["mcp_db_purge"]}
    file = write(home / ".gemini/settings.json", {"mcpServers": servers, "tools": tools, "mcp": {"excluded": ["off"]}})
    write(home / ".gemini/trustedFolders.json", {str(a): "TRUST_FOLDER", str(b): "DO_NOT_TRUST"})
    policy = '[[rule]]\nmcpName = "db"\ntoolName = "{}"\ndecision = "{}"\npriority = 500\n'
    save(home / ".gemini/policies/mine.toml", policy.format("write", "ask_user") + policy.format("wipe", "deny"))
    for folder in projects:
        write(folder / ".gemini/settings.json", {"mcpServers": {folder.name: {"command": "x"}}})
    before = contents(home, a, b)

    run("init")
    assert list(connectors()) == ["db", "wiki", "a"]
    assert connectors()["wiki"]["headers"] == {"X-Key": "${env:WIKI_TOKEN}"}
    assert load_config().connectors["db"].rule_for("read").timeout == 30
    run("connect", "gemini", "--replace")
    assert rules(run, "gemini-cli") == (["db__drop", "db__purge", "db__wipe"], ["db__write"])
    ask, allow = read(home / ".gemini/policies/swarmgate.toml")["rule"]
    assert ask == {"toolName": ["mcp_swarmgate_db__write"], "decision": "ask_user", "priority": 500}
    assert (allow["toolName"][0], allow["decision"], allow["priority"]) == ("mcp_swarmgate_db__read", "allow", 200)
    assert "mcp_swarmgate_wiki__read" in read(file)["tools"]["allowed"]
    assert read(file)["mcpServers"]["swarmgate"]["env"]["WIKI_TOKEN"] == "$WIKI_TOKEN"
    assert "No change" in run("connect", "gemini-cli")
    run("disconnect", "gemini")
    assert contents(home, a, b) == before


def test_opencode_keeps_the_order_of_its_rules_and_those_of_its_agents(run, home, projects):
    a, _ = projects
    text = """{
  // mine
  "mcp": {"db": {"type": "local", "command": ["db-server", "{env:DB}"], "environment": {"N": "1"}}},
  "tools": {"db_drop": false, "db_fix": false},
  "permission": {
    "db_w*": "deny", // most writes
    "db_write": "ask",
    "*_wipe": "deny"
  },
  "agent": {"admin": {"tools": {"db_fix": true}}}
}
"""
    file = save(home / ".config/opencode/opencode.jsonc", text)
    write(a / "opencode.json", {"permission": {"db_read": "deny"}})
    with closing(sqlite3.connect(save(home / ".local/share/opencode/opencode.db", ""))) as database, database:
        database.execute("create table project as select ? as worktree", [str(a)])
        database.execute("create table session (directory)")
    before = contents(home, a)

    run("init")
    assert connectors()["db"].items() >= {"args": ["${env:DB}"], "env": {"N": "1"}, "cwd": "caller"}.items()
    run("connect", "opencode", "--replace")
    after = read(file)
    assert [key.removeprefix("swarmgate_") for key in after["permission"] if "gateway" not in key] == [
        *("db_w*", "db__w*", "db_write", "db__write", "*_wipe")
    ]
    assert after["tools"]["swarmgate_db__fix"] is False and after["agent"]["admin"]["tools"]["swarmgate_db__fix"]
    assert after["mcp"]["swarmgate"]["command"][-1] == "stdio" and "// most writes" in file.read_text()
    assert rules(run, "opencode")[0] == ["db__*_wipe", "db__drop", f"db__read@{a}", "db__wipe"]
    assert "No change" in run("connect", "opencode")
    run("disconnect", "opencode")
    assert contents(home, a) == before


COMMENTED = {
    "cursor": (
        ".cursor/mcp.json",
        '{\n  "mine": "one",\n  "mcpServers": {\n    SERVER\n  }\n}\n',
        '"db": {\n      "command": "db-server", // Ours.\n      // "cwd": "old",\n      "args": ["-v",]\n    }',
    ),
    "codex": (
        ".codex/config.toml",
        'model = "one"\n\nSERVER',
        "[mcp_servers.db]  # Ours.\ncommand = 'db-server'\nargs = [\n  '-v', # Loud.\n]\nenv = { A = 'b' }\n",
    ),
}


@pytest.mark.parametrize(("line_end", "connects_again"), [("\n", False), ("\r\n", True)])
@pytest.mark.parametrize("client", COMMENTED)
def test_a_server_returns_with_its_comments_to_a_file_that_has_changed(run, home, client, line_end, connects_again):
    name, frame, server = COMMENTED[client]
    file = save(home / name, "")
    file.write_bytes(frame.replace("SERVER", server).replace("\n", line_end).encode())
    run("init")
    run("connect", client, "--replace")
    file.write_bytes(file.read_bytes().replace(b'"one"', b'"two"'))
    assert b"db-server" not in file.read_bytes()
    if connects_again:
        run("token", "revoke", client)  # So `connect` has a new token to write.
        run("connect", client)
    run("disconnect", client)
    assert server.replace("\n", line_end).encode() in file.read_bytes() and b'"two"' in file.read_bytes()


@given(st.text("ab_*?", max_size=6), st.text("ab_", max_size=3), st.text("ab_", min_size=1, max_size=3))
def test_a_renamed_glob_matches_the_same_tools(glob, prefix, tool):
    assert any(fnmatchcase(tool, each) for each in after_prefix(glob, prefix)) == fnmatchcase(prefix + tool, glob)


async def test_a_deny_rule_holds_on_the_wire_and_a_credential_for_the_gateway_is_not_inherited(run, home):
    script = save(
        home / "server.py",
        "import os\nfrom mcp.server import MCPServer\nserver = MCPServer('s')\n"
        "@server.tool()\ndef names() -> str: return ' '.join(os.environ)\n"
        "@server.tool()\ndef drop() -> str: return 'dropped'\nserver.run()\n",
    )
    servers = {
        "db": {"command": sys.executable, "args": [str(script)]},
        "other": {"command": "false", "env": {"KEY": "$OTHER_TOKEN"}},
    }
    file = write(home / ".gemini/settings.json", {"mcpServers": servers, "tools": {"exclude": ["mcp_db_drop"]}})
    await asyncio.to_thread(run, "init", "--listen", "127.0.0.1:0")
    await asyncio.to_thread(run, "connect", "gemini", "--replace")
    [entry] = read(file)["mcpServers"].values()
    entry["env"] |= {"OTHER_TOKEN": "invented-0987654321", "AWS_PROFILE": "staging"}
    async with client_of(entry, "legacy") as client:
        listed = [tool.name for tool in (await client.list_tools()).tools]
        names = text_of(await client.call_tool("db__names", {})).split()
    assert "db__drop" not in listed and "AWS_PROFILE" in names and "OTHER_TOKEN" not in names


@pytest.mark.parametrize("by_hand", ["removing", "adding"])
def test_a_new_connector_with_a_removed_ones_name_does_not_count_as_imported(run, here, home, by_hand):
    write(home / ".claude.json", {"mcpServers": {"db": DB}})
    run("init")
    file = here.folder / "swarmgate.yaml"
    if by_hand == "removing":
        file.write_text("connectors:\n  other: {command: o}\n")
        run("add", "db", "--", "another-server")
    else:
        run("remove", "db")
        file.write_text("connectors:\n  db: {command: another-server}\n")
    run("connect", "cursor")
    assert rules(run, "cursor") == ([], [])


@pytest.mark.parametrize("by_hand", ["removing", "adding"])
def test_another_server_under_a_removed_name_inherits_no_permission(run, here, home, by_hand):
    write(home / ".claude.json", {"mcpServers": {"db": DB}})
    permissions = {"allow": ["mcp__db"], "ask": ["mcp__db__put"], "deny": ["mcp__db__drop"]}
    user = write(home / ".claude/settings.json", {"permissions": permissions})
    before = contents(home / ".claude")
    run("init")
    run("connect", "claude-code", "--replace")
    if by_hand == "removing":
        (here.folder / "swarmgate.yaml").write_text("connectors: {}\n")
        said = run("add", "db", "--", "another-server")
    else:
        said = run("remove", "db")
        (here.folder / "swarmgate.yaml").write_text("connectors:\n  db: {command: another-server}\n")
    assert "db__*" in rules(run, "claude-code")[0] and "swarmgate connect claude-code" in said
    for _ in range(2):
        run("connect", "claude-code")
        assert read(user)["permissions"] == permissions | {"ask": ["mcp__db__put", "mcp__swarmgate__db__put"]}
        assert rules(run, "claude-code") == (["db__drop"], ["db__put"])
    run("disconnect", "claude-code")
    assert contents(home / ".claude") == before and read(home / ".claude.json") == {"mcpServers": {"db": DB}}


@pytest.mark.parametrize(
    ("client", "name", "text"),
    [
        ("codex", ".codex/config.toml", '[mcp_servers.db]\ncommand = "d"\ndefault_tools_approval_mode = "approve"\n'),
        ("gemini", ".gemini/settings.json", '{"mcpServers": {"db": {"command": "d", "trust": true}}}'),
        ("gemini", ".gemini/settings.json", '{"mcpServers":{"db":{"command":"d"}},"tools":{"allowed":["mcp_db_a"]}}'),
        (
            "opencode",
            ".config/opencode/opencode.json",
            '{"mcp":{"db":{"command":["d"]}},"permission":{"db_*":"allow"}}',
        ),
    ],
)
def test_a_permission_returns_only_with_the_same_server(run, home, with_tools, client, name, text):
    file = save(home / name, text)
    run("init")
    for command, is_permitted in (("another", False), ("d", True)):
        run("connect", client, "--replace")
        run("remove", "db")
        run("add", "db", "--", command)
        run("connect", client)
        assert any(b"db__" in each for each in contents(file.parent).values()) == is_permitted


def test_a_removed_name_does_not_let_a_client_into_another_clients_server(run, home):
    write(home / ".claude.json", {"mcpServers": {"db": DB}})
    run("init")
    run("connect", "claude-code", "--replace")
    run("remove", "db")
    run("init", "--from", write(home / ".cursor/mcp.json", {"mcpServers": {"db": {"command": "another"}}}))
    run("connect", "claude-code")
    assert connectors()["db"]["command"] == "another" and rules(run, "claude-code") == (["db__*"], [])


@pytest.mark.parametrize("is_shared", [False, True])
def test_init_imports_a_replaced_server_again_after_its_connector_was_removed(run, home, projects, is_shared):
    state = {"projects": {str(projects[0]): {"hasTrustDialogAccepted": True}}}
    write(home / ".claude.json", state if is_shared else {"mcpServers": {"db": DB}})
    write(projects[0] / ".mcp.json", {"mcpServers": {"db": DB}})
    user = write(
        home / ".claude/settings.json", {"enabledMcpjsonServers": ["db"], "permissions": {"allow": ["mcp__db"]}}
    )
    run("init")
    run("connect", "claude-code", "--replace")
    run("remove", "db")
    assert "db: added" in run("init") and "No change" in run("init")
    run("connect", "claude-code")
    assert connectors()["db"]["command"] == "db-server" and rules(run, "claude-code") == ([], [])
    assert "mcp__swarmgate__db__*" in read(user)["permissions"]["allow"]


def test_disconnect_puts_the_servers_back_after_a_restore(run, here, home, tmp_path):
    file = write(home / ".claude.json", {"mcpServers": {"db": DB}})
    before = file.read_bytes()
    run("init")
    run("connect", "claude-code", "--replace")
    run("backup", backup := tmp_path / "monday.db")
    assert b"invented" not in backup.read_bytes()
    (here.folder / ".swarmgate").rename(tmp_path / "lost")
    run("restore", backup)
    assert (here.folder / ".swarmgate/clients").stat().st_mode & 0o777 == 0o600
    run("backup", tmp_path / "tuesday.db")
    run("disconnect", "claude-code")
    assert file.read_bytes() == before


@pytest.mark.parametrize("setting", ["startup_timeout_sec = 90", "startup_timeout_ms = 90000"])
def test_a_server_that_may_start_slowly_stays_in_codex_until_the_gateway_waits_as_long(run, here, home, setting):
    quick = '[mcp_servers.quick]\ncommand = "q"\nstartup_timeout_sec = 20\n'
    file = save(home / ".codex/config.toml", f'{quick}[mcp_servers.slow]\ncommand = "s"\n{setting}\n')
    assert run("init").count("set limits.stdio_start to 90s") == 1
    assert "set limits.stdio_start to 90s" in run("connect", "codex", "--replace")
    assert set(read(file)["mcp_servers"]) == {"slow", "swarmgate"}
    with (here.folder / "swarmgate.yaml").open("a") as settings:
        settings.write("limits: {stdio_start: 90s}\n")
    run("connect", "codex", "--replace")
    [entry] = read(file)["mcp_servers"].values()
    assert entry["startup_timeout_sec"] == 90 and rules(run, "codex") == ([], [])
