"""Whole and decimal numbers compare alike, and arithmetic that cannot be done makes the rule match."""

import random

import pytest

from swarmgate.config.conditions import compile_condition
from swarmgate.guards.rules.evaluator import Evaluator
from swarmgate.guards.rules.numbers import Numbers, Rounded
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


NUMBERS = [0, 1, 22, 1.5, 22.0, 2**53 - 1, 2**53, float(2**53), 2**63 - 1]
NUMERALS = [str(sign * number) for number in NUMBERS for sign in (1, -1)]
VALUES = [
    *(sign * number for number in (*NUMBERS, 2**63, 2**63 + 1, 2**64 - 1, 2**64, 1e30) for sign in (1, -1)),
    *NUMERALS,
    *("", "a", " 22", "022", "+22", "2e1", "22.", "True", "٢٢", True, False, None),
]


def some_condition(chance):
    subject = chance.choice(["args.a", "args.b", "args.a.b", "args[tool]"])
    return compile_condition(f"{subject} == " + chance.choice(["{}", "'{}'"]).format(chance.choice(NUMERALS)))


def finding(numbers, arguments):
    try:
        return numbers.retyped(arguments) and "retyped"
    except Rounded:
        return "rounded"


def test_the_quick_look_at_all_rules_misses_nothing_that_one_of_them_would_find():
    """The evaluator skips the full look after a quick one, so a value that this misses would slip past its rule."""
    seen = set()
    for chance in map(random.Random, range(150)):
        rules = [[some_condition(chance) for _ in range(chance.randint(1, 2))] for _ in range(chance.randint(1, 3))]
        together, each_alone = Numbers(each for rule in rules for each in rule), list(map(Numbers, rules))
        for value in VALUES:
            value = chance.choice([value, value, [value], {"b": value}])
            arguments = {"a": None, chance.choice("abc"): value}
            found = {finding(each, arguments) for each in each_alone} - {None}
            assert together.may_be_misread(arguments) or not found, arguments
            seen |= {(type(value), each) for each in found}
    both = {(kind, each) for kind in (int, float, list, dict) for each in ("retyped", "rounded")}
    assert seen == {(str, "retyped"), *both}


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
