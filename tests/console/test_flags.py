"""Runs of repeats, and agents whose arguments or labels only look alike once masked."""

import json
import re

import pytest

from tests.console.conftest import SHOP
from tests.console.test_rollups import report
from tests.support.clock import eventually
from tests.support.gateway import Project, write_config


async def look_up(wire, skus):
    for sku in skus:
        await wire.call("shop__price", {"sku": str(sku)})


async def flagged(running):
    found = (await report(running, "overview"))["flagged"]
    return {row["agent"]: flag["times"] for row in found for flag in row["flags"] if flag["flag"] == "repeats"}


@pytest.mark.parametrize("bodies", ["arguments", "none"])
async def test_only_a_run_of_repeats_is_flagged(start, bodies):
    running = await start({"shop": SHOP}, audit={"bodies": bodies})
    token = await running.token()
    agents = {
        "loops": [*range(40), *"A" * 10],
        "alternates": [*range(40), *"AB" * 5],
        "cycles": "ABCDE" * 5,
        "not yet": "A" * 9,
        "addresses": [f"user{number}@shop.example" for number in range(15)],
        "one address": ["ann@shop.example"] * 10,
        "reads between": [each for number in range(15) for each in ("A", number)],
        "recovered": [*"A" * 12, *range(5)],
    }
    for label, skus in agents.items():
        await look_up(await running.wire(token=token, label=label), skus)
    assert await flagged(running) == {"loops": 10, "alternates": 10, "cycles": 25, "one address": 10}
    await running.clock.skip(301)
    assert await flagged(running) == {}


async def test_a_fingerprint_is_one_tokens_and_is_erased_with_the_salt(start):
    running = await start({"shop": SHOP})
    for name in ("one", "two"):
        await look_up(await running.wire(token=await running.token(name), label=name), ["ann@shop.example"] * 10)
    listed = running.cli("audit", "list", "--json", "--connector", "shop").stdout
    salts = re.findall(r'"salt": ?"(.+?)"', listed)
    fingerprints = {salt[:5] for salt in salts}
    assert (len(set(salts)), len(fingerprints)) == (20, 2)
    await running.perform("audit/erase", token="one")
    assert await flagged(running) == {"two": 10}


async def test_a_loop_and_an_address_are_the_same_on_every_replica(fleet, stack, tmp_path_factory):
    replicas = []
    for _ in range(2):
        write_config(folder := tmp_path_factory.mktemp("replica"), {"shop": SHOP}, **fleet)
        replicas.append(await stack.enter_async_context(Project(folder).run()))
    token = await replicas[0].token()
    for replica in replicas:
        await look_up(await replica.wire(token=token, label="ann@shop.example"), "ABABAB")
        await look_up(await replica.wire(token=token, label="bob@shop.example"), "C")
    await eventually(lambda: len(replicas[0].records(event="call")) == 14)
    assert "shop.example" not in json.dumps(replicas[0].records())
    for replica in replicas:
        assert list((await flagged(replica)).values()) == [12]
        assert [row["calls"] for row in (await report(replica, "spend"))["agents"]] == [12, 2]
