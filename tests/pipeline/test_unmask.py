import json
import re
import sqlite3
from contextlib import closing

import pytest

from swarmgate.admin.check import check
from tests.pipeline.upstream import said, tool
from tests.support.gateway import code_of, text_of

EMAIL, PHONE = "customer.1@example.com", "555 01 23"
CUSTOMER = json.dumps({"email": EMAIL, "phone": PHONE, "ssn": "123-45-6789", "note": f"Write to {EMAIL}."})
UNMASK = {"to": "email", "message.cc": "email", "sms": "phone"}


@pytest.fixture
async def running(start, up):
    mail = up.config | {"mask": "secrets", "tools": {"write": {"unmask": UNMASK}}}
    return await start({"crm": up.config | {"mask": {"keys": ["phone"]}}, "mail": mail}, audit={"bodies": "all"})


async def look_up(wire, up):
    up.answer = lambda request: said(CUSTOMER)
    found = json.loads(text_of(await wire.call("crm__read")))
    up.answer = None
    return found


async def test_an_agent_mails_a_customer_without_seeing_the_address(running, up, era):
    async with running.client(era) as client:
        up.answer = lambda request: said(CUSTOMER)
        found = await client.call_tool("crm__read")
        customer = json.loads(text_of(found))
        marker = customer["email"]
        assert re.fullmatch(r"\[REDACTED:email:[a-z0-9]{8}\]", marker) and customer["note"] == f"Write to {marker}."
        assert customer["ssn"] == "[REDACTED:ssn]"
        up.answer = lambda request: said(f"Sent to {EMAIL.upper()} and {PHONE}")
        arguments = {"to": marker, "message": {"cc": [f"Billing <{marker}>"]}, "sms": customer["phone"]}
        sent = await client.call_tool("mail__write", arguments)
        described = {each.name: each.description for each in (await client.list_tools()).tools}
    assert up.calls[-1]["arguments"] == {"to": EMAIL, "message": {"cc": [f"Billing <{EMAIL}>"]}, "sms": PHONE}
    assert text_of(sent) == f"Sent to {marker} and {customer['phone']}"
    assert "to accepts a [REDACTED:email" in described["mail__write"]
    stored = b"".join(each.read_bytes() for each in running.folder.glob(".swarmgate/records*")).lower()
    assert EMAIL.encode() not in stored and PHONE.encode() not in stored and marker.lower().encode() in stored


async def test_a_reference_is_useless_in_another_argument_tool_or_token(running, up):
    wire, other = await running.wire(), await running.wire()
    marker = (await look_up(wire, up))["email"]
    assert (await look_up(wire, up))["email"] == marker != (await look_up(other, up))["email"]
    up.calls.clear()
    for caller, name, arguments in (
        (wire, "mail__write", {"body": marker}),
        (wire, "mail__write", {"to": marker, "message": {"body": marker}}),
        (wire, "mail__write", {"to": {"nested": marker}}),
        (wire, "mail__write", {"sms": marker}),
        (wire, "mail__write", {"sms": marker.replace("email", "phone")}),
        (wire, "mail__write", {"to": "[REDACTED:email]"}),
        (wire, "mail__debug", {"to": marker}),
        (wire, "crm__write", {"to": marker}),
        (other, "mail__write", {"to": marker}),
    ):
        refused = await caller.call(name, arguments)
        assert code_of(refused) == "MASKED_VALUE" and EMAIL not in str(refused)
    assert not up.calls


async def test_a_reference_expires_and_reading_again_renews_it(running, up):
    wire = await running.wire()
    marker = (await look_up(wire, up))["email"]
    await running.clock.skip(3601)
    assert "Read the value again" in text_of(await wire.call("mail__write", {"to": marker}))
    await look_up(wire, up)
    assert code_of(await wire.call("mail__write", {"to": marker})) is None


async def test_an_upstream_error_does_not_give_the_value_away(running, up):
    wire = await running.wire()
    phone = (await look_up(wire, up))["phone"]
    up.answer = lambda request: {"error": {"code": -32602, "message": f"{PHONE} is unknown", "data": {"was": [PHONE]}}}
    answer = await wire.request("tools/call", {"name": "mail__write", "arguments": {"sms": phone}})
    assert answer["error"]["message"] == f"{phone} is unknown" and answer["error"]["data"] == {"was": [phone]}


