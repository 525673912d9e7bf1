"""Slips in the keys, as `check` and the log report them."""

import asyncio

import pytest

from swarmgate.config.load import load_config
from swarmgate.errors import SwarmgateError
from tests.guards.shared_state.shop import KEYS

SCHEMA = {
    "type": "object",
    "properties": {"sku": {"type": "string"}, "lines": {"type": "array", "items": {"$ref": "#/$defs/Line"}}},
    "$defs": {"Line": {"type": "object", "properties": {"sku": {"type": "string"}}}},
}


async def test_check_names_each_slip(project, shop):
    rules = {
        "sound": {"reads": ["price.{sku}", "price.{lines[*].sku}"]},
        "typo": {"reads": ["price.{skus}", "price.{lines[*].id}", "price.{lines.sku}", "price.{lines}"]},
        "bill": {"needs": ["tax.{sku}"]},
        "page": {"reads": ["stock.*"]},
        "take": {"verb": "query", "writes": ["stock.{sku}"]},
    }
    up = await shop(rules, [{"name": name, "inputSchema": SCHEMA} for name in rules])
    state = {"price.*": {"depends_on": ["price.*"]}, "prices.*": {"mark": "volatile"}}
    done = await asyncio.to_thread(project({"shop": up.config}, state=state).cli, "check", check=False)
    assert done.returncode == 1
    for line in (
        "error: price.* depends on itself",
        "error: the key price.{skus} of shop__typo names no argument 'skus'; did you mean 'sku'?",
        "names no argument 'id'; there are: sku",
        "write lines[*].sku",
        "error: shop__bill needs tax.{sku}, which no listed tool reads",
        "warning: the key price.{lines} of shop__typo takes all of lines",
        "warning: shop__take has verb: query",
        "warning: shop__take writes stock.{sku}, but no read shows",
        "warning: prices.* stands in the state section",
        "1 connector, 5 errors, 4 warnings.",
    ):
        assert line in done.stdout


async def test_a_running_gateway_logs_a_slip_once(start, shop, caplog):
    agent = await (await start({"shop": (await shop(KEYS | {"bill": {"needs": ["tax"]}})).config})).wire()
    for _ in range(2):
        await agent.call("shop__get", {"id": 1})
    assert caplog.text.count("shop__bill needs tax, which no listed tool reads") == 1


def reads(tmp_path, written):
    file = tmp_path / "swarmgate.yaml"
    file.write_text(f"connectors:\n  shop:\n    command: x\n    tools:\n      get:\n        reads: {written}\n")
    return load_config(file).connectors["shop"].tools["get"].reads


def test_one_key_needs_no_list(tmp_path):
    assert reads(tmp_path, "price.{sku}") == ("price.{sku}",)


@pytest.mark.parametrize(("written", "cause"), [("[price.{sku}]", "in quotes"), ("a.{id}, b.{id}", "as a list")])
def test_keys_that_yaml_would_misread_are_refused(tmp_path, written, cause):
    with pytest.raises(SwarmgateError, match=f":6: .*{cause}"):
        reads(tmp_path, written)
