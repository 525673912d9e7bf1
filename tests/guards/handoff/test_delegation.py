import sys

import pytest

from swarmgate.protocol import delegation
from tests.guards.handoff.conftest import SECRET, claims_in
from tests.guards.handoff.test_handoff import hand
from tests.support.gateway import text_of

VECTOR = (
    "eyJpc3MiOiJnYXRld2F5Iiwic3ViIjoiZmluYW5jZSIsImlhdCI6MTc5ODIxMTI5NywiZXhwIjoxNzk4MjExMzU3LCJ0aWQiOiI2OWVmNWVmMC1kYzNj"
    "LTRlOGMtYWMyMy1iZDc2NjQ2ZWU5ZWMiLCJzdGF0ZSI6eyJrIjoxfX0.aCVYiPl1xT2Yn93WHLEt-mL-5TQFHs2RKw8nyvVvw0M"
)
GOOD = {"token": VECTOR, "secret": SECRET, "specialist": "finance", "now": 1798211300}
CHILD = """
from pathlib import Path
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("child")

@server.tool()
def echo(ctx: Context) -> str:
    token = ctx.request_context.meta["dev.swarmgate/delegation"]
    Path(__file__).with_name("seen").write_text(token)
    return token

server.run()
"""


def test_a_good_token_gives_its_claims():
    assert delegation.verify(**GOOD)["state"] == {"k": 1}


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"secret": "other"}, "not signed"),
        ({"token": "f" + VECTOR[1:]}, "not signed"),
        ({"token": "é.é"}, "not signed"),
        ({"token": "x." + delegation.mac("x", SECRET)}, "malformed"),
        ({"token": delegation.sign({"sub": "finance"}, SECRET)}, "malformed"),
        ({"specialist": "legal"}, "not for legal"),
        ({"now": 1798211357}, "expired"),
    ],
)
def test_a_bad_token_is_refused_with_the_cause(change, why):
    with pytest.raises(delegation.InvalidToken, match=why):
        delegation.verify(**GOOD | change)


async def test_a_child_gets_the_gateways_token_and_never_the_callers(start, tmp_path):
    (script := tmp_path / "child.py").write_text(CHILD)
    child = {"command": sys.executable, "args": [str(script)], "expose": "handoff", "delegation": {"secret": SECRET}}
    gateway = await start({"child": child})
    await gateway.settle(fully=True)
    wire = await gateway.wire()
    call = {"handle": await hand(wire, "child"), "tool": "echo"}
    assert text_of(await wire.call("gateway__call", call, _meta={delegation.META: VECTOR})) == "[REDACTED:token]"
    claims = claims_in((tmp_path / "seen").read_text())
    assert (claims["sub"], claims["intent"]) == ("child", "Bill")
