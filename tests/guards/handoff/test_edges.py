import json

import pytest

from tests.guards.handoff.conftest import claims_in
from tests.guards.handoff.test_handoff import INVOICE, hand, inside
from tests.support.gateway import code_of, text_of
from tests.support.ports import free_port


async def back(wire, handle, **more):
    return (await wire.call("gateway__return", {"handle": handle, **more}))["structuredContent"]


async def test_carried_state_stays_masked_by_the_rules_of_the_connector_that_gave_it(office):
    wire = await (await office({"finance": {"mask": False}})).wire()
    handle = json.loads((await wire.call("desk__triage", {"target": "finance"}))["content"][1]["text"])["handle"]
    assert (await back(wire, handle))["state"] == {"email": "[REDACTED:email]"}


async def test_a_masked_path_starts_inside_the_state(office):
    wire = await (await office(mask={"keys": ["items[*].salary"]})).wire()
    told = await back(wire, await hand(wire, state={"items": [{"salary": 91234}]}))
    assert told["state"]["items"][0]["salary"].startswith("[REDACTED")


@pytest.mark.parametrize(("ids", "expected"), [("1121", ["invoice.1", "invoice.2"]), ("1234", ["**"])])
async def test_no_written_key_is_left_out_of_a_return(office, ids, expected):
    rules = {"finance": {"tools": {"create_invoice": {"writes": ["invoice.{id}"]}}}}
    wire = await (await office(rules, limits={"keys_per_call": 2})).wire()
    handle = await hand(wire)
    for id in ids:
        assert code_of(await inside(wire, handle, arguments=INVOICE | {"id": id})) is None
    assert (await back(wire, handle))["invalidated"] == expected


async def test_a_mistyped_inner_tool_is_refused_in_a_result(office, era):
    gateway = await office()
    wire = await gateway.wire(era, await gateway.token(allow=["finance__*"]))
    handle = await hand(wire)
    for name in ("create_bill", "finance__create_bill"):
        refused = await inside(wire, handle, name)
        assert code_of(refused) == "VALIDATION_ERROR" and "<action>gateway__search</action>" in text_of(refused)
    assert [code_of(await inside(wire, handle, name)) for name in ("legal__review", "legal__none")] == ["FORBIDDEN"] * 2


async def test_a_specialist_that_was_never_reached_is_unavailable_and_not_forbidden(office):
    gateway = await office({"finance": {"url": f"http://127.0.0.1:{free_port()}/mcp"}})
    wire = await gateway.wire(token=await gateway.token(allow=["finance__create_*"]))
    assert "gateway__handoff" in await wire.tools()
    opened = await wire.call("gateway__handoff", {"specialist": "finance", "intent": "Bill"})
    assert code_of(opened) == "UPSTREAM_UNAVAILABLE"


async def test_an_operator_needs_no_handoff(office, company):
    result = await (await office()).perform("tools/call", name="finance__create_invoice", arguments=INVOICE)
    assert text_of(result).startswith("7 for 10") and "handoff" not in claims_in(company.tokens[0])


async def test_handoffs_end_with_their_session_or_token(office):
    gateway = await office(limits={"handoffs": 1})
    session, named = await gateway.wire("legacy"), await gateway.wire(token=await gateway.token("named"))
    await hand(session)
    async with gateway.http.delete(session.url, headers=session.headers) as response:
        assert response.ok
    await hand(named)
    await gateway.perform("tokens/revoke", name="named")
    await hand(await gateway.wire())
    assert len(gateway.records("gateway", "handoff.end")) == 2
