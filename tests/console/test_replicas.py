"""The console in a fleet."""

import aiohttp

from tests.console.conftest import SHOP
from tests.support.clock import eventually
from tests.support.gateway import Project, write_config


async def test_links_sessions_overrides_and_figures_hold_on_every_replica(fleet, stack, tmp_path_factory):
    replicas = []
    for _ in range(2):
        write_config(folder := tmp_path_factory.mktemp("replica"), {"shop": SHOP}, **fleet)
        replicas.append(await stack.enter_async_context(Project(folder).run()))
    one, two = replicas
    code = (await one.perform("console/link"))["path"].partition("#")[2]
    async with two.http.post(f"{two.url}/console/sign-in", json={"credential": code}) as response:
        (session,) = (each.value for each in response.cookies.values())
    async with one.http.post(f"{one.url}/console/sign-in", json={"credential": code}) as response:
        assert response.status == 401

    wire = await two.wire("legacy")
    await wire.call("shop__customer")
    await one.perform(
        "overrides/set", changes=[{"path": ["connectors", "shop", "tools", "slow", "hidden"], "value": True}]
    )
    assert "shop__slow" not in await wire.tools()
    await one.perform("overrides/revert", path=["connectors", "shop", "tools", "slow", "hidden"])
    assert "shop__slow" in await wire.tools()

    await eventually(lambda: one.records(event="call"))
    assert [(await each.perform("reports/security"))["totals"]["masks"] for each in replicas] == [2, 2]
    assert (await one.perform("reports/agents"))["sessions"][0]["active"] == 1
    assert (await one.perform("reports/breaker"))["accounts"][0]["used"] == 1
    http = await stack.enter_async_context(aiohttp.ClientSession(cookies={"swarmgate": session}))
    for path in ("agents", "audit.jsonl"):  # as through a load balancer, under one name
        async with http.get(f"{one.url}/console/{path}", headers={"host": "localhost"}) as page:
            assert page.status == 200 and await page.text()
