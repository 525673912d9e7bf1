"""An agent's place on a single gateway that stops. tests/endurance/test_kills.py has one that is killed."""

import asyncio

import pytest

from swarmgate.errors import SwarmgateError
from swarmgate.guards.workflows import store
from tests.support.clock import eventually
from tests.support.gateway import code_of


async def test_a_restart_keeps_the_latest_places_and_no_label(project, sdk_server, shop, monkeypatch):
    monkeypatch.setattr(store, "WORKFLOWS", 2)
    folder, labels = project({"shop": await sdk_server(shop.server)}), ("label-dropped", "label-cart", "label-paid")
    async with folder.run() as running:
        token = await running.token()
        for label in labels:
            await (wire := await running.wire(token=token, label=label)).call("shop__add")
        step = wire.start("shop__pay", {"hold": True})
        await shop.entered["pay"].wait()
        step.cancel()
        await eventually(lambda: not running.running_calls)
        asyncio.get_running_loop().call_later(0.05, shop.go.set)  # The step ends while the gateway is stopping.
    file = folder.folder / ".swarmgate/workflows.db"
    assert b"label-" not in file.read_bytes()
    async with folder.run() as running:
        said = [await (await running.wire(token=token, label=label)).call("shop__view") for label in labels]
        assert [code_of(each) for each in said] == ["FORBIDDEN", None, "FORBIDDEN"]
        assert "state empty" in str(said[0]) and "state paid" in str(said[2])
    file.write_bytes(b"not a database" * 100)
    with pytest.raises(SwarmgateError, match=r"workflows\.db.*Move it aside"):
        async with folder.run():
            pass
