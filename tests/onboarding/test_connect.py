"""`swarmgate connect` changes one entry of a client's file, and nothing else."""

import json
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmgate.errors import SwarmgateError
from swarmgate.onboarding import jsonc
from swarmgate.onboarding.clients import client_named
from tests.onboarding.conftest import save
from tests.onboarding.test_init import CODEX, CURSOR, DESKTOP, VSCODE


def servers_of(client):
    text = client.file.read_text("utf-8-sig")
    return (tomllib.loads if client.name == "codex" else jsonc.loads)(text)[client.section]


def is_one_insertion(before, after):
    same = next((index for index, (a, b) in enumerate(zip(before, after, strict=False)) if a != b), len(before))
    return after.endswith(before[same:])


@pytest.mark.parametrize(
    ("name", "text", "windows"),
    [("Claude Desktop", DESKTOP, True), ("vscode", VSCODE, True), ("cursor", CURSOR, False), ("codex", CODEX, True)],
    ids=["desktop", "vscode", "cursor", "codex"],
)
def test_the_rest_of_the_file_stays_and_a_second_run_changes_nothing(run, name, text, windows):
    client = client_named(name)
    before = save(client.file, text, windows).read_bytes()
    run("init")
    said = run("connect", name)
    after, token = client.file.read_bytes(), servers_of(client)["swarmgate"]["env"]["SWARMGATE_TOKEN"]

    without_setting = after.replace(b"mcp_optional_startup_grace_ms = 0\r\n", b"")
    assert is_one_insertion(before, without_setting) and after.count(b"\r\n") == after.count(b"\n") * windows
    assert "directly, unmasked and unrecorded" in said and "add --replace" in said
    assert "stdio" in said and token not in said and "invented" not in said
    assert "No change" in run("connect", name) and "it is the gateway itself" in run("init")
    [backup] = client.file.parent.glob("*.backup-*")
    assert (client.file.read_bytes(), backup.read_bytes(), backup.stat().st_mode & 0o777) == (after, before, 0o600)
    assert [each["name"] for each in json.loads(run("token", "list", "--json"))] == [client.name]


def test_replace_removes_only_what_the_gateway_serves_and_keeps_comments(run):
    codex, vscode = client_named("codex"), client_named("vscode")
    save(codex.file, CODEX.replace("[mcp_servers.off]", "# for later\n[mcp_servers.off]"))
    save(vscode.file, VSCODE)
    run("init")
    save(vscode.file, VSCODE.replace("stock.js", "another.js"))
    run("connect", "codex", "--replace")
    assert "unmasked and unrecorded: stock. No connector" in run("connect", "vscode", "--replace")
    assert set(servers_of(codex)) == {"off", "swarmgate"} and set(servers_of(vscode)) == {"stock", "swarmgate"}
    assert {"BUGS_TOKEN", "EDITOR", "https_proxy", "SSL_CERT_FILE"} < {*servers_of(codex)["swarmgate"]["env_vars"]}
    assert "# for later" in codex.file.read_text() and '/* a "quoted" remark, } */' in vscode.file.read_text()


def test_a_server_is_still_known_after_a_person_has_moved_its_secret_to_the_vault(run, here):
    servers = {"a": {"command": "x", "args": ["--door=sesame"]}, "other": {"command": "x", "args": ["--door=shut"]}}
    save(client_named("cursor").file, json.dumps({"mcpServers": servers}))
    save(here.folder / "swarmgate.yaml", "connectors: {a: {command: x, args: ['--door=${secret:door}']}}")
    said = run("connect", "cursor", "--dry-run", "--replace")
    assert "- mcpServers.a" in said and "- mcpServers.other" not in said


def test_a_revoked_token_is_renewed_and_the_users_additions_stay(run, home):
    client = client_named("claude-code")
    run("init")
    assert "+" in run("connect", "claude-code", "--dry-run") and not client.file.exists()
    run("connect", "claude-code")
    assert client.file.stat().st_mode & 0o777 == 0o600
    old = servers_of(client)["swarmgate"]
    old["env"]["MINE"], old["args"] = "1", [*old["args"], "--label", "me"]
    client.file.unlink()
    client.file.symlink_to(save(home / "dotfiles/claude.json", json.dumps({"mcpServers": {"swarmgate": old}})))
    run("token", "revoke", "claude-code")
    run("connect", "claude-code")
    new = servers_of(client)["swarmgate"]
    assert new["env"].pop("SWARMGATE_TOKEN") != old["env"].pop("SWARMGATE_TOKEN")
    assert new == old and client.file.is_symlink()


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("cursor", '{"mcpServers": {"swarmgate": {"url": "http://127.0.0.1:1"}}}', "--name"),
        ("cursor", '{"mcpServers": {', "not valid JSON"),
        ("cursor", '{"mcpServers": null}', "must be an object"),
        ("codex", 'mcp_servers = {a = {command = "x"}}', "a table of its own"),
    ],
)
def test_a_file_that_cannot_take_the_entry_is_left_alone_and_no_token_is_made(run, here, name, text, cause):
    save(here.folder / "swarmgate.yaml", "connectors: {}")
    file = save(client_named(name).file, text)
    with pytest.raises(SwarmgateError, match=cause):
        run("connect", name)
    assert list(file.parent.iterdir()) == [file] and file.read_text() == text
    assert json.loads(run("token", "list", "--json")) == []


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("comment", [" // careful", "  /* careful */"])
@pytest.mark.parametrize(("comma", "rest"), [("", ""), (",", ""), (",", '  "b": 2\n')])
def test_a_comment_stays_with_its_rule_when_another_is_put_after_it(line_end, comment, comma, rest):
    text = f'{{\n  "a": 1{comma}{comment}\n{rest}}}'.replace("\n", line_end)
    (document := jsonc.Document(text)).insert_after(("a",), 3, "new")
    assert str(document) == f'{{\n  "a": 1,{comment}\n  "new": 3{comma}\n{rest}}}'.replace("\n", line_end)
    (document := jsonc.Document(str(document))).remove(("new",))
    assert str(document) == text


GAPS = st.sampled_from(["", " ", "\n", "\r\n\t", '/* §"{, */', " // §,}\n", " /* §\n */\n"])
VALUES = st.sampled_from(["1", '"//,}"', '{"a": [1,],}', r'"\"/*"'])


@given(st.data(), st.lists(st.sampled_from("abc"), unique=True), st.sampled_from("abc"))
def test_any_layout_keeps_its_comments_and_its_other_members(data, keys, key):
    def gap():
        return data.draw(GAPS)

    members = ",".join(f'{gap()}"{each}": {data.draw(VALUES)}{gap()}' for each in keys)
    last = data.draw(st.sampled_from(["", ","])) if keys else ""
    text = f'{gap()}{{{gap()}"s"{gap()}:{gap()}{{{members}{last}{gap()}}}}}{gap()}'
    before = jsonc.loads(text)["s"]
    document = jsonc.Document(text)
    document.put(("s", key), {"new": True})
    put = str(document)
    document.remove(("s", key))
    removed = str(document)
    assert jsonc.loads(put)["s"] == before | {key: {"new": True}}
    assert jsonc.loads(removed)["s"] == {name: value for name, value in before.items() if name != key}
    assert text.count("§") == put.count("§") == removed.count("§")
