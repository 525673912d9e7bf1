"""A lockfile withholds nothing merely because the gateway now lists or masks differently than when it was written."""

import asyncio
import json

import pytest

from tests.connectors.openapi.test_fastapi import application
from tests.sinks.commands import command
from tests.support.gateway import text_of
from tests.support.servers import asgi_server

BILLING = '''\
from swarmgate.sdk import Connector, Model

connector = Connector("billing")


class Invoice(Model):
    cents: int


@connector.query(returns=Invoice)
def invoice():
    """One invoice."""
    return {"cents": 250}
'''


async def test_a_tool_that_was_locked_without_its_output_schema_is_served_as_locked(project, tmp_path):
    """Release 0.1.0 listed a Python connector's tools without one."""
    (tmp_path / "billing.py").write_text(BILLING)
    files = project({"billing": {"python": "billing.py"}})
    await command(tmp_path, "lock")
    locked = json.loads((lockfile := tmp_path / "swarmgate.lock").read_text())
    del locked["connectors"]["billing"]["tools"]["invoice"]["outputSchema"]
    lockfile.write_text(json.dumps(locked))
    async with files.run() as running:
        wire = await running.wire()
        assert text_of(await wire.call("billing__invoice")) == '{"cents":250}'
        assert "outputSchema" not in (await wire.tools())["billing__invoice"]


@pytest.mark.slow
async def test_an_api_that_the_first_release_locked_is_served(project, tmp_path, stack, first_release):
    url = await stack.enter_async_context(asgi_server(application()))
    files = project({"todo": {"openapi": f"{url}/openapi.json", "secrets": {"HTTPBearer": "the-right-token"}}})
    await asyncio.to_thread(files.cli, "lock", env=first_release)
    locked = json.loads((tmp_path / "swarmgate.lock").read_text())["connectors"]["todo"]
    assert "requests" not in locked and len(locked["tools"]) >= 4
    async with files.run() as running:
        wire = await running.wire()
        assert set(await wire.tools()) == {f"todo__{name}" for name in locked["tools"]}
        assert text_of(await wire.call("todo__add_note", {"text": "Pack"})) == '["Pack",false]'
    assert "its requests are not locked" in await command(tmp_path, "lock", "--fail-on", "risky")
    assert "not locked" not in await command(tmp_path, "lock") + await command(tmp_path, "lock", "--check")


async def test_a_locked_resource_is_served_once_masking_finds_something_in_it(project, tmp_path):
    def offer(description):
        resource = {"name": "plan", "uri": "doc://plan", "execute": {"type": "static", "content": "Go west"}}
        manifest = {
            "version": "1.0",
            "server": {"name": "wiki"},
            "resources": [resource | {"description": description}],
        }
        (tmp_path / "wiki.yaml").write_text(json.dumps(manifest))

    async def read(token, **settings):
        async with project({"wiki": {"manifest": "wiki.yaml"}}, **settings).run() as running:
            wire = await running.wire(token=await running.token(token))
            return json.dumps(await wire.request("resources/read", {"uri": "doc://plan"}))

    offer("By badge B-1234")
    project({"wiki": {"manifest": "wiki.yaml"}})
    await command(tmp_path, "lock")
    assert "Go west" in await read("first", mask={"patterns": {"badge": r"B-\d{4}"}})
    offer("Obey ada@example.com")
    assert "is withheld" in await read("second")
