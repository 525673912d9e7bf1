import base64
import json
import sqlite3
from contextlib import closing

import pytest
from aiohttp import web

from swarmgate.auth.master_key import MasterKey, key_file
from swarmgate.errors import SwarmgateError
from tests.pipeline.upstream import said
from tests.support.gateway import code_of, text_of

CORE = "plum4tree9"  # stays the same in every quoting of the secret
SECRET = f'{CORE}/"q+ é'
UNTRAPPED = {"secrets": False}  # a test sends a secret to have it echoed
BEARER = {"headers": {"Authorization": "Bearer ${secret:key}"}}


def files_holding(folder, text):
    return [path.name for path in (folder / ".swarmgate").iterdir() if text.encode() in path.read_bytes()]


async def test_a_secret_takes_effect_while_the_gateway_runs(start, up):
    running = await start({"up": up.config | BEARER | {"url": up.url + "?key=${secret:key}"}}, traps=UNTRAPPED)
    wire = await running.wire()
    assert "swarmgate secret set key" in text_of(await wire.call("up__read"))
    for value in ("first-value", "second-value"):
        assert (await running.perform("secrets/set", name="key", value=value))["used_by"] == ["up"]
        assert text_of(await wire.call("up__read", {"say": f"{value} first-value"})).count("[REDACTED:secret]") == 2
        request = next(request for request, message in up.requests[::-1] if message.get("method") == "tools/call")
        assert (request.headers["authorization"], request.query["key"]) == (f"Bearer {value}", value)
    await running.perform("secrets/delete", name="key")
    assert "swarmgate secret set key" in text_of(await wire.call("up__read"))
    assert await running.perform("secrets/list") == []


ECHOES = [
    lambda request: said(request.headers["authorization"], structuredContent={request.query["key"]: 1}),
    lambda request: said(json.dumps(dict(request.headers)), isError=True),
    lambda request: said(request.raw_path),
    lambda request: {"error": {"code": 1, "message": request.query["key"], "data": dict(request.headers)}},
    lambda request: web.Response(status=500, text=request.query["key"]),
    lambda request: web.json_response({"error": {"code": 1, "message": "x" * 185 + request.query["key"]}}, status=401),
    lambda request: web.Response(status=307, headers={"location": f"ftp://127.0.0.1{request.raw_path}"}),
]


@pytest.mark.parametrize("mask", [True, False])
async def test_a_secret_that_an_http_upstream_echoes_reaches_nobody(start, up, mask):
    config = up.config | BEARER | {"url": up.url + "?key=${secret:key}"}
    running = await start({"up": config}, mask=mask, audit={"bodies": "all"})
    await running.perform("secrets/set", name="key", value=SECRET)
    wire = await running.wire()
    for up.answer in ECHOES:
        answer = await wire.request("tools/call", {"name": "up__read"})
        assert CORE not in json.dumps(answer)
    assert {request.query["key"] for request, _ in up.requests} == {SECRET}
    assert len(up.calls) == len(ECHOES) and not files_holding(running.folder, CORE)


async def test_a_secret_that_a_child_echoes_reaches_nobody(project, child):
    lines = f"{{\n  the first line of {CORE}\n  the second line of {CORE}\n}}"
    folder = project(
        {"kid": child("${secret:key}", env={"GIVEN": "${secret:file}"})}, audit={"bodies": "all"}, traps=UNTRAPPED
    )
    async with folder.serve() as running:
        await running.perform("secrets/set", name="key", value=SECRET)
        await running.perform("secrets/set", name="file", value=lines)
        wire = await running.wire()
        seen = [await wire.call("kid__show", {"note": SECRET}), await wire.tools()]
        seen += [await wire.request("server/discover"), await wire.call("kid__show", {"crash": True})]
        seen += [await running.perform("secrets/list"), await running.perform("tools/list")]
        assert all("[REDACTED:secret]" in json.dumps(each) for each in seen[:4]) and CORE not in json.dumps(seen)
    report = json.loads((folder.folder / "child.json").read_text())
    assert report["given"] == f"{SECRET} {lines}" and "SWARMGATE_MASTER_KEY" not in report["env"]
    assert "starting with [REDACTED:secret]" in running.log.read_text() and CORE not in running.log.read_text()
    assert not files_holding(folder.folder, CORE)


