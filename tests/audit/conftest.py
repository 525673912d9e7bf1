import asyncio
import sqlite3
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

import pytest
from mcp.server.mcpserver import MCPServer
from typer.testing import CliRunner

from swarmgate.audit.entry import AuditEntry
from swarmgate.auth.master_key import MasterKey
from swarmgate.cli import app
from swarmgate.clock import Clock
from swarmgate.config.load import load_config
from swarmgate.errors import SwarmgateError
from swarmgate.installation import open_installation


@pytest.fixture
def audit(tmp_path, monkeypatch):
    """`audit(...)` gives the output of `swarmgate audit ...`, and `audit.error(...)` its failure."""
    monkeypatch.chdir(tmp_path)

    def run(*args):
        result = CliRunner().invoke(app, ["audit", *map(str, args)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    def error(*args):
        with pytest.raises(SwarmgateError) as failure:
            run(*args)
        return str(failure.value)

    run.error = error
    return run


@pytest.fixture
def sql(tmp_path):
    def run(statement, rows=None):
        with closing(sqlite3.connect(tmp_path / ".swarmgate/records.db")) as database, database:
            return (database.execute(statement) if rows is None else database.executemany(statement, rows)).fetchall()

    return run


@pytest.fixture
def installed(project, tmp_path):
    """`async with installed()` opens the data folder, without connectors or a server."""
    project({"shop": {"command": "unused"}})

    @asynccontextmanager
    async def opened(clock=None):
        config = load_config(tmp_path / "swarmgate.yaml")
        async with open_installation(config, MasterKey.load(), clock or Clock()) as installation:
            yield installation

    return opened


@pytest.fixture
async def chains(installed):
    """Five records in each of the chains `shop` and `bank`, in turn."""
    async with installed() as installation:
        entries = (AuditEntry(chain, "call", {"n": n}) for n in range(1, 6) for chain in ("shop", "bank"))
        await asyncio.gather(*map(installation.ledger.append, entries))


@pytest.fixture
async def shop(sdk_server):
    """An upstream with a query, `look`, and a write, `put`, which awaits `shop.during(item)`."""
    server, shop = MCPServer("shop"), SimpleNamespace(puts=[], during=lambda item: asyncio.sleep(0))

    @server.tool()
    async def look(item: str) -> str:
        return f"found {item}"

    @server.tool()
    async def put(item: str) -> str:
        shop.puts.append(item)
        await shop.during(item)
        return f"put {item}"

    shop.connectors = {"shop": await sdk_server(server) | {"tools": {"look": {"verb": "query"}}}}
    return shop
