"""A record says which client made its call, and a signed-in caller is their own owner."""

import csv
import io
import json
import os
import sys

import pytest
from mcp import Client, StdioServerParameters
from mcp.types import Implementation
from sqlalchemy import update

from swarmgate.auth.oidc.claims import client_id_in
from swarmgate.protocol import eras
from swarmgate.storage.records.tables import tokens
from tests.auth.conftest import Visitor
from tests.auth.provider import AUDIENCE, tools
from tests.console.test_rollups import report, stores  # noqa: F401 (a fixture)
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of

WHO = """
from swarmgate.sdk import Connector, Context

connector = Connector("who")

@connector.query
def ask(context: Context) -> str:
    '''Say who is calling.'''
    return f"{context.delegation.subject} at {context.delegation.issuer}"
"""


@pytest.fixture
def auth(provider):
    return {"oidc": {"issuer": provider.issuer, "audience": AUDIENCE, "grants": [{"allow": "*"}]}}


@pytest.mark.parametrize(
    ("claims", "found"),
    [
        ({"client_id": "a", "azp": "b"}, "a"),
        ({"azp": "b", "appid": "c"}, "b"),
        ({"client_id": ["a"], "azp": "", "appid": "c"}, "c"),
        ({"cid": "d"}, "d"),
        ({"client_id": "a" * 257, "azp": "two\nlines"}, ""),
    ],
)
def test_the_client_id_comes_from_the_first_usable_claim(claims, found):
    assert client_id_in(claims) == found


async def test_records_name_the_client_and_reports_filter_by_it(start, provider, auth, sdk_server):
    running = await start({"up": await sdk_server(tools())}, auth=auth)
    for era, token, name in (
        ("modern", provider.jwt(azp="desk"), "=<b>Éditeur"),
        ("legacy", provider.jwt(client_id="Desk"), "of someone@mail.example.org"),
        ("modern", None, '","client_id":"desk'),
        ("legacy", None, "x" * 65),
    ):
        async with running.client(era, token, client_info=Implementation(name=name, version="1")) as client:
            await client.call_tool("up__order")

    async def found(**wanted):
        calls = (await running.perform("reports/calls", **wanted))["calls"]
        return [(each.get("client_id"), each.get("claimed_client")) for each in reversed(calls)]

    first, second, third, fourth = await found()
    assert (first, third, fourth) == (("desk", "=<b>Éditeur"), (None, '","client_id":"desk'), (None, None))
    assert second[0] == "Desk" and second[1].startswith("of ") and "someone@" not in second[1]
    assert await found(client_id="desk") == await found(claimed_client=first[1]) == [first]
    assert await found(client_id="Desk", claimed_client=first[1]) == []

    viewer = await Visitor(running, await running.token(role="viewer")).sign_in()
    page = (await viewer.visit("calls?client_id=desk"))[1]
    assert page.count('<tr id="call-') == 1 and "<b>Éditeur" not in page
    (call,) = (await running.perform("reports/calls", client_id="desk"))["calls"]
    assert "&lt;b&gt;Éditeur" in (await viewer.visit(f"trace?id={call['id']}"))[1]
    (row,) = csv.DictReader(io.StringIO((await viewer.visit("calls.csv?client_id=desk"))[1]))
    assert (row["client_id"], row["claimed_client"]) == ("desk", "'=<b>Éditeur")
    listed = running.cli("audit", "list", "--client-id", "desk", "--claimed-client", first[1], "--json")
    assert [each["event"] for each in json.loads(listed.stdout)] == ["call", "intent"]


async def test_a_signed_in_caller_is_their_own_owner_until_erased(start, provider, auth, sdk_server):
    rules = [{"name": "own", "unless": 'caller.owner == "oidc:first.person"', "then": "deny"}]
    running = await start({"up": await sdk_server(tools())}, auth=auth, rules=rules)
    wire = await running.wire(token=provider.jwt())
    assert code_of(await wire.call("up__echo")) is None
    as_released = update(tokens).values(owner=provider.issuer)  # This is what 0.1.0 stored.
    await running.gateway.installation.records.write(lambda connection: connection.execute(as_released))
    await running.gateway.tokens.load()
    assert [each["owner"] for each in await running.perform("tokens/list")] == ["oidc:first.person"]
    assert "first.person" not in str(running.records())
    await running.perform("audit/erase", owner="oidc:first.person", rewrite=False)
    await running.gateway.tokens.load()
    assert [each["owner"] for each in await running.perform("tokens/list")] == ["(erased)"]
    assert code_of(await wire.call("up__echo")) == "FORBIDDEN"


async def test_only_a_connector_that_asks_is_told_the_person(start, provider, auth, tmp_path):
    (script := tmp_path / "who.py").write_text(WHO)
    delegation = {"secret": "s" * 32}
    asks, other = ({"python": str(script), "delegation": delegation | extra} for extra in ({"person": True}, {}))
    running = await start({"asks": asks, "other": other}, auth=auth)
    person, program = await running.wire(token=provider.jwt()), await running.wire()
    assert text_of(await person.call("asks__ask")) == f"subject-1 at {provider.issuer}"
    assert text_of(await person.call("other__ask")) == text_of(await program.call("asks__ask")) == "None at None"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_name_of_a_client_passes_through_the_stdio_bridge(project, sdk_server, mode):
    async with project({"up": await sdk_server(tools())}).serve() as running:
        env = os.environ | {"SWARMGATE_TOKEN": await running.token()}
        bridge = StdioServerParameters(
            command=sys.executable, args=["-m", "swarmgate", "stdio"], env=env, cwd=running.folder
        )
        async with Client(bridge, mode=mode, client_info=Implementation(name="editor", version="1")) as client:
            await client.call_tool("up__echo")
        assert [each["claimed_client"] for each in (await running.perform("reports/calls"))["calls"]] == ["editor"]


async def test_both_databases_filter_by_the_exact_client(start, stores, provider, auth, sdk_server):  # noqa: F811
    running = await start({"up": await sdk_server(tools())}, auth=auth, **stores)
    for client in ("desk", "Desk", "des_", "desktop"):
        await (await running.wire("legacy", provider.jwt(client_id=client))).call("up__echo")
    await eventually(lambda: len(running.records(event="call")) == 4)
    for client in ("desk", "des_"):
        found = await report(running, "calls", client_id=client, claimed_client=eras.IMPLEMENTATION["name"])
        assert [each["client_id"] for each in found["calls"]] == [client]


async def test_the_person_is_named_by_the_subject_claim(start, provider, auth, tmp_path):
    (script := tmp_path / "who.py").write_text(WHO)
    asks = {"python": str(script), "delegation": {"secret": "s" * 32, "person": True}}
    running = await start({"asks": asks}, auth={"oidc": auth["oidc"] | {"subject_claim": "uid"}})
    person = await running.wire(token=provider.jwt(uid=7))
    assert text_of(await person.call("asks__ask")) == f"7 at {provider.issuer}"
