"""The file `clients` of the data folder: whatever is noted in it reads back, and damage is refused by name."""

import json
import os
from datetime import UTC, date, datetime, time

import pytest
import tomlkit

from swarmgate.auth.master_key import MasterKey
from swarmgate.auth.vault import decrypt, encrypt
from swarmgate.config.load import load_text
from swarmgate.errors import SwarmgateError
from swarmgate.onboarding.adoption import Adoption, Connection, Link
from swarmgate.onboarding.client_file import ClientFile
from swarmgate.onboarding.clients import client_named
from swarmgate.onboarding.connection import Disconnecting, connections_of, writer
from swarmgate.onboarding.edits import Edit
from tests.fuzz.chance import ODD_VALUES, chances, damaged, damaged_bytes, damaged_value
from tests.fuzz.test_clients import connected, files_of, write
from tests.onboarding.conftest import here, home, run, save  # noqa: F401

CREDENTIAL = "made-up-credential"
CLAUDE = client_named("claude-code").name


@pytest.fixture
def config(home, monkeypatch):  # noqa: F811
    (project := home / "work").mkdir()
    (home / ".swarmgate").mkdir()
    monkeypatch.chdir(project)
    return load_text("connectors: {db: {command: db}}", home / "swarmgate.yaml")


@pytest.fixture
def stored(config, home):  # noqa: F811
    """The path of the file, after a real `connect`."""
    files = files_of(CLAUDE, str(home / "work"))
    files[".claude.json"]["note"] = CREDENTIAL
    for path, value in files.items():
        write(home / path, value)
    finish(connected(client_named(CLAUDE), config))
    return home / ".swarmgate/clients"


def finish(plan):
    plan.record("token")
    with writer(changed := plan.changed()) as write_file:
        for file in changed:
            write_file(file, file.text)


def test_damaged_bytes_are_refused_by_name_and_left_as_they_are(config, stored):
    good, wanted = stored.read_bytes(), Adoption.load(config)
    for chance in chances(100):
        stored.write_bytes(data := chance.choice([damaged_bytes(chance, good), good[: chance.choice([0, 1, 12, 99])]]))
        if data == good:
            assert Adoption.load(config) == wanted
            continue
        with pytest.raises(SwarmgateError, match=r"clients.* damaged.*move it aside"):
            Adoption.load(config)
        assert stored.read_bytes() == data
    stored.unlink()
    stored.mkdir()
    with pytest.raises(SwarmgateError, match="clients: Is a directory"):
        Adoption.load(config)


def test_odd_content_under_the_right_key_is_used_or_refused_without_quoting_it(config, stored):
    key, client, used = MasterKey.load().derive("clients"), client_named(CLAUDE), 0
    good = json.loads(decrypt(key, stored.read_bytes(), "clients"))
    for chance in chances(300):
        text = json.dumps(damaged_value(chance, good))
        stored.write_bytes(encrypt(key, (damaged(chance, text) if chance.random() < 0.2 else text).encode(), "clients"))
        try:
            adoption = Adoption.load(config)
            adoption.imported(), adoption.with_replaced([], ())
            for connection in connections_of(client, config, adoption, None):
                Disconnecting(client, config, connection)
        except SwarmgateError as error:
            assert CREDENTIAL not in str(error), text
            continue
        used += 1
    assert used > 50


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


ONLY_JSON = ["\ud83d", nested(150), nested(230), None]
ONLY_TOML = [date(2026, 1, 2), time(3, 4), datetime(2026, 1, 2, tzinfo=UTC), datetime(2026, 1, 2), float("-inf")]


def test_whatever_a_clients_file_can_hold_reads_back(config, home):  # noqa: F811
    values = [*ODD_VALUES, *ONLY_JSON, *ONLY_TOML, "2026-01-02", 10**400]
    for chance in chances(100):
        name = damaged(chance, "db", ["\ud83d"])
        path = home / chance.choice(["a.json", os.fsdecode(b"caf\xe9.json")])
        entry = {"command": "db", name: chance.choice(values), "env": {"A": [chance.choice(values)]}}
        link = Link(client=CLAUDE, path=path, place=("servers", name), project=None, entry=entry, connector="db")
        edit = Edit(kind="remove", path=path, place=link.place, value=entry)
        noted = Adoption(imports=[link], connections=[Connection(client=CLAUDE, path=path, name="a", edits=[edit])])
        noted.save(config)
        assert Adoption.load(config) == noted, ascii(entry)


@pytest.mark.parametrize(("name", "values"), [("cursor", ONLY_JSON), ("codex", ONLY_TOML)])
def test_a_removed_server_comes_back_whole_into_a_file_that_has_changed(config, name, values):
    client, dumps = client_named(name), tomlkit.dumps if name == "codex" else json.dumps
    client.file.parent.mkdir()
    for value in values:
        client.file.write_text(dumps({client.section: {"db": (entry := {"command": "db", "description": value})}}))
        file = ClientFile(client.file, client)
        file.remove(place := (client.section, "db"))
        client.file.write_text(file.text)
        edit = Edit(kind="remove", path=client.file, place=place, value=entry)
        Adoption(connections=[Connection(client=name, path=client.file, name="a", edits=[edit])]).save(config)
        texts = Disconnecting(client, config, *Adoption.load(config).connections).texts
        with writer(list(texts)) as write_file:
            for file, text in texts.items():
                write_file(file, text)
        assert ClientFile(client.file).get(*place) == entry


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("db", {"description": "cut \ud83d"}),
        ("db", {"description": nested(230)}),
        ("db", {"args": ["\ud83d"]}),
        ("db", {"env": {"API_KEY": "made-up-\ud83d"}}),
        ("db \ud83d", {}),
    ],
)
def test_the_commands_carry_an_odd_server_there_and_back(run, name, settings):  # noqa: F811
    servers = {"mcpServers": {name: {"command": "db"} | settings, "plain": {"command": "plain"}}}
    save(file := client_named("cursor").file, json.dumps(servers))
    run("init")
    run("connect", "cursor", "--replace")
    assert list(json.loads(file.read_text())["mcpServers"]) == ["swarmgate"]
    file.write_text(file.read_text() + "\n")  # A file that has changed is not simply put back.
    run("disconnect", "cursor")
    assert json.loads(file.read_text()) == servers


def test_a_server_that_nests_too_deeply_to_be_noted_is_refused(tmp_path):
    file = ClientFile(save(tmp_path / "mcp.json", json.dumps({"servers": {"db": {"description": nested(600)}}})))
    with pytest.raises(SwarmgateError, match="nests too deeply"):
        list(file.servers())


def test_without_the_file_disconnect_still_removes_the_entry_and_revokes_its_token(run, here):  # noqa: F811
    servers = {"mcpServers": {"db": {"command": "db"}}}
    save(file := client_named("cursor").file, json.dumps(servers))
    run("init")
    run("connect", "cursor", "--replace")
    (here.folder / ".swarmgate/clients").unlink()
    said = run("disconnect", "cursor")
    assert "Revoked the token cursor" in said and "backup-N" in said
    assert json.loads(file.read_text()) == {"mcpServers": {}}
    assert json.loads(file.with_suffix(".json.backup-1").read_text()) == servers
