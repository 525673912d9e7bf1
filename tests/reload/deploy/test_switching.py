"""Changing a running gateway's bundles."""

import asyncio
import hashlib
from contextlib import closing
from itertools import groupby

import pytest

from tests.reload.deploy.conftest import deploy, refusal, saying, sent, write
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of


def hash_of(source):
    return hashlib.sha256(source.encode()).hexdigest()


async def test_no_call_fails_while_versions_change_under_load(start, tmp_path):
    write(tmp_path, {"b.js": saying("file")})
    gateway = await start({"b": {"bundle": "b.js"}}, budget={"requests": 10**6})
    heard, stop = [[] for _ in range(12)], asyncio.Event()

    async def agent(number):
        wire = await gateway.wire(("modern", "legacy")[number % 2])
        while not stop.is_set():
            heard[number].append(text_of(await wire.call("b__say", {"wait": number * 5})))

    def all_hear(word):
        return eventually(lambda: all(each[-1:] == [word] for each in heard), 40)

    agents = asyncio.gather(*map(agent, range(len(heard))))
    try:
        await all_hear("file")
        for word in ("one", "two"):
            await deploy(gateway, "b", saying(word))
            await all_hear(word)
        await gateway.perform("bundles/restore", name="b", version=1)
        await all_hear("one")
        await gateway.perform("bundles/undeploy", name="b")
        await all_hear("file")
    finally:
        stop.set()
        await agents
    for each in heard:
        assert [word for word, _ in groupby(each)] == ["file", "one", "two", "one", "file"]
    assert len(gateway.gateway.context.isolates) == 1


HELD = """swarmgate.connector({tools: {
  count: {handler: (_, {state}) => String(state.n = (state.n ?? 0) + 1)},
  hold: {async handler({url}, {state}) {
    await fetch(url);
    return `old ${state.n = (state.n ?? 0) + 10}`;
  }},
}});"""


@pytest.fixture
async def held(start, tmp_path):
    """A gateway, and `hold(wire)`, which starts a write and returns a function that lets it end."""
    arrived = asyncio.Queue()
    async with await asyncio.start_server(lambda _, writer: arrived.put_nowait(writer), "127.0.0.1", 0) as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"

        async def hold(wire):
            running = wire.start("b__hold", {"url": f"http://{address}/"})
            writer = await arrived.get()

            async def finish():
                with closing(writer):
                    writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
                    return await running

            return finish

        write(tmp_path, {"b.js": HELD})
        yield await start({"b": {"bundle": "b.js", "egress": {"private": [address]}}}), hold


@pytest.mark.parametrize("cause", ["deploy", "reload"])
async def test_a_running_call_ends_on_its_own_version_and_no_change_to_the_state_is_lost(held, tmp_path, cause):
    gateway, hold = held
    wire = await gateway.wire()
    assert text_of(await wire.call("b__count")) == "1"
    finish = await hold(wire)
    if cause == "deploy":
        await deploy(gateway, "b", saying("new"))
    else:
        write(tmp_path, {"b.js": saying("new")})
        await gateway.perform("config/reload")
    assert set(await wire.tools()) == {"b__say", "b__count"}
    later = wire.start("b__count")
    await eventually(lambda: later.done() or len(gateway.gateway.pipeline.running) == 2)
    assert text_of(await finish()) == "old 11"
    assert text_of(await later) == "12"


async def test_a_bundle_without_state_switches_at_once_and_a_change_that_is_not_kept_fails(held):
    gateway, hold = held
    finish = await hold(wire := await gateway.wire())
    await deploy(gateway, "b", saying("new"))
    assert text_of(await wire.call("b__count")) == "1"
    assert code_of(await finish()) == "OUTCOME_UNKNOWN"
    assert text_of(await wire.call("b__count")) == "2"


