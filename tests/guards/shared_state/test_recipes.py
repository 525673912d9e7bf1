"""The manual's recipes, on the real servers."""

import asyncio
import re
from pathlib import Path

from ruamel.yaml import YAML

from swarmgate.guards.shared_state.guard import SharedStateGuard
from tests.guards.shared_state.shop import named_call
from tests.support.gateway import code_of, text_of
from tests.support.outside import npm_server

PAGE = Path(__file__).parents[3] / "docs/shared-state.md"


def recipe(name, server):
    """As printed, but for the installed copy of the server in place of npx."""
    (block,) = re.findall(rf"(?ms)^```yaml\n(connectors:\n  {name}:.*?)^```", PAGE.read_text())
    connector = YAML(typ="safe").load(block)["connectors"][name]
    return {name: connector | npm_server(server, *connector["args"][2:])}


async def test_two_agents_edit_one_file_however_they_spell_it(start, tmp_path):
    docs, name = tmp_path / "docs", "caf\u00e9.txt"
    (docs / "sub/deep").mkdir(parents=True)
    (docs / "jump").symlink_to("sub/deep")
    (docs / "li\u00e9n").symlink_to(name)
    running = await start(recipe("files", "filesystem"))
    ann, bob = await running.wire("modern"), await running.wire("legacy")

    async def read(agent, path):
        return text_of(await agent.call("files__read_text_file", {"path": path}))

    def write(agent, path, content):
        return agent.call("files__write_file", {"path": path, "content": content})

    refusal = await write(ann, name, "")
    assert code_of(refusal) == "READ_FIRST"
    assert "ENOENT" in text_of(await ann.call(*named_call(refusal)))
    assert not (await write(ann, name, ">")).get("isError")
    spellings = [f"./{name}", str(docs / name), f"sub/../{name}", f"jump/../{name}", "cafe\u0301.txt"]
    spellings += ["li\u00e9n", "lie\u0301n"]
    for path in spellings:
        old = await read(bob, path)
        assert not (await write(ann, name, await read(ann, name) + "a")).get("isError")
        refusal = await write(bob, path, old + "b")
        assert code_of(refusal) == "STALE_STATE", path
        assert not (await write(bob, path, text_of(await bob.call(*named_call(refusal))) + "b")).get("isError")
    assert (docs / name).read_text() == ">" + "ab" * len(spellings)
    assert code_of(await write(ann, name.upper(), "")) == "STALE_STATE"
    assert running.gateway.guards[SharedStateGuard].rules.findings == []


async def test_two_agents_edit_one_entity(start, tmp_path):
    connectors = recipe("memory", "memory")
    connectors["memory"]["env"] = {"MEMORY_FILE_PATH": str(tmp_path / "graph.jsonl")}
    running = await start(connectors)
    ann, bob = await running.wire("modern"), await running.wire("legacy")
    create = "memory__create_entities", {"entities": [{"name": "Acme", "entityType": "firm", "observations": []}]}
    await ann.call(*named_call(await ann.call(*create)))
    assert not (await ann.call(*create)).get("isError")

    def notes(result):
        return result["structuredContent"]["entities"][0]["observations"]

    async def number_notes(agent):
        read = await agent.call("memory__read_graph")
        while len(notes(read)) < 10:
            added = {"observations": [{"entityName": "Acme", "contents": [f"note {len(notes(read))}"]}]}
            result = await agent.call("memory__add_observations", added)
            if not code_of(result):  # the server drops a note that it already has
                assert result["structuredContent"]["results"][0]["addedObservations"]
            read = await agent.call(*named_call(result) if code_of(result) else ("memory__read_graph",))

    await asyncio.gather(number_notes(ann), number_notes(bob))
    assert notes(await ann.call("memory__read_graph")) == [f"note {n}" for n in range(10)]
    assert running.gateway.guards[SharedStateGuard].rules.findings == []
