"""Where a marker may be sent as it is, and where it makes a round trip."""

import json
import re
from typing import Annotated, Literal

import pytest
from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel, Field

from swarmgate.admin.check import check
from tests.pipeline.upstream import READS, said, tool
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of, write_config

MARKER = "[REDACTED:email]"
QUOTED = f"Why does the log say {MARKER}?"
DOB, EMAIL, ACCOUNT = "1990-04-17", "ada@example.com", 12345678
PROFILE = {
    "dob": DOB,
    "email": EMAIL,
    "account_number": ACCOUNT,
    "password": "s3cr3t-Pw!",
    "card_number": "4111111111111111",
}
ON = {"mask": {"round_trip": True}}


async def test_a_query_may_quote_a_marker_but_not_have_one_as_a_value(start, up):
    wire = await (await start({"up": up.config})).wire()
    assert code_of(await wire.call("up__read", {"q": [QUOTED], QUOTED: 1})) is None
    assert up.calls[-1]["arguments"] == {"q": [QUOTED], QUOTED: 1}
    for whole in ({"q": MARKER}, {"a": QUOTED, "q": [{"r": f" {MARKER}\n"}]}, {MARKER: 1}, {"q": "[REDACTED:badge2]"}):
        refused = await wire.call("up__read", whole)
        assert code_of(refused) == "MASKED_VALUE" and "whole value" in text_of(refused)
        assert "store" not in text_of(refused) and "round_trip" not in text_of(refused)
    assert "could store the marker" in text_of(await wire.call("up__write", {"q": QUOTED})) and len(up.calls) == 1


async def test_a_tool_can_opt_out(start, up):
    wire = await (await start({"up": up.config | {"tools": {"[rw]*": {"markers": "allow"}}}})).wire()
    codes = [code_of(await wire.call(f"up__{name}", {"a": MARKER, "b": QUOTED})) for name in ("read", "write", "debug")]
    assert codes == [None, None, "MASKED_VALUE"] and up.calls[-1]["arguments"] == {"a": MARKER, "b": QUOTED}


async def test_prompts_count_as_queries_and_completions_and_resources_are_not_checked(start, up):
    wire = await (await start({"up": up.config})).wire()
    assert "result" in await wire.request("prompts/get", {"name": "up__open", "arguments": {"a": QUOTED}})
    refused = await wire.request("prompts/get", {"name": "up__open", "arguments": {"a": MARKER}})
    assert "whole value" in refused["error"]["message"]
    typed = {"ref": {"type": "ref/prompt", "name": "up__open"}, "argument": {"name": "a", "value": MARKER}}
    assert "result" in await wire.request("completion/complete", typed)
    assert "result" in await wire.request("resources/read", {"uri": f"doc:///{MARKER}"})


async def test_a_handoffs_intent_may_quote_a_marker_and_its_state_may_not(start, up):
    wire = await (await start({"up": up.config | {"expose": "handoff"}})).wire()
    for carried in ({"intent": MARKER}, {"intent": "Refund.", "state": {"note": QUOTED}}):
        refused = await wire.call("gateway__handoff", {"specialist": "up", **carried})
        assert code_of(refused) == "MASKED_VALUE" and "no handoff was opened" in text_of(refused)
    handle = (await wire.call("gateway__handoff", {"specialist": "up", "intent": QUOTED}))["structuredContent"][
        "handle"
    ]
    inside = [{"handle": handle, "tool": name, "arguments": {"q": QUOTED}} for name in ("read", "write")]
    assert [code_of(await wire.call("gateway__call", each)) for each in inside] == [None, "MASKED_VALUE"]


@pytest.mark.parametrize(
    ("name", "answer", "passes"),
    [("read", QUOTED, True), ("read", MARKER, False), ("write", QUOTED, False), ("debug", MARKER, True)],
)
async def test_an_answer_to_a_question_follows_the_rule_of_its_tool(start, up, name, answer, passes):
    running = await start({"up": up.config | {"tools": {"debug": {"markers": "allow"}}}})
    wire = await running.wire(capabilities={"elicitation": {}})
    form = {"message": "Why?", "requestedSchema": {"type": "object", "properties": {"a": {"type": "string"}}}}
    up.steps.put_nowait({"id": "q", "method": "elicitation/create", "params": form})
    asked = await wire.call(f"up__{name}", {"hold": True})
    answers = {key: {"action": "accept", "content": {"a": answer}} for key in asked["inputRequests"]}
    resumed = wire.start(f"up__{name}", {"hold": True}, requestState=asked["requestState"], inputResponses=answers)
    [got] = await eventually(lambda: [message for _, message in up.requests if message.get("id") == "q"])
    up.finish()
    await resumed
    assert ("result" in got) == passes


