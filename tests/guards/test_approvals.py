import asyncio
import json
from collections import Counter

import pytest

from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of

ASK = "APPROVAL_REQUIRED"
PAY = {"to": "payee@example.com", "amount": 10}
AT_ONCE = {"approval_wait": "1ms"}


@pytest.fixture
def guarded(up):
    return {"up": up.config | {"tools": {"write": {"approve": True}}}}


async def pending(running):
    async def look():
        return [each for each in await running.perform("approvals/list") if each["state"] == "pending"]

    return (await eventually(look))[-1]


async def test_a_waiting_call_goes_on_when_a_person_approves(start, up, guarded, era):
    running = await start(guarded)
    async with running.client(era, await running.token("payer")) as client:
        call = asyncio.ensure_future(client.call_tool("up__write", PAY))
        asked = await pending(running)
        assert (asked["token_name"], asked["tool"], asked["arguments"]) == ("payer", "up__write", PAY)
        assert not up.calls
        await running.perform("approvals/approve", id=asked["id"])
        assert not (await call).is_error and up.calls[0]["arguments"] == PAY
    assert running.records("up", "call")[-1]["approval"] == asked["id"]
    events = [each["event"] for each in running.records("gateway") if each["event"].startswith("approval")]
    assert events == ["approval.request", "approval.approve"]


async def test_an_approval_is_for_one_token_tool_and_arguments_and_is_used_once(start, up):
    running = await start({"up": up.config | {"tools": {"*": {"approve": True}}}}, limits=AT_ONCE)
    wire, other = await running.wire(), await running.wire()
    refused = await wire.call("up__write", PAY)
    asked = await pending(running)
    assert code_of(refused) == ASK and f"swarmgate approvals approve {asked['id']}" in text_of(refused)
    await running.perform("approvals/approve", id=asked["id"])
    for changed in ({**PAY, "amount": 11}, {**PAY, "amount": "10"}, {**PAY, "more": None}):
        assert code_of(await wire.call("up__write", changed)) == ASK
    assert code_of(await other.call("up__write", PAY)) == code_of(await wire.call("up__debug", PAY)) == ASK
    twins = await asyncio.gather(*(wire.call("up__write", dict(reversed(PAY.items()))) for _ in range(8)))
    assert Counter(map(code_of, twins)) == {None: 1, ASK: 7} and len(up.calls) == 1


async def test_an_approval_expires(start, up, guarded):
    running = await start(guarded, limits=AT_ONCE)
    wire = await running.wire()
    await wire.call("up__write", PAY)
    await running.perform("approvals/approve", id=(await pending(running))["id"])
    await running.clock.skip(3601)
    assert await running.perform("approvals/list") == []
    assert code_of(await wire.call("up__write", PAY)) == ASK and not up.calls


async def test_a_denial_stands_and_gives_its_reason(start, up, guarded):
    running = await start(guarded)
    wire = await running.wire()
    call = wire.start("up__write", PAY)
    await running.perform("approvals/deny", id=(await pending(running))["id"], reason="wrong payee")
    for result in (await call, await wire.call("up__write", PAY)):
        assert code_of(result) == "FORBIDDEN" and "wrong payee" in text_of(result)
    assert not up.calls and len(await running.perform("approvals/list")) == 1


async def test_a_waiting_call_holds_nothing_and_a_refused_one_keeps_its_approval(start, up):
    keys = {"writes": ["item"]}
    tools = {"read": {"reads": ["item"]}, "debug": keys, "write": {**keys, "approve": True}}
    running = await start({"up": up.config | {"tools": tools}})
    waiter, other = await running.wire(), await running.wire()
    for wire in (waiter, other):
        await wire.call("up__read")
    call = waiter.start("up__write", PAY)
    asked = await pending(running)
    assert code_of(await other.call("up__debug")) is None
    await running.perform("approvals/approve", id=asked["id"])
    assert code_of(await call) == "STALE_STATE"
    await waiter.call("up__read")
    assert code_of(await waiter.call("up__write", PAY)) is None


async def test_one_token_cannot_flood_the_queue(start, guarded):
    running = await start(guarded, limits=AT_ONCE | {"approvals_per_token": 2})
    wire = await running.wire()
    told = [text_of(await wire.call("up__write", {"n": n})) for n in range(3)]
    assert "limits.approvals_per_token" in told[2] and len(await running.perform("approvals/list")) == 2


async def test_an_agent_can_never_approve_resume_or_read_the_vault(start, up, guarded):
    running = await start(guarded, limits=AT_ONCE)
    agent, admin = await running.wire(), await running.wire(token=await running.token(is_admin=True))

    async def status(wire, operation, **arguments):
        async with running.http.post(
            f"{running.url}/api/{operation}", json=arguments, headers=wire.headers
        ) as response:
            return response.status

    await admin.call("up__write", PAY)
    asked = (await pending(running))["id"]
    for operation in ("approvals/approve", "approvals/list", "halts/resume", "secrets/list", "secrets/rotate"):
        assert await status(agent, operation) == 403
    assert await status(admin, "approvals/approve", id=asked) == 400  # its own
    assert (await pending(running))["id"] == asked


async def test_the_commands_work_across_a_restart(cli, project, up, guarded):
    folder = project(guarded, limits=AT_ONCE)
    async with folder.run() as running:
        token = await running.token()
        await (await running.wire(token=token)).call("up__write", PAY)
    assert b"payee@example.com" not in b"".join(each.read_bytes() for each in folder.folder.glob(".swarmgate/records*"))
    [asked] = json.loads((await cli("approvals", "list", "--json")).stdout)
    assert "Approved one call of up__write" in (await cli("approvals", "approve", asked["id"])).stderr
    async with folder.run() as running:
        assert code_of(await (await running.wire(token=token)).call("up__write", PAY)) is None


async def test_the_commands_show_invisible_characters_and_overturn_a_denial_only_when_told(start, guarded):
    running = await start(guarded, limits=AT_ONCE)
    await (await running.wire()).call("up__write", {"to": "\u202eevil\ufe0f\u3164", "note": "x" * 3000 + "!"})
    asked = (await pending(running))["id"]
    listed = (await asyncio.to_thread(running.cli, "approvals", "list")).stdout
    assert r"\u202eevil\ufe0f\u3164" in listed and "x" * 3000 + "!" in "".join(listed.split())
    await running.perform("approvals/deny", id=asked)
    with pytest.raises(AssertionError, match="was denied by cli"):
        await running.perform("approvals/approve", id=asked)
    assert "Approved" in (await asyncio.to_thread(running.cli, "approvals", "approve", asked, "--overturn")).stderr


async def test_of_decisions_made_at_once_one_counts_and_only_that_one_is_listed(start, guarded):
    running = await start(guarded, limits=AT_ONCE)
    await (await running.wire()).call("up__write", PAY)
    asked = (await pending(running))["id"]
    deciding = (running.perform(f"approvals/{each}", id=asked, seen="pending") for each in ("approve", "deny") * 3)
    (won,) = (each for each in await asyncio.gather(*deciding, return_exceptions=True) if isinstance(each, dict))
    decisions = (await running.perform("reports/connectors"))["decisions"]
    assert [(each["state"], each["actor_name"]) for each in decisions] == [(won["state"], "cli")]
