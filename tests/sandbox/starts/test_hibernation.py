"""An isolate that is not needed ends, and wakes with its state."""

import json

import psutil

from tests.support.clock import eventually
from tests.support.gateway import text_of

COUNTER = """
let sinceBoot = 0;
swarmgate.connector({tools: {count: {verb: "action", handler: async (_, {state}) => ({
  kept: (state.calls = (state.calls ?? 0) + 1),
  sinceBoot: ++sinceBoot,
  pid: (await Promise.resolve("import('node:process')").then(eval)).pid,
})}}});
"""


async def count(wire, name):
    return json.loads(text_of(await wire.call(f"{name}__count")))


async def test_an_idle_isolate_ends_and_wakes_with_its_state(start, tmp_path):
    (tmp_path / "counter.js").write_text(COUNTER)
    gateway = await start({"one": {"bundle": "counter.js"}}, limits={"isolate_idle": "5m"})
    wire = await gateway.wire()
    first = await count(wire, "one")
    await gateway.clock.skip(200)
    await gateway.sweep()
    assert await count(wire, "one") == {"kept": 2, "sinceBoot": 2, "pid": first["pid"]}
    await gateway.clock.skip(301)
    await gateway.sweep()
    await eventually(lambda: not psutil.pid_exists(first["pid"]))
    woken = await count(wire, "one")
    assert (woken["kept"], woken["sinceBoot"]) == (3, 1)


async def test_at_the_cap_the_longest_idle_hibernates(start, tmp_path):
    (tmp_path / "counter.js").write_text(COUNTER)
    gateway = await start({name: {"bundle": "counter.js"} for name in "abc"}, limits={"isolates": 2})
    wire = await gateway.wire()
    seen = [await count(wire, name) for name in "abacab"]
    assert [each["kept"] for each in seen] == [1, 1, 2, 1, 3, 2]
    assert [each["sinceBoot"] for each in seen] == [1, 1, 2, 1, 3, 1]
    await eventually(lambda: not psutil.pid_exists(seen[1]["pid"]))
