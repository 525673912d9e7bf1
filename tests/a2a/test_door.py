"""Calling tools over A2A."""

import json
from email.utils import parsedate_to_datetime

import pytest
from a2a import types
from a2a.utils.error_handlers import build_error_details
from a2a.utils.errors import JSON_RPC_ERROR_CODE_MAP, InvalidParamsError
from google.protobuf.json_format import MessageToDict, ParseDict

from tests.a2a.clients import LARGE, Plain, calling, code, events, last, said, sending, state

DECOY = {"decoys": {"desk__shred": "Shreds all files."}}


async def test_the_public_card_names_no_tool_and_the_extended_one_has_mcps_list(start, desk, connect):
    running = await start({"desk": desk.config}, limits={"page_size": 2}, traps=DECOY)
    async with running.http.get(f"{running.url}/.well-known/agent-card.json") as response:
        public = await response.text()
    assert "desk" not in public
    assert ParseDict(json.loads(public), types.AgentCard()).supported_interfaces[0].url == f"{running.url}/a2a"

    token = await running.token(allow=["desk__s*", "desk__fail"])
    card = MessageToDict(
        await (await connect(running, token)).get_extended_agent_card(types.GetExtendedAgentCardRequest())
    )
    wire, listed, page = await running.wire(token=token), {}, {"nextCursor": "0"}
    while "nextCursor" in page:
        page = (await wire.request("tools/list", {"cursor": page["nextCursor"]}))["result"]
        listed |= {tool["name"]: tool for tool in page["tools"]}
    assert [skill["id"] for skill in card["skills"]] == list(listed)
    assert {"desk__show", "desk__shred", "gateway__more"} <= listed.keys() and "desk__add" not in listed
    assert (
        card["capabilities"]["extensions"][0]["params"]["desk__show"]["inputSchema"]
        == listed["desk__show"]["inputSchema"]
    )


async def test_the_official_client_gets_results_failures_and_refusals(start, desk, connect):
    running = await start({"desk": desk.config})
    client = await connect(
        running, await running.token(allow=["desk__a*", "desk__show", "desk__picture", "desk__fail"]), streaming=False
    )

    async def task(*call):
        return (await last(client, calling(*call)))["task"]

    added = await task("desk__add", {"a": 40, "b": 2})
    assert (state(added), said(added)) == ("COMPLETED", "42")
    assert added["artifacts"][0]["parts"][1]["data"] == {"result": 42}
    assert said(await task("desk__show", {"value": [42, 1.5]})) == "[42, 1.5]"
    assert "ann@example.com" not in said(await task("desk__show", {"value": "ann@example.com"}))
    assert (await task("desk__picture"))["artifacts"][0]["parts"] == [
        {"raw": "AAEC", "mediaType": "image/png"},
        {"url": "x://a", "filename": "a"},
    ]
    ends = [await task(*call) for call in (["desk__fail"], ["desk__slow"], ["desk__add", {"a": "x"}])]
    assert [(state(each), code(each)) for each in ends] == [
        ("FAILED", None),
        ("REJECTED", "FORBIDDEN"),
        ("REJECTED", "VALIDATION_ERROR"),
    ]
    unknown = await task("desk__ad")
    assert state(unknown) == "REJECTED"
    assert "Did you mean desk__add" in said(unknown) and "GetExtendedAgentCard" in said(unknown)
    with pytest.raises(InvalidParamsError, match=r'no free text.*"tool": "SKILL_ID"'):
        await last(client, sending({"text": "Please add 40 and 2"}))


async def test_a_stream_shows_masked_progress_before_the_result(start, desk, connect):
    running, seen = await start({"desk": desk.config}), []
    async for event in events(await connect(running), calling("desk__slow")):
        seen.append(event)
        if "writing to" in str(event):
            desk.go.set()
    assert [next(iter(each)) for each in seen] == ["task", *["statusUpdate"] * 2, "artifactUpdate", "statusUpdate"]
    assert seen[2]["statusUpdate"]["status"]["message"]["parts"][1] == {"data": {"progress": 1, "total": 2}}
    assert "ann@example.com" not in str(seen)
    assert seen[3]["artifactUpdate"]["artifact"]["parts"][0] == {"text": "done"}
    assert state(seen[4]["statusUpdate"]) == "COMPLETED"


