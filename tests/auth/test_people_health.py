"""The health of connectors with a login for each person."""

import asyncio

from mcp.server.mcpserver import Context

from tests.auth.people import Shop
from tests.support.gateway import code_of, text_of


async def test_one_persons_ended_login_troubles_nobody_else(start, stack, clock, tmp_path):
    shop = await Shop.serve(stack, clock, tmp_path)
    running = await start(shop.connectors)
    wires = [(person, await running.wire(token=await shop.enrol(running, person))) for person in ("ada", "bob")]
    await shop.check(wires)
    shop.provider.end("bob")
    for call in shop.CALLS * 4:
        result = await wires[1][1].call(*call)
        assert code_of(result) == "LOGIN_REQUIRED" and "--token NAME (where NAME is t_" in text_of(result)
    shop.upstream.got.clear()
    for backend in running.backends.values():
        backend.start_probe()
        await backend.probing
        assert (backend.state, backend.health.failures) == ("up", 0)
    assert set(shop.upstream.got) == {""}
    await shop.check(wires[:1])
    assert len(running.gateway.logins.all()) == 4


async def test_one_persons_timeouts_pause_nobody_else(start, stack, clock, tmp_path):
    shop, arrived = await Shop.serve(stack, clock, tmp_path), asyncio.Queue()

    @shop.upstream.server.tool(annotations={"readOnlyHint": True})
    async def report(ctx: Context) -> str:
        if shop.upstream.person(ctx.request_context.request) == "bob":
            arrived.put_nowait(None)
            await asyncio.Event().wait()
        return "ready"

    limits = {"call_timeout": "10s", "failures_before_pause": 1}
    running = await start({"shop": shop.connectors["modern"]}, limits=limits)
    ada, bob = [await running.wire(token=await shop.enrol(running, person, ["shop"])) for person in ("ada", "bob")]
    call = bob.start("shop__report", {})
    await arrived.get()
    await clock.skip(11)
    assert code_of(await call) == "TIMEOUT"
    assert running.backends["shop"].state == "up"
    assert text_of(await ada.call("shop__report")) == "ready"
