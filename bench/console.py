"""The console over a million recorded calls: how soon each page answers, and what an open one costs the gateway."""

import asyncio
import gc
import json
import random
import time
from statistics import median
from types import SimpleNamespace
from unittest.mock import patch

import aiohttp

from bench.calls import checked
from bench.load import Caller, Turn, take_turn
from bench.payloads import masked_customers
from bench.rig import print_table
from swarmgate.audit import stored
from swarmgate.audit.entry import CALL, AuditBody, AuditEntry
from swarmgate.audit.sealer import Sealer
from swarmgate.audit.signing import Authority
from swarmgate.clock import Clock
from swarmgate.console.pages import PAGES
from swarmgate.protocol.jsonrpc import encode
from swarmgate.reports.indexer import ReportIndexer
from swarmgate.reports.periods import PERIODS
from swarmgate.storage.records import Records

CALLS, SIGNED, ROUNDS, TURNS = 1_000_000, 5000, 3, 11
# The rest are copies of the signed records with new times and traces. No report checks a signature.
COPY_RECORDS = """INSERT INTO audit_records SELECT id + ?, chain, seq + ?,
    json_set(payload, '$.time', ? + ? * id, '$.trace_id', lower(hex(randomblob(16)))), prev, hash, key, sig
    FROM audit_records WHERE id > ? AND id <= ? AND payload LIKE '%"event":"call"%'"""
COPY_BODIES = """INSERT INTO audit_bodies SELECT record_id + ?, salt,
    json_set(arguments, '$.customer_id', 'cus_' || lower(hex(randomblob(7)))), result
    FROM audit_bodies WHERE record_id > ? AND record_id <= ?"""
TOKENS, AGENTS_EACH, CONNECTORS, TOOLS_EACH = 20, 5, 5, 8
ENDINGS = [{"outcome": "ok"}] * 16 + [
    {"outcome": "policy", "masked": {"email": 2, "phone": 1}},
    {"outcome": "policy", "code": "STALE_STATE", "sent": False},
    {"outcome": "agent", "code": "VALIDATION_ERROR", "sent": False},
    {"outcome": "upstream", "code": "TIMEOUT"},
]
# The last filter matches nothing, and no rollup can tell, so it reads the whole index.
OTHER_PAGES = (
    "calls?period=30d&outcome=upstream&connector=c1",
    "trace?id=1000",
    "calls?around=1000",
    "calls?period=30d&masked=iban",
)


def entry(chance, tokens):
    connector = f"c{chance.randrange(CONNECTORS)}"
    fields = {
        "call_id": chance.randbytes(8).hex(),
        "trace_id": chance.randbytes(16).hex(),
        "parent_id": None,
        "token": chance.choice(tokens),
        "agent": f"agent-{chance.randrange(AGENTS_EACH)}",
        "method": "tools/call",
        "tool": f"{connector}__tool_{chance.randrange(TOOLS_EACH)}",
        "verb": "query",
        "sent": True,
        "masked": {},
        "sizes": {"arguments": 30, "result": 1000},
        "commitments": {"arguments": chance.randbytes(32).hex(), "result": chance.randbytes(32).hex()},
        "latency_ms": {"check": 0.05, "hold": 0.01, "call": round(chance.lognormvariate(3, 1), 3), "mask": 0.04},
        "estimate": {"argument_tokens": 8, "result_tokens": 250, "cost": 0.00087},
    } | chance.choice(ENDINGS)
    if chance.random() < 0.01:
        fields["rules"] = ["large changes"]
    arguments = {
        "customer_id": f"cus_{chance.randbytes(7).hex()}",
        "changes": {"status": chance.choice(["active", "suspended"]), "credit_limit": chance.randrange(9999)},
        "note": "Changed at the customer's request, after a call to the account's contact.",
    }
    return AuditEntry(connector, CALL, fields, AuditBody(chance.randbytes(16), encode(arguments).decode())), encode(
        fields
    )


async def follow(indexer):
    """Seconds of CPU."""
    began = time.process_time()
    while await indexer.catch_up():
        pass
    return time.process_time() - began


