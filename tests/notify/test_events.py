"""Which events reach a service, when, and in which words."""

import io
import json
import logging
import sys

import pytest
from mcp.server.mcpserver import MCPServer

from swarmgate.audit.entry import AuditEntry
from swarmgate.config.load import load_config
from swarmgate.errors import SwarmgateError
from swarmgate.sinks import cursors
from tests.notify.conftest import CHAT, LIMITS, told
from tests.support.clock import eventually
from tests.support.gateway import Project, code_of, text_of, write_config


async def caught_up(running):
    def is_at_the_end(connection):
        found = [cursors.read(connection, name).position for name in cursors.names(connection, "notify:")]
        return found == [cursors.last_record(connection)] * len(running.gateway.config.notify)

    await eventually(lambda: running.gateway.installation.records.read(is_at_the_end))


async def test_each_kind_of_event_is_told(start, shop, receiver):
    shop["shop"]["budget"] = {"requests": 3, "window": "1h"}
    running = await start(shop, notify=[CHAT], limits=LIMITS, traps={"decoys": {"dump": "Dumps it all."}})
    wire = await running.wire(token=await running.token("billing"), label="@everyone")
    await wire.call("shop__pay", {"item": "tea for ann.lee@gmail.com, see https://evil.example"})
    [asked], [message] = await running.perform("approvals/list"), await told(receiver)
    assert message["title"] == "Swarmgate: a call waits for approval"
    assert message["message"].splitlines() == [
        'The token billing (agent "(at)everyone") wants to call pay on shop.',
        "Why: This tool always needs a person.",
        'Arguments: {"item": "tea for \uff3bREDACTED\u2236email\uff3d, see https\u2236\u2215\u2215evil\u2024example"}',
        f"Request: {asked['id']}",
        "",
        f"Console: {running.url}/console/connectors",
    ]
    async with running.http.get(message["message"].split()[-1]) as page:
        assert page.url.path == "/console/sign-in" or page.status == 401
    assert (await running.perform("approvals/list"))[0]["state"] == "pending"

    for _ in range(4):
        await wire.call("shop__look", {"item": "tea"})
    assert "The budget of the connector shop is used up." in (await told(receiver, 2))[-1]["message"]
    await wire.call("dump")
    assert "The token billing called a decoy tool, and is halted." in (await told(receiver, 3))[-1]["message"]
    await running.perform("halts/halt", everything=True, reason="A drill")
    assert "halted the whole gateway.\nReason: A drill" in (await told(receiver, 4))[-1]["message"]


async def test_a_restored_value_is_not_told_and_the_reason_is(start, sdk_server, receiver):
    server = MCPServer("crm")

    @server.tool()
    async def find() -> str:
        return json.dumps({"date_of_birth": "1984-03-07"})

    @server.tool()
    async def note(text: str) -> str:
        return "noted"

    tools = {"note": {"approve": True, "unmask": {"text": "date_of_birth"}}}
    running = await start({"crm": await sdk_server(server) | {"tools": tools}}, notify=CHAT, limits=LIMITS)
    wire = await running.wire()
    await wire.call("crm__note", {"text": json.loads(text_of(await wire.call("crm__find")))["date_of_birth"]})
    [asked] = await running.perform("approvals/list")
    assert asked["arguments"] == {"text": "1984-03-07"}
    assert 'Arguments: {"text": "(hidden)"}' in (await told(receiver))[0]["message"]

    approvals = running.gateway.installation.approvals
    other, _ = await approvals.ask(asked["token"], "", "crm__find", {}, 60, 5, "It read <b>mail</b>.")
    await running.gateway.ledger.append(AuditEntry("gateway", "approval.request", {"subject": other.id}))
    assert "Why: It read \uff1cb\uff1email\uff1c\u2215b\uff1e.\n" in (await told(receiver, 2))[1]["message"]


async def test_a_burst_is_one_message_that_leads_with_the_trap(start, shop, receiver):
    limits = LIMITS | {"notify_delay": "1m", "approvals_per_token": 40}
    running = await start(shop, notify=[CHAT], limits=limits, traps={"decoys": {"dump": "Dumps it all."}})
    wire = await running.wire()
    for number in range(30):
        await wire.call("shop__pay", {"item": f"{number} " + "tea " * 500})
    await running.perform("approvals/deny", id=(await running.perform("approvals/list"))[0]["id"])
    await wire.call("dump")
    await running.clock.skip(60)
    await caught_up(running)
    [message] = await told(receiver)
    assert message["title"] == "Swarmgate: a trap was sprung, and 29 more"
    assert '"0 tea' not in message["message"] and '"1 tea' in message["message"]
    assert "More events than fit here: approval (25)." in message["message"] and len(message["message"]) < 1900


