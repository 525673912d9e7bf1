"""With `combine: all`, a caller has every matching grant, and each judges a call alone."""

import json
from dataclasses import asdict
from random import Random

import pytest
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import ElicitResult

from swarmgate.auth.oidc import NotGranted
from swarmgate.auth.oidc.claims import scopes_for
from swarmgate.auth.scopes import ROLES, Scopes, ScopesEverywhere
from swarmgate.config.signin import Oidc
from swarmgate.protocol import eras
from tests.a2a.clients import calling, code, said
from tests.auth.conftest import Visitor
from tests.auth.provider import AUDIENCE
from tests.server.test_pairings import notifications
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of

ADDRESS = "someone@mail.example.org"
GLOBS = ["*", "a__*", "b__*", "a__get", "*get*", "?__put", "a__docs://x/*", "b__", "b__docs://*"]
NAMES = ["a__get", "a__put", "b__get", "b__put", "get", "a__", "a__docs://x/get", "a__docs://x/../y", "b__docs://z"]


def test_combined_grants_give_exactly_what_one_of_them_gives_alone():
    random = Random(20)
    for _ in range(300):
        grants = [
            Scopes(
                tuple(random.sample(GLOBS, random.randint(0, 2))),
                read_only=random.random() < 0.4,
                reveal=tuple(sorted(random.sample(["email", "phone", "card"], random.randint(0, 2)))),
                role=random.choice([None, None, *ROLES]),
                confirms=random.random() < 0.4,
            )
            for _ in range(random.randint(2, 4))
        ]
        combined = Scopes.combined(grants)
        assert Scopes.from_stored(json.loads(json.dumps(asdict(combined)))) == combined
        for scopes in (combined, ScopesEverywhere(**asdict(combined))):
            assert all(scopes.has_role(role) == any(each.has_role(role) for each in grants) for role in ROLES)
            assert scopes.reveals_any == any(each.reveal for each in grants)
            for tool in ((name, verb) for name in NAMES for verb in ("query", "mutation")):
                alone = [each for each in grants if each.permits(*tool)]
                assert scopes.permits(*tool) == bool(alone)
                if alone:
                    assert set(scopes.reveal_for(*tool)) == {kind for each in alone for kind in each.reveal}
                    assert set(scopes.reveal) <= set(scopes.reveal_for(*tool))
                    assert scopes.confirms_for(*tool) == any(each.confirms for each in alone)


def test_data_from_several_tools_reveals_only_what_each_of_them_does():
    scopes = Scopes.combined([Scopes(("a__get", "b__*"), reveal=("email",)), Scopes(("a__put",))])
    assert scopes.reveal_for_all([("a__get", "query"), ("a__put", "mutation")]) == ()
    assert scopes.reveal_for_all([("b__get", "query"), ("c__get", "query")]) == ("email",)
    assert scopes.reveal_for_all([]) == ()


def test_a_grant_whose_claim_was_left_out_is_not_given():
    grants = [{"when": {"groups": "ops"}}, {"when": {"scope": "tools"}, "allow": "a__*"}]
    config = Oidc(issuer="https://login.example", audience=AUDIENCE, grants=grants, combine="all")
    assert scopes_for({"hasgroups": True, "scope": "tools"}, config) == Scopes(("a__*",))
    with pytest.raises(NotGranted, match="left the claim groups out"):
        scopes_for({"hasgroups": True}, config)


def directory(name):
    server = MCPServer("directory")
    server.tool("find", annotations={"readOnlyHint": True})(lambda: ADDRESS)
    server.tool("change")(lambda: ADDRESS)
    server.tool("remove")(lambda: "removed")
    server.resource(f"{name}://card", name="card", description=ADDRESS)(lambda: ADDRESS)
    return server


async def test_each_grant_applies_only_to_its_own_tools(start, provider, sdk_server):
    grants = [
        {"when": {"groups": "audit"}, "allow": "crm__*", "role": "viewer", "reveal": "email", "confirms": True},
        {"when": {"groups": "staff"}, "allow": ["wiki__*", "crm__change"]},
        {"when": {"groups": "editors"}, "allow": "wiki__remove", "confirms": True},
    ]
    oidc = {"issuer": provider.issuer, "audience": AUDIENCE, "grants": grants, "combine": "all"}
    connectors = {name: await sdk_server(directory(name)) for name in ("crm", "wiki")}
    connectors["wiki"]["tools"] = {"remove": {"confirm": True}}
    running = await start(connectors, auth={"oidc": oidc}, audit={"bodies": "all"}, limits={"approval_wait": "10ms"})
    both = provider.jwt(groups=["audit", "staff"])
    for era in ("modern", "legacy"):
        wire = await running.wire(era, both)
        assert set(await wire.tools()) == {"crm__find", "crm__change", "wiki__find", "wiki__change", "wiki__remove"}
        assert code_of(await wire.call("crm__remove")) == "FORBIDDEN"
        for tool, is_shown in (("crm__find", True), ("crm__change", False), ("wiki__find", False)):
            result = await wire.call(tool)
            assert (code_of(result), ADDRESS in text_of(result)) == (None, is_shown)
        listed = (await wire.request("resources/list"))["result"]["resources"]
        assert [each["uri"] for each in listed if ADDRESS in each["description"]] == ["crm://card"]
        for uri, is_shown in (("crm://card", True), ("wiki://card", False)):
            assert (ADDRESS in str((await wire.request("resources/read", {"uri": uri}))["result"])) == is_shown
    page = (await (await Visitor(running, both).sign_in()).visit("tokens"))[1]
    assert "<code>wiki__*, crm__change</code>" in page and page.count("Sees email") == 1
    recorded = [
        await running.perform("reports/trace", id=each["id"])
        for each in (await running.perform("reports/calls"))["calls"]
    ]
    assert recorded and ADDRESS not in str(recorded)

    asked = []

    async def decline(context, params):
        asked.append(params.message)
        return ElicitResult(action="decline")

    async with running.client(token=provider.jwt(groups=["staff", "editors"]), elicitation_callback=decline) as client:
        assert (await client.call_tool("wiki__remove")).is_error and len(asked) == 1
    async with running.client(token=both, elicitation_callback=decline) as client:
        assert "APPROVAL_" in str(await client.call_tool("wiki__remove")) and len(asked) == 1


