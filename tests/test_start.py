"""A start imports only what its configuration uses, which keeps it quick and an idle gateway small."""

import os
import re

from mcp.server import MCPServer

from tests.support.gateway import code_of

RULE = {"name": "never", "when": "tool == 'up__ping'", "then": "deny"}

# These are the libraries, and the larger modules of our own, that only one optional part needs.
OPTIONAL = {
    "rules": "cel sqlglot swarmgate.guards.rules.helpers",
    "search": "snowballstemmer Stemmer huggingface_hub numpy onnxruntime tokenizers",
    "confinement": "h11 swarmgate.confinement.launch swarmgate.connectors.mcp.confined",
    "notifications": "apprise requests",
    "sign-in": "joserfc oauthlib",
    "a fleet": "redis psycopg sqlalchemy.dialects.postgresql",
    "other kinds of connector": "yaml swarmgate.connectors.openapi swarmgate.connectors.manifest"
    " swarmgate.connectors.a2a swarmgate.connectors.bundle",
    "telemetry": "opentelemetry google.protobuf prometheus_client swarmgate.telemetry.otlp",
    "the console's pages": "jinja2",
    "other commands": "aiohttp rich tomlkit swarmgate.demo",
    "migrations and weak secrets": "alembic zxcvbn",
    "texts that name a private value": "swarmgate.masking.readers.assignments swarmgate.masking.readers.tables",
}


async def imported_by_a_gateway(folder, token):
    """Serve one call in a process of its own. Return the call's refusal code, and every module that was imported."""
    async with folder.serve(env=os.environ | {"PYTHONVERBOSE": "1"}) as running:
        code = code_of(await (await running.wire(token=token)).call("up__ping", {}))
    return code, set(re.findall(r"^import '([\w.]+)'", running.log.read_text(), re.MULTILINE))


async def test_an_optional_part_is_imported_only_once_it_is_configured(project, sdk_server):
    (server := MCPServer("up")).tool(name="ping")(lambda: "pong")
    connectors = {"up": await sdk_server(server)}
    async with project(connectors).run() as running:
        token = await running.token()

    code, modules = await imported_by_a_gateway(project(connectors), token)
    assert code is None
    assert {part: found for part, names in OPTIONAL.items() if (found := modules & set(names.split()))} == {}

    code, modules = await imported_by_a_gateway(project(connectors, rules=[RULE]), token)
    assert code == "FORBIDDEN" and "cel" in modules
