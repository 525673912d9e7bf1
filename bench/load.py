"""A closed-loop MCP client that is cheap enough to saturate a server from one core, and checks every reply."""

import asyncio
import time
from dataclasses import dataclass
from statistics import median

import httptools
import msgspec

from swarmgate.protocol import eras


class Caller(asyncio.Protocol):
    """One connection, which in the legacy era is one session."""

    def __init__(self, server, era, label=None):
        self.era, self.next_id = era, 0
        self.headers = {
            "host": f"127.0.0.1:{server.port}",
            "authorization": f"Bearer {server.token or 'none'}",
            "content-type": "application/json",
            "accept": "application/json, text/event-stream",
        } | ({"swarmgate-agent": label} if label else {})
        self.parser = httptools.HttpResponseParser(self)
        self.chunks, self.reply = [], None

    @classmethod
    async def connect(cls, server, era, label=None):
        loop = asyncio.get_running_loop()
        _, caller = await loop.create_connection(lambda: cls(server, era, label), "127.0.0.1", server.port)
        if era == "legacy":
            await caller.initialize()
        return caller

    def connection_made(self, transport):
        self.transport = transport

    def connection_lost(self, error):
        if self.reply and not self.reply.done():
            self.reply.set_exception(ConnectionError("the server closed the connection"))

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_header(self, name, value):
        if name.lower() == b"mcp-session-id":
            self.headers["mcp-session-id"] = value.decode()

    def on_body(self, body):
        self.chunks.append(body)

    def on_message_complete(self):
        body, self.chunks = b"".join(self.chunks), []
        if not self.reply.done():
            self.reply.set_result(body)

    def send(self, message, headers=None, verb="POST"):
        body = msgspec.json.encode({"jsonrpc": "2.0", **message}) if message else b""
        lines = "".join(f"{name}: {value}\r\n" for name, value in (self.headers | (headers or {})).items())
        self.reply = asyncio.get_running_loop().create_future()
        self.transport.write(f"{verb} /mcp HTTP/1.1\r\n{lines}content-length: {len(body)}\r\n\r\n".encode() + body)
        return self.reply

    async def initialize(self):
        self.headers.pop("mcp-session-id", None)
        offer = {"protocolVersion": eras.LEGACY[0], "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
        reply = await self.send({"id": 0, "method": "initialize", "params": offer})
        if b'"result"' not in reply:
            raise RuntimeError(f"initialize failed: {reply}")
        self.headers["mcp-protocol-version"] = eras.LEGACY[0]
        await self.send({"method": "notifications/initialized"})

    async def call(self, tool, arguments):
        self.next_id += 1
        params, headers = {"name": tool, "arguments": arguments}, None
        if self.era == "modern":
            params["_meta"] = {eras.PROTOCOL_VERSION: eras.MODERN, eras.CLIENT_CAPABILITIES: {}}
            headers = {"mcp-protocol-version": eras.MODERN, "mcp-method": "tools/call", "mcp-name": tool}
        body = await self.send({"id": self.next_id, "method": "tools/call", "params": params}, headers)
        reply = msgspec.json.decode(body if body.startswith(b"{") else body.rpartition(b"data: ")[2])
        if reply.get("id") != self.next_id or "result" not in reply or reply["result"].get("isError"):
            raise RuntimeError(f"{tool} failed: {body[:500]}")
        return reply["result"]

    async def close(self):
        if self.era == "legacy":
            await self.send(None, verb="DELETE")
        self.transport.close()


@dataclass
class Turn:
    calls: int
    rate: float  # calls a second
    p50: float  # milliseconds
    p99: float
    cpu: float  # the server's microseconds a call
    rounds: tuple = ()  # the turns that this one is the median of

    @classmethod
    def median_of(cls, turns):
        figures = (median(getattr(turn, name) for turn in turns) for name in ("rate", "p50", "p99", "cpu"))
        return cls(sum(turn.calls for turn in turns), *figures, tuple(turns))

    def over(self, other, figure="rate"):
        """The median of each round's ratio. Turns of one round met the machine at about the same speed."""
        pairs = zip(self.rounds, other.rounds, strict=True)
        return median(getattr(ours, figure) / getattr(theirs, figure) for ours, theirs in pairs)


async def take_turn(server, callers, seconds, step):
    """Every caller repeats `await step(caller)`, which makes one call and checks it, for `seconds`."""
    latencies = []

    async def repeat(caller):
        while (sent := time.perf_counter()) < began + seconds:
            await step(caller)
            latencies.append((time.perf_counter() - sent) * 1000)

    cpu, began = server.cpu(), time.perf_counter()
    async with asyncio.timeout(seconds + 120):
        await asyncio.gather(*map(repeat, callers))
    elapsed, count = time.perf_counter() - began, len(latencies)
    latencies.sort()
    return Turn(
        count, count / elapsed, latencies[count // 2], latencies[count * 99 // 100], (server.cpu() - cpu) / count * 1e6
    )


async def at_rest(servers):
    """An idle gateway rolls up its records for the console, which must not slow the next turn on its core."""
    for _ in range(200):
        before = sum(server.cpu() for server in servers)
        await asyncio.sleep(0.06)
        if sum(server.cpu() for server in servers) - before < 0.015:
            return


async def interleave(rig, contenders):
    """`contenders` is a list of (server, callers, step). Gives each one's median turn, after a warm-up."""
    for server, callers, step in contenders:
        await take_turn(server, callers, rig.seconds / 4, step)

    async def rested_turn(server, callers, step):
        await at_rest([each[0] for each in contenders])
        return await take_turn(server, callers, rig.seconds, step)

    rounds = [[await rested_turn(*contender) for contender in contenders] for _ in range(rig.rounds)]
    return [Turn.median_of(turns) for turns in zip(*rounds, strict=True)]