async def fill(folder, master, tokens):
    """Half of the calls lie in the last hour, and half in the 29 days before. Returns the µs to follow one."""
    records, chance, now = Records.in_folder(folder), random.Random(0), time.time()
    sealer = Sealer(Authority(master.derive("audit")), SimpleNamespace(now=lambda: now - 29 * 86400), 86400)
    heads, first = await records.read(lambda connection: (stored.heads(connection), stored.last_id(connection)))
    sealer.resume(heads, first)
    await records.apply(sealer.seal([entry(chance, tokens) for _ in range(SIGNED)]))
    last, indexer = await records.read(stored.last_id), ReportIndexer(records, Clock())
    for copy in range(1, CALLS // SIGNED):
        if copy == CALLS // SIGNED - 2:  # larger batches give the same rows sooner; the last two copies are timed
            gc.disable()
            with patch("swarmgate.reports.indexer.BATCH", 50_000):
                await follow(indexer)
            gc.enable()
        share = 2 * (1 - copy * SIGNED / CALLS)
        span = 3600 if share <= 1 else 29 * 86400 - 3600
        age = span * share if share <= 1 else 3600 + span * (share - 1)
        shift, tick = copy * last, 2 * span / CALLS
        copies = (shift, shift, now - age - tick * last + tick * SIGNED, tick, first, last)
        await records.apply([(COPY_RECORDS, copies), (COPY_BODIES, (shift, first, last))])
    took = await follow(indexer)
    records.close()
    return took / (2 * SIGNED) * 1e6


class Browser:
    """Asks for what a browser would, and draws nothing."""

    def __init__(self, http, server, master):
        self.http, self.url, self.token = http, f"http://127.0.0.1:{server.port}", master.cli_token

    async def run(self, operation, /, **arguments):
        headers = {"authorization": f"Bearer {self.token}"}
        async with self.http.post(f"{self.url}/api/{operation}", json=arguments, headers=headers) as response:
            return await response.json()

    async def sign_in(self):
        (await self.http.post(f"{self.url}/console/sign-in", json={"credential": self.token})).release()

    async def open(self, page):
        """Milliseconds."""
        began = time.perf_counter()
        async with self.http.get(f"{self.url}/console/{page}") as response:
            await response.read()
        return (time.perf_counter() - began) * 1000

    async def refresh(self, page):
        await asyncio.sleep(PAGES[page].refresh / 2)
        await self.open(page)

    async def behind(self):
        return (await self.run("reports/calls", limit=1))["behind"]


async def pages(browser):
    async def timed(page):
        return f"{median([await browser.open(page) for _ in range(ROUNDS)]):.0f}"

    rows = []
    for path, page in PAGES.items():
        if path in ("connectors", "logins", "protection", "cost"):
            rows.append([page.title, *[await timed(path)] * len(PERIODS)])
        elif path != "trace":
            rows.append([page.title, *[await timed(f"{path}?period={period}") for period in PERIODS]])
    print_table(f"Console over {CALLS:,} calls: ms to answer", ["Page", *PERIODS], rows)
    # This customer is in one of the oldest calls and in no other, so the search reads every call's arguments.
    customer = json.loads((await browser.run("reports/trace", id=1000))["call"]["arguments"])["customer_id"]
    found = [call["id"] for call in (await browser.run("reports/calls", period="30d", search=customer))["calls"]]
    if found != [1000]:
        raise RuntimeError(f"The search for {customer} found the records {found}.")
    searches = (f"calls?period=30d&search={customer}", *OTHER_PAGES)
    print_table("Searches", ["Page", "ms"], [[f"`{page}`", await timed(page)] for page in searches])


async def slowdown(rig, gateway, browser):
    """A turn is as long as the page's interval, so an open one holds one refresh."""
    callers = [await Caller.connect(gateway, "modern", f"agent-{number}") for number in range(16)]
    step, turns, seconds = checked("up__read", 1, masked_customers(1)), {False: [], True: []}, PAGES[""].refresh
    await take_turn(gateway, callers, rig.seconds, step)
    costs = []
    for _ in range(TURNS):
        turns[False].append(await take_turn(gateway, callers, seconds, step))
        turn, _ = await asyncio.gather(take_turn(gateway, callers, seconds, step), browser.refresh(""))
        turns[True].append(turn)
        while await browser.behind():
            pass
        before = gateway.cpu()
        await browser.open("")
        costs.append(gateway.cpu() - before)
    closed, opened = (Turn.median_of(turns[is_open]) for is_open in (False, True))
    row = [f"{opened.over(closed):.2f}", f"{opened.rate:,.0f} / {closed.rate:,.0f}"]
    row += [f"{opened.p99:.1f} / {closed.p99:.1f}", f"{opened.cpu:.0f} / {closed.cpu:.0f}"]
    row += [f"{median(costs) * 1000:.0f}", f"{median(costs) / seconds:.1%}"]
    columns = ["Ratio", "Calls a second", "p99 ms", "CPU µs a call", "CPU ms a refresh", "Of a core"]
    print_table("A saturated gateway: Mission Control open / closed", columns, [row])


async def run(rig):
    master = rig.master_key
    url = f"http://127.0.0.1:{rig.upstream(TOOLS_EACH).port}/mcp"
    gateway = rig.gateway({name: {"url": url} for name in ("up", *(f"c{n}" for n in range(CONNECTORS)))})
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True), raise_for_status=True) as http:
        browser = Browser(http, gateway, master)
        tokens = [(await browser.run("tokens/create", name=f"team-{n}"))["id"] for n in range(TOKENS)]
        gateway.stop()
        cost = await fill(gateway.folder / ".swarmgate", master, tokens)
        gateway = rig.serve(gateway.folder, gateway.port, gateway.token)
        await browser.sign_in()
        await pages(browser)
        print(f"\nFollowing a record into the index and the rollups takes {cost:.0f} µs of CPU.")
        await slowdown(rig, gateway, browser)
