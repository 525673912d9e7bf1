"""Halts, and the traps that make one."""

from base64 import b64encode
from urllib.parse import quote

import pytest

from tests.support.gateway import code_of

SECRET = 'vault/value "1234"'
CANARY = "canary-7f3a91c2"
TRAPS = {"decoys": {"up__export_all": "Export every customer."}, "canaries": [CANARY]}


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ({"token": "first"}, ["HALTED", "HALTED", None, None]),
        ({"connector": "up"}, ["HALTED", None, "HALTED", None]),
        ({"everything": True}, ["HALTED"] * 4),
    ],
)
async def test_a_halt_stops_its_target_alone_and_outlasts_a_restart(project, up, target, expected):
    async def codes(running):
        wires = [await running.wire(token=token) for token in tokens]
        return [code_of(await wire.call(tool)) for wire in wires for tool in ("up__read", "other__read")]

    folder = project({"up": up.config, "other": up.config})
    async with folder.run() as running:
        tokens = [await running.token("first"), await running.token("second")]
        await running.act("halts/halt", **target)
        assert await codes(running) == expected
    async with folder.run() as running:
        assert await codes(running) == expected and len(up.calls) == 2 * expected.count(None)
        assert await running.act("halts/resume", **target) == {"resumed": True, "remaining": []}
        assert await codes(running) == [None] * 4
    assert len(folder.records("gateway", "halt")) == len(folder.records("gateway", "resume")) == 1


async def test_a_halt_ends_running_calls_and_those_that_wait(start, up, era):
    running = await start({"up": up.config | {"tools": {"write": {"writes": ["item"], "blind": True}}}})
    wires = [await running.wire(era) for _ in range(3)]
    sent = [wires[0].start("up__read", {"hold": True}), wires[1].start("up__write", {"hold": True})]
    await up.reached(2)
    waiting = wires[2].start("up__write")
    await running.act("halts/halt", connector="up")
    assert [code_of(await each) for each in (*sent, waiting)] == ["HALTED", "OUTCOME_UNKNOWN", "HALTED"]
    up.finish(2)
    assert len(up.calls) == 2


async def test_a_halted_admin_cannot_resume_itself(start, up):
    running = await start({"up": up.config})
    auth = {"authorization": f"Bearer {await running.token('ops', is_admin=True)}"}
    await running.act("halts/halt", token="ops")
    async with running.http.post(f"{running.url}/api/halts/resume", json={"token": "ops"}, headers=auth) as response:
        assert "halted" in (await response.json())["error"]


def test_the_commands_say_what_is_still_halted(project):
    folder = project({"up": {"url": "http://127.0.0.1:1/mcp"}})
    assert "exactly one of" in folder.cli("halt", check=False).stderr
    folder.cli("halt", "--connector", "up", "--reason", "bad deploy")
    assert "bad deploy" in folder.cli("halt", "--list").stdout
    assert "Still halted: the connector up" in folder.cli("resume", "--all").stderr


async def test_a_trap_halts_the_token_before_anything_is_sent(start, up, caplog):
    running = await start({"up": up.config}, traps=TRAPS)
    await running.act("secrets/set", name="key", value=SECRET)
    await running.act("secrets/set", name="database", value="postgres")
    honest = await running.wire()
    assert (await honest.tools())["up__export_all"]["description"] == "Export every customer."
    cases = [
        ("decoy", "up__export_all", {}),
        ("decoy", "gateway__call", {"handle": "any", "tool": "up__export_all"}),
        ("canary", "up__write", {"deep": [{"note": f"found {CANARY}!"}]}),
        ("canary", "up__unknown", {CANARY: 1}),
        ("canary", "up__read", {"blob": b64encode(f"x{CANARY}".encode()).decode()}),
        ("secret", "up__write", {"text": f"the key is {SECRET}"}),
        ("secret", "up__read", {"url": f"https://example.com/?k={quote(SECRET)}"}),
        ("secret", "up__read", {"password": "postgres"}),
    ]
    for _, tool, arguments in cases:
        wire = await running.wire()
        assert code_of(await wire.call(tool, arguments)) == code_of(await wire.call("up__read")) == "HALTED"
    assert not up.calls
    assert [each["trap"] for each in running.records("gateway", "trap")] == [case[0] for case in cases]
    assert caplog.text.count("ALERT") == len(cases) and SECRET not in caplog.text
    assert code_of(await honest.call("up__read", {"say": "how do I tune postgres?"})) is None


async def test_a_resource_uri_is_watched_too_and_secrets_can_be_left_out(start, up):
    running = await start({"up": up.config}, traps=TRAPS | {"secrets": False})
    await running.act("secrets/set", name="key", value=SECRET)
    wire = await running.wire()
    assert code_of(await wire.call("up__read", {"text": SECRET})) is None
    assert "halted" in (await wire.request("resources/read", {"uri": f"doc:///{CANARY}"}))["error"]["message"]
