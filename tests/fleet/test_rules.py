"""Rules and their overrides on every replica."""

from tests.fleet.conftest import one_fleet
from tests.support.gateway import code_of

pytestmark = one_fleet


async def test_a_saved_rule_holds_everywhere_until_it_is_reverted(fleet):
    token, (first, second, third) = await fleet.token(), fleet.replicas

    async def codes(sql):
        return [code_of(each) for each in await fleet.everywhere(token, "up__read", {"sql": sql})]

    rule = {"tools": ["up__read"], "unless": "sql_reads_only(args.sql)", "then": "deny"}
    await first.perform("rules/save", name="only reads", rule=rule)
    try:
        assert await codes("SELECT 1") == [None] * 3
        assert await codes("DROP TABLE orders") == ["FORBIDDEN"] * 3
        assert len(fleet.up.calls) == 3

        await second.perform("rules/save", name="only reads", rule=rule | {"unless": "args.sql == 'x'"}, seen=rule)
        assert await codes("SELECT 1") == ["FORBIDDEN"] * 3

        third.kill()
        await third.start()
        assert await codes("SELECT 1") == ["FORBIDDEN"] * 3
    finally:
        await second.perform("overrides/revert", path=["rules", "only reads"])
    assert await codes("DROP TABLE orders") == [None] * 3
