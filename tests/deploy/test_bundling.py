"""From a project's files to one script."""

import json
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from deno import find_deno_bin

from swarmgate.errors import SwarmgateError
from swarmgate.sandbox.bundler import build
from tests.deploy.conftest import TEMPLATE, saying, write
from tests.support.gateway import code_of, text_of
from tests.support.outside import npm_packages

pytestmark = pytest.mark.usefixtures("esbuild")

ZOD = "4.6.7"
LIMIT = 100_000
USE = "swarmgate.connector({tools: {say: {handler: () => word}}});"


async def test_the_shipped_example_is_well_typed_and_deploys(start, cli, tmp_path):
    notes = shutil.copytree(TEMPLATE, tmp_path / "my notes é")
    write(notes, {"wrong.ts": '/// <reference path="./swarmgate.d.ts" />\nswarmgate.connector({tools: {a: {}}});'})
    checked = subprocess.run([find_deno_bin(), "check", "index.ts", "wrong.ts"], cwd=notes, capture_output=True)
    assert re.findall(rb"(\w+\.ts)\S*:\S*2\S*:", checked.stderr).count(b"wrong.ts") == 1, checked.stderr
    assert checked.stderr.count(b"ERROR") == 1, checked.stderr
    gateway = await start({})
    assert "with the tools: add, search" in (await cli("deploy", "notes", notes)).stderr
    async with gateway.client() as client:
        await client.call_tool("notes__add", {"text": "Order more chain"})
        assert code_of(await client.call_tool("notes__add", {})) == "VALIDATION_ERROR"
        found = await client.call_tool("notes__search", {"word": "CHAIN"})
    assert found.structured_content == {"notes": ["Order more chain"]}
    assert {each.name for each in notes.iterdir()} == {each.name for each in TEMPLATE.iterdir()} | {"wrong.ts"}


async def test_the_manuals_bundle_that_uses_zod_runs(start, cli, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/bundles.md").read_text()
    [source] = re.findall(r'(?ms)^```ts\n(import \{ z \} from "zod".*?)^```', manual)
    folder = write(tmp_path / "shop", {"index.ts": source, "package.json": json.dumps({"dependencies": {"zod": ZOD}})})
    (folder / "node_modules").symlink_to(npm_packages(f"zod-{ZOD}", f"zod@{ZOD}"))
    gateway = await start({})
    await cli("deploy", "shop", folder)
    wire = await gateway.wire()
    assert (await wire.tools())["shop__quote"]["inputSchema"]["required"] == ["sku"]
    assert (await wire.call("shop__quote", {"sku": " chain-9 "}))["structuredContent"] == {
        "sku": "CHAIN-9",
        "cents": 1250,
    }
    assert code_of(await wire.call("shop__quote", {"sku": "a", "quantity": 0})) == "VALIDATION_ERROR"


def test_the_same_source_gives_the_same_bytes_wherever_and_however_it_is_saved(tmp_path):
    files = {"src/index.ts": f'import {{word}} from "../word";\n{USE}\n', "word.ts": "export const word = `é\n`;\n"}
    clean = write(tmp_path / "clean", files | {"package.json": "{}"})
    messy = {name: "\ufeff// A note\r\n" + text.replace("\n", "\r\n") for name, text in files.items()}
    elsewhere = write(tmp_path / "else where #1", messy | {"package.json": "{}\r\n"})
    assert build(clean, LIMIT) == build(elsewhere, LIMIT)
    with pytest.raises(SwarmgateError, match=r"(?s)package\.json.*byte order mark"):
        build(write(elsewhere, {"package.json": "\ufeff{}"}), LIMIT)


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("index.js", f'import {{word}} from "./word.js"; {USE}'),
        ("index.cjs", f'const {{word}} = require("./word.js"); {USE}'),
    ],
)
def test_javascript_with_imports_is_bundled(tmp_path, name, source):
    write(tmp_path, {name: source, "word.js": 'export const word = "inlined";'})
    assert b"inlined" in build(tmp_path / name, LIMIT).source


def test_a_built_bundle_is_taken_byte_for_byte(tmp_path):
    source = ("\ufeff" + saying("é").replace("\n", "\r\n")).encode()
    assert build(write(tmp_path, {"b.js": source}) / "b.js", LIMIT).source == source


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('import word from "../outside.json" with {type: "json"};', "outside.json, which is outside the project"),
        ('import {word} from "./link.ts";', "outside.ts.*outside the project"),
        ('import {word} from "nosy";', "outside.ts, which is outside the project"),
        ('const word = () => import("../outside.ts");', "outside.ts, which is outside the project"),
        ('import word from "./.swarmgate/owner.json" with {type: "json"};', "the gateway's own"),
        ('import {word} from "absent";', "npm install"),
        ('import {word} from "./absent.ts";', "absent.ts"),
        ("const word = await 1;", "await"),
        ("const word = ;", "index.ts:1"),
        (f'const word = "{"x" * LIMIT}";', "limits.bundle_size"),
    ],
    ids=lambda value: value[:40],
)
def test_what_cannot_be_bundled_is_refused_with_its_cause(tmp_path, line, said):
    write(tmp_path, {"outside.json": '"private"', "outside.ts": 'export const word = "private";'})
    files = {
        "index.ts": f"{line}\n{USE}",
        "package.json": '{"dependencies": {"nosy": "1"}}',
        "node_modules/nosy/package.json": '{"name": "nosy", "version": "1.0.0", "type": "module"}',
        "node_modules/nosy/index.js": 'export {word} from "../../../outside.ts";',
        ".swarmgate/owner.json": '"private"',
    }
    folder = write(tmp_path / "project", files)
    (folder / "link.ts").symlink_to(tmp_path / "outside.ts")
    with pytest.raises(SwarmgateError, match=f"(?s){said}"):
        build(folder, LIMIT, private=[folder / ".swarmgate"])


def test_a_remote_import_is_refused_without_a_request(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        write(tmp_path, {"index.ts": f'import {{word}} from "http://127.0.0.1:{server.getsockname()[1]}/w.ts"; {USE}'})
        with pytest.raises(SwarmgateError, match="remote import is outside the project"):
            build(tmp_path, LIMIT)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


async def test_a_bundle_that_needs_node_is_told_so(project, cli, tmp_path):
    project({})
    write(tmp_path, {"index.ts": f'import {{readFileSync as word}} from "node:fs"; {USE}'})
    with pytest.raises(SwarmgateError, match=r"(?s)node:fs.*none of Node's modules"):
        await cli("deploy", "b", tmp_path)


async def test_a_wider_project_can_be_named(start, cli, tmp_path):
    write(tmp_path, {"lib.ts": 'export const word = "wide";', "b/index.ts": f'import {{word}} from "../lib.ts"; {USE}'})
    gateway = await start({})
    with pytest.raises(SwarmgateError, match="--project"):
        await cli("deploy", "b", tmp_path / "b")
    await cli("deploy", "b", tmp_path / "b", "--project", tmp_path)
    assert text_of(await (await gateway.wire()).call("b__say")) == "wide"


def test_a_path_that_holds_no_entry_point_is_refused(tmp_path):
    write(tmp_path, {"notes.txt": ""})
    for name, said in ((".", "has none of index.ts"), ("absent.ts", "no file"), ("notes.txt", "not TypeScript")):
        with pytest.raises(SwarmgateError, match=said):
            build(tmp_path / name, LIMIT)
