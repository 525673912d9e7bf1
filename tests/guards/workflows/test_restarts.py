"""An agent's place on a single gateway that stops. tests/endurance/test_kills.py has one that is killed."""

import asyncio

from swarmgate.guards.workflows import store
from tests.support.clock import eventually
from tests.support.gateway import code_of


async def test_a_restart_keeps_the_latest_places_and_no_label(project, sdk_server, shop, monkeypatch, caplog):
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
    async with folder.run() as running:
        wire, ran = await running.wire(token=token, label="label-paid"), len(shop.ran)
        refused = await wire.call("shop__add")
        assert code_of(refused) == "INTERNAL_ERROR" and "workflows.db" in str(refused) and len(shop.ran) == ran
        assert f"Cannot read {file}" in caplog.text and "move it aside" in caplog.text
        assert code_of(await wire.call("shop__help")) is None
        file.rename(file.with_name("aside"))
        assert code_of(await wire.call("shop__add")) is None


async def test_no_step_follows_a_move_that_cannot_be_written(run, shop):
    running = await run()
    wire, file = await running.wire(), running.folder / ".swarmgate/workflows.db"
    assert code_of(await wire.call("shop__view")) == "FORBIDDEN" and not file.exists()
    file.mkdir()
    assert "may have taken effect" in str(await wire.call("shop__add"))
    assert "workflows.db" in str(await wire.call("shop__pay")) and shop.ran == ["add"]
    file.rmdir()
    assert code_of(await wire.call("shop__pay")) is None