async def test_a_vault_secret_never_gets_a_reference(start, up):
    running = await start({"up": up.config | {"tools": {"write": {"unmask": {"key": "secret"}}}}})
    await running.perform("secrets/set", name="key", value="vault-value-1234")
    up.answer = lambda request: said(json.dumps({"secret": "vault-value-1234", "x": {"secret": "a vault-value-1234"}}))
    shown = json.loads(text_of(await (await running.wire()).call("up__read")))
    assert shown == {"secret": "[REDACTED:secret]", "x": {"secret": "[REDACTED:secret]"}}


async def test_rotating_the_vaults_key_keeps_every_secret(project, up):
    def stored():
        with closing(sqlite3.connect(folder.folder / ".swarmgate/records.db")) as database:
            return [
                set(database.execute(query)) for query in ("SELECT id FROM vault_keys", "SELECT key_id FROM secrets")
            ]

    folder = project({"up": up.config | {"headers": {"x-a": "${secret:a}", "x-b": "${secret:b}"}}})
    async with folder.run() as running:
        await running.perform("secrets/set", name="a", value="first-value")
        before = stored()
        key = (await running.perform("secrets/rotate"))["key"]
        await running.perform("secrets/set", name="b", value="second-value")
    assert stored() == [{(key,)}, {(key,)}] != before
    async with folder.run() as running:
        await (await running.wire()).call("up__read")
    assert [up.requests[-1][0].headers[name] for name in ("x-a", "x-b")] == ["first-value", "second-value"]


async def test_many_references_and_long_ones_are_hidden_in_an_echo(running, up):
    wire = await running.wire()
    phones = [f"Büro {n:04}" for n in range(999)] + ["long " * 100]
    longer = [f"{n:0500}x" for n in range(201)]
    up.answer = lambda request: said(json.dumps([{"phone": each} for each in phones + longer]))
    shown = [each["phone"] for each in json.loads(text_of(await wire.call("crm__read")))]
    markers, huge = shown[:1000], shown[1000:]
    up.answer = lambda request: said("|".join([*map(str.upper, phones[:-1]), phones[-1]]))
    assert text_of(await wire.call("mail__write", {"sms": markers})) == "|".join(markers)
    assert "may use 1000" in text_of(await wire.call("mail__write", {"sms": shown}))
    assert "100,000 bytes" not in text_of(await wire.call("mail__write", {"sms": huge[:199]}))
    assert "100,000 bytes" in text_of(await wire.call("mail__write", {"sms": huge}))


@pytest.mark.parametrize("mask", [True, False])
async def test_a_number_that_a_tool_echoes_becomes_a_marker_in_valid_json(start, up, era, mask):
    paid = {"type": "object", "properties": {"paid_to": {"type": "integer"}}, "additionalProperties": False}
    up.tools = [tool("read"), tool("pay", {"properties": {"to": {"type": "integer"}}}, outputSchema=paid)]
    bank = up.config | {"mask": mask, "tools": {"pay": {"unmask": {"to": "bank_account"}}}}
    async with (await start({"crm": up.config, "bank": bank})).client(era) as client:
        up.answer = lambda request: said('{"account_number": 12345678}')
        marker = json.loads(text_of(await client.call_tool("crm__read")))["account_number"]
        up.answer = lambda request: said('{"paid_to": 12345678}', structuredContent={"paid_to": 12345678})
        result = await client.call_tool("bank__pay", {"to": marker})
    assert up.calls[-1]["arguments"] == {"to": 12345678}
    assert text_of(result) == f'{{"paid_to": "{marker}"}}' and result.structured_content["paid_to"] == marker


async def test_check_names_rules_and_decoys_that_miss_their_mark(start, up):
    message = {"type": "array", "items": {"properties": {"cc": {}}}}
    up.tools = [
        tool("send", {"properties": {"to": {}, "message": message, "any": {}}}),
        tool("list", {"properties": {}}),
    ]
    unmask = dict.fromkeys(["to", "message[*].cc", "any.thing", "too", "message.bcc"], "email")
    rules = {"send": {"unmask": unmask}, "*": {"unmask": {"to": "email"}}, "sned": {"approve": True}}
    running = await start({"up": up.config | {"tools": rules}}, traps={"decoys": {"up__list": "", "up__other": ""}})
    assert (await check(running.gateway)).connectors[0].warnings == [
        "the rule tools.sned matches no tool; did you mean 'send'?",
        "tools.send.unmask names too, which is not an argument of that tool",
        "tools.send.unmask names message.bcc, which is not an argument of that tool",
        "the decoy up__list has the name of a real tool, so an honest call of it halts the token; rename it",
    ]
