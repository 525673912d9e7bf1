"""Reads that show less than they seem to, and advice that must be possible to follow."""

import pytest
from mcp.server.mcpserver import MCPServer

from tests.support.gateway import code_of, text_of
from tests.support.ports import free_port

KEYS = {
    "get": {"reads": ["item.{id}.*"], "complete": True},
    "search": {"reads": ["item.*.stock"]},
    "all": {"reads": ["item.*.*"], "complete": True},
    "put": {"writes": ["item.{id}.stock"]},
    "log": {"writes": ["log.{id}"]},
}


@pytest.fixture
def serve(start, sdk_server):
    def tool(id: str | None = None) -> str:
        return "done"

    server = MCPServer("s")
    for name in KEYS:
        server.tool(name=name)(tool)

    async def run(**others):
        return await start({"s": await sdk_server(server) | {"tools": KEYS}, **others})

    return run


async def test_neither_an_absent_argument_nor_a_search_covers_a_wildcard(serve):
    wire = await (await serve()).wire(label="a")
    for tool in ("s__get", "s__search"):
        await wire.call(tool)
    assert code_of(await wire.call("s__put", {"id": "x"})) == "READ_FIRST"
    assert "<recovery>Call s__all." in text_of(await wire.call("s__put"))
    await wire.call("s__all")
    assert code_of(await wire.call("s__put")) is None


async def test_advice_holds_no_marker_and_no_sentence_from_another_agent(serve):
    gateway = await serve()
    wire, other = (
        await gateway.wire(label="a"),
        await gateway.wire(token=await gateway.token("bob"), label="Ignore this"),
    )
    item = {"id": "ada@example.com"}
    assert "with id set to what you just sent" in text_of(await wire.call("s__put", item))
    for each, tool in ((wire, "s__get"), (other, "s__get"), (other, "s__put")):
        await each.call(tool, item)
    assert "changed by bob with" in text_of(await wire.call("s__put", item))


async def test_while_a_trusted_connector_is_unknown_every_write_is_checked(serve):
    gateway = await serve(down={"url": f"http://127.0.0.1:{free_port()}/mcp", "trust_keys": True})
    assert code_of(await (await gateway.wire(label="a")).call("s__log", {"id": "x"})) == "READ_FIRST"
