"""Rules see who signed in."""

from tests.auth.provider import AUDIENCE, tools
from tests.support.gateway import code_of


async def test_a_rule_reads_the_claims_of_each_jwt(start, provider, sdk_server):
    oidc = {"issuer": provider.issuer, "audience": AUDIENCE, "grants": [{"when": {"scope": "tools"}}]}
    finance = 'caller.name.startsWith("oidc:") && "finance" in caller.claims.groups'
    rules = [{"name": "finance", "unless": finance, "then": "deny"}]
    running = await start({"up": await sdk_server(tools())}, auth={"oidc": oidc}, rules=rules)
    for groups, code in ((["finance"], None), (["sales"], "FORBIDDEN")):
        assert code_of(await (await running.wire(token=provider.jwt(groups=groups))).call("up__echo")) == code
    assert (await running.perform("rules/test"))["rules"][0]["unjudged"] == 2  # Claims are not recorded.
