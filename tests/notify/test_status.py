"""How an operator learns that a service is not being told."""

from dataclasses import replace

from swarmgate.admin.check import check
from swarmgate.notify.events import Event, read_events
from tests.notify.conftest import CHAT, LIMITS, told
from tests.support.clock import eventually


async def test_a_service_that_cannot_be_used_or_fails_is_shown(start, shop, receiver, monkeypatch):
    monkeypatch.setenv("ODD", "nothing://key-Zq81x")
    running = await start(shop, notify=[CHAT, {"url": "${secret:pager}"}, {"url": "${env:ODD}"}], limits=LIMITS)
    chat, pager, odd = (await check(running.gateway)).notify
    assert (chat.state, pager.state, odd.state) == ("ok", "unusable", "unusable")
    assert "pager" in pager.error
    assert "does not accept" in odd.error and "Zq81x" not in odd.error

    receiver.url = "not a URL"
    await running.perform("halts/halt", everything=True, reason="A drill")

    async def is_failing():
        return (await running.perform("gateway/status"))["notify"][0]["state"] == "failing"

    await eventually(is_failing)
    assert "not reached" in (await check(running.gateway)).notify[0].error


async def test_events_given_up_are_logged_even_if_newer_ones_are_told(start, shop, receiver, monkeypatch, caplog):
    def with_an_old_halt(*arguments):
        batch = read_events(*arguments)
        return replace(batch, events=[Event("halt", 0.0), *batch.events]) if batch.events else batch

    monkeypatch.setattr("swarmgate.notify.messenger.read_events", with_an_old_halt)
    running = await start(shop, notify=[CHAT], limits=LIMITS)
    await running.perform("halts/halt", everything=True, reason="A drill")
    [message] = await told(receiver)
    assert message["title"] == "Swarmgate: an emergency stop"
    await eventually(lambda: "was not told of 1 events" in caplog.text)