class Passenger(BaseModel):
    date_of_birth: str | None = None
    emails: list[str] = []
    account_number: int | None = None
    companions: list["Passenger"] = []
    extras: dict[str, str] = {}
    note: str = ""
    password: str = ""
    card_number: str = ""


class Mail(BaseModel):
    by: Literal["mail"]
    body: Passenger


class Webhook(BaseModel):
    by: Literal["webhook"]
    body: dict[str, str]


@pytest.fixture
async def airline(sdk_server):
    """A server on the official SDK, whose input schema Pydantic writes. `booked` has what its tool was given."""
    server, booked = MCPServer("airline"), []

    @server.tool()
    def profile() -> dict[str, str | int]:
        return PROFILE

    @server.tool()
    def book(
        who: Passenger | None = None,
        pair: tuple[str, Passenger] | None = None,
        confirm: Annotated[Mail | Webhook, Field(discriminator="by")] | None = None,
    ) -> dict[str, str]:
        booked.append(who or (pair and pair[1]) or confirm.body)
        return {"echo": f"Born on {booked[-1].date_of_birth}"}

    return await sdk_server(server), booked


async def test_a_date_of_birth_goes_from_a_profile_into_a_booking_unseen(start, airline, era):
    config, booked = airline
    running = await start({"air": config | ON}, audit={"bodies": "all"})
    async with running.client(era) as client:
        shown = (await client.call_tool("air__profile")).structured_content
        who = {"date_of_birth": shown["dob"], "emails": [shown["email"]], "account_number": shown["account_number"]}
        results = [
            await client.call_tool("air__book", arguments)
            for arguments in (
                {"who": who | {"companions": [{"companions": [who]}]}},
                {"pair": ["12A", who]},
                {"confirm": {"by": "mail", "body": who}},
            )
        ]
    real = Passenger(date_of_birth=DOB, emails=[EMAIL], account_number=ACCOUNT)
    assert booked[0].companions[0].companions[0] == booked[1] == booked[2] == real
    assert {result.structured_content["echo"] for result in results} == {f"Born on {shown['dob']}"}
    assert (
        "pass a marker of bank_account or date_of_birth or email to a tool of the connector air"
        in shown["gateway__notice"]
    )
    assert (shown["password"], shown["card_number"]) == ("[REDACTED:password]", "[REDACTED:credit_card]")
    stored = b"".join(each.read_bytes() for each in running.folder.glob(".swarmgate/records*"))
    assert DOB.encode() not in stored and EMAIL.encode() not in stored and shown["dob"].encode() in stored


async def test_a_round_trip_is_refused_anywhere_else(start, airline, up):
    config, booked = airline
    unmask = {"tools": {"write": {"unmask": {"a": "password", "b": "credit_card"}}}}
    running = await start({"air": config | ON, "rival": config | ON, "up": up.config | unmask})
    wire, other = await running.wire(), await running.wire()
    shown = (await wire.call("air__profile"))["structuredContent"]
    dob, own = shown["dob"], {"who": {"date_of_birth": shown["dob"]}}
    assert re.fullmatch(r"\[REDACTED:password:\w{8}\]", shown["password"])
    for caller, name, arguments in (
        (wire, "rival__book", own),
        (other, "air__book", own),
        (wire, "air__book", {"who": {"note": dob}}),
        (wire, "air__book", {"who": {"date_of_birth": f"on {dob}"}}),
        (wire, "air__book", {"who": {"date_of_birth": shown["email"]}}),
        (wire, "air__book", {"who": {"extras": {"date_of_birth": dob}}}),
        (wire, "air__book", {"who": {"dob": dob}}),
        (wire, "air__book", {"who": {dob: "key"}}),
        (wire, "air__book", {"pair": [{"date_of_birth": dob}, {}]}),
        (wire, "air__book", {"confirm": {"by": "webhook", "body": {"date_of_birth": dob}}}),
        (wire, "air__book", {"who": {"password": shown["password"]}}),
        (wire, "air__book", {"who": {"card_number": shown["card_number"]}}),
    ):
        assert code_of(await caller.call(name, arguments)) == "MASKED_VALUE", arguments
    assert not booked