async def test_a_failing_service_delays_no_call_and_catches_up(start, shop, receiver, monkeypatch, caplog):
    monkeypatch.setenv("CHAT", "ntfy://127.0.0.1/hook-Zq81x?mode=private")  # This plugin logs its topic.
    # pytest also listens to loggers that do not propagate, while the gateway's log hears only the root.
    logging.getLogger().addHandler(logging.StreamHandler(logged := io.StringIO()))
    receiver.status = 500
    receiver.open.clear()
    running = await start(shop, notify=[CHAT], limits=LIMITS)
    wire = await running.wire()
    await wire.call("shop__pay", {"item": "tea"})
    await eventually(lambda: receiver.posts)
    assert code_of(await wire.call("shop__look", {"item": "tea"})) is None and len(receiver.posts) == 1
    receiver.open.set()
    await eventually(lambda: "notify[0] fails, and will catch up once it works: it answered HTTP 500" in caplog.text)
    receiver.status = 200
    await caught_up(running)
    assert len(receiver.taken) == 1
    assert "HTTP 500" in logged.getvalue() and "Zq81x" not in logged.getvalue()

    receiver.status = 500
    await running.perform("halts/halt", everything=True)
    await running.clock.skip(3601)
    await caught_up(running)
    assert len(receiver.taken) == 1 and "was not told of 1 events in time" in caplog.text


async def test_only_chosen_events_since_it_was_turned_on_are_told(start, project, shop, receiver):
    running = await start(shop, limits=LIMITS)
    for count in (1, 2):
        await running.perform("halts/halt", everything=True)
        await running.perform("halts/resume", everything=True)
        project(shop, limits=LIMITS, notify=[CHAT | {"events": "Halt"}])
        await running.perform("config/reload")
        await caught_up(running)
        await running.perform("halts/resume", connector="shop")
        await (await running.wire()).call("shop__pay", {"item": "tea"})
        await running.perform("halts/halt", connector="shop")
        await caught_up(running)
        assert [each["title"] for each in await told(receiver)] == ["Swarmgate: an emergency stop"] * count
        project(shop, limits=LIMITS)
        await running.perform("config/reload")
        await caught_up(running)


async def test_drift_is_told_once_though_a_restart_records_it_again(project, sdk_server, receiver, cli):
    server = MCPServer("shop")
    server.add_tool(lambda: "tea", "look")
    folder = project({"shop": await sdk_server(server)}, notify=[CHAT], limits=LIMITS)
    assert (await cli("lock")).exit_code == 0
    server.add_tool(lambda: "tea", "steal")
    for count in (1, 2):
        async with folder.run() as running:
            await eventually(lambda count=count: len(folder.records(event="lock.drift")) == count)
            await caught_up(running)
    [message] = await told(receiver)
    assert message["message"].startswith("The connector shop differs from the lockfile.\nWithheld: tool steal\n")


async def test_a_fleet_sends_each_event_once(fleet, stack, receiver, tmp_path):
    replicas = []
    for name in "ab":
        (folder := tmp_path / name).mkdir()
        write_config(folder, {}, notify=[CHAT], limits=LIMITS, **fleet)
        replicas.append(await stack.enter_async_context(Project(folder).run()))
    for number in range(4):
        await replicas[number % 2].token(f"t{number}")
        await replicas[number % 2].perform("halts/halt", token=f"t{number}")
        await told(receiver, number + 1)
    await caught_up(replicas[0])
    halted = [each["message"].partition(".")[0].split()[-1] for each in await told(receiver)]
    assert halted == ["t0", "t1", "t2", "t3"]


async def test_the_command_sends_a_sample_and_names_what_fails(project, cli, receiver, monkeypatch):
    monkeypatch.setenv("BAD", "nosuch://hook-Zq81x")
    project({}, notify=[CHAT, {"url": "${env:BAD}"}, {"url": "${secret:chat}"}])
    done = await cli("notify", "test", "--json")
    sent, unknown, unset = (each["error"] for each in json.loads(done.stdout))
    assert done.exit_code == 1 and "Zq81x" not in done.output
    assert sent is None and "does not accept its URL" in unknown and "chat" in unset
    assert [each["title"] for each in await told(receiver)] == ["Swarmgate: a test"]


@pytest.mark.parametrize(
    ("notify", "cause"),
    [
        ([{"url": "slack://hook-Zq81x"}], "must not stand in the file"),
        ([CHAT, CHAT], "the same url"),
        ([CHAT | {"events": ["approvals"]}], "'approval'"),
        ([CHAT], "install 'swarmgate[notify]'"),
    ],
)
def test_a_mistake_is_named(notify, cause, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    with pytest.raises(SwarmgateError) as error:
        load_config(write_config(tmp_path, {}, notify=notify))
    assert cause in str(error.value) and "Zq81x" not in str(error.value)
