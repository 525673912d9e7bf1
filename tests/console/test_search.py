"""Finding a call and what explains it, through the API and the command line, on SQLite and on PostgreSQL."""

import csv
import io
import json
from datetime import UTC, datetime

import pytest

from swarmgate.audit.entry import INTENT, AuditBody, AuditEntry
from swarmgate.audit.signing import commitment
from swarmgate.auth.master_key import MasterKey
from swarmgate.retention.expiry import expire
from tests.console.conftest import SHOP
from tests.console.test_rollups import call, plant, report, stores  # noqa: F401 (a fixture)
from tests.support.clock import eventually
from tests.support.gateway import code_of
from tests.support.outside import npm_server

RULES = {"price": {"reads": ["price.{sku}"]}, "set_price": {"writes": ["price.{sku}"]}}
CONNECTORS = {"shop": SHOP | {"tools": RULES}}


async def listed(running, count, **only):
    """A fleet's records come a moment after their answers."""
    await eventually(lambda: len(running.records(event="call")) >= count)
    return (await report(running, "calls", **only))["calls"]


async def test_a_search_finds_text_as_a_person_types_it_until_it_is_erased(start, stores):  # noqa: F811
    running = await start(CONNECTORS, **stores)
    ann, bob = await running.token("ann"), await running.token("bob")
    one, two = await running.wire(token=ann, label="one"), await running.wire(token=bob, label="two")
    skus = [
        "cus_1042",
        "cusX1042",
        "100%",
        r"C:\Users\x",
        'say "hi"',
        "ÉCOLE [1]*",
        "a@shop.example",
        "x" * 400 + "end",
    ]
    for sku in skus:
        await one.call("shop__price", {"sku": sku})
    await two.call("shop__refund", {"order": "CUS_1042"})
    rows = (await listed(running, 9))[::-1]
    assert "a@shop.example" not in json.dumps(rows)
    assert (len(rows[7]["arguments"]), rows[7]["arguments_length"]) == (300, 413)

    async def found(**only):
        ids = {each["id"] for each in await listed(running, 9, **only)}
        return [at for at, row in enumerate(rows) if row["id"] in ids]

    expected = {" Cus_1042 ": [0, 8], "%": [2], r"c:\users": [3], '"hi"': [4], "école [1]*": [5], "é*1": [], "end": [7]}
    for text, places in (expected | {'"sku":"100': [2], "a@shop.example": []}).items():
        assert await found(search=text) == places, text
    assert await found(search="cus_1042", token="bob") == await found(search="cus_1042", tool="shop__refund") == [8]
    # A fleet gives one time to all the records that it seals together.
    first, last = rows[0]["time"] - 0.001, datetime.fromtimestamp(rows[8]["time"] + 0.001, UTC).isoformat()
    assert await found(search="cus_1042", agent="one", outcome="ok", since=first, until=last) == [0]
    assert await found(until=first) == await found(since=last) == []
    in_command = running.cli("audit", "list", "--search", "école", "--agent", "one", "--since", "1h", "--json")
    assert [each["arguments"] for each in json.loads(in_command.stdout)] == [{"sku": skus[5]}]
    assert json.loads(running.cli("audit", "list", "--search", "école", "--until", "1h", "--json").stdout) == []
    await running.perform("audit/erase", token="bob")
    assert await found(search="cus_1042") == [0]
    await expire(running.gateway.installation.records, running.clock.now() + 1)
    assert await found(search="cus_1042") == []


async def test_a_stale_write_names_its_key_and_the_write_that_won(start, stores):  # noqa: F811
    running = await start(CONNECTORS, **stores)
    loser, winner = [await running.wire(token=await running.token(name)) for name in ("ann", "bob-smith")]
    for wire in (loser, winner):
        await wire.call("shop__price", {"sku": "A1"})
    await winner.call("shop__set_price", {"sku": "A1"})
    assert code_of(await loser.call("shop__set_price", {"sku": "A1"})) == "STALE_STATE"
    stale, won = await listed(running, 4, tool="shop__set_price")
    trace = await report(running, "trace", id=stale["id"])
    assert trace["call"]["error"] == "Since the agent last read it, price.A1 was changed with shop__set_price."
    assert [(each["id"], each["token_name"]) for each in trace["winners"]] == [(won["id"], "bob-smith")]
    await running.perform("audit/erase", token="ann")
    assert (await report(running, "trace", id=stale["id"]))["call"]["error"] is None


