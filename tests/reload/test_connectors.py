import asyncio
import json
from base64 import b64encode

import psutil
import pytest
from aiohttp import web

from swarmgate.guards.lockfile.admin import survey
from swarmgate.guards.lockfile.file import write_lock
from swarmgate.guards.lockfile.guard import LockfileGuard
from tests.pipeline.upstream import Upstream, tool
from tests.support.clock import eventually
from tests.support.gateway import code_of, messages, text_of

RED, BLUE = {"COLOUR": "red"}, {"COLOUR": "blue"}
SCRIPT = b'swarmgate.connector({tools: {hello: {description: "Greet", handler: () => "deployed"}}})'


class Slow(Upstream):
    """It answers one method once `go` is set."""

    def __init__(self, method="ping"):
        super().__init__()
        self.method, self.asked, self.go = method, asyncio.Event(), asyncio.Event()

    async def handle(self, request):
        if request.method != "POST" or (message := await request.json()).get("method") != self.method:
            return await super().handle(request)
        self.asked.set()
        await self.go.wait()
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": {}})


def said(result):
    return json.loads(text_of(result))


async def test_running_calls_finish_on_the_old_connector(tmp_path, start, shop, reload):
    gone = shop("gone", mask={"keys": ["salary"]})
    running = await start({"shop": shop(env=RED), "same": shop("same"), "gone": gone})
    agent = await running.wire("legacy")
    same = said(await agent.call("same__get"))["pid"]
    slow = [agent.start(f"{name}__put", {"until": name}) for name in ("shop", "gone")]
    await eventually(lambda: (tmp_path / "shop.started").exists() and (tmp_path / "gone.started").exists())

    done = await reload(running, {"shop": shop(env=BLUE), "same": shop("same"), "new": shop("new")})
    assert [done[key] for key in ("added", "removed", "replaced", "updated")] == [["new"], ["gone"], ["shop"], []]
    assert {name.partition("__")[0] for name in await agent.tools()} == {"shop", "same", "new"}
    assert said(await agent.call("shop__get"))["colour"] == "blue"
    assert said(await agent.call("same__get"))["pid"] == same

    for name in ("shop", "gone"):
        (tmp_path / name).touch()
    old, removed = map(said, await asyncio.gather(*slow))
    assert old["colour"] == "red" and removed["salary"].startswith("[REDACTED")
    await eventually(lambda: not psutil.pid_exists(old["pid"]) and not psutil.pid_exists(removed["pid"]))
    assert running.records("gateway", "config.reload")[0]["replaced"] == ["shop"]


async def test_no_call_is_dropped_while_its_connector_is_replaced(start, shop, reload):
    running = await start({"shop": shop()})
    agent, colours, stop = await running.wire(), set(), False

    async def keep_calling():
        while not stop:
            result = await agent.call("shop__put")
            assert code_of(result) is None, result
            colours.add(said(result)["colour"])
            assert "shop__put" in await agent.tools()

    callers = asyncio.gather(*(keep_calling() for _ in range(4)))
    for colour in "abc":
        await reload(running, {"shop": shop(env={"COLOUR": colour})})
        await eventually(lambda colour=colour: colour in colours or callers.done())
    stop = True
    await callers
    assert colours >= set("abc")


async def test_streams_hear_of_changes_and_keep_their_subscriptions(tmp_path, start, shop, reload):
    running = await start({"shop": shop(), "gone": shop("gone")})
    agent = await running.wire("legacy", await running.token(allow=["gone__get", "shop__doc:*"]))
    await agent.tools()
    async with running.http.get(agent.url, headers=agent.headers) as stream:
        assert "result" in await agent.request("resources/subscribe", {"uri": "doc://shop"})
        watchers = tmp_path / "shop.watched"
        await eventually(watchers.exists)
        await reload(running, {"shop": shop()})
        heard = await anext(each async for each in messages(stream) if "tools" in each["method"])
        assert heard["method"] == "notifications/tools/list_changed"
        await running.perform("config/reload", restart=["shop"])
        await eventually(lambda: len(set(watchers.read_text().split())) == 2)


