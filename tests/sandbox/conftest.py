import asyncio
import shutil
from contextlib import asynccontextmanager

import psutil
import pytest
from aiohttp import web

from swarmgate.sandbox import watchdog, worker
from swarmgate.sandbox.isolate import Isolate
from tests.support.clock import eventually
from tests.support.gateway import text_of
from tests.support.ports import free_port

# `load` imports a module, which a script cannot do directly. `raw` and `frame` write on the worker's pipe.
SUSPECT = """
const load = (...args) => Promise.resolve(`import(${JSON.stringify(args).slice(1, -1)})`).then(eval);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const never = new Promise(() => {});
const raw = (bytes) => Deno.stdout.writeSync(new Uint8Array(bytes));
const framed = (head, payload = "") => {
  const text = typeof head === "string" ? head : JSON.stringify(head);
  const [a, b] = [text, payload].map((each) => new TextEncoder().encode(each));
  return [0, 0, a.length >> 8, a.length & 255, 0, 0, b.length >> 8, b.length & 255, ...a, ...b];
};
const frame = (...args) => raw(framed(...args));
const run = ({code}, {state, secrets, signal}) => eval(`(async () => { ${code} })()`);
swarmgate.connector({tools: {run: {verb: "action", handler: run}, brief: {verb: "action", handler: run}}});
"""
NEIGHBOUR = """
let calls = 0;  // not in its state, so that a restart would show
swarmgate.connector({tools: {count: {verb: "action", handler: () => String(++calls)}}});
"""


class Site:
    """A loopback server. `/hang` never answers, and `/meet/N` answers once N requests wait there."""

    def __init__(self):
        self.hanging = self.most_hanging = self.met = 0
        self._all_met = asyncio.Event()

    async def handle(self, request):
        if request.path == "/hang":
            self.hanging += 1
            self.most_hanging = max(self.hanging, self.most_hanging)
            try:
                await asyncio.Future()
            finally:
                self.hanging -= 1
        if request.path.startswith("/meet/"):
            self.met += 1
            if self.met == int(request.path[6:]):
                self._all_met.set()
            await self._all_met.wait()
        return web.Response(text="x" * 10**6 if request.path == "/large" else "hello")


@pytest.fixture
async def site():
    site = Site()
    runner = web.ServerRunner(web.Server(site.handle, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", free_port()).start()
    site.address = f"127.0.0.1:{runner.addresses[0][1]}"
    site.url = f"http://{site.address}"
    yield site
    await runner.cleanup()


@asynccontextmanager
async def neighbour_answering(gateway):
    """Calls the bundle `neighbour` from before the block until after it, and fails on a wrong answer or none."""
    wire, answers = await gateway.wire(), 0

    async def ask():
        nonlocal answers
        assert text_of(await wire.call("neighbour__count")) == str(answers + 1)
        answers += 1

    async def keep_asking():
        while True:
            await asyncio.sleep(0.03)
            await ask()

    await ask()
    calling = asyncio.create_task(keep_asking())
    try:
        yield
        before = answers
        await eventually(lambda: answers >= before + 2 or calling.done(), 20)
    finally:
        if not calling.cancel():
            calling.result()


class Yard:
    """A gateway with a bundle that runs whatever it is sent, and a neighbour that is called all the while."""

    def __init__(self, gateway, wire, isolates):
        self.gateway, self.wire, self._isolates = gateway, wire, isolates

    @property
    def isolate(self):
        return self._isolates[-1]

    async def run(self, code, tool="run"):
        return await self.wire.call(f"suspect__{tool}", {"code": code})

    async def text(self, code):
        result = await self.run(code)
        assert not result.get("isError"), (code, result)
        return text_of(result)

    async def after(self, isolate, *, ended):
        """The bundle works on the next call, in the same process unless that was to be ended."""
        assert await self.text("return 'alive'") == "alive"
        assert (self.isolate is not isolate) == ended
        if ended:
            async with asyncio.timeout(10):
                while psutil.pid_exists(isolate.pid):
                    await asyncio.sleep(0.01)

    async def fails(self, code, *, ended, tool="run"):
        isolate = self.isolate
        result = await self.run(code, tool)
        assert result.get("isError"), (code, result)
        assert bool(isolate.fault) == ended, (code, result)
        await self.after(isolate, ended=ended)
        return result


@pytest.fixture
def nothing_hidden(tmp_path, monkeypatch):
    """Hiding globals is no boundary, so these tests hand the bundle all of them, `Deno` included."""
    folder = tmp_path / "guest"
    folder.mkdir()
    shutil.copy(worker._HERE / "confine.py", folder)
    before, hiding, after = (worker._HERE / "worker.js").read_text().partition("delete globalThis[name]")
    assert hiding
    (folder / "worker.js").write_text(before + after)
    monkeypatch.setattr(worker, "_HERE", folder)


@pytest.fixture
def impatient(monkeypatch):
    """For tests that block a worker on purpose."""
    monkeypatch.setattr(watchdog, "_LEAST_BLOCK", 0.3)


@pytest.fixture
async def yard(start, stack, site, tmp_path, monkeypatch, nothing_hidden):
    """`await yard(**limits)`. The test fails if the neighbour ever gave a wrong answer or none."""
    isolates, boot = [], Isolate.boot

    async def noting(isolate, bundle, *rest):
        if bundle.source == SUSPECT.encode():
            isolates.append(isolate)
        await boot(isolate, bundle, *rest)

    monkeypatch.setattr(Isolate, "boot", noting)
    monkeypatch.setattr(watchdog, "_TICK", 0.05)  # it goes by real time, which a test cannot skip
    (tmp_path / "suspect.js").write_text(SUSPECT)
    (tmp_path / "neighbour.js").write_text(NEIGHBOUR)

    async def open_yard(**limits):
        suspect = {"egress": {"private": [site.address]}, "tools": {"brief": {"timeout": "300ms"}}}
        connectors = {
            "suspect": {"bundle": "suspect.js", **suspect},
            "neighbour": {"bundle": "neighbour.js", "secrets": {"KEY": "the-neighbours-own"}},
        }
        gateway = await start(connectors, limits=limits)
        yard = Yard(gateway, await gateway.wire(), isolates)
        assert await yard.text("return 'alive'") == "alive"
        await stack.enter_async_context(neighbour_answering(gateway))
        return yard

    return open_yard
