"""Starts the soak's processes, and runs the load in rounds. Each round kills the HTTP upstreams once."""

import asyncio
import json
import os
import time

import aiohttp
import psutil

from bench.rig import MEASURED_CORE, Rig
from bench.soak import agents, census, office
from bench.soak.clients import PATIENCE, pause
from bench.soak.counters import Counters
from bench.soak.journal import Journal
from bench.soak.noise import Noise
from bench.soak.people import People, short_lived_provider
from swarmgate.auth.master_key import MasterKey
from tests.support.gateway import Running
from tests.support.ports import free_port
from tests.support.servers import asgi_server

LOAD, KILL_AT, OUTAGE, REST = 45, 15, 3, 13  # These are seconds of one round.
_QUIET = 1.5  # For this many seconds at the end of a rest, not even the children are called.
LIMITS = {"call_timeout": "2s", "isolate_call": "2s", "isolate_heap": "32MB", "pause_max": "2s", "sweep_interval": "2s"}
LIMITS |= {"write_doubt": "3s", "approval_wait": "2s", "turn_length": "3s", "clock_skew": "10s"}
# Nearly all that is kept for a while ends within a rest, so that the last moments of the load do not decide a census.
LIMITS |= dict.fromkeys(("connection_idle", "session_idle", "task_lifetime", "page_lifetime"), "8s")
LIMITS |= {"session_lifetime": "40s", "approval_lifetime": "1m", "keep_alive_outbound": "8s"}
# Receipts and agents are kept by number. They must reach it in the warm-up, or their filling up would pass for a leak.
LIMITS |= {"reads_per_agent": 100, "agents_per_connector": 20}
# Past this rate a token's refusals are recorded as counts, in which a call's trace cannot be found.
LIMITS |= {"refusal_record_rate": "4MB"}


class SoakRig(Rig):
    def serve(self, folder, port, token):
        arguments = ["-m", "bench.soak.census", "-c", folder / "swarmgate.yaml", "serve"]
        server = self.start(arguments, port, MEASURED_CORE, "/readyz")
        server.token, server.folder = token, folder
        return server


class _Upstreams:
    """The process that is killed. Its second port is the host that the confined server must not reach."""

    def __init__(self, rig):
        self._rig, self._ports, self.journal = rig, (free_port(), free_port()), Journal(rig.folder / "journal")
        self.base, self.unlisted = (f"http://127.0.0.1:{port}" for port in self._ports)
        self._start()

    def _start(self):
        arguments = ["-m", "bench.soak.upstreams", *self._ports, self.journal.path]
        self._process = self._rig.start(arguments, self._ports[0], None).process

    async def kill_for_a_while(self):
        await asyncio.sleep(KILL_AT)
        self._process.kill()
        self._process.wait()
        await asyncio.sleep(OUTAGE)
        await asyncio.to_thread(self._start)


def _session(tally, connections=0):
    """Its connections close within a rest, unless they are in use."""

    async def count(session, context, request):
        tally.requests += request.url.path in ("/mcp", "/a2a")

    (tracing := aiohttp.TraceConfig()).on_request_start.append(count)
    connector = aiohttp.TCPConnector(limit=connections, keepalive_timeout=5)
    return aiohttp.ClientSession(connector=connector, trace_configs=[tracing])


async def _scrape(gateway):
    """Reading the metrics makes the gateway add up its last batch of calls, which a census would otherwise count."""
    headers = {"authorization": f"Bearer {MasterKey.load().cli_token}"}
    async with gateway.http.get(f"{gateway.url}/metrics", headers=headers, raise_for_status=True) as response:
        await response.read()


async def _round(server, workloads, upstreams):
    """Run the load, and wait for its last calls. Return the gateway's largest resident size meanwhile."""
    stop, peak = asyncio.Event(), 0
    async with asyncio.timeout(LOAD + 2 * PATIENCE), asyncio.TaskGroup() as group:
        for task in (upstreams.kill_for_a_while(), *(task for each in workloads for task in each.tasks(stop))):
            group.create_task(task)
        asyncio.get_running_loop().call_later(LOAD, stop.set)
        while await pause(stop, 0.5):
            peak = max(peak, server.megabytes())
    return peak


async def soak(rig, options, tally):
    """Return the stopped gateway, a census for each round, and the workloads' faults."""
    upstreams, provider, censuses = _Upstreams(rig), short_lived_provider(), []
    os.environ["SWARMGATE_MASTER_KEY"] = rig.env["SWARMGATE_MASTER_KEY"]
    async with asgi_server(provider) as provider.url, _session(tally) as http, _session(tally, 4) as lasting:
        people = People(provider, rig.folder, upstreams.base, upstreams.unlisted, upstreams.journal, tally)
        callers = agents.Agents(rig.folder, upstreams.base, options.agents, options.rate, tally)
        workloads = [callers, Noise(rig), Counters(rig), people]
        connectors = {name: settings for each in workloads for name, settings in each.connectors.items()}
        features = {"rules": agents.RULES + office.RULES, "scripts": True, "auth": people.auth}
        # The provider runs on this loop, and must answer a gateway that is starting.
        server = await asyncio.to_thread(rig.gateway, connectors, limits=LIMITS, **features)
        gateway = Running(server.folder, f"http://127.0.0.1:{server.port}", http)
        await people.log_in(gateway, server)
        server = await asyncio.to_thread(rig.serve, server.folder, server.port, server.token)
        for each in workloads:
            await each.prepare(gateway)
        await census.take(server)  # The first census sets itself up, which takes memory.
        # The keeper's connections outlast the rests, so that what piles up on a long-lived one is counted.
        keeper, began = Running(server.folder, gateway.url, lasting), time.monotonic()
        for number in range(1, options.minutes + 1):
            keeping = asyncio.create_task(callers.keep_children(keeper, quiet := asyncio.Event()))
            peak = await _round(server, workloads, upstreams)
            await asyncio.sleep(REST - _QUIET)
            quiet.set()
            await keeping
            await _scrape(keeper)
            await asyncio.sleep(_QUIET)
            censuses.append(taken := await census.take(server) | {"requests": tally.requests})
            taken["figures"]["The gateway's peak MB under load"] = peak
            print(f"Round {number}: {tally.requests:,} requests, {server.megabytes():.1f} MB at rest.", flush=True)
            if options.censuses:
                with options.censuses.open("a") as file:
                    print(json.dumps(taken), file=file)
        minutes = (time.monotonic() - began) / 60
        print(f"\n{options.minutes} rounds took {minutes:.1f} minutes, and made {tally.requests:,} requests.")
        faults = [fault for each in workloads for fault in await each.faults(options.minutes)]
        children = server.process.children(recursive=True)
        await asyncio.to_thread(server.stop)
    return server, censuses, faults + [f"{each} outlived the gateway" for each in psutil.wait_procs(children, 5)[1]]
