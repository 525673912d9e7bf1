"""Search by meaning, with the default model from the hub, and what `check` and `init` say of a list's cost."""

import json
import re
import sqlite3
from contextlib import closing

from swarmgate.admin.check import check
from swarmgate.catalogue.search.embeddings import Embedder, model_files
from swarmgate.config.models import Search
from tests.guards.search.test_search import found, shop  # noqa: F401 (a fixture)
from tests.support.large_spec import large_spec
from tests.support.outside import npm_server


async def test_a_tool_is_found_by_meaning_and_embedded_once(project, tmp_path, monkeypatch):
    (tmp_path / "files").mkdir()
    connectors = {"fs": npm_server("filesystem", tmp_path / "files") | {"expose": "search"}}
    async with project(connectors, search={"semantic": True}).run() as running:
        assert not (await check(running.gateway)).search_warnings
        assert "fs__create_directory" in (names := await found(await running.wire(), "mkdir folder"))[:3]
        tools = len(running.gateway.catalogue.entries.tools)
    with closing(sqlite3.connect(tmp_path / ".swarmgate/embeddings.db")) as store:
        assert store.execute("SELECT count(*) FROM vectors").fetchone() == (tools,)

    (folder := tmp_path / "model").mkdir()
    for name, file in zip(("tokenizer.json", "model.onnx"), model_files(Search().model, folder / "no"), strict=True):
        (folder / name).symlink_to(file)
    embedded, embed = [], Embedder.embed
    monkeypatch.setattr(Embedder, "embed", lambda self, texts: embedded.extend(texts) or embed(self, texts))
    async with project(connectors, search={"semantic": True, "model": "model"}).run() as running:
        assert not (await check(running.gateway)).search_warnings
        assert await found(await running.wire(token=await running.token("later")), "mkdir folder") == names
    assert embedded == ["search", "mkdir folder"]


def test_check_counts_the_list_and_suggests_search_for_a_large_one(project, tmp_path):
    spec = large_spec()
    spec["paths"] = dict(list(spec["paths"].items())[:40])
    (tmp_path / "api.json").write_text(json.dumps(spec))
    api = {"openapi": "api.json", "base_url": "http://127.0.0.1:1"}  # It is never called.
    said = project({"big": api, "kept": api | {"expose": "search"}}).cli("check").stdout
    assert re.search(r"big: ok, 100 tools\n  about \d+,\d+ tokens in the list\n", said)
    assert re.search(r"about 0 tokens in the list, and [\d,]+ kept out by `expose: search`", said)
    assert "set `expose: search` on: big.\n" in said


def test_init_counts_the_list_when_it_may_start_the_servers(project, tmp_path):
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"memory": npm_server("memory")}}))
    said = project({}).cli("init", "--from", "mcp.json", "--measure").stdout
    assert re.search(r"memory: about [\d,]+ tokens in the list\n", said) and "expose: search" not in said


async def test_a_missing_folder_is_named_and_a_reload_tries_it_again(start, shop, tmp_path):  # noqa: F811
    search, folder = {"semantic": True, "model": "models/mini/v2"}, tmp_path / "models/mini/v2"
    running = await start({"shop": shop}, search=search)
    (warning,) = (await check(running.gateway)).search_warnings
    assert f"there is no folder {folder}" in warning
    wire = await running.wire()
    assert await found(wire, "erase document") == []
    files = model_files(Search().model, folder)
    folder.mkdir(parents=True)
    for name, file in zip(("tokenizer.json", "model.onnx"), files, strict=True):
        (folder / name).symlink_to(file)
    await running.perform("config/reload")
    assert (await found(wire, "erase document"))[:1] == ["shop__delete_file"]


def test_a_damaged_file_of_vectors_is_made_again(tmp_path):
    (path := tmp_path / "embeddings.db").write_bytes(b"x" * 9000)
    embedder = Embedder(*model_files(Search().model, tmp_path / "none"), path)
    assert embedder.embed_stored(["a"]) == embedder.embed_stored(["a"]) == embedder.embed(["a"])
    with closing(sqlite3.connect(path)) as store:
        assert store.execute("SELECT count(*) FROM vectors").fetchone() == (1,)
