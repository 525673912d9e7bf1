"""The main job, on servers and a client that we did not write."""

from mcp import types
from mcp.server.mcpserver import MCPServer

from tests.support.gateway import ERAS, code_of, text_of
from tests.support.outside import npm_server


async def test_a_new_user_governs_three_real_servers(project, tmp_path, fixture_url):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/customer.txt").write_text("Write to ada@example.com about the order.")
    connectors = {
        "files": npm_server("filesystem", "./docs"),
        "everything": npm_server("everything") | {"budget": {"requests": 5}},
        "fixture": {"url": fixture_url},
    }
    folder = project(connectors)
    token = folder.cli("token", "create", "alice").stdout.strip()
    async with folder.serve() as gateway:
        for era in ERAS:
            async with gateway.client(era, token) as client:
                names = {tool.name for tool in (await client.list_tools()).tools}
                assert {"files__read_text_file", "everything__echo", "fixture__test_simple_text"} <= names
                assert text_of(await client.call_tool("everything__echo", {"message": "hi"})) == "Echo: hi"
                assert "simple text" in text_of(await client.call_tool("fixture__test_simple_text", {}))
                read = await client.call_tool("files__read_text_file", {"path": str(tmp_path / "docs/customer.txt")})
                assert text_of(read) == "Write to [REDACTED:email] about the order."
        async with gateway.client("modern", token) as client:
            loop = [code_of(await client.call_tool("everything__echo", {"message": "again"})) for _ in range(5)]
        assert loop == [None] * 3 + ["BUDGET_EXCEEDED"] * 2
    assert gateway.process.returncode == 0
    assert [record["outcome"] for record in folder.records("files", "call")] == ["policy", "policy"]


async def test_elicitation_is_bridged_across_eras(start, fixture_url, era):
    async def answer(context, params):
        return types.ElicitResult(action="accept", content={"name": "Ada", "response": "Ada"})

    gateway = await start({"old": {"url": fixture_url, "era": "legacy"}, "new": {"url": fixture_url, "era": "modern"}})
    async with gateway.client(era, elicitation_callback=answer) as client:
        assert "Ada" in text_of(await client.call_tool("old__test_elicitation", {"message": "Who?"}))
        assert "Ada" in text_of(await client.call_tool("new__test_input_required_result_elicitation", {}))
    assert len(gateway.records(event="call")) == 2


async def test_a_server_on_the_official_sdk_is_served_in_both_eras(start, sdk_server, era):
    server = MCPServer("sums")

    @server.tool()
    def add(a: int, b: int) -> int:
        return a + b

    wire = await (await start({"sums": await sdk_server(server)})).wire(era)
    assert (await wire.call("sums__add", {"a": 2**70, "b": 1}))["structuredContent"] == {"result": 2**70 + 1}
    assert code_of(await wire.call("sums__add", {"a": "one"})) == "VALIDATION_ERROR"
