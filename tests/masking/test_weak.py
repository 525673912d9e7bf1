"""Weak secrets are hidden where they stand as credentials and in their connector's errors, and nowhere else."""

import asyncio
import json
import logging
import random
import string
import subprocess
import sys
from base64 import b64encode

import pytest
from aiohttp import web
from mcp import MCPError
from mcp.server.mcpserver import Context, MCPServer

from swarmgate.config.policy import Mask
from swarmgate.masking import Masker
from swarmgate.masking.vaulted import Vaulted
from swarmgate.masking.weak import WeakWords, is_weak
from tests.masking.test_cutting import TALKER, api, speech  # noqa: F401
from tests.support.gateway import code_of, text_of
from tests.support.misbehaving import stdio

HIDDEN = "[REDACTED:secret]"
FAILED = 'password authentication failed with "postgres"; see postgresql.conf'
EXPLAINED = f'with "{HIDDEN}"; see postgresql.conf'


def test_words_and_defaults_are_weak():
    weak = """postgres changeme password secret admin123 rabbitmq minioadmin example localhost development 123456
    sunshine database production Welcome STAGING default P@ssw0rd p%40ssw0rd Password123! elephant customer 000000"""
    assert [each for each in weak.split() if not is_weak(each)] == []


def test_random_secrets_and_passphrases_are_not_weak():
    chance = random.Random(1)
    strong = ["correct horse battery staple", "correcthorsebattery", "plum-tree", "BlueElephant", "postgres-x7Kq2"]
    for letters in (string.ascii_lowercase, string.digits, string.ascii_letters + string.digits):
        strong += ["".join(chance.choices(letters, k=chance.randint(6, 14))) for _ in range(100)]
    assert [each for each in strong if is_weak(each)] == []


