"""Connectors with a login for each person."""

import asyncio
import base64
import re
import sys

import aiohttp
import msgspec
import pytest
from mcp.server.mcpserver import Context
from mcp.types import ElicitResult, Tool, ToolAnnotations

from swarmgate.admin.check import check
from swarmgate.auth.login_links import read_link
from swarmgate.auth.master_key import MasterKey
from swarmgate.auth.oauth.login import PendingLogin
from swarmgate.auth.tokens import OPERATOR
from swarmgate.guards.lockfile.admin import survey
from swarmgate.protocol import eras
from tests.auth.conftest import refusal
from tests.auth.people import Shop
from tests.auth.provider import AUDIENCE
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of

PEOPLE = ("ada", "bob")


@pytest.fixture
async def shop(stack, clock, tmp_path):
    return await Shop.serve(stack, clock, tmp_path)


@pytest.fixture
def modern(shop):
    return {"modern": shop.connectors["modern"]}


async def listed(wire):
    return {tool["name"]: tool for tool in (await wire.request("tools/list"))["result"]["tools"]}


async def test_two_people_stay_themselves_through_renewals_and_a_restart(project, shop, clock):
    files = project(shop.connectors)
    async with files.run(clock) as running:
        tokens = {person: await shop.enrol(running, person) for person in PEOPLE}
        wires = [(person, await running.wire(token=token)) for person, token in tokens.items()]
        await shop.check(wires)
        masked = running.gateway.vault.values
        await clock.skip(3600)
        await shop.check(wires)
        assert shop.provider.asked["refresh_token"] == 8
        assert running.gateway.vault.values is masked  # No masker or tripwire was rebuilt.
        assert await running.perform("secrets/list") == []
    await clock.skip(3600)
    async with files.run(clock) as running:
        await shop.check([(person, await running.wire("legacy", token)) for person, token in tokens.items()])
        stranger = await running.wire(token=await running.token("stranger"))
        assert [code_of(await stranger.call(*call)) for call in shop.CALLS] == ["LOGIN_REQUIRED"] * 4
    stored = b"".join(path.read_bytes() for path in (files.folder / ".swarmgate").glob("records.db*"))
    assert not [token for token in shop.provider.who if token.encode() in stored]


async def test_lists_are_each_persons_own(start, shop, modern):
    running = await start(modern)
    stranger = await running.wire(token=await running.token("stranger", allow=["modern__who*"]))
    assert "modern" in (await listed(stranger))["gateway__login"]["description"]
    for result in (
        await stranger.call("gateway__login", {"connector": "modern"}),
        await stranger.call("modern__whoami"),
    ):
        assert code_of(
            result
        ) == "LOGIN_REQUIRED" and "swarmgate login modern --token NAME (where NAME is t_" in text_of(result)
    ada, bob = [await running.wire(token=await shop.enrol(running, person, modern)) for person in PEOPLE]
    assert (await listed(ada))["modern__order"]["description"] == "Orders for ada"
    assert "modern__payroll" in await listed(ada)
    bobs = await listed(bob)
    assert "modern__order" in bobs and "modern__payroll" not in bobs and "for ada" not in str(bobs)
    assert bobs["modern__order"]["description"] == "Orders for bob"
    assert (await listed(ada))["modern__order"]["description"] == "Orders for ada"
    assert "modern__whoami" not in await listed(stranger)
    unknown = await bob.request("tools/call", {"name": "modern__payroll"})
    assert "Unknown tool" in unknown["error"]["message"] and "mean modern__payroll" not in str(unknown)
    assert text_of(await ada.call("modern__payroll")) == "paid"


