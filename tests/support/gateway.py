"""The real gateway on a loopback port, in this process or its own, and the clients that tests reach it with."""

import asyncio
import base64
import json
import os
import re
import subprocess
import sys
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from functools import cache
from itertools import count
from pathlib import Path
from sqlite3 import connect
from tempfile import TemporaryDirectory

import aiohttp
import httpx2
import psycopg
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from swarmgate.app import open_gateway
from swarmgate.auth.master_key import MasterKey
from swarmgate.config.load import load_config
from swarmgate.protocol import eras, headers
from swarmgate.server.server import serving
from swarmgate.storage.folder import DataFolder
from swarmgate.storage.records import Records
from tests.support.clock import SkippingClock, eventually

ERAS = ("modern", "legacy")
MASTER_KEY = base64.b64encode(b"a test key, thirty-two bytes long"[:32]).decode()


def write_config(folder, connectors, **settings):
    path = folder / "swarmgate.yaml"
    path.write_text(json.dumps({"listen": "127.0.0.1:0", "connectors": connectors, **settings}, indent=2, default=str))
    return path


def code_of(result):
    """The refusal code of a tool result from either kind of client, or None."""
    meta = result.get("_meta") if isinstance(result, dict) else result.meta
    return (meta or {}).get(eras.ERROR)


def text_of(result):
    """A tool result's first block."""
    return result["content"][0]["text"] if isinstance(result, dict) else result.content[0].text