async def test_updates_and_a2a_reveal_only_what_the_grant_does(start, provider, sdk_server):
    grants = [{"allow": "crm__*", "reveal": "email"}, {"allow": "wiki__*", "read_only": True}]
    oidc = {"issuer": provider.issuer, "audience": AUDIENCE, "grants": grants, "combine": "all"}
    servers = {name: directory(name) for name in ("crm", "wiki")}
    for name, server in servers.items():
        server.resource(f"{name}://people/{{address}}", name="person")(lambda address: "a person")

        @server.tool(annotations={"readOnlyHint": True})
        async def touch(uri: str, context: Context) -> str:
            await context.notify_resource_updated(uri)
            return "touched"

    connectors = {name: await sdk_server(server) for name, server in servers.items()}
    token = provider.jwt(client_id="desk")
    running = await start(connectors, auth={"oidc": oidc})
    wire = await running.wire(token=token)
    for name, is_shown in (("crm", True), ("wiki", False)):
        uri = f"{name}://people/{ADDRESS}"
        async with notifications(wire, uri) as heard:
            await wire.call(f"{name}__touch", {"uri": uri})
            updates = await eventually(lambda: [each for each in heard if each["method"] == eras.RESOURCE_UPDATED])
        assert (ADDRESS in str(updates)) == is_shown

    async def over_a2a(tool):
        body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": calling(tool)}
        headers = {"authorization": f"Bearer {token}", "a2a-version": "1.0"}
        async with running.http.post(f"{running.url}/a2a", json=body, headers=headers) as response:
            return (await response.json())["result"]["task"]

    assert said(await over_a2a("crm__change")) == ADDRESS
    assert "[REDACTED:email" in said(await over_a2a("wiki__find"))
    assert code(await over_a2a("wiki__change")) == "FORBIDDEN"
    assert (await running.perform("reports/calls", limit=1))["calls"][0]["client_id"] == "desk"


async def test_a_handoff_follows_the_grant_for_its_specialist(start, provider, sdk_server):
    grants = [{"allow": "crm__*", "reveal": "email"}, {"allow": "wiki__*", "read_only": True}]
    oidc = {"issuer": provider.issuer, "audience": AUDIENCE, "grants": grants, "combine": "all"}
    connectors = {name: await sdk_server(directory(name)) | {"expose": "handoff"} for name in ("crm", "wiki")}
    wire = await (await start(connectors, auth={"oidc": oidc})).wire(token=provider.jwt())
    for name, is_full in (("crm", True), ("wiki", False)):
        opened = await wire.call("gateway__handoff", {"specialist": name, "intent": "Look", "state": {"to": ADDRESS}})
        handle = {"handle": opened["structuredContent"]["handle"]}
        assert (ADDRESS in text_of(await wire.call("gateway__call", handle | {"tool": "find"}))) == is_full
        assert code_of(await wire.call("gateway__call", handle | {"tool": "change"})) == (
            None if is_full else "FORBIDDEN"
        )
        assert (ADDRESS in str(await wire.call("gateway__return", handle))) == is_full


async def test_a_script_learns_only_what_each_tools_grant_reveals(start, provider, sdk_server):
    grants = [{"allow": "crm__*", "reveal": "email"}, {"allow": "wiki__*", "read_only": True}]
    oidc = {"issuer": provider.issuer, "audience": AUDIENCE, "grants": grants, "combine": "all"}
    connectors = {name: await sdk_server(directory(name)) for name in ("crm", "wiki")}
    running = await start(connectors, auth={"oidc": oidc}, scripts=True)
    wire = await running.wire(token=provider.jwt(client_id="desk"))
    for name, is_shown in (("crm", "true"), ("wiki", "false")):
        code = f'return JSON.stringify(await tools.{name}__find({{}})).includes("@");'
        assert (await wire.call("gateway__run", {"code": code}))["content"][0]["text"] == is_shown
    assert code_of(await wire.call("gateway__run", {"code": "await tools.wiki__change({});"})) == "FORBIDDEN"
    assert code_of(await wire.call("gateway__run", {"code": "console.log(await tools.crm__change({}));"})) is None
    assert ADDRESS not in json.dumps(running.records("gateway", "call") + running.records("crm", "call"))
