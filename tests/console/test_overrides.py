"""Overrides above the file, through the API."""

import asyncio

import pytest
from sqlalchemy import insert

from swarmgate.config.overrides import overridable_paths
from swarmgate.storage.records.tables import overrides
from tests.console.conftest import SHOP
from tests.support.gateway import code_of, write_config


def tool(name, key, value=True):
    return {"path": ["connectors", "shop", "tools", name, key], "value": value}


async def test_an_override_outlasts_a_reload_a_restart_and_its_connector(project):
    folder = project({"shop": SHOP})
    async with folder.run() as running:
        await running.perform("overrides/set", changes=[tool("refund", "hidden"), tool("*", "hidden")])
        write_config(folder.folder, {"shop": SHOP | {"tools": {"refund": {"hidden": False}, "slow": {"hidden": True}}}})
        await running.perform("config/reload")
        tools = await (await running.wire()).tools()
        assert "shop__price" in tools and not {"shop__refund", "shop__slow"} & tools.keys()
    async with folder.run() as running:
        assert await (await running.wire(token=await running.token("later"))).tools() == tools
        write_config(folder.folder, {})
        await running.perform("config/reload")
        assert [each["applies"] for each in await running.perform("overrides/list")] == [False, False]


async def test_a_bad_change_is_named_and_none_is_made(start):
    running = await start({"shop": SHOP})
    for path, value, said in (
        (["connectors", "shop", "command"], "sh", "cannot be overridden"),
        ([], 1, "cannot be overridden"),
        (["connectors", "gone", "max_items"], 1, "no connector named 'gone'"),
        (["budget", "total", "window"], "soon", "budget.total.window: is not a duration"),
        (["prices", "input"], -1, "prices.input: "),
        (["mask", "keys"], ["a[b"], '"mask: .* is not a key'),
        (["mask", "mode"], None, "needs a value"),
    ):
        with pytest.raises(AssertionError, match=said):
            await running.perform("overrides/set", changes=[tool("refund", "hidden"), {"path": path, "value": value}])
    assert await running.perform("overrides/list") == running.records(event="override.set") == []
    assert "shop__refund" in await (await running.wire()).tools()


async def test_changes_made_at_once_are_all_kept_and_bring_in_no_edit_of_the_file(start):
    running = await start({"shop": SHOP})
    wire = await running.wire()
    before = await wire.tools()
    write_config(running.folder, {})
    (running.folder / "swarmgate.lock").write_text("not a lockfile")
    names = ("refund", "slow", "rows")
    await asyncio.gather(*(running.perform("overrides/set", changes=[tool(name, "hidden")]) for name in names))
    assert before.keys() - (await wire.tools()).keys() == {f"shop__{name}" for name in names}


async def test_hiding_is_no_drift_and_showing_does_not_get_past_the_lockfile(start):
    running = await start({"shop": SHOP | {"tools": {"refund": {"hidden": True}}}})
    await asyncio.to_thread(running.cli, "lock")
    await running.perform("overrides/set", changes=[tool("slow", "hidden"), tool("refund", "hidden", False)])
    assert code_of(await (await running.wire()).call("shop__refund")) == "CONTRACT_CHANGED"
    changes = (await running.perform("reports/security"))["lock"]["changes"]
    assert [(each["name"], each["withheld"]) for each in changes] == [("refund", True)]


@pytest.mark.parametrize(
    "value", [10**15, 10**20 - 1, "9" * 20, 10**400, 1e308, 5.0, True, "999999999999999d", "9" * 15 + "GB", ["a[b"]]
)
async def test_whatever_is_stored_starts_again_with_the_same_values(project, value):
    async def in_force(running):
        await running.settle(fully=True)
        pages = ("connectors", "protection", "cost", "breaker")
        return [(await running.perform(f"reports/{page}"))["in_force"] for page in pages]

    folder = project({"shop": SHOP})
    async with folder.run() as running:
        for path in overridable_paths(["shop"], {"shop": ["rows"]}):
            try:
                await running.perform("overrides/set", changes=[{"path": path, "value": value}])
            except AssertionError as refused:
                assert any(key in str(refused) for key in path[-2:])
        before = await in_force(running)
    async with folder.run() as running:
        assert await in_force(running) == before


async def test_a_budget_of_twenty_digits_that_is_already_stored_does_not_stop_the_start(project):
    folder = project({"shop": SHOP})
    async with folder.run() as running:
        row = insert(overrides).values(path='["budget", "requests"]', value=10**20 - 1, actor="cli", time=1)
        await running.gateway.installation.records.write(lambda connection: connection.execute(row))
    async with folder.run() as running:
        assert (await running.perform("reports/breaker"))["budget"]["requests"] == 10**15


async def test_a_breaker_is_resumed_only_as_it_was_seen(start):
    running = await start({"shop": SHOP | {"budget": {"requests": 1}}})
    wire = await running.wire()
    assert [code_of(await wire.call("shop__rows")) for _ in range(2)] == [None, "BUDGET_EXCEEDED"]
    until = (await running.perform("reports/breaker"))["accounts"][0]["open_until"]
    with pytest.raises(AssertionError, match="opened again"):
        await running.perform("budgets/reset", connector="shop", seen=until - 60)
    await running.perform("budgets/reset", connector="shop", seen=until)
    with pytest.raises(AssertionError, match="has closed"):
        await running.perform("budgets/reset", connector="shop", seen=until)