async def test_requests_for_input_are_turns_of_one_call(start, desk, connect):
    running = await start({"desk": desk.config})
    client = await connect(running)
    asked = (await last(client, calling("desk__ask")))["statusUpdate"]
    assert state(asked) == "INPUT_REQUIRED" and said(asked).startswith("Yours?")

    def answer(key, age):
        answers = {key: {"action": "accept", "content": {"age": age}}}
        return last(client, sending({"data": {"inputResponses": answers}}, taskId=asked["taskId"]))

    assert said((await answer("1", 30))["statusUpdate"]).startswith("Hers?")
    with pytest.raises(InvalidParamsError, match=r'"inputResponses":\{"2"'):
        await answer("1", 30)
    assert state((await answer("2", 7))["statusUpdate"]) == "COMPLETED"
    done = MessageToDict(await client.get_task(types.GetTaskRequest(id=asked["taskId"])))
    assert said(done) == "[{'age': 30}, {'age': 7}]"
    assert len(running.records("desk", "call")) == 1


async def test_large_integers_survive_or_are_refused(start, desk, connect):
    running = await start({"desk": desk.config})
    plain = Plain(running, await running.token())
    assert (await plain.task("desk__add", {"a": LARGE, "b": 2}))["artifacts"][0]["parts"][1]["data"] == {
        "result": LARGE + 2
    }
    assert (
        "as a text part" in (await plain.error("SendMessage", **calling("desk__add", {"a": float(LARGE)})))["message"]
    )

    client = await connect(running, streaming=False)
    with pytest.raises(InvalidParamsError, match="as a text part"):
        await last(client, calling("desk__add", {"a": LARGE, "b": 2}))
    text = "\ufeff\r\n" + json.dumps({"tool": "desk__add", "arguments": {"a": LARGE, "b": 2}})
    assert said((await last(client, sending({"text": text})))["task"]) == str(LARGE + 2)


async def test_budget_trace_and_record_are_those_of_mcp(start, desk):
    running = await start({"desk": desk.config}, budget={"requests": 2})
    token, trace = await running.token(), "4bf92f3577b34da6a3ce929d0e0e4736"
    plain = Plain(running, token, "night-shift")
    plain.headers["traceparent"] = f"00-{trace}-00f067aa0ba902b7-01"
    await (await running.wire(token=token)).call("desk__add", {"a": 1, "b": 1})
    assert [code(await plain.task("desk__add", {"a": n, "b": 2})) for n in (1, 2)] == [None, "BUDGET_EXCEEDED"]
    record = running.records("desk", "call")[1]
    assert (record["agent"], record["trace_id"], record["tool"]) == ("night-shift", trace, "desk__add")


async def test_bad_requests_say_what_is_wrong(start, desk):
    running = await start({"desk": desk.config})
    plain, good = Plain(running, await running.token()), calling("desk__fail")
    for method, params, number, words in [
        ("SendMessage", {}, -32602, "`message`"),
        ("SendMessage", sending(), -32602, "0 parts"),
        ("SendMessage", sending({"text": '{"tool": '}), -32602, "not valid JSON"),
        ("SendMessage", sending({"data": {"tool": "desk__fail", "args": {}}}), -32602, "no other but arguments"),
        ("SendMessage", sending({"url": "x://a"}), -32005, "no files"),
        ("SendMessage", calling("desk__fail", contextId="x" * 129), -32602, "128"),
        ("SendMessage", good | {"configuration": {"taskPushNotificationConfig": {"url": "x"}}}, -32003, "GetTask"),
        ("SendStreamingMessage", calling("desk__fail", taskId="x"), -32001, "no such task"),
        ("CreateTaskPushNotificationConfig", {}, -32003, "SubscribeToTask"),
        ("ListTasks", {"pageSize": 101}, -32602, "pageSize"),
        ("ListTasks", {"pageToken": "x"}, -32602, "pageToken"),
        ("message/send", good, -32601, "SendMessage"),
    ]:
        error = await plain.error(method, **params)
        assert error["code"] == number and words in error["message"], error
    for version in ("", "0.3", "1.1"):
        plain.headers["a2a-version"] = version
        error = await plain.error("SendMessage", **good)
        assert error["code"] == -32009 and "'A2A-Version: 1.0'" in error["message"]
    for method, header, status, reason in [
        ("POST", {"authorization": "Bearer x"}, 401, "UNAUTHENTICATED"),
        ("POST", {"origin": "http://elsewhere.example"}, 403, "PERMISSION_DENIED"),
        ("PUT", {}, 405, "INVALID_REQUEST"),
        ("POST", {"content-type": "text/plain"}, 415, "CONTENT_TYPE_NOT_SUPPORTED"),
    ]:
        async with running.http.request(method, plain.url, json={}, headers=plain.headers | header) as response:
            [detail] = (await response.json())["error"]["data"]
            assert (response.status, detail["reason"]) == (status, reason)
    assert running.records("desk", "call") == []