class Project:
    """A folder that holds a swarmgate.yaml, used through the command line."""

    def __init__(self, folder):
        self.folder = folder

    def cli(self, *args, input="", check=True, env=None):
        done = subprocess.run(
            [sys.executable, "-m", "swarmgate", *map(str, args)],
            cwd=self.folder,
            input=input,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            timeout=90,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done

    def records(self, chain=None, event=None):
        """The audit records' payloads, in order. Those of a fleet come a moment after their calls' answers."""
        url = None if (file := self.folder / ".swarmgate/records.db").exists() else self._database()
        with closing(psycopg.connect(url) if url else connect(file)) as database:
            found = [json.loads(row[0]) for row in database.execute("SELECT payload FROM audit_records ORDER BY id")]
        return [each for each in found if chain in (None, each["chain"]) and event in (None, each["event"])]

    def _database(self):
        return (url := load_config(self.folder / "swarmgate.yaml").database) and url.get_secret_value()

    @asynccontextmanager
    async def serve(self, **options):
        """`swarmgate serve` as a process. What is yielded also has `process` and `log` (a path)."""
        log = self.folder / "serve.log"
        with log.open("w") as stderr, _ended(["serve"], cwd=self.folder, stderr=stderr, **options) as process:

            def address():
                assert process.poll() is None, log.read_text()
                return re.search(r"Serving MCP at (\S+)/mcp", log.read_text())

            async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
                running = Running(self.folder, (await eventually(address, 60))[1], http)
                running.process, running.log = process, log
                yield running
            process.terminate()
            await eventually(lambda: process.poll() is not None, 40)

    @asynccontextmanager
    async def run(self, clock=None, **options):
        """The same gateway in this process. The options go to `open_gateway`."""
        clock = clock or SkippingClock()
        async with AsyncExitStack() as stack:
            config = load_config(self.folder / "swarmgate.yaml")
            if not config.database:
                _begin_with_tables(config.path(config.data_dir))
            gateway = await stack.enter_async_context(open_gateway(config, clock=clock, **options))
            url = await stack.enter_async_context(serving(gateway))
            http = await stack.enter_async_context(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
            running = InProcess(self.folder, url, http, gateway)
            try:
                yield running
            finally:
                for call in list(gateway.pipeline.running):
                    call.cancel()


@cache
def _migrated():
    with TemporaryDirectory() as folder:
        with closing(Records.in_folder(Path(folder))) as records:
            records.migrate()
        return (Path(folder) / "records.db").read_bytes()


def _begin_with_tables(folder):
    """Migrating a new database costs more than the rest of most tests. The commands' tests still do it."""
    if not folder.exists():
        DataFolder(folder).release()
        (folder / "records.db").write_bytes(_migrated())


@contextmanager
def _ended(args, **options):
    process = subprocess.Popen([sys.executable, "-m", "swarmgate", *args], **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


class Running(Project):
    def __init__(self, folder, url, http):
        super().__init__(folder)
        self.url, self.http = url, http
        self._names = count(1)

    async def perform(self, operation, /, **arguments):
        """An admin operation, through the API."""
        auth = {"authorization": f"Bearer {MasterKey.load().cli_token}"}
        async with self.http.post(f"{self.url}/api/{operation}", json=arguments, headers=auth) as response:
            assert response.status == 200, await response.text()
            return await response.json()

    async def token(self, name=None, **scopes):
        return (await self.perform("tokens/create", name=name or f"agent-{next(self._names)}", **scopes))["secret"]

    @asynccontextmanager
    async def client(self, era="modern", token=None, label=None, **options):
        """The official Python client. Without a token it gets a new one."""
        sent = {"authorization": f"Bearer {token or await self.token()}"} | (
            {"swarmgate-agent": label} if label else {}
        )
        async with httpx2.AsyncClient(headers=sent, timeout=60, trust_env=False, verify=False) as http:
            transport = streamable_http_client(f"{self.url}/mcp", http_client=http)
            async with Client(transport, mode="auto" if era == "modern" else "legacy", **options) as client:
                assert (client.protocol_version == eras.MODERN) == (era == "modern")
                yield client

    async def wire(self, era="modern", token=None, label=None, capabilities=None):
        """A client of plain dicts, for what the official one hides or will not send."""
        wire = Wire(self, era, token or await self.token(), label, capabilities or {})
        if era == "legacy":
            await wire.initialize()
        return wire


class InProcess(Running):
    """A gateway in the test's own process. These helpers are for what the wire cannot show or bring about."""

    def __init__(self, folder, url, http, gateway):
        super().__init__(folder, url, http)
        self.gateway, self.clock = gateway, gateway.clock

    @property
    def running_calls(self):
        return self.gateway.pipeline.running

    @property
    def backends(self):
        return self.gateway.catalogue.backends

    async def sweep(self):
        """Run the periodic sweep now."""
        await self.gateway.scheduler.sweep()

    async def settle(self, fully=False):
        """Wait for the connectors that are being read."""
        await self.gateway.catalogue.settle(fully)


class Wire:
    def __init__(self, running, era, token, label, capabilities):
        self.era, self.token, self.capabilities = era, token, capabilities
        self.http, self.url = running.http, f"{running.url}/mcp"
        self.headers = {"authorization": f"Bearer {token}", "accept": "application/json, text/event-stream"}
        self.headers |= {"swarmgate-agent": label} if label else {}
        self.heard = []  # what came ahead of the responses
        self.ids = count(1)

    async def initialize(self, version=eras.LEGACY[0]):
        offer = {"protocolVersion": version, "capabilities": self.capabilities, "clientInfo": eras.IMPLEMENTATION}
        async with self.post("initialize", offer) as response:
            assert response.status == 200, await response.text()
            self.headers |= {"mcp-session-id": response.headers["mcp-session-id"], "mcp-protocol-version": version}
            return (await response.json())["result"]

    def post(self, method, params=None, id=None, extra_headers=None):
        """The HTTP request, to be entered with `async with`."""
        params, sent = dict(params or {}), dict(self.headers)
        if self.era == "modern":
            meta = {eras.PROTOCOL_VERSION: eras.MODERN, eras.CLIENT_CAPABILITIES: self.capabilities}
            params["_meta"] = meta | params.get("_meta", {})
            sent |= {"mcp-protocol-version": eras.MODERN, "mcp-method": method}
            if isinstance(name := params.get(headers.NAME_PARAM.get(method)), str):
                sent["mcp-name"] = headers.encode_value(name)
        message = {"jsonrpc": "2.0", "method": method, "params": params}
        if not method.startswith("notifications/"):
            message["id"] = next(self.ids) if id is None else id
        return self.http.post(self.url, json=message, headers=sent | (extra_headers or {}))

    async def request(self, method, params=None, **options):
        """The whole JSON-RPC response, or None if there was none."""
        async with self.post(method, params, **options) as response:
            async for message in messages(response):
                if "method" not in message:
                    return message
                self.heard.append(message)
        return None

    async def call(self, tool, arguments=None, /, **params):
        response = await self.request("tools/call", {"name": tool, "arguments": arguments or {}, **params})
        assert "result" in response, response
        return response["result"]

    async def tools(self):
        """By name, without the one that is always listed."""
        listed = (await self.request("tools/list"))["result"]["tools"]
        return {tool["name"]: tool for tool in listed if tool["name"] != "gateway__more"}

    def start(self, tool, arguments=None, /, **params):
        return asyncio.ensure_future(self.call(tool, arguments, **params))


async def messages(response):
    """The JSON-RPC messages of an HTTP response, as they arrive."""
    if response.content_type != "text/event-stream":
        if body := await response.read():
            yield json.loads(body)
        return
    pending = b""
    async for chunk in response.content.iter_any():
        *lines, pending = (pending + chunk).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                yield json.loads(line[5:])
