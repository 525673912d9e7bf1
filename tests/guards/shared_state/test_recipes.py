"""The manual's recipes, on the real servers."""

import asyncio
import re
from pathlib import Path

import pytest
from mcp import types
from ruamel.yaml import YAML

from swarmgate.guards.shared_state.guard import SharedStateGuard
from swarmgate.onboarding.recipes import with_recipe
from tests.guards.shared_state.shop import named_call
from tests.guards.shared_state.test_receipts import receipt_of, with_receipt
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of
from tests.support.outside import npm_server

PAGE = Path(__file__).parents[3] / "docs/shared-state.md"


def recipe(name, server):
    """As printed, but for the installed copy of the server in place of npx."""
    (block,) = re.findall(rf"(?ms)^```yaml\n(connectors:\n  {name}:.*?)^```", PAGE.read_text())
    connector = YAML(typ="safe").load(block)["connectors"][name]
    return {name: connector | npm_server(server, *connector["args"][2:])}


class Editor:
    """An agent on the filesystem server, which passes on the last receipt that it was given."""

    def __init__(self, wire):
        self.wire, self.receipts = wire, []

    async def call(self, tool, **arguments):
        if tool in ("write_file", "edit_file"):
            arguments["gateway__receipts"] = self.receipts
        result = await self.wire.call(f"files__{tool}", arguments)
        if "_meta" in result and "dev.swarmgate/receipt" in result["_meta"]:
            self.receipts = [receipt_of(result)]
        return result

    async def read(self, path, **part):
        return (await self.call("read_text_file", path=path, **part))["content"][0]["text"]

    async def write(self, path, content=""):
        self.result = await self.call("write_file", path=path, content=content)
        return code_of(self.result) or ("error" if self.result.get("isError") else "done")


@pytest.fixture
def docs(tmp_path):
    (docs := tmp_path / "docs").mkdir()
    (docs / "Notes.txt").write_text("one\ntwo\n")
    return docs


@pytest.mark.parametrize(("name", "arguments"), [("files", ["filesystem", "./docs"]), ("memory", ["memory"])])
def test_init_writes_the_manuals_rules(name, arguments):
    printed = recipe(name, arguments[0])[name]
    written, _ = with_recipe(
        {"command": "npx", "args": [f"@modelcontextprotocol/server-{arguments[0]}", *arguments[1:]]}
    )
    assert all(written.get(key) == printed.get(key) for key in ("tools", "disk", "receipts", "root"))
    assert "disk" not in with_recipe({"command": "docker", "args": ["run", "-i", "mcp/filesystem", "/projects"]})[0]


async def test_two_agents_edit_one_file_however_they_spell_it(start, docs):
    name = "caf\u00e9.txt"
    (docs / "sub/deep").mkdir(parents=True)
    (docs / "jump").symlink_to("sub/deep")
    (docs / "li\u00e9n").symlink_to(name)
    running = await start(recipe("files", "filesystem"))
    ann, bob = Editor(await running.wire("modern")), Editor(await running.wire("legacy"))
    assert await ann.write(name, ">") == "done"
    spellings = [f"./{name}", str(docs / name), f"sub/../{name}", f"jump/../{name}", "cafe\u0301.txt"]
    spellings += ["li\u00e9n", "lie\u0301n"]
    for path in spellings:
        old = await bob.read(path)
        assert await ann.write(name, await ann.read(name) + "a") == "done"
        assert await bob.write(path, old + "b") == "STALE_STATE", path
        assert await bob.write(path, await bob.read(named_call(bob.result)[1]["path"]) + "b") == "done"
    assert (docs / name).read_text() == ">" + "ab" * len(spellings)
    assert running.gateway.guards[SharedStateGuard].rules.findings == []


async def test_a_persons_edit_is_kept_and_only_a_whole_read_counts(start, docs, stores):
    running = await start(recipe("files", "filesystem"), **stores)
    ann = Editor(await running.wire())
    assert "one" in await ann.read("Notes.txt", head=1)
    assert (await ann.call("read_text_file", path="Notes.txt", head=1, tail=1))["isError"]
    assert await ann.write("Notes.txt") == "READ_FIRST"
    await ann.read("Notes.txt")
    (docs / "Notes.txt").write_text("One\ntwo\n")
    assert await ann.write("Notes.txt") == "STALE_STATE"
    assert "Notes.txt has changed on disk" in text_of(ann.result)
    await ann.read("Notes.txt")
    (docs / "Notes.txt").unlink()
    assert await ann.write("Notes.txt") == "STALE_STATE"
    assert "ENOENT" in await ann.read("Notes.txt")
    assert await ann.write("Notes.txt") == "done"


async def test_two_subagents_that_create_one_file_do_not_erase_each_other(start, docs, stores):
    wire = await (await start(recipe("files", "filesystem"), **stores)).wire(label="claude")
    first, second = Editor(wire), Editor(wire)
    assert await first.write("plan.md", "first") == "done"
    assert await second.write("plan.md", "second") == "READ_FIRST"
    assert (docs / "plan.md").read_text() == "first"
    assert await first.write("plan.md", "first, with its receipt") == "done"