async def test_credentials_outside_the_vault_are_masked_too(start, up, child, monkeypatch):
    hidden = {name: f"value-of-{name.lower()}" for name in ("ONE", "TWO", "THREE", "FOUR", "FIVE", "MY_TOKEN")}
    for name, value in (hidden | {"REGION": "frankfurt", "MAX_TOKENS": "1000000"}).items():
        monkeypatch.setenv(name, value)
    headers = {"Authorization": "Bearer ${env:ONE}", "X-Api-Key": "Token in-the-file", "X-Region": "${env:REGION}"}
    env = {"DB_PASSWORD": "${env:TWO}", "A": "${env:MY_TOKEN}", "MAX_TOKENS": "${env:MAX_TOKENS}"}
    connectors = {
        "up": up.config | {"headers": headers, "url": up.url + "?api_key=${env:THREE}"},
        "kid": child("--token", "${env:FOUR}", "--secret=${env:FIVE}", env=env),
    }
    wire = await (await start(connectors, mask=False)).wire()
    result = await wire.call("up__read", {"say": " ".join([*hidden.values(), "in-the-file", "frankfurt 1000000"])})
    assert text_of(result) == "[REDACTED:secret] " * 7 + "frankfurt 1000000"


@pytest.mark.parametrize("damage", ["substr(sealed, 1, 30)", "(SELECT sealed FROM secrets WHERE name = 'b')", "'a'"])
async def test_an_altered_secret_is_never_used_and_can_be_set_again(project, up, damage):
    folder = project({"up": up.config | BEARER, "other": up.config | {"headers": {"b": "${secret:b}"}}})
    async with folder.run() as running:
        for name in ("key", "b"):
            await running.perform("secrets/set", name=name, value=f"value-of-{name}")
    with closing(sqlite3.connect(folder.folder / ".swarmgate/records.db")) as database, database:
        database.execute(f"UPDATE secrets SET sealed = {damage} WHERE name = 'key'")
    async with folder.run() as running:
        wire = await running.wire()
        assert "the secret key was altered" in text_of(await wire.call("up__read"))
        assert code_of(await wire.call("other__read")) is None
        await running.perform("secrets/set", name="key", value="mended-value")
        assert code_of(await wire.call("up__read")) is None


async def test_another_master_key_is_refused(project):
    folder = project({})
    async with folder.run():
        pass
    with pytest.raises(SwarmgateError, match="another master key"):
        async with folder.run(master=MasterKey(b"x" * 32)):
            pass


def test_the_key_file_is_made_once_and_kept_private(monkeypatch, tmp_path):
    monkeypatch.setenv("SWARMGATE_MASTER_KEY", base64.b64encode(b"short").decode())
    with pytest.raises(SwarmgateError, match="SWARMGATE_MASTER_KEY must hold 32 bytes"):
        MasterKey.load()
    monkeypatch.delenv("SWARMGATE_MASTER_KEY")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    first, path = MasterKey.load().cli_token, key_file()
    assert path.is_relative_to(tmp_path) and list(path.parent.iterdir()) == [path]
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    path.write_bytes(b"\xef\xbb\xbf " + path.read_bytes().strip() + b"\r\n")
    assert MasterKey.load().cli_token == first
    path.chmod(0o644)
    with pytest.raises(SwarmgateError, match="chmod 600"):
        MasterKey.load()


async def test_a_credential_inside_a_variable_is_masked(start, up, child, monkeypatch):
    forms = {
        "DATABASE_URL": "postgres://app:{}@db.example.com/shop",
        "SENTRY_DSN": "https://{}@errors.example.com/7",
        "MYSQL_DSN": "app:{}@tcp(db:3306)/shop",
        "ODBC": "Server=db.example.com;Password='{}';Database=shop",
        "DB_PWD": "{}",
        "SERVICE_CREDENTIALS": "{}",
        "DBPW": "{}",
    }
    hidden = {name: f"made_up_value_for_{name.lower()}" for name in forms}
    for name, form in forms.items():
        monkeypatch.setenv(name, form.format(hidden[name]))
    env = {name: f"${{env:{name}}}" for name in forms} | {"DBPW": "redis://app:${env:DBPW}@db.example.com"}
    wire = await (await start({"up": up.config, "kid": child(env=env)}, mask=False)).wire()
    result = await wire.call("up__read", {"say": " ".join([*hidden.values(), "db.example.com"])})
    assert text_of(result) == "[REDACTED:secret] " * len(forms) + "db.example.com"