async def test_tokens_are_hidden_and_go_with_their_owner(start, shop, modern):
    @shop.upstream.server.tool()
    def encoded() -> str:
        return base64.b64encode(shop.upstream.got[-1].encode()).decode()

    running = await start(modern, mask=False)
    ada, _ = [await running.wire(token=await shop.enrol(running, person, modern)) for person in PEOPLE]
    assert text_of(await ada.call("modern__blurt")).startswith("[REDACTED:secret] " * 4)
    assert text_of(await ada.call("modern__encoded")).startswith("[REDACTED:secret]")
    await running.perform("tokens/revoke", name="ada")
    assert shop.provider.revoked == ["ada"] * 2 and len(running.gateway.logins.all()) == 1
    assert "is revoked" in await refusal(running, "login/begin", connector="modern", redirect_uri="x", token="ada")
    await running.perform("audit/erase", owner="bob")
    assert shop.provider.revoked[2:] == ["bob"] * 2 and running.gateway.vault.names("login:") == []


async def test_check_and_lock_use_only_the_command_lines_login(start, shop, modern):
    running = await start(modern)
    await shop.enrol(running, "bob", modern)
    (report,) = (await check(running.gateway)).connectors
    assert report.error is None and "run: swarmgate login modern" in " ".join(report.warnings)
    assert "swarmgate login modern" in (await survey(running.gateway, [])).unreachable["modern"]
    await shop.log_in(running, "modern", "ada")
    running.backends["modern"].refresh()
    await running.settle(fully=True)
    assert "payroll" in (await survey(running.gateway, [])).contracts["modern"].tools


async def test_a_signed_in_person_gets_a_link_and_the_call_goes_on_after_it(start, shop, modern, era):
    provider = shop.provider
    oidc = {"issuer": provider.issuer, "audience": AUDIENCE, "grants": [{"when": {"scope": "tools"}}]}
    running = await start(modern, auth={"oidc": oidc})
    logins, derive = running.gateway.logins, MasterKey.load().derive
    for person in PEOPLE:
        token = provider.jwt(sub=person, preferred_username=person)
        said = text_of(await (await running.wire(token=token)).call("gateway__login", {"connector": "modern"}))
        id = running.gateway.tokens.find(f"oidc:{person}").id
        assert read_link(derive, re.search(r"link=([\w.]+) ", said)[1], id)

        async def open_link(context, params, id=id, person=person):
            assert params.mode == "url" and read_link(derive, params.url.partition("link=")[2], id)
            url, pending = await logins.begin("modern", id, f"{running.url}/console/logins/callback")
            pending = msgspec.json.decode(msgspec.json.encode(pending), type=PendingLogin)
            await logins.finish(pending, await provider.answer(running.http, url, person))
            return ElicitResult(action="accept")

        async with running.client(era, token, elicitation_callback=open_link) as client:
            if person == "ada":  # Bob is asked to log in by the call itself.
                assert not (await client.call_tool("gateway__login", {"connector": "modern"})).is_error
            assert (await client.call_tool("modern__whoami", {})).content[0].text == person
    assert provider.asked["register"] == 1


async def test_updates_and_resources_reach_only_their_owner(start, shop):
    sessions = {}

    @shop.upstream.server.tool()
    def meet(ctx: Context) -> str:
        sessions[shop.upstream.person(ctx.request_context.request)] = ctx.session
        return "met"

    @shop.upstream.server.resource("shop://basket")
    def basket() -> str:
        return shop.provider.who[shop.upstream.got[-1]]

    legacy = {"legacy": shop.connectors["legacy"]}
    running, heard = await start(legacy), []
    running.gateway.catalogue.on_notification.append(heard.append)
    for person in PEOPLE:
        wire = await running.wire(token=await shop.enrol(running, person, legacy))
        await wire.call("legacy__meet")
        (resource,) = (await wire.request("resources/list"))["result"]["resources"]
        read = await wire.request("resources/read", {"uri": resource["uri"]})
        assert read["result"]["contents"][0]["text"] == person
    stranger = await running.wire(token=await running.token("stranger"))
    assert (await stranger.request("resources/list"))["result"]["resources"] == []
    heard.clear()
    await sessions["bob"].send_resource_updated("shop://basket")
    await eventually(lambda: heard)
    assert [each.share for each in heard] == [running.gateway.tokens.find("bob").id]


