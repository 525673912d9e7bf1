"""What the lockfile holds for each kind of connector."""

import json
from base64 import b64encode
from hashlib import sha256

from mcp.server import MCPServer

from swarmgate.guards.lockfile.admin import survey
from swarmgate.guards.lockfile.file import render, write_lock
from swarmgate.guards.lockfile.guard import LockfileGuard
from tests.a2a.agent import serving_agent
from tests.support.gateway import code_of

SCRIPT = b'swarmgate.connector({tools: {hello: {description: "Greet", handler: () => "hi"}}})'
PYTHON = '''
from swarmgate.sdk import Connector

connector = Connector("crm", secrets=["CRM_KEY"])


@connector.query
def hello() -> str:
    """Greet."""
    return "hi"
'''
MANIFEST = {
    "version": "1.0",
    "server": {"name": "m"},
    "secrets": {"TOKEN": {"label": "Token", "type": "api_key", "required": True}},
    "connections": {"api": {"type": "rest", "base_url": "https://m.example/v1"}},
    "tools": [
        {"name": "hello", "description": "Greet", "execute": {"connection": "api", "method": "GET", "path": "/"}}
    ],
}
SPEC = {
    "openapi": "3.1.0",
    "info": {"title": "t", "version": "1"},
    "servers": [{"url": "https://o.example"}],
    "paths": {"/": {"get": {"operationId": "hello", "responses": {"200": {"description": "ok"}}}}},
}


async def test_every_kind_is_locked_and_new_code_is_withheld(tmp_path, start, sdk_server):
    server = MCPServer("web")
    server.tool(name="hello")(lambda: "hi")
    for name, text in {
        "b.js": SCRIPT.decode(),
        "c.py": PYTHON,
        "m": json.dumps(MANIFEST),
        "o": json.dumps(SPEC),
    }.items():
        (tmp_path / name).write_text(text)
    value = "a-plain-value"
    running = await start(
        {
            "url": {"url": (await sdk_server(server))["url"] + f"?key={value}"},
            "bundle": {"bundle": "b.js", "secrets": {"KEY": value}, "egress": {"allow": ["b.example"]}},
            "python": {"python": "c.py", "secrets": {"CRM_KEY": value}},
            "manifest": {"manifest": "m", "secrets": {"TOKEN": value}},
            "openapi": {"openapi": "o"},
        }
    )
    found = await survey(running.gateway, [])
    assert found.unreachable == {}
    assert {name: (each.kind, list(each.tools)) for name, each in found.contracts.items()} == {
        name: (name, ["hello"]) for name in running.gateway.config.connectors
    }
    assert {name: (each.credentials, each.hosts) for name, each in found.contracts.items()} == {
        "url": ([], ["127.0.0.1"]),
        "bundle": (["KEY"], []),
        "python": (["CRM_KEY"], []),
        "manifest": (["TOKEN"], ["m.example"]),
        "openapi": ([], ["o.example"]),
    }
    bundle = found.contracts["bundle"]
    assert (bundle.bundle, bundle.egress) == (sha256(SCRIPT).hexdigest(), ["b.example"])
    assert value.encode() not in render(found.contracts)

    write_lock(running.gateway.guards[LockfileGuard].path, found.contracts)
    assert (await running.perform("lock/load"))["changes"] == []
    deployed = await running.perform("bundles/deploy", name="bundle", bundle=b64encode(SCRIPT + b";").decode())
    assert "all of it is withheld" in deployed["warnings"][0]
    assert code_of(await (await running.wire()).call("bundle__hello")) == "CONTRACT_CHANGED"


async def test_an_agent_is_locked_by_its_card(stack, start):
    planner = await stack.enter_async_context(serving_agent())
    running = await start({"planner": {"a2a": planner.url}})
    wire, path = await running.wire(), running.gateway.guards[LockfileGuard].path
    locked = (await survey(running.gateway, [])).contracts
    assert (locked["planner"].kind, locked["planner"].credentials) == ("a2a", ["staff"])
    write_lock(path, locked)
    assert (await running.perform("lock/load"))["changes"] == []
    assert code_of(await wire.call("planner__send_message", {"text": "hello"})) is None

    path.write_text(path.read_text().replace("Books a seat.", "Looks at a seat."))
    await running.perform("lock/load")
    assert code_of(await wire.call("planner__send_message", {"text": "hello"})) == "CONTRACT_CHANGED"
    assert set(await wire.tools()) == {"planner__get_task", "planner__cancel_task"}


async def test_a_manifests_requests_are_locked_without_their_text(tmp_path, start):
    get = MANIFEST["tools"][0]["execute"] | {"method": "POST", "body": {"a": 1, "b": 2}}
    api = MANIFEST["connections"]["api"] | {"base_url": "https://m.example/hook-key"}
    edits = {
        "method": ({"method": "DELETE"}, {}),
        "path": ({"path": "/users"}, {}),
        "query": ({"query": {"force": "1"}}, {}),
        "body": ({"body": {"a": 1, "b": 3}}, {}),
        "base": ({}, {"base_url": "https://m.example/admin"}),
        "header": ({}, {"headers": {"X-HTTP-Method-Override": "DELETE"}}),
        "secret": ({}, {"auth": {"type": "bearer", "token": "${SECRETS.TOKEN}"}}),
        "harmless": ({"body": {"b": 2, "a": 1}}, {"timeout_ms": 500}),
    }

    def write_manifest(edits):
        query = {"annotations": {"readOnlyHint": True, "destructiveHint": False, "idempotentHint": True}}
        tools = [
            query | {"name": name, "description": "Greet", "execute": get | {"connection": name} | execute}
            for name, (execute, _) in edits.items()
        ]
        resource = {"type": "connection", "connection": "base", "path": "/{id}"}
        resources = [{"name": "one", "uri": "doc://{id}", "execute": resource}]
        connections = {name: api | connection for name, (_, connection) in edits.items()}
        parts = {"tools": tools, "resources": resources, "connections": connections}
        (tmp_path / "m").write_text(json.dumps(MANIFEST | parts))

    write_manifest(dict.fromkeys(edits, ({}, {})))
    running = await start({"m": {"manifest": "m", "secrets": {"TOKEN": "a-plain-value"}}})
    wire, path = await running.wire(), running.gateway.guards[LockfileGuard].path
    write_lock(path, (await survey(running.gateway, [])).contracts)
    assert "hook-key" not in path.read_text()
    assert (await running.perform("lock/load"))["changes"] == []

    write_manifest(edits)
    await running.perform("config/reload", restart=["m"])
    withheld = {each["name"] for each in (await running.perform("lock/status"))["changes"] if each["withheld"]}
    assert withheld == {*edits, "doc://{id}"} - {"harmless"}
    assert set(await wire.tools()) == {"m__harmless"}

    earlier = json.loads(path.read_text())  # Release 0.1.0 wrote no requests.
    del earlier["connectors"]["m"]["requests"]
    path.write_text(json.dumps(earlier))
    assert (await running.perform("lock/load"))["changes"] == []
    assert "its requests are not locked" in (await survey(running.gateway, [])).warnings[0]
