"""A fleet of release 0.1.0 is stopped with work under way, and this release goes on from its stores and folders."""

import json
import os
import sqlite3
from contextlib import closing

from tests.released.cable import Cable
from tests.sinks.commands import command
from tests.support.gateway import Project, Wire, code_of, text_of, write_config

SHOP = """\
const inputSchema = { type: "object", properties: { id: { type: "string" } } };
swarmgate.connector({
  workflow: { initial: "empty", states: { empty: { on: { ADD: "cart" } }, cart: {} } },
  tools: {
    look: { verb: "query", inputSchema, handler: () => "zoe@example.com" },
    list: { verb: "query", handler: () => [1, 2, 3] },
    set: { inputSchema, handler: () => "Set" },
    mail: { inputSchema, handler: ({ id }) => [...id].reverse().join("") },
    add: { event: "ADD", handler: () => "Added" },
    pay: { states: ["cart"], handler: () => "Paid" },
  },
});
"""
RULES = {"look": {"reads": ["item.{id}"]}, "set": {"writes": ["item.{id}"]}, "mail": {"unmask": {"id": "email"}}}
CONNECTORS = {
    "shop": {"bundle": "shop.js", "max_items": 2, "tools": RULES},
    "expert": {"bundle": "shop.js", "expose": "handoff"},
}


async def a2a(running, token, method, **params):
    headers = {"authorization": f"Bearer {token}", "a2a-version": "1.0"}
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    async with running.http.post(f"{running.url}/a2a", json=request, headers=headers) as response:
        return (await response.json())["result"]


async def test_live_state_and_unsealed_events_outlast_the_upgrade(
    first_release, new_fleet, redis_server, tmp_path, stack
):
    def configure(**stores):
        write_config(tmp_path, CONNECTORS, limits={"replica_lease": "500ms", "shutdown_wait": "1s"}, **stores)

    (tmp_path / "shop.js").write_text(SHOP)
    project = Project(tmp_path)
    to_redis = await stack.enter_async_context(Cable(new_fleet["redis"]))
    to_database = await stack.enter_async_context(Cable(new_fleet["database"]))
    configure(redis=to_redis.url, database=to_database.url)
    async with project.serve(env=os.environ | first_release) as old:
        agent = await old.wire("legacy", label="night-shift")
        reference = text_of(await agent.call("shop__look", {"id": "1"}))
        cursor = (await agent.call("shop__list"))["_meta"]["dev.swarmgate/page"]["cursor"]
        opened = await agent.call("gateway__handoff", {"specialist": "expert", "intent": "Help"})
        await agent.call("shop__add")
        message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"data": {"tool": "shop__look"}}]}
        message["parts"][0]["data"]["arguments"] = {"id": "task"}
        task = (await a2a(old, agent.token, "SendMessage", message=message))["task"]

        to_database.pull()
        for tool in ("shop__look", "shop__set"):
            assert code_of(await agent.call(tool, {"id": "in the stream"})) is None
        to_redis.pull()
        assert code_of(await agent.call("shop__look", {"id": "in the spool"})) is None
    with closing(sqlite3.connect(tmp_path / ".swarmgate/spool.db")) as spool:
        assert spool.execute("SELECT count(*) FROM batches").fetchone()[0]
    assert redis_server.client.xlen("swarmgate:audit:events")

    configure(**new_fleet)
    async with project.run() as new:
        same = Wire(new, "legacy", agent.token, None, {})
        same.headers = agent.headers
        assert text_of(await same.call("shop__mail", {"id": reference}))[::-1] == "zoe@example.com"
        assert json.loads(text_of(await same.call("gateway__more", {"cursor": cursor}))) == [3]
        inner = {"handle": opened["structuredContent"]["handle"], "tool": "expert__add", "arguments": {}}
        assert text_of(await same.call("gateway__call", inner)) == "Added"
        assert text_of(await same.call("shop__pay")) == "Paid"
        assert (await a2a(new, agent.token, "GetTask", id=task["id"]))["artifacts"] == task["artifacts"]
        assert code_of(await same.call("shop__set", {"id": "1"})) in ("READ_FIRST", "STALE_STATE")
        await same.call("shop__look", {"id": "1"})
        assert text_of(await same.call("shop__set", {"id": "1"})) == "Set"

    listed = json.loads(await command(tmp_path, "audit", "list", "--json", "--limit", "0"))
    late = [
        (each["event"], each["tool"], each["arguments"]["id"], each.get("outcome"))
        for each in reversed(listed)
        if "in the" in str(each.get("arguments"))
    ]
    assert [each for each in late if each[0] != "intent"] == [
        ("call", "shop__look", "in the stream", "policy"),
        ("call", "shop__set", "in the stream", "ok"),
        ("call", "shop__look", "in the spool", "policy"),
    ]
    assert "audit.gap" not in {each["event"] for each in listed}
    assert f"Verified {len(listed)} records" in await command(tmp_path, "audit", "verify")
