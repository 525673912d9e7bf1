"""A call that waits is judged again when the catalogue changes."""

import pytest

from tests.guards.test_approvals import PAY, pending
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of, write_config


async def set_rule(running, tool, key):
    await running.perform("overrides/set", changes=[{"path": ["connectors", "up", "tools", tool, key], "value": True}])


@pytest.mark.parametrize("how", ["override", "file", "connector removed", "upstream"])
async def test_a_call_that_waits_for_approval_ends_when_its_tool_goes(start, up, how):
    running = await start({"up": up.config | {"tools": {"write": {"approve": True}}}})
    call = (await running.wire()).start("up__write", PAY)
    asked = await pending(running)
    if how == "override":
        await set_rule(running, "write", "hidden")
    elif how == "upstream":
        up.tools = up.tools[:1]
        running.gateway.catalogue.backends["up"].refresh()
    else:
        write_config(
            running.folder, {"up": up.config | {"tools": {"write": {"hidden": True}}}} if how == "file" else {}
        )
        await running.perform("config/reload")
    result = await call
    await running.perform("approvals/approve", id=asked["id"])
    assert code_of(result) == "FORBIDDEN" and "withdrawn" in text_of(result) and not up.calls


@pytest.mark.parametrize(
    ("tool", "key", "code"),
    [("write", "hidden", "FORBIDDEN"), ("write", "approve", "APPROVAL_REQUIRED"), ("debug", "hidden", None)],
)
async def test_a_call_that_waits_for_a_lock_is_judged_again_and_a_sent_one_is_not(start, up, tool, key, code):
    keys = {"writes": ["item"], "blind": True}
    running = await start({"up": up.config | {"tools": {"debug": keys, "write": keys}}})
    holder = (await running.wire()).start("up__debug", {"hold": True})
    await up.reached()
    waiter = (await running.wire()).start("up__write")
    await eventually(lambda: len(running.gateway.pipeline.running) == 2)
    await set_rule(running, tool, key)
    up.finish()
    assert (code_of(await holder), code_of(await waiter)) == (None, code)
    assert len(up.calls) == (1 if code else 2)
