"""What a single gateway knew at `kill -9`, and what its next start makes of it."""

from tests.guards.workflows.conftest import Shop
from tests.pipeline.upstream import Upstream
from tests.support.gateway import code_of


async def test_counts_and_workflows_outlast_a_kill_and_lost_refusals_leave_a_gap(project, stack, sdk_server):
    up, shop = await stack.enter_async_context(Upstream().serving()), Shop()
    connectors = {"up": up.config | {"budget": {"requests": 3, "window": "24h"}}, "shop": await sdk_server(shop.server)}
    folder = project(connectors, limits={"refusal_record_rate": "8KB", "sweep_interval": "1h"})
    async with folder.serve() as running:
        token = await running.token()
        paid, midway = [await running.wire(token=token, label=label) for label in ("paid", "midway")]
        for wire, tool in ((paid, "shop__add"), (paid, "shop__pay"), (midway, "shop__add"), *[(paid, "up__read")] * 2):
            assert code_of(await wire.call(tool)) is None
        assert {code_of(await paid.call("shop__pay")) for _ in range(30)} == {"FORBIDDEN"}
        running.process.kill()
    async with folder.run() as running:
        paid, midway = [await running.wire(token=token, label=label) for label in ("paid", "midway")]
        assert [code_of(await paid.call("up__read")) for _ in range(2)] == [None, "BUDGET_EXCEEDED"]
        assert [code_of(await paid.call(tool)) for tool in ("shop__add", "shop__pay")] == ["FORBIDDEN"] * 2
        assert code_of(await midway.call("shop__pay")) is None
        for _ in range(30):
            await paid.call("shop__pay")
    async with folder.run():  # The last stop was clean, so it adds no gap.
        assert [each["cause"] for each in folder.records(event="audit.gap")] == ["uncounted"]