async def test_a_decoy_halts_the_token_and_locks_its_tasks(start, desk):
    running = await start({"desk": desk.config}, traps=DECOY)
    plain = Plain(running, await running.token())
    earlier = await plain.task("desk__add", {"a": 1, "b": 1})
    sprung = await plain.task("desk__shred")
    assert (state(sprung), code(sprung)) == ("REJECTED", "HALTED")
    for method in ("GetTask", "SubscribeToTask", "ListTasks"):
        error = await plain.error(method, id=earlier["id"])
        [detail] = error["data"]
        assert "halted" in error["message"] and (detail["@type"][-9:], detail["reason"]) == ("ErrorInfo", "HALTED")


async def test_a_specialist_is_reached_by_handoff(start, desk):
    running = await start({"desk": desk.config | {"expose": "handoff"}})
    plain, numbers = Plain(running, await running.token(), "one"), {"a": 1, "b": 2}
    assert code(await plain.task("desk__add", numbers)) == "HANDOFF_REQUIRED"
    opened = await plain.task("gateway__handoff", {"specialist": "desk", "intent": "add numbers"})
    inner = {"handle": opened["artifacts"][0]["parts"][-1]["data"]["handle"], "tool": "add", "arguments": numbers}
    assert said(await plain.task("gateway__call", inner)) == "3"


async def test_errors_carry_the_error_info_that_the_official_server_gives(start):
    running = await start({})
    plain = Plain(running, await running.token())
    async with running.http.post(plain.url, data="{}", headers=plain.headers) as response:
        errors = [(await response.json())["error"]]
        assert (response.status, errors[0]["code"]) == (415, -32005)
    done = await plain.task("no__tool")
    errors += [await plain.error(method, id="x") for method in ("GetTask", "GetTaskPushNotificationConfig", "Other")]
    errors += [await plain.error(method, id=done["id"]) for method in ("CancelTask", "SubscribeToTask", "SendMessage")]
    plain.headers["a2a-version"] = "0.3"
    errors.append(await plain.error("GetTask", id="x"))
    assert len({error["code"] for error in errors}) == 8
    kinds = {number: kind for kind, number in JSON_RPC_ERROR_CODE_MAP.items()}
    for error in errors:
        [official] = build_error_details(kinds[error["code"]]())
        assert error["data"] == [{key: official[key] for key in ("@type", "reason", "domain")}]


async def test_the_card_can_be_revalidated(start):
    running = await start({})

    async def get(**headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        async with running.http.get(f"{running.url}/.well-known/agent-card.json", headers=headers) as response:
            return response.status, response.headers["etag"], response.headers["last-modified"]

    _, tag, modified = await get()
    assert parsedate_to_datetime(modified).tzname() == "UTC"
    for same in (tag, f'"other", W/{tag}', "*"):
        assert await get(if_none_match=same) == (304, tag, modified)
    assert (await get(if_modified_since=modified))[0] == 304
    assert (await get(if_none_match='"other"', if_modified_since=modified))[0] == 200
    status, other, _ = await get(if_none_match=tag, host="localhost")  # This card names another address.
    assert status == 200 and other != tag
