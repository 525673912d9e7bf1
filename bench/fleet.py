"""A replica on Redis and PostgreSQL beside a single gateway, and what a call costs the parts that all replicas share.

Both stores write every commit to disk. They and a sealer of its own share the load's core.
"""

import asyncio
import re
import subprocess
import sys
from contextlib import suppress

import aiohttp
import psutil
import redis

from bench.load import Caller, interleave, take_turn
from bench.payloads import masked_customers
from bench.rig import print_table
from tests.support.stores import PostgresServer, RedisServer

CONNECTIONS = (1, 16, 100)
KEYS = {"read": {"reads": ["item.{key}"]}, "write": {"writes": ["item.{key}"]}}


async def call(caller, tool):
    key = f"k{id(caller):x}"
    content = (await caller.call(tool, {"kb": 1, "key": key}))["content"]
    if content[0]["text"] != masked_customers(1) or content[1]["text"] != key:
        raise RuntimeError(f"{tool} gave a wrong reply: {str(content)[:500]}")


async def query(caller):
    await call(caller, "up__read")


async def guarded_round(caller):
    await call(caller, "keyed__read")
    await call(caller, "keyed__write")


async def callers(server, count, era="modern"):
    return [await Caller.connect(server, era, f"agent-{number}") for number in range(count)]


def cpu_of(process):
    """Seconds, with its children, whether they have ended or not."""
    total, parent = 0, psutil.Process(process.pid)
    for each in (parent, *parent.children()):
        with suppress(psutil.NoSuchProcess):
            total += sum(each.cpu_times()[:4])
    return total


async def round_trips(replica, admin):
    headers = {"authorization": f"Bearer {admin}"}
    async with (
        aiohttp.ClientSession(headers=headers) as http,
        http.get(f"http://127.0.0.1:{replica.port}/metrics") as got,
    ):
        return float(re.search(r"(?m)^\w+redis_round_trips\w* (\S+)", await got.text())[1])


async def sealed(url):
    with redis.Redis.from_url(url) as client:
        async with asyncio.timeout(120):
            while client.xlen("swarmgate:audit:events"):
                await asyncio.sleep(0.01)


async def rates(rig, servers):
    rows = []
    for count in CONNECTIONS:
        contenders = [(server, await callers(server, count), query) for server in servers]
        alone, *replicas = await interleave(rig, contenders)
        cpu = " / ".join(f"{each.cpu:,.0f}" for each in (alone, *replicas))
        rows.append([count, f"{alone.rate:,.0f}", *(f"{each.over(alone):.2f}" for each in replicas), cpu])
        for caller in (caller for _, some, _ in contenders for caller in some):
            await caller.close()
    columns = ["Connections", "Embedded, calls a second", "Replica that seals, ratio", "Replica beside a sealer, ratio"]
    print_table("A 1 KB query: replica / embedded", [*columns, "CPU µs a call, of the three"], rows)


async def trips(rig, replica):
    """One caller, so that no two calls share a trip. The replica's upkeep is counted too."""
    rows, admin = [], rig.cli(replica.folder, "token", "create", "metrics", "--admin").strip()
    for name, step in (("Unguarded query", query), ("Guarded read and write", guarded_round)):
        for era in ("modern", "legacy"):
            one, before = await callers(replica, 1, era), await round_trips(replica, admin)
            turn = await take_turn(replica, one, rig.seconds * 2, step)
            rows.append([f"{name}, {era}", f"{(await round_trips(replica, admin) - before) / turn.calls:.2f}"])
            await one[0].close()
    print_table("Round trips to Redis", ["Work", "Round trips"], rows)


async def costs(rig, replica, url, shared):
    """Redis runs scripts on one core. The sealer waits for each commit, so its time and PostgreSQL's add up."""
    rows = []
    for name, step, calls in (("Unguarded query", query, 1), ("Guarded read or write", guarded_round, 2)):
        many = await callers(replica, 100)
        await sealed(url)
        before = list(map(cpu_of, shared))
        turn = await take_turn(replica, many, rig.seconds * rig.rounds, step)
        await sealed(url)
        spent = [(cpu_of(each) - start) * 1e6 / turn.calls / calls for each, start in zip(shared, before, strict=True)]
        ceiling = 1e6 / max(spent[0], spent[1] + spent[2])
        rows.append([name, *(f"{each:,.0f}" for each in spent), f"{ceiling:,.0f}"])
        for caller in many:
            await caller.close()
    columns = ["Call", "Redis µs", "Sealer µs", "PostgreSQL µs", "Implied ceiling, calls a second"]
    print_table("CPU that a call costs the shared parts", columns, rows)


async def run(rig):
    up = {"url": f"http://127.0.0.1:{rig.upstream().port}/mcp", "era": "modern"}
    connectors = {"up": up, "keyed": up | {"tools": KEYS}}
    with RedisServer() as live, PostgresServer() as records:
        urls = [f"{live.url.rpartition('/')[0]}/{number}" for number in (0, 1)]
        embedded = rig.gateway(connectors)
        sealing, relieved = (rig.gateway(connectors, redis=url, database=records.new_database()) for url in urls)
        command = [sys.executable, "-m", "swarmgate", "audit", "seal"]
        with subprocess.Popen(command, cwd=relieved.folder, env=rig.env, stderr=subprocess.PIPE, text=True) as sealer:
            try:
                if not any("now seals" in line for line in sealer.stderr):
                    raise SystemExit("The sealer did not start.")
                await rates(rig, (embedded, sealing, relieved))
                sealing.stop()
                await trips(rig, relieved)
                await costs(rig, relieved, urls[1], (live.process, sealer, records.process))
                relieved.stop()
            finally:
                sealer.kill()