async def test_a_specialist_comes_and_goes(start, shop, reload):
    running = await start({"shop": shop()})
    agent = await running.wire()
    assert (await reload(running, {"shop": shop(expose="handoff")}))["updated"] == ["shop"]
    opened = await agent.call("gateway__handoff", {"specialist": "shop", "intent": "buy"})
    through = {"handle": opened["structuredContent"]["handle"], "tool": "get"}
    assert said(await agent.call("gateway__call", through))["tool"] == "get"
    await reload(running, {})
    assert "shop" in text_of(await agent.call("gateway__call", through))
    assert running.records(event="call")[-1]["outcome"] != "gateway"
    assert "gateway__handoff" not in await agent.tools()


async def test_the_lockfile_is_read_too(start, shop, reload):
    running = await start({"shop": shop()})
    agent, both = await running.wire(), {"shop": shop(), "new": shop("new")}
    write_lock(running.gateway.guards[LockfileGuard].path, (await survey(running.gateway, [])).contracts)
    done = await reload(running, both)
    assert done["lock_changed"] and done["withheld"] == ["new"]
    assert [code_of(await agent.call(f"{name}__get")) for name in both] == [None, "CONTRACT_CHANGED"]


async def test_an_edited_file_replaces_its_connector_and_a_deploy_stays(tmp_path, start, reload):
    def manifest(text):
        resource = {"name": "a", "uri": "doc://a", "execute": {"type": "static", "content": text}}
        (tmp_path / "m.yaml").write_text(
            json.dumps({"version": "1.0", "server": {"name": "m"}, "resources": [resource]})
        )
        return {"docs": {"manifest": "m.yaml"}}

    running = await start(manifest("old"))
    agent = await running.wire()
    await running.perform("bundles/deploy", name="extra", bundle=b64encode(SCRIPT).decode())
    done = await reload(running, manifest("new"))
    assert (done["replaced"], done["removed"]) == (["docs"], [])
    assert (await agent.request("resources/read", {"uri": "doc://a"}))["result"]["contents"][0]["text"] == "new"
    done = await reload(running, {"extra": {"bundle": "missing.js", "prefix": False}})
    assert done["replaced"] == ["extra"] and text_of(await agent.call("hello")) == "deployed"


async def test_a_bundle_keeps_its_state_until_it_is_restarted(tmp_path, start, reload):
    def counter(step):
        tools = (
            f"{{count: {{description: 'Count', handler: (_, {{state}}) => String(state.n = (state.n ?? 0) + {step})}}}}"
        )
        (tmp_path / "b.js").write_text(f"swarmgate.connector({{tools: {tools}}})")
        return {"b": {"bundle": "b.js"}}

    running = await start(counter(1))
    agent = await running.wire()
    assert text_of(await agent.call("b__count")) == "1"
    assert (await reload(running, counter(10)))["replaced"] == ["b"]
    assert text_of(await agent.call("b__count")) == "11"
    await running.perform("config/reload", restart=["b"])
    assert text_of(await agent.call("b__count")) == "10"


@pytest.mark.parametrize("removed", [False, True])
async def test_a_handoff_that_is_opening_follows_a_reload(stack, start, reload, removed):
    old, new = [await stack.enter_async_context(Slow().serving()) for _ in range(2)]
    new.tools = [tool("newer")]
    new.go.set()
    running = await start({"shop": old.config | {"expose": "handoff"}})
    agent = await running.wire()
    await agent.tools()
    opening = agent.start("gateway__handoff", {"specialist": "shop", "intent": "buy"})
    await old.asked.wait()
    await reload(running, {"other" if removed else "shop": new.config | {"expose": "handoff"}})
    old.go.set()
    opened = await opening
    if removed:
        assert code_of(opened) == "FORBIDDEN" and not running.records("gateway", "handoff.open")
    else:
        assert [each["name"] for each in opened["structuredContent"]["tools"]] == ["shop__newer"] and new.asked.is_set()


async def test_a_subscription_that_is_being_made_follows_a_reload(stack, start, reload):
    old, new = [await stack.enter_async_context(Slow("resources/subscribe").serving()) for _ in range(2)]
    new.go.set()
    running = await start({"shop": old.config})
    agent = await running.wire("legacy")
    await agent.request("resources/read", {"uri": "doc:///open/a"})
    async with running.http.get(agent.url, headers=agent.headers):
        subscribing = asyncio.ensure_future(agent.request("resources/subscribe", {"uri": "doc:///open/a"}))
        await eventually(old.asked.is_set)
        await reload(running, {"shop": new.config})
        old.go.set()
        assert "result" in await subscribing
        await eventually(new.asked.is_set, 3)