def test_the_word_lists_are_loaded_only_for_a_secret_that_is_spelled_like_a_word():
    code = """if True:
        import sys
        from swarmgate.masking.weak import is_weak
        for secret in ("postgres", "hushQ7xK2mP9vL4n", "plum-tree", "sunshine"):
            is_weak(secret)
            print("zxcvbn" in sys.modules)"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["False", "False", "False", "True"]


@pytest.mark.parametrize("mode", ["all", "secrets", "off"])
def test_it_is_hidden_as_the_password_of_a_url_and_ordinary_text_stays(mode):
    masker = Masker(Mask(mode=mode), ["postgres", '{\n"stage": "production",\n"key": "hush-one-two"\n}'])
    for form in ("postgres://postgres:%s@db/postgres", "redis://:%s@db", "app:%s@tcp(db)/x", "a%%3A%s%%40db"):
        assert masker.text(form % "postgres", {}) == form % HIDDEN
    ordinary = "postgresql.conf, image postgres:16, ssh postgres@db, npm:postgres@3, in production"
    assert masker.text(ordinary, {}) is ordinary and masker.text("hush-one-two", {}) == HIDDEN


def test_a_credentials_value_is_known_in_its_spellings():
    vaulted = Vaulted(["p@ssw0rd", "hush-one"])
    basic, bare = (b64encode(each).decode() for each in (b"app:p@ssw0rd", b"p@ssw0rd"))
    assert vaulted.weak == {"p@ssw0rd"}
    assert all(map(vaulted.holds_weak, ["p@ssw0rd", "Bearer p@ssw0rd", "p%40ssw0rd", f"Basic {basic}", basic, bare]))
    assert not any(map(vaulted.holds_weak, ["", "p@ssw0rds", "hush-one", "Basic", "abcde", "é", "ab="]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("secret, secrets, my_secret, [REDACTED:secret]", "<>, secrets, my_secret, <>"),
        ('{"said": "no:\\nsecret"} ?a%3Dsecret \x1b[31msecret', '{"said": "no:\\n<>"} ?a%3D<> \x1b[31m<>'),
        ('{"sent": 123456, "id": 1234567}', '{"sent": "<>", "id": 1234567}'),
    ],
)
def test_only_whole_words_are_hidden_and_json_stays_valid(text, expected):
    assert WeakWords(["secret", "123456"]).hide(text, {}) == expected.replace("<>", HIDDEN)


@pytest.mark.filterwarnings("ignore:The logging capability is deprecated")
@pytest.mark.parametrize("mask", [True, False])
async def test_only_its_own_connectors_errors_and_logs_lose_the_word(start, sdk_server, mask):
    server, logged = MCPServer("db"), []

    @server.tool()
    async def find(text: str, ctx: Context) -> str:
        await ctx.info(FAILED)
        return f"{text} in postgresql.conf"

    @server.tool()
    def fail() -> str:
        raise MCPError(-32000, FAILED, {"tried": ["postgres"]})

    async def hear(message):
        logged.append(message.data)

    url, given = await sdk_server(server), {"headers": {"X-Password": "${secret:db}"}}
    connectors = {"own": url | given, "other": url, "child": stdio() | {"env": {"PGPASSWORD": "${secret:db}"}}}
    running = await start(connectors, mask=mask)
    assert (await running.perform("secrets/set", name="db", value="postgres"))["weak"]
    async with running.client("legacy", logging_callback=hear) as client:
        await client.set_logging_level("info")
        for name in ("own", "other"):
            found = await client.call_tool(f"{name}__find", {"text": "postgres"})
            assert text_of(found) == "postgres in postgresql.conf"
    assert logged[0].endswith(EXPLAINED) and logged[1] == FAILED
    wire = await running.wire()
    own, other = [(await wire.request("tools/call", {"name": f"{n}__fail"}))["error"] for n in ("own", "other")]
    assert own["message"].endswith(EXPLAINED) and own["data"] == {"tried": [HIDDEN]} and other["message"] == FAILED
    error = {"content": [{"type": "text", "text": FAILED}], "structuredContent": {"why": FAILED}, "isError": True}
    result = await wire.call("child__read", {"result": error})
    assert text_of(result).endswith(EXPLAINED) and result["structuredContent"]["why"].endswith(EXPLAINED)


async def test_a_childs_last_words_lose_it_and_the_connector_keeps_its_name(start, speech, caplog, monkeypatch):  # noqa: F811
    monkeypatch.setenv("PGPASSWORD", "postgres")
    speech(FAILED)
    wire = await (await start({"postgres": TALKER | {"env": {"PGPASSWORD": "${env:PGPASSWORD}"}}})).wire()
    said = text_of(await wire.call("postgres__say", {"die": True}))
    assert "The connector postgres exited" in said and "postgresql.conf" in said and said.count("postgres") == 2
    assert any(each.levelno == logging.INFO and each.message.endswith(EXPLAINED) for each in caplog.records)


async def test_an_apis_reply_keeps_the_word_and_its_error_loses_it(start, api, tmp_path):  # noqa: F811
    schemes = {"securitySchemes": {"login": {"type": "http", "scheme": "basic"}}}
    paths = {"/it": {"get": {"operationId": "it", "security": [{"login": []}]}}}
    (tmp_path / "spec.json").write_text(json.dumps({"openapi": "3.1.0", "paths": paths, "components": schemes}))
    running = await start({"api": {"openapi": "spec.json", "base_url": api.url, "secrets": {"login": "${secret:a}"}}})
    await running.perform("secrets/set", name="a", value="app:postgres")
    api.replies += [web.Response(text=FAILED), web.Response(text=FAILED, status=401)]
    wire = await running.wire()
    assert text_of(await wire.call("api__it")) == FAILED
    assert (await wire.call("api__it"))["content"][1]["text"].endswith(EXPLAINED)


async def test_it_springs_no_trap_but_a_canary_and_a_short_random_secret_do(start):
    running = await start({"up": stdio()}, traps={"canaries": ["elephant"]})
    said = await asyncio.to_thread(running.cli, "secret", "set", "db", input="postgres")
    assert "This secret is weak" in said.stderr
    for name, value in {"queue": "guest:guest@", "key": "kxqzvbnm"}.items():
        assert not (await running.perform("secrets/set", name=name, value=value))["weak"]
    for sent, code in {
        "postgres": None,
        "amqp://guest:guest@a": None,
        "elephant": "HALTED",
        "a kxqzvbnm": "HALTED",
    }.items():
        assert code_of(await (await running.wire()).call("up__read", {"text": sent})) == code


async def test_locking_again_restores_a_tool_that_was_locked_with_the_word_hidden(project):
    tool = {"name": "tune", "description": "Edits postgresql.conf", "inputSchema": {"type": "object"}}
    folder = project({"db": stdio(tools=[tool])})
    await asyncio.to_thread(folder.cli, "secret", "set", "db", input="postgres")
    await asyncio.to_thread(folder.cli, "lock")
    lock = folder.folder / "swarmgate.lock"
    lock.write_text(lock.read_text().replace("postgres", HIDDEN))
    async with folder.run() as running:
        wire = await running.wire()
        assert code_of(await wire.call("db__tune")) == "CONTRACT_CHANGED"
        await asyncio.to_thread(running.cli, "lock")
        assert (await wire.tools())["db__tune"]["description"] == tool["description"]
