"""How a call's cost grows with its result, with the number of tools and with the ledger, and who waits meanwhile."""

import asyncio
import sqlite3
import time
from contextlib import closing
from statistics import median

from bench.calls import checked, governed
from bench.load import Caller, interleave
from bench.payloads import masked_customers
from bench.rig import print_table

SMALL = checked("up__read", 1, masked_customers(1))
RECORDS = 1_000_000
# Copies of one real record, in a chain of their own. Their signatures are not looked at by a call.
FILL = """
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
INSERT INTO audit_records
SELECT last.id + i, 'older', i, last.payload, last.prev, last.hash, last.key, last.sig
FROM n, (SELECT * FROM audit_records ORDER BY id DESC LIMIT 1) AS last
"""


async def large_call(caller, megabytes, form):
    result = await caller.call("large__read", {"kb": megabytes * 1024, "key": "large", "form": form})
    first_page = result["content"][0]["text"]
    if "[REDACTED:email]" not in first_page or "@" in first_page or "gateway__more" not in str(result["content"][2]):
        raise RuntimeError(f"a large result came back wrong: {first_page[:300]}")


async def beside(gateway, large, small, megabytes, form):
    """The gateway's CPU for one large call alone, and a small caller's longest wait during another, in ms."""
    cpu = gateway.cpu()
    await large_call(large, megabytes, form)
    cpu, longest = gateway.cpu() - cpu, 0
    running = asyncio.ensure_future(large_call(large, megabytes, form))
    while not running.done():
        sent = time.perf_counter()
        await SMALL(small)
        longest = max(longest, time.perf_counter() - sent)
        await asyncio.sleep(0.002)
    await running
    return cpu * 1000, longest * 1000


async def large_results(rig, upstream):
    # The large results have an upstream of their own, which would else hold up the small ones while it writes.
    source = {"url": f"http://127.0.0.1:{rig.upstream().port}/mcp", "era": "modern"}
    gateway = rig.gateway(
        {"up": {"url": f"http://127.0.0.1:{upstream.port}/mcp", "era": "modern"}, "large": source},
        limits={"response_size": "16MB"},
    )
    large, small = [await Caller.connect(gateway, "modern") for _ in range(2)]
    rows = []
    for form in ("text", "structured"):
        for megabytes in (1, 10):
            await large_call(large, megabytes, form)
        rounds = [[await beside(gateway, large, small, size, form) for size in (1, 10)] for _ in range(rig.rounds)]
        one, ten = (median(each[place][0] for each in rounds) for place in (0, 1))
        waits = [each[1][1] for each in rounds]
        rows.append([form, f"{one:.0f}", f"{ten:.0f}", f"{ten / one:.1f}", f"{median(waits):.0f}", f"{max(waits):.0f}"])
    columns = ["Form", "1 MB, CPU ms", "10 MB, CPU ms", "Ratio", "Longest wait beside 10 MB, ms", "Worst round, ms"]
    print_table("Large results, masked and paged", columns, rows)
    gateway.stop()


async def compared(rig, name, few, many):
    contenders = [(each, [await Caller.connect(each, "modern") for _ in range(16)], SMALL) for each in (few, many)]
    before, after = await interleave(rig, contenders)
    for each in (few, many):
        each.stop()
    return [name, f"{before.cpu:,.0f}", f"{after.cpu:,.0f}", f"{after.over(before, 'cpu'):.2f}"]


async def with_full_ledger(rig, upstream):
    gateway = governed(rig, upstream, "modern")
    await SMALL(await Caller.connect(gateway, "modern"))
    gateway.stop()
    with closing(sqlite3.connect(gateway.folder / ".swarmgate/records.db")) as database, database:
        database.execute(FILL, [RECORDS])
        database.execute("UPDATE report_cursor SET position = (SELECT max(id) FROM audit_records)")  # as if rolled up
    return rig.serve(gateway.folder, gateway.port, gateway.token)


async def run(rig):
    upstream, rows = rig.upstream(), []
    if rig.only in "large results":
        await large_results(rig, upstream)
    if rig.only in (name := "100 to 5,000 tools"):
        rows.append(await compared(rig, name, *(governed(rig, rig.upstream(n), "modern") for n in (100, 5000))))
    if rig.only in (name := f"0 to {RECORDS:,} records"):
        rows.append(await compared(rig, name, governed(rig, upstream, "modern"), await with_full_ledger(rig, upstream)))
    print_table("Growth", ["From, to", "CPU µs a call before", "After", "Ratio"], rows)
