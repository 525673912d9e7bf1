"""A checked address lasts as long as its connections, and both are bounded."""

import asyncio
from contextlib import closing

import pytest
from yarl import URL

from swarmgate.config.egress import EgressRules
from swarmgate.egress import EgressDenied
from tests.egress.network import reply
from tests.support.clock import eventually


async def held(fetch, site, count):
    """Requests that the site has heard and not answered."""
    site.pages["/hold"], before = b"", len(site.heard)
    tasks = [asyncio.ensure_future(fetch("/hold")) for _ in range(count)]
    await eventually(lambda: len(site.heard) == before + count)
    return tasks


async def answer(site, tasks):
    for heard in site.heard:
        if heard.target == "/hold":
            heard.writer.write(reply(b"late"))
    assert {each.body for each in await asyncio.gather(*tasks)} == {b"late"}


async def test_an_answer_is_pinned_until_the_sweep_closes_its_connections(egress, fetch, site, network, clock):
    await fetch()
    network.names["site.test"] = ["169.254.7.7"]
    tasks = await held(fetch, site, 2)
    await clock.skip(56)
    await egress.sweep()  # spares what is in use
    await answer(site, tasks)
    await egress.sweep()  # and what was used just now
    assert network.looked_up == ["site.test"] and len(site.open) == 2
    await clock.skip(56)
    await egress.sweep()
    assert (len(egress.pinned), egress.pinned.addresses) == (0, 0)
    await eventually(lambda: not site.open)
    with pytest.raises(EgressDenied, match="link-local"):
        await fetch()
    assert network.dialled == [("127.0.0.1", site.port)] * 2


async def test_an_answer_ends_with_the_last_connection(egress, fetch, site, network):
    site.pages["/"] = reply(connection="close")
    for _ in range(2):
        await fetch()
    assert network.looked_up == ["site.test"] * 2 and not len(egress.pinned)


@pytest.mark.parametrize("limit", [{"pooled_origins": 2}, {"dns_entries": 5}])
async def test_the_longest_idle_origin_goes_first(new_egress, new_site, network, limit):
    egress, (a, b, c) = new_egress(**limit), [await new_site(f"{name}.test") for name in "abc"]
    network.names = {name: ["127.0.0.1", "10.0.0.1"] for name in network.names}
    for site in (a, b, a, c):
        await egress.fetch("GET", site.url, rules=EgressRules(private=[a.entry, b.entry, c.entry]))
    await eventually(lambda: not b.open)
    assert (len(egress.pinned), egress.pinned.addresses, len(a.open), len(c.open)) == (2, 4, 1, 1)


async def test_a_burst_leaves_few_connections(fetch, site):
    await answer(site, await held(fetch, site, 30))
    await eventually(lambda: 0 < len(site.open) <= 8)


async def test_cancelling_hangs_up_and_leaves_nothing(egress, fetch, site):
    tasks = await held(fetch, site, 3)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    await eventually(lambda: not site.open)
    assert not len(egress.pinned)


async def test_a_sweep_forgets_the_urls_of_a_trusted_origin_and_keeps_its_connection(egress, site, network):
    urls = [URL(f"{site.url}/?session={number}") for number in range(3)]
    site.pages |= {url.path_qs: reply(b"ok") for url in urls}
    for url in urls:
        with closing(await egress.request("GET", url, {})) as response:
            assert response.status == 200
        await egress.sweep()
    assert egress._cached_route.cache_info().currsize == 0
    assert len(network.dialled) == 1