async def test_a_new_name_is_announced_governed_audited_and_can_be_ended(start):
    gateway = await start({}, budget={"requests": 2})
    changes, first, second = [], saying("ada@example.com"), saying("two")

    async def note(message):
        changes.append(getattr(message, "method", None))

    async with gateway.client("legacy", message_handler=note) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["gateway__more"]
        await eventually(lambda: gateway.gateway.listeners.open)
        made = await deploy(gateway, "fresh", first)
        assert (made["number"], made["changed"], made["in_file"], made["tools"]) == (1, True, False, ["say", "count"])
        await eventually(lambda: "notifications/tools/list_changed" in changes)
        assert text_of(await client.call_tool("fresh__say", {})) == "[REDACTED:email]"
        assert await deploy(gateway, "fresh", first) == made | {"changed": False}
        await deploy(gateway, "fresh", second)
        assert text_of(await client.call_tool("fresh__say", {})) == "two"
        assert code_of(await client.call_tool("fresh__say", {})) == "BUDGET_EXCEEDED"
        await gateway.perform("bundles/undeploy", name="fresh")
        assert [tool.name for tool in (await client.list_tools()).tools] == ["gateway__more"]
        assert (await gateway.perform("bundles/restore", name="fresh", version=hash_of(first)[:8].upper()))[
            "number"
        ] == 1
    acts = [each for each in gateway.records() if each["event"].startswith("bundle.")]
    assert [(each["event"], each["subject"], each.get("bundle"), each.get("previous")) for each in acts] == [
        ("bundle.deploy", "fresh", hash_of(first), None),
        ("bundle.deploy", "fresh", hash_of(second), hash_of(first)),
        ("bundle.undeploy", "fresh", None, hash_of(second)),
        ("bundle.restore", "fresh", hash_of(first), None),
    ]


async def test_a_refused_change_leaves_everything_as_it_was(start):
    connectors = {"b": {"bundle": "absent.js"}, "server": {"command": "false"}}
    gateway = await start(connectors, limits={"bundle_size": "2KB"})
    await deploy(gateway, "b", saying("good"))
    for name, source, said in (
        ("b", "swarmgate.connector({", "Nothing was changed"),
        ("b", 'swarmgate; throw new Error("no luck")', "no luck"),
        ("b", "", "never calls swarmgate.connector()"),
        ("b", "swarmgate.connector({tools: {x: {verb: 'get', handler() {}}}})", "tools.x.verb"),
        ("new", "swarmgate.connector({tools: {x: {}}})", "x has no handler"),
        ("b", saying("x" * 2048), "larger than 2KB (limits.bundle_size)"),
        ("server", saying("x"), "server is a command connector in swarmgate.yaml, not a bundle"),
        ("a__b", saying("x"), "joined by single - or _"),
        ("gateway", saying("x"), "cannot be deployed to"),
    ):
        assert said in await refusal(gateway, "bundles/deploy", name=name, bundle=sent(source))
    for operation, arguments, said in (
        ("deploy", {"name": "b", "bundle": "not base64"}, "base64"),
        ("restore", {"name": "b", "version": 7}, "b has no version 7"),
        ("versions", {"name": "new"}, "no connector named new"),
        ("undeploy", {"name": "new"}, "Nothing is deployed"),
        ("undeploy", {"name": "b"}, "absent.js"),
    ):
        assert said in await refusal(gateway, f"bundles/{operation}", **arguments)
    wire = await gateway.wire()
    assert set(await wire.tools()) == {"b__say", "b__count"}
    assert text_of(await wire.call("b__say")) == "good"
    assert len(await gateway.perform("bundles/versions", name="b")) == 1
    assert len([each for each in gateway.records() if each["event"].startswith("bundle.")]) == 1


async def test_deploys_at_once_each_get_a_version_and_the_last_serves(start):
    gateway, words = await start({}), ("one", "two", "three", "one")
    await asyncio.gather(*(deploy(gateway, "b", saying(word)) for word in words))
    versions = await gateway.perform("bundles/versions", name="b")
    assert [each["number"] for each in versions] == [1, 2, 3]
    [serving] = [each["hash"] for each in versions if each["serving"]]
    assert hash_of(saying(text_of(await (await gateway.wire()).call("b__say")))) == serving
    assert gateway.records(event="bundle.deploy")[-1]["bundle"] == serving
