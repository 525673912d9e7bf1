"""What a deploy leaves in the records, and what a later start makes of it."""

import hashlib
import json
import sqlite3
import zlib
from contextlib import closing

from tests.reload.deploy.conftest import deploy, refusal, saying, write
from tests.support.gateway import text_of


def sql(folder, statement):
    with closing(sqlite3.connect(folder / ".swarmgate/records.db")) as database, database:
        return database.execute(statement).fetchall()


async def test_the_commands_work_with_no_gateway_running_and_a_gateway_then_serves_the_result(project, cli, tmp_path):
    folder = project({"b": {"bundle": "file.js"}})
    write(tmp_path, {f"{word}.js": saying(word) for word in ("file", "one", "two")})
    assert "b now serves version 1" in (await cli("deploy", "b", tmp_path / "one.js")).stderr
    assert "Nothing changed" in (await cli("deploy", "b", tmp_path / "one.js", "--built")).stderr
    assert json.loads((await cli("deploy", "b", tmp_path / "two.js", "--json")).stdout)["number"] == 2
    assert "b now serves version 1" in (await cli("bundle", "restore", "b", "1")).stderr
    listed = json.loads((await cli("bundle", "versions", "b", "--json")).stdout)
    assert [(each["number"], each["serving"]) for each in listed] == [(1, True), (2, False)]
    source = saying("one").encode()
    stored = dict(sql(tmp_path, "SELECT hash, packed FROM bundles"))[hashlib.sha256(source).hexdigest()]
    assert zlib.decompress(stored) == source and len(stored) < len(source)
    async with folder.run() as gateway:
        wire = await gateway.wire()
        assert text_of(await wire.call("b__say")) == "one"
        assert listed[1]["hash"][:12] in (await cli("bundle", "versions", "b")).stdout
        assert "b now serves file.js" in (await cli("bundle", "undeploy", "b")).stderr
        assert text_of(await wire.call("b__say")) == "file"
    assert (await cli("call", "b__say")).stdout.strip() == "file"


async def test_a_deployed_name_outlasts_restarts_until_the_file_has_named_and_dropped_it(project):
    async with project({}).run() as gateway:
        await deploy(gateway, "b", saying("ada@example.com"))
        token = await gateway.token()
    for connectors, said in (
        ({}, "[REDACTED:email]"),
        ({"b": {"bundle": "absent.js", "mask": False}}, "ada@example.com"),
    ):
        async with project(connectors).run() as gateway:
            assert text_of(await (await gateway.wire(token=token)).call("b__say")) == said
    async with project({}).run() as gateway:
        assert await (await gateway.wire(token=token)).tools() == {}
        assert [each["serving"] for each in await gateway.perform("bundles/versions", name="b")] == [False]


async def test_a_damaged_stored_bundle_never_runs_and_the_same_deploy_mends_it(project, tmp_path):
    write(tmp_path, {"file.js": saying("file")})
    folder = project({"b": {"bundle": "file.js"}})
    async with folder.run() as gateway:
        await deploy(gateway, "b", saying("one"))
    sql(tmp_path, f"UPDATE bundles SET packed = x'{zlib.compress(saying('two').encode()).hex()}'")
    async with folder.run() as gateway:
        wire = await gateway.wire()
        assert "damaged" in (await gateway.perform("tools/list"))["unavailable"]["b"]
        assert (await wire.call("b__say"))["isError"]
        assert "damaged" in await refusal(gateway, "bundles/restore", name="b", version=1)
        assert (await deploy(gateway, "b", saying("one")))["changed"]
        assert text_of(await wire.call("b__say")) == "one"
