"""The defaults for stdio, on the servers that they were chosen for."""

import asyncio

import pytest
from mcp import types

from tests.support.clock import eventually
from tests.support.outside import npm_server


async def test_server_memory_keeps_a_hundred_concurrent_writes(start, tmp_path):
    gateway = await start({"memory": npm_server("memory") | {"env": {"MEMORY_FILE_PATH": tmp_path / "graph.jsonl"}}})
    wires = [await gateway.wire(), await gateway.wire()]  # two children on one file
    entities = [{"name": f"e{n}", "entityType": "thing", "observations": []} for n in range(100)]
    await asyncio.gather(
        *(wires[n % 2].call("memory__create_entities", {"entities": [each]}) for n, each in enumerate(entities))
    )
    graph = (await wires[0].call("memory__read_graph"))["structuredContent"]
    assert {each["name"] for each in graph["entities"]} == {each["name"] for each in entities}


@pytest.mark.parametrize(("roots", "era"), [("none", "legacy"), ("caller", "legacy"), ("caller", "modern")])
async def test_a_callers_roots_replace_the_folder_limit_only_when_configured(start, tmp_path, roots, era):
    for name in ("docs", "home"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "note").write_text(name)

    async def list_roots(context):
        return types.ListRootsResult(roots=[types.Root(uri=(tmp_path / "home").as_uri())])

    gateway = await start({"files": npm_server("filesystem", "docs") | ({"roots": roots} if roots == "caller" else {})})
    async with gateway.client(era, list_roots_callback=list_roots) as client:

        async def can_read(name):
            return not (
                await client.call_tool("files__read_text_file", {"path": str(tmp_path / name / "note")})
            ).is_error

        await eventually(lambda: can_read("home" if roots == "caller" else "docs"))
        assert not await can_read("docs" if roots == "caller" else "home")
