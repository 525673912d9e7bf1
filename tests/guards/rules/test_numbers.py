"""Whole and decimal numbers compare alike, and arithmetic that cannot be done makes the rule match."""

import pytest

from swarmgate.guards.rules.evaluator import Evaluator
from tests.pipeline.upstream import tool
from tests.support.gateway import code_of


def match(condition, **arguments):
    return Evaluator(((condition, None),)).run({"args": arguments})[0]


@pytest.mark.parametrize("limit", ["500", "500.0"])
@pytest.mark.parametrize("amount", [499, 500, 500.0, 500.5, 2**63, 1e30])
def test_numbers_compare_as_numbers(amount, limit):
    assert match(f"args.amount > {limit}", amount=amount) is (amount > 500)
    assert match(f"args.amount == {limit}", amount=amount) is (amount == 500)
    assert match(f"args.amount in [{limit}]", amount=amount) is (amount == 500)


@pytest.mark.parametrize(("amount", "count"), [(251, 2), (250.5, 2), (250.5, 2.0), (2**62, 4), (2**63, 2)])
def test_a_large_product_never_passes(amount, count):
    assert match("args.amount * args.count > 500", amount=amount, count=count)
    assert match("double(args.amount) * double(args.count) > 500", amount=amount, count=count) is True


async def test_no_call_slips_past_a_rule_by_a_size_a_rounding_or_a_type(start, up):
    cases = [  # Each has a condition, a value that it must match, and one that it must not.
        ("size(args.v) < 3", "é€", "abc"),
        ("args.v.size // in characters\n() == 1 && 'size(' != ''", "€", [1, 2]),
        ("string(args.v) == '18446744073709551617'", 2**64 + 1, 2**64 - 1),
        ("args.v != 9007199254740993", float(2**53), 2**53 + 1),
        ("args.v == 22", "22", "23"),
        ("args.v.exists(each, each in [-1.5, 7])", ["-1.5"], ["1.5", 8]),
        ("args.v == '22'", 22, 23),
        ("!(args.v[0] == 5 && args.v[1] == '5')", [6, "5"], [5, "5"]),
        ("size(args.v) > 5", "123456", "5"),
    ]
    text = {"type": "string"}
    schemas = {4: text, 5: {"type": "array", "prefixItems": [text]}, 8: text}
    schemas[7] = {"type": "array", "prefixItems": [{"type": "integer"}, text]}
    up.tools = [tool(f"t{n}", {"properties": {"v": schemas.get(n, {})}}) for n in range(len(cases))]
    rules = [{"name": f"r{n}", "tools": f"up__t{n}", "when": case[0], "then": "deny"} for n, case in enumerate(cases)]
    wire = await (await start({"up": up.config}, rules=rules)).wire()
    for n, (condition, matching, other) in enumerate(cases):
        codes = [code_of(await wire.call(f"up__t{n}", {"v": value})) for value in (matching, other)]
        assert codes == ["FORBIDDEN", None], condition