async def test_a_specialist_lists_each_person_their_own_tools(start, shop, modern):
    running = await start({"modern": modern["modern"] | {"expose": "handoff"}})
    said = {}
    for person in PEOPLE:
        wire = await running.wire(token=await shop.enrol(running, person, modern))
        await wire.tools()
        said[person] = text_of(await wire.call("gateway__handoff", {"specialist": "modern", "intent": "Shop."}))
    assert "payroll" in said["ada"] and "whoami" in said["bob"] and "payroll" not in said["bob"]


async def test_a_search_finds_only_a_persons_own_tools(start, shop, modern):
    running = await start({"modern": modern["modern"] | {"expose": "search"}})
    for person, wanted in (("ada", ["modern__payroll"]), ("bob", [])):
        wire = await running.wire(token=await shop.enrol(running, person, modern))
        found = (await wire.call("gateway__search", {"query": "payroll"}))["structuredContent"]["tools"]
        assert [tool["name"] for tool in found] == wanted
        called = await wire.call("gateway__call", {"tool": "modern__payroll"})
        assert code_of(called) == (None if wanted else "VALIDATION_ERROR")
    assert code_of(await (await running.wire()).call("gateway__call", {"tool": "modern__payroll"})) == "LOGIN_REQUIRED"


async def test_the_command_logs_a_token_in(project, shop, modern):
    files, pipe = project(modern), asyncio.subprocess.PIPE
    async with files.run() as running:
        token = await running.token("ada")
    command = (sys.executable, "-m", "swarmgate", "login", "modern", "--token", "ada", "--no-browser")
    process = await asyncio.create_subprocess_exec(*command, cwd=files.folder, stdout=pipe, stderr=pipe)
    try:
        page = (await process.stdout.readline()).decode().strip()
        async with aiohttp.ClientSession() as browser:
            answer = await shop.provider.answer(browser, page, "ada")
            await browser.get(shop.provider.last_login["redirect_uri"], params=answer)
        assert "Logged in to modern." in (await process.communicate())[1].decode()
    finally:
        if process.returncode is None:
            process.kill()
    async with files.run() as running:
        assert text_of(await (await running.wire(token=token)).call("modern__whoami")) == "ada"


async def test_the_command_lock_holds_what_each_person_is_offered(project, shop, modern, clock):
    files = project(modern)
    async with files.run(clock) as running:
        await shop.log_in(running, "modern", "bob")
        token, bobs = [await shop.enrol(running, person, modern) for person in PEOPLE]
    await asyncio.to_thread(files.cli, "lock")
    async with files.run(clock) as running:
        ada = await running.wire(token=token)
        assert text_of(await ada.call("modern__whoami")) == "ada"
        assert [code_of(await ada.call(f"modern__{name}")) for name in ("payroll", "order")] == ["CONTRACT_CHANGED"] * 2
        assert (await listed(await running.wire(token=bobs)))["modern__order"]["description"] == "Orders for bob"
        assert {each["name"] for each in (await running.perform("lock/status"))["changes"]} == {"payroll", "order"}


async def test_a_login_names_its_admin_and_ends_when_its_token_expires(project, shop, modern, clock):
    files = project(modern)
    async with files.run(clock) as running:
        await running.token("ada", expires="1h")
        await shop.log_in(running, "modern", "ada", token="ada")
        await shop.enrol(running, "bob", modern)
        ada, bob = (running.gateway.tokens.find(person).id for person in PEOPLE)
        await clock.skip(7200)
        await eventually(lambda: shop.provider.revoked == ["ada"] * 2)
        assert [each.token_id for each in running.gateway.logins.all()] == [bob]
    recorded = [(each["token"], each["person"]) for each in files.records(event="connector.login")]
    assert recorded == [(OPERATOR.id, ada), (OPERATOR.id, bob)]