@pytest.mark.parametrize("bodies", ["none", "arguments", "all"])
async def test_an_error_is_masked_before_it_is_cut_whatever_its_token_may_see(start, bodies):
    running = await start(CONNECTORS, audit={"bodies": bodies})
    wire = await running.wire(token=await running.token(reveal=["email"]))
    await wire.call("shop__broken", {"say": "no " * 329 + "annabel.lee@shop.example" + " more" * 100})
    await wire.call("shop__price", {"sku": 1})
    await wire.request("resources/read", {"uri": "x://" + "y" * 180 + "/annabel.lee@shop.example"})
    calls = await listed(running, 3)
    unknown, invalid, broken = [(await report(running, "trace", id=each["id"]))["call"]["error"] for each in calls]
    if bodies == "none":
        assert [unknown, invalid, broken] == [None] * 3
        return
    assert "annabel" not in broken + unknown and broken.startswith("no no") and broken.endswith("more characters)")
    assert "sku" in invalid and "<tool_error" not in invalid
    record = json.loads(running.cli("audit", "list", "--tool", "shop__broken", "--json").stdout)[0]
    assert record["error"] == broken and ("result" in record) == (bodies == "all")
    assert "Verified" in running.cli("audit", "verify").stdout


async def test_an_error_does_not_give_away_an_argument_that_is_masked_by_its_key(start):
    running = await start(CONNECTORS)
    arguments = {"say": "plum-tree-house is too weak", "user": [{"password": "plum-tree-house"}]}
    await (await running.wire()).call("shop__broken", arguments)
    error = (await report(running, "trace", id=(await listed(running, 1))[0]["id"]))["call"]["error"]
    assert error.endswith("is too weak") and "plum" not in error


async def test_a_write_that_a_crash_cut_off_is_found_with_its_arguments(project):
    folder, arguments, salt = project(CONNECTORS), '{"order":"cus_7"}', bytes(16)
    fields = {"call_id": "c" * 16, "trace_id": "d" * 32, "token": "t_1", "agent": "", "method": "tools/call"}
    fields |= {"tool": "shop__refund", "verb": "mutation"}
    fields["commitments"] = {"arguments": commitment(salt, arguments.encode())}
    async with folder.run() as running:
        await running.gateway.installation.ledger.append(AuditEntry("shop", INTENT, fields, AuditBody(salt, arguments)))
    async with folder.run() as running:
        (found,) = await listed(running, 1, search="cus_7")
        assert (found["code"], found["arguments"]) == ("OUTCOME_UNKNOWN", arguments)
        assert "Verified" in running.cli("audit", "verify").stdout
        # An outcome that has no body of its own shows its intent's.
        await running.gateway.installation.records.apply(
            [("DELETE FROM audit_bodies WHERE record_id = ?", [found["id"]])]
        )
        assert (await report(running, "trace", id=found["id"]))["call"]["arguments"] == arguments


async def test_the_calls_around_one_and_an_export_of_more_than_5000(start, stores):  # noqa: F811
    running = await start({}, **stores)
    began = int(running.clock.now()) - 7200
    await plant(running, [call(began + n / 10, "ab"[n % 2]) for n in range(5200)])
    signed_in = await running.http.post(
        f"{running.url}/console/sign-in", json={"credential": MasterKey.load().cli_token}
    )
    cookie = {"cookie": signed_in.headers["set-cookie"].partition(";")[0]}
    url = f"{running.url}/console/calls.csv?period=24h&before={10**6 + 100}"
    async with running.http.get(url, headers=cookie) as response:
        rows = list(csv.DictReader(io.StringIO((await response.read()).decode("utf-8-sig"), newline="")))
    assert [int(row["record"]) - 10**6 for row in rows] == list(range(5200, 0, -1))
    around = await report(running, "calls", around=10**6 + 1001, limit=10)
    assert [each["id"] - 10**6 for each in around["calls"]] == list(range(1005, 985, -2))
    assert around["newer"] == 10**6 + 1007
    exact = await report(running, "calls", period="10m", since=began + 10, until=began + 11, agent="b")
    assert [each["id"] - 10**6 for each in exact["calls"]] == [110, 108, 106, 104, 102]
    assert (await report(running, "trace", id=10**6 + 1))["period"] == "24h"


async def test_a_real_servers_write_is_found_and_its_error_is_kept(start, tmp_path):
    (folder := tmp_path / "docs").mkdir()
    running = await start({"files": npm_server("filesystem", "./docs")})
    async with running.client(label="editor") as client:
        await client.call_tool("files__write_file", {"path": str(folder / "a.md"), "content": 'Отчёт "Q3"\nINV-7'})
        await client.call_tool("files__read_text_file", {"path": str(folder / "ada@example.com")})
    (write,) = await listed(running, 2, search='отчёт "q3"')
    assert (write["tool"], write["agent"]) == ("files__write_file", "editor")
    (failed,) = await listed(running, 2, outcome="upstream")
    error = (await report(running, "trace", id=failed["id"]))["call"]["error"]
    assert "ENOENT" in error and "ada@" not in error