async def test_a_name_that_mixes_unicode_forms_is_no_new_file(start, docs, caplog):
    (file := docs / "r\u00e9sume\u0301.txt").write_text("kept")
    ann, name = Editor(await (await start(recipe("files", "filesystem"))).wire()), "r\u00e9sum\u00e9.txt"
    assert await ann.write(name) == "READ_FIRST"
    assert await ann.read(name) == "kept" and "cannot see" not in caplog.text
    assert await ann.write(name, "changed") == "done" and file.read_text() == "changed"


async def test_a_refusal_says_why_a_read_of_a_part_did_not_count(start, docs):
    (docs / "long.txt").write_text("a line of text\n" * 7000)
    ann = Editor(await (await start(recipe("files", "filesystem"))).wire())
    await ann.read("long.txt")
    assert await ann.write("long.txt") == "READ_FIRST"
    assert "last page" in text_of(ann.result) and "(without head or tail)" in text_of(ann.result)


async def test_a_failed_read_of_a_file_that_exists_does_not_count(start, docs):
    (docs.parent / "kept").write_text("kept")
    ann = Editor(await (await start(recipe("files", "filesystem"))).wire())
    assert "Access denied" in await ann.read("../kept")
    assert await ann.write("../kept") == "READ_FIRST"


async def test_a_dry_run_and_a_move_make_nobody_else_stale(start, docs, stores):
    (docs / "old.txt").write_text("old")
    running = await start(recipe("files", "filesystem"), **stores)
    ann, bob = Editor(await running.wire()), Editor(await running.wire())
    await ann.read("Notes.txt")
    await bob.read("Notes.txt")
    edit = {"path": "Notes.txt", "edits": [{"oldText": "one", "newText": "1"}]}
    assert not (await bob.call("edit_file", **edit, dryRun=True)).get("isError")
    assert not (await bob.call("move_file", source="old.txt", destination="new.txt")).get("isError")
    assert "cache_invalidation" not in str(await ann.call("list_directory", path="."))
    assert await ann.write("Notes.txt", "one more") == "done"
    refusal = await bob.call("edit_file", **edit)
    assert code_of(refusal) == "STALE_STATE" and "notes.txt" not in str(refusal)


async def test_a_server_with_files_of_its_own_goes_back_to_versions(start, docs, caplog):
    connectors = recipe("files", "filesystem")
    connectors["files"]["root"] = "./elsewhere"
    running = await start(connectors)
    ann, bob = Editor(await running.wire()), Editor(await running.wire())
    await ann.read("Notes.txt")
    assert "cannot see" in caplog.text
    assert await bob.write("Notes.txt") == "READ_FIRST"
    assert await ann.write("Notes.txt") == "done"


async def test_relative_paths_follow_the_clients_roots(start, docs):
    async def roots(context):
        return types.ListRootsResult(roots=[types.Root(uri=docs.as_uri())])

    settings, _ = with_recipe(npm_server("filesystem"))
    running = await start({"files": settings})
    async with running.client("legacy", list_roots_callback=roots) as client:
        await eventually(lambda: is_readable(client))
        await client.call_tool("files__read_text_file", {"path": "Notes.txt"})
        (docs / "Notes.txt").write_text("edited")
        assert (await client.call_tool("files__write_file", {"path": "Notes.txt", "content": ""})).is_error
        assert not (await client.call_tool("files__write_file", {"path": "new.txt", "content": ""})).is_error
    assert (docs / "Notes.txt").read_text() == "edited"


async def is_readable(client):
    return not (await client.call_tool("files__list_directory", {"path": "."})).is_error


async def test_two_agents_edit_one_entity(start, tmp_path):
    connectors = recipe("memory", "memory")
    connectors["memory"]["env"] = {"MEMORY_FILE_PATH": str(tmp_path / "graph.jsonl")}
    running = await start(connectors)
    ann, bob = await running.wire("modern"), await running.wire("legacy")
    create = "memory__create_entities", {"entities": [{"name": "Acme", "entityType": "firm", "observations": []}]}
    assert not (await ann.call(*create)).get("isError")

    def notes(result):
        return result["structuredContent"]["entities"][0]["observations"]

    async def number_notes(agent):
        read = await agent.call("memory__read_graph")
        while len(notes(read)) < 10:
            added = {"observations": [{"entityName": "Acme", "contents": [f"note {len(notes(read))}"]}]}
            result = await agent.call("memory__add_observations", with_receipt(added, read))
            if not code_of(result):  # the server drops a note that it already has
                assert result["structuredContent"]["results"][0]["addedObservations"]
            read = await agent.call(*named_call(result) if code_of(result) else ("memory__read_graph",))

    await asyncio.gather(number_notes(ann), number_notes(bob))
    assert notes(await ann.call("memory__read_graph")) == [f"note {n}" for n in range(10)]
    assert running.gateway.guards[SharedStateGuard].rules.findings == []


async def test_a_file_that_fails_in_a_read_of_several_is_not_read(start, docs):
    with (docs / "huge.log").open("wb") as huge:
        huge.truncate(2**31)  # Node.js refuses to read this much. The file is sparse, so it takes no room.
    running = await start(recipe("files", "filesystem"))
    ann = Editor(await running.wire())
    assert "huge.log: Error" in text_of(await ann.call("read_multiple_files", paths=["Notes.txt", "huge.log", "new"]))
    receipts = ann.receipts
    for path, outcome in {"huge.log": "READ_FIRST", "Notes.txt": "done", "new": "done"}.items():
        ann.receipts = receipts
        assert await ann.write(path) == outcome
