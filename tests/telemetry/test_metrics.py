import asyncio
import sqlite3
from contextlib import closing

from prometheus_client.parser import text_string_to_metric_families

from swarmgate.auth.master_key import MasterKey
from tests.sinks.receivers import get_metrics
from tests.support.gateway import code_of


class Scraped:
    def __init__(self, text):
        self.text = text
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def all(self, name, **labels):
        return [it for it in self.samples if it.name == f"swarmgate_{name}" and labels.items() <= it.labels.items()]

    def __call__(self, name, **labels):
        found = self.all(name, **labels)
        assert found, self.text
        return sum(sample.value for sample in found)


async def scrape(running):
    status, text = await get_metrics(running, MasterKey.load().cli_token)
    assert status == 200, text
    return Scraped(text)


async def test_known_traffic_gives_known_figures(start, shop):
    running = await start(shop | {"dead": {"command": "/nonexistent"}})
    wire = await running.wire(token=await running.token("private-name"), label="private-label")
    await asyncio.gather(*(wire.call("shop__look", {"item": "private-item"}) for _ in range(3)))
    await wire.call("shop__look", {"item": "payee@example.com"})
    await wire.call("shop__look", {})
    await wire.call("shop__crash")
    await wire.request("resources/read", {"uri": "stock://private-uri"})
    for number in range(5):
        await wire.request("tools/call", {"name": f"private-guess-{number}"})
    got = await scrape(running)
    assert got("calls_total") == 12
    assert got("calls_total", connector="shop", tool="shop__look", outcome="ok", code="") == 3
    assert got("calls_total", tool="shop__look", outcome="policy") == 1
    assert got("calls_total", tool="shop__look", outcome="agent", code="VALIDATION_ERROR") == 1
    assert got("calls_total", tool="shop__crash", outcome="upstream") == 1
    assert got("calls_total", connector="shop", method="resources/read", tool="") == 1
    assert [sample.value for sample in got.all("calls_total", connector="gateway", tool="")] == [5]
    assert got("masked_values_total", kind="email") == sum(
        r["masked"].get("email", 0) for r in running.records(event="call")
    )
    buckets = [sample.value for sample in got.all("call_duration_seconds_bucket", connector="shop")]
    assert buckets == sorted(buckets) and buckets[-1] == got("call_duration_seconds_count", connector="shop") == 7
    assert abs(got("call_duration_seconds_sum") - got("stage_seconds_total")) < 1e-6
    upstream = sum(record["latency_ms"].get("call", 0) for record in running.records(event="call"))
    assert abs(got("stage_seconds_total", stage="call") - upstream / 1000) < 1e-6
    assert (got("connector_up", connector="shop"), got("connector_up", connector="dead")) == (1, 0)
    assert (got("audit_up"), got("calls_running")) == (1, 0)
    assert "private" not in got.text and "payee" not in got.text


async def test_series_stop_growing_at_the_limit_and_no_call_goes_uncounted(start, shop):
    running = await start(shop, limits={"metric_series": 1})
    wire = await running.wire()
    for tool, arguments in (("look", {"item": "a"}), ("look", {}), ("pay", {}), ("look", {"item": "b"})):
        await wire.call(f"shop__{tool}", arguments)
    counts = {sample.labels["tool"]: sample.value for sample in (await scrape(running)).all("calls_total")}
    assert counts == {"shop__look": 2, "(other)": 2}


async def test_a_call_that_cannot_be_recorded_counts_as_the_gateways_failure(start, shop):
    running = await start(shop)
    wire = await running.wire()
    with closing(sqlite3.connect(running.folder / ".swarmgate/records.db")) as database:
        database.execute("CREATE TRIGGER full BEFORE INSERT ON audit_records BEGIN SELECT RAISE(FAIL, 'full'); END")
    assert code_of(await wire.call("shop__look", {"item": "a"})) == "AUDIT_UNAVAILABLE"
    got = await scrape(running)
    assert got("calls_total") == got("calls_total", outcome="gateway", code="AUDIT_UNAVAILABLE") == 1
    assert got("audit_up") == 0


async def test_metrics_are_for_admins_and_for_a_token_that_can_do_nothing_else(start):
    running = await start({}, auth={"anonymous": True}, telemetry={"metrics_token": "${secret:scrape}"})
    scraper, admin = "a-token-for-the-scraper", await running.token("boss", is_admin=True)
    status, text = await get_metrics(running, scraper)
    assert status == 401 and "telemetry.metrics_token names is not set" in text
    await running.perform("secrets/set", name="scrape", value=scraper)
    expected = {None: 401, " ": 401, "wrong-é": 401, await running.token(): 403, admin: 200, scraper: 200}
    assert {token: (await get_metrics(running, token))[0] for token in expected} == expected
    assert (await get_metrics(running, scraper, host="10.1.2.3:8787"))[0] == 200
    for path in ("/mcp", "/api/tokens/list"):
        async with running.http.post(running.url + path, json={}, headers={"authorization": f"Bearer {scraper}"}) as it:
            assert it.status == 401
    await running.perform("halts/halt", token="boss")
    assert (await get_metrics(running, admin))[0] == 403
    assert (await scrape(running))("halts", kind="token") == 1
