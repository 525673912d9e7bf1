"""`flow.then: confirm` through the official clients. In a fleet, the tags come through another replica."""

from contextlib import AsyncExitStack

import pytest

from tests.a2a.clients import calling, last, said, sdk_client, sending, state
from tests.guards.flow.conftest import LIMITS, read_both
from tests.guards.test_confirmations import Person
from tests.support.gateway import Project, code_of, write_config


@pytest.fixture
async def replicas(tmp_path, office, stores):
    async with AsyncExitStack() as stack:
        running = []
        for name in "ab" if stores else "a":
            (tmp_path / name).mkdir()
            write_config(tmp_path / name, office.connectors, limits=LIMITS, flow={"then": "confirm"}, **stores)
            running.append(await stack.enter_async_context(Project(tmp_path / name).run()))
            await running[-1].settle(fully=True)
        yield running[0], running[-1]


async def test_a_person_confirms_over_mcp_and_a2a(replicas, office):
    one, other = replicas
    token, person = await one.token(confirms=True), Person()
    await read_both(await one.wire(token=token))
    for era in ("legacy", "modern"):
        async with other.client(era, token, elicitation_callback=person) as client:
            assert code_of(await client.call_tool("mail__send", {"text": era})) is None
    assert ["crm__read" in each and "web__read" in each for each in person.asked] == [True, True]

    async with sdk_client(one.url, token) as asker, sdk_client(other.url, token) as answerer:
        for is_ticked, ending in ((False, "REJECTED"), (True, "COMPLETED")):
            asked = (await last(asker, calling("mail__send", {"text": "a2a"})))["statusUpdate"]
            assert state(asked) == "INPUT_REQUIRED" and '"text": "a2a"' in said(asked) and "a2a" not in office.sent
            answers = {"inputResponses": {"1": {"action": "accept", "content": {"confirm": is_ticked}}}}
            ended = await last(answerer, sending({"data": answers}, taskId=asked["taskId"]))
            assert state(ended["statusUpdate"]) == ending
    assert office.sent == ["legacy", "modern", "a2a"]

    async with sdk_client(other.url, token := await other.token("program")) as client:
        await read_both(await other.wire(token=token))
        held = (await last(client, calling("mail__send", {"text": "unasked"})))["statusUpdate"]
    assert state(held) != "INPUT_REQUIRED" and len(await one.perform("approvals/list")) == 1
    assert "unasked" not in office.sent