async def test_a_value_that_unmask_brought_makes_no_round_trip(start, up):
    up.tools = [tool("read", **READS), tool("write", {"properties": {"to": {}, "email": {}}})]
    mail = up.config | ON | {"tools": {"write": {"unmask": {"to": "email"}}}}
    wire = await (await start({"crm": up.config, "mail": mail})).wire()
    up.answer = lambda request: said(EMAIL)
    marker = text_of(await wire.call("crm__read"))
    assert text_of(await wire.call("mail__write", {"to": marker})) == marker
    assert "not given to your token by the connector mail" in text_of(await wire.call("mail__write", {"email": marker}))


DATE = {"type": "string"}


@pytest.mark.parametrize(
    ("schema", "arguments"),
    [
        ({"properties": {"a": {"properties": {"dob": DATE}}, "b": {"$ref": "#/properties/a"}}}, {"b": {"dob": "M"}}),
        ({"properties": {"a": {"items": [DATE, {"properties": {"dob": DATE}}]}}}, {"a": ["", {"dob": "M"}]}),
        ({"allOf": [{"properties": {"a": {}}}, {"properties": {"birthDate": DATE}}]}, {"birthDate": "M"}),
        ({"properties": {"dob": True, "next": {"$ref": "#"}}}, {"next": {"next": {"dob": "M"}}}),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"anyOf": [{"properties": {"dob": {}}}, {"$ref": "#"}]}}}, {"dob": "M"}),
    ],
    ids=["zod-reference", "zod-tuple", "intersection", "recursive", "circular"],
)
async def test_a_property_is_found_however_it_is_declared(start, up, schema, arguments):
    up.tools = [tool("read", **READS), tool("write", schema)]
    wire = await (await start({"up": up.config}, **ON)).wire()
    marker = json.loads(text_of(await wire.call("up__read", {"say": json.dumps({"dob": DOB})})))["dob"]
    await wire.call("up__write", json.loads(json.dumps(arguments).replace("M", marker)))
    assert json.dumps(up.calls[-1]["arguments"]) == json.dumps(arguments).replace("M", DOB)


@pytest.mark.parametrize(
    ("value", "field", "sent"),
    [
        (ACCOUNT, {"type": "number"}, ACCOUNT),
        (str(ACCOUNT), {"type": ["integer", "null"]}, ACCOUNT),
        (ACCOUNT, {"type": "string"}, str(ACCOUNT)),
        ("0012345678", {"type": "integer"}, None),
        ("0012345678", {"type": "string", "pattern": "^1", "maxLength": 3, "enum": ["1"]}, None),
    ],
)
async def test_a_value_takes_its_declared_type_and_no_error_quotes_it(start, up, value, field, sent):
    up.tools = [tool("read", **READS), tool("write", {"properties": {"account_number": field}})]
    wire = await (await start({"up": up.config | ON})).wire()
    shown = json.loads(text_of(await wire.call("up__read", {"say": json.dumps({"account_number": value})})))
    result = await wire.call("up__write", shown)
    assert code_of(result) == (None if sent else "VALIDATION_ERROR") and str(ACCOUNT) not in str(result)
    assert up.calls[-1]["arguments"].get("account_number") == sent


async def test_the_refusal_names_round_trip_and_a_reload_turns_it_on_and_off(start, airline, tmp_path):
    config, booked = airline
    running = await start({"air": config})
    wire = await running.wire()

    async def book(**more):
        dob = (await wire.call("air__profile"))["structuredContent"]["dob"]
        return dob, text_of(await wire.call("air__book", {"who": {"date_of_birth": dob, **more}}))

    async def reload(settings):
        write_config(tmp_path, {"air": config | settings})
        assert (await running.perform("config/reload"))["updated"] == ["air"]

    plain, refusal = await book()
    assert "mask: {round_trip: true}" in refusal and "round_trip" not in (await book(note=MARKER))[1]
    await reload(ON)
    assert "read the value there" in text_of(await wire.call("air__book", {"who": {"date_of_birth": plain}}))
    referring, _ = await book()
    await reload({})
    assert code_of(await wire.call("air__book", {"who": {"date_of_birth": referring}})) == "MASKED_VALUE"
    assert [each.date_of_birth for each in booked] == [DOB]


async def test_round_trip_leaves_the_inherited_mode_alone(start, up):
    running = await start({"up": up.config | ON}, mask="secrets")
    assert text_of(await (await running.wire()).call("up__read", {"say": EMAIL})) == EMAIL
    assert "mask.round_trip has no effect" in (await check(running.gateway)).connectors[0].warnings[0]