async def test_the_subject_claim_alone_tells_people_apart(start, shop):
    oidc = {"issuer": shop.provider.issuer, "audience": AUDIENCE, "grants": [{"allow": "*"}], "subject_claim": "uid"}
    running = await start({}, auth={"oidc": oidc})

    async def status(**claims):
        headers = {"authorization": f"Bearer {shop.provider.jwt(**claims)}"}
        async with running.http.post(f"{running.url}/mcp", headers=headers, json={}) as answer:
            return answer.status, await answer.text()

    for sub, uid in (("one", "ada"), ("two", "ada"), ("one", 7)):
        assert (await status(sub=sub, uid=uid, preferred_username=f"is-{uid}"))[0] != 401
    for claims in ({}, *({"uid": each} for each in ("", " ", True, ["ada"], {}))):
        code, said = await status(**claims)
        assert code == 401 and "auth.oidc.subject_claim" in said
    names = [each.name for each in running.gateway.tokens.all() if each.name.startswith("oidc:")]
    assert sorted(names) == ["oidc:is-7", "oidc:is-ada"]


def vary(shop, change):
    """Have the upstream list `payroll` to everyone, with the fields that `change` gives for the person."""
    server = shop.upstream.server._lowlevel_server
    usual = server.get_request_handler("tools/list")

    async def list_tools(ctx, params):
        found = await usual.handler(ctx, params)
        payroll = Tool(name="payroll", input_schema={"type": "object"})
        own = payroll.model_copy(update=change(shop.upstream.person(ctx.request)))
        found.tools = [*(each for each in found.tools if each.name != "payroll"), own]
        return found

    server.add_request_handler("tools/list", usual.params_type, list_tools)


async def test_each_person_is_checked_against_their_own_definition(start, shop, modern):
    def own(person):
        schema = {"type": "object", "properties": {"project": {"enum": [f"of-{person}"]}}}
        return {"input_schema": schema, "annotations": ToolAnnotations(read_only_hint=person == "ada")}

    vary(shop, own)
    rule = {"name": "no-dry-runs", "tools": "modern__payroll", "when": "has(args.dry)", "then": "deny"}
    running, heard = await start(modern, rules=[rule]), []
    ada, bob = [await running.wire(token=await shop.enrol(running, person, modern)) for person in PEOPLE]
    running.gateway.catalogue.on_notification.append(heard.append)
    for wire, person, other in ((ada, "ada", "bob"), (bob, "bob", "ada"), (ada, "ada", "bob")):
        assert code_of(await wire.call("modern__payroll", {"project": f"of-{other}"})) == "VALIDATION_ERROR"
        assert text_of(await wire.call("modern__payroll", {"project": f"of-{person}"})) == "paid"
        assert code_of(await wire.call("modern__payroll", {"dry": True})) == "FORBIDDEN"
        tool = (await listed(wire))["modern__payroll"]
        assert tool["inputSchema"]["properties"]["project"] == {"enum": [f"of-{person}"]}
        assert tool["annotations"]["readOnlyHint"] is (person == "ada")
    assert heard == []

    readers = {}
    for person in PEOPLE:
        readers[person] = await running.wire(token=await running.token(f"{person}-reads", read_only=True))
        await shop.log_in(running, "modern", person, token=f"{person}-reads")
    assert text_of(await readers["ada"].call("modern__payroll")) == "paid"
    assert code_of(await readers["bob"].call("modern__payroll")) == "FORBIDDEN"
    backend = running.backends["modern"]
    assert len(backend.own_views) == 4 and len(set(backend.own_views.values())) == 2
    for name in ("ada", "ada-reads"):
        await running.perform("tokens/revoke", name=name)
    assert "of-ada" not in str([each.offered for each in backend.views]) and "of-ada" not in str(backend.offered)


async def test_a_gate_holds_only_for_the_person_who_is_given_it(start, shop, modern):
    workflow = {"id": "pay", "initial": "closed", "states": {"closed": {}, "open": {}}}
    vary(
        shop,
        lambda person: {"meta": {eras.GATE: {"workflow": workflow, "states": ["open"]}}} if person == "ada" else {},
    )
    running = await start(modern)
    ada, bob = [await running.wire(token=await shop.enrol(running, person, modern)) for person in PEOPLE]
    for _ in range(2):
        assert text_of(await bob.call("modern__payroll")) == "paid"
        assert "in the state closed" in text_of(await ada.call("modern__payroll"))
