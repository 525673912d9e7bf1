"""The memory ladder, on real children and on a container's files as the kernel lays them out."""

import sys

import psutil
import pytest

from swarmgate.memory.gauge import memory_in_use
from tests.server.sessions.test_slots import initialize
from tests.support.clock import eventually
from tests.support.gateway import text_of

MB = 2**20
CHILD = """
import json, os, sys, time
for line in sys.stdin:
    request = json.loads(line)
    result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
    if request["method"] == "tools/list":
        result = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("pid", "wait")]}
    elif request["method"] == "tools/call":
        if request["params"]["name"] == "wait":
            open("waiting", "w").close()
            while not os.path.exists("go"):
                time.sleep(0.01)
        result = {"content": [{"type": "text", "text": str(os.getpid())}]}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def lay_out(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


def group(folder, limit, used, cache=0):
    names = {"memory.max": limit, "memory.current": used, "memory.stat": f"anon 1\ninactive_file {cache}"}
    return {f"sys/fs/cgroup/{folder}{name}": text for name, text in names.items()}


V1 = {
    "proc/self/cgroup": "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": 200 * MB,
    "sys/fs/cgroup/memory/memory.usage_in_bytes": 120 * MB,
    "sys/fs/cgroup/memory/memory.stat": f"total_inactive_file {20 * MB}",
}


@pytest.mark.parametrize(
    "files",
    [
        {"proc/self/cgroup": "0::/"} | group("", 100 * MB, 80 * MB, cache=30 * MB),
        {"proc/self/cgroup": "0::/pod/app"} | group("pod/app/", "max", MB) | group("pod/", 100 * MB, 50 * MB),
        {"proc/self/cgroup": "0::/pod/app"} | group("pod/app/", 10 * MB, MB) | group("pod/", 100 * MB, 50 * MB),
        V1,
    ],
    ids=["cache is not counted", "an ancestor holds the limit", "the tightest counts", "version 1"],
)
def test_the_share_comes_from_the_container(tmp_path, files):
    assert memory_in_use(lay_out(tmp_path, files)) == 0.5


def test_without_a_container_it_is_a_share_of_the_machine(tmp_path):
    own = psutil.Process().memory_info().rss / psutil.virtual_memory().total
    assert own * 0.9 < memory_in_use(tmp_path) < 1


async def test_idle_children_close_oldest_first_until_there_is_room(start, tmp_path, caplog):
    gateway = await start(
        {"c": {"command": sys.executable, "args": ["-c", CHILD], "era": "legacy", "concurrent": True}}
    )
    wires = [await gateway.wire() for _ in range(5)]
    pids = [int(text_of(await wire.call("c__pid"))) for wire in wires]
    running = wires[0].start("c__wait")  # on the child that was used longest ago
    await eventually((tmp_path / "waiting").exists)

    async def sweep(base):
        gateway.gateway.memory.gauge = lambda: base + 0.06 * sum(map(psutil.pid_exists, pids))
        await gateway.sweep()
        return [psutil.pid_exists(pid) for pid in pids]

    assert await sweep(0.40) == [True] * 5
    assert "Memory is at 70%" in caplog.text
    assert await sweep(0.46) == [True, False, False, True, True]
    assert await sweep(0.90) == [True, False, False, False, False]
    (tmp_path / "go").touch()
    assert text_of(await running) == str(pids[0])
    assert int(text_of(await wires[1].call("c__pid"))) not in pids


async def test_under_pressure_sessions_sleep_after_thirty_seconds(start):
    gateway = await start({}, limits={"sessions_per_token": 1})
    token = (await gateway.wire("legacy")).token
    await gateway.clock.skip(31)
    for share, status in ((0.79, 429), (0.80, 200)):
        gateway.gateway.memory.gauge = lambda share=share: share
        await gateway.sweep()
        assert (await initialize(gateway, token))[0] == status
