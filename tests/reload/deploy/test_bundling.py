"""From a project's files to one script."""

import json
import re
import shutil
import socket
import subprocess
from base64 import b64encode
from pathlib import Path

import pytest
from deno import find_deno_bin

from swarmgate.errors import SwarmgateError
from swarmgate.sandbox.bundler import build
from tests.reload.deploy.conftest import TEMPLATE, saying, write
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
    manual = (Path(__file__).parents[3] / "docs/bundles.md").read_text()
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


def test_the_projects_import_map_applies(tmp_path):
    files = {"deno.json": '{"imports": {"w": "./word.ts"}}', "word.ts": 'export const word = "mapped";'}
    write(tmp_path, files | {"src/index.ts": f'import {{word}} from "w"; {USE}'})
    assert b"mapped" in build(tmp_path, LIMIT).source


def test_a_built_bundle_is_taken_byte_for_byte(tmp_path):
    source = ("\ufeff" + saying("é").replace("\n", "\r\n")).encode()
    assert build(write(tmp_path, {"b.js": source}) / "b.js", LIMIT).source == source


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('import word from "../outside.json" with {type: "json"};', "outside.json, which is outside the project"),
        ('import {word} from "./link.ts";', "outside.ts.*outside the project"),
        ('import {word} from "nosy/link.js";', "outside.ts.*outside the project"),
        ('import {word} from "./required.cjs";', "outside.ts, which is outside the project"),
        ('import word from "./../mapped.js";', "mapped.js, which is outside the project"),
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
    hiding = b64encode(b'{"version": 3, "sources": ["project/index.ts"], "mappings": "AAAA"}').decode()
    write(tmp_path, {"mapped.js": f'export default "a";\n//# sourceMappingURL=data:application/json;base64,{hiding}'})
    files = {
        "required.cjs": 'exports.word = require("../outside.ts").word;',
        "index.ts": f"{line}\n{USE}",
        "package.json": '{"dependencies": {"nosy": "1"}}',
        "node_modules/nosy/package.json": '{"name": "nosy", "version": "1.0.0", "type": "module"}',
        "node_modules/nosy/index.js": 'export {word} from "../../../outside.ts";',
        ".swarmgate/owner.json": '"private"',
    }
    folder = write(tmp_path / "project", files)
    for link in ("link.ts", "node_modules/nosy/link.js"):
        (folder / link).symlink_to(tmp_path / "outside.ts")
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


NODE = """
import assert from "node:assert";
import {AsyncLocalStorage} from "node:async_hooks";
import {Buffer} from "node:buffer";
import {createHash, randomUUID} from "node:crypto";
import EventEmitter, {once} from "node:events";
import {readFileSync} from "node:fs";
import http from "node:http";
import {tmpdir} from "node:os";
import path from "node:path";
import {stringify} from "node:querystring";
import {Readable} from "node:stream";
import {StringDecoder} from "node:string_decoder";
import {fileURLToPath} from "node:url";
import {format} from "node:util";
import {gunzipSync, gzipSync} from "node:zlib";
import older from "older";

class Unused extends http.Server {}
const folder = path.join(tmpdir(), "a");
async function compute() {
  assert.deepStrictEqual([1], [1]);
  const events = new EventEmitter(), store = new AsyncLocalStorage();
  setTimeout(() => events.emit("go", "heard"));
  return [
    createHash("sha256").update("a").digest("hex").slice(0, 6), randomUUID().length, older, folder,
    ...await once(events, "go"), ...await Readable.from(["piece"]).toArray(), store.run(7, () => store.getStore()),
    stringify({a: "b c"}), format("%d", 3), fileURLToPath("file:///x"),
    new StringDecoder().write(gunzipSync(gzipSync(Buffer.from("é")))),
  ].join(" ");
}
swarmgate.connector({tools: {compute: {handler: compute}, read: {handler: () => readFileSync("index.ts", Unused)}}});
"""


async def test_nodes_modules_compute_and_those_that_need_the_machine_say_so(start, cli, tmp_path):
    files = {
        "index.ts": NODE,
        "env.js": "swarmgate; process.env.HOME",
        "package.json": '{"dependencies": {"older": "1"}}',
        "node_modules/older/package.json": '{"name": "older", "version": "1.0.0"}',
        "node_modules/older/index.js": 'module.exports = require("path").basename("/a/old");',
    }
    folder, gateway = write(tmp_path / "b", files), await start({})
    await cli("deploy", "b", folder)
    wire = await gateway.wire()
    assert text_of(await wire.call("b__compute")) == "ca9781 36 old /tmp/a heard piece 7 a=b%20c 3 /x é"
    assert "readFileSync() of node:fs cannot be used" in text_of(await wire.call("b__read"))
    with pytest.raises(SwarmgateError, match=r"(?s)process is not defined.*work in a browser"):
        await cli("deploy", "b", folder / "env.js")


def test_a_bundler_that_does_not_say_what_it_read_is_not_believed(tmp_path, monkeypatch):
    monkeypatch.setattr("swarmgate.sandbox.bundler._AUDIT_VARIABLE", "UNHEEDED")
    with pytest.raises(SwarmgateError, match="the imports cannot be checked"):
        build(write(tmp_path, {"index.ts": USE}), LIMIT)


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
