"""A bundle's `fetch`, from an agent's call to the test's own listener."""

import asyncio
import gzip
import json

import pytest

from tests.egress.network import PUBLIC, reply
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of

BUNDLE = """
let controller;
const tool = (handler) => ({description: "A tool", verb: "action", inputSchema: {type: "object"}, handler});
swarmgate.connector({tools: {
  get: tool(async ({url, init, bytes}) => {
    controller = new AbortController();
    const got = await fetch(url, {...init, body: bytes && new Uint8Array(bytes), signal: controller.signal});
    const body = [...new Uint8Array(await got.arrayBuffer())];
    return {status: got.status, redirected: got.redirected, name: got.headers.get("x-name"), body};
  }),
  catching: tool(({url}) => fetch(url).then(() => "fetched", (error) => `${error.name} ${error.code}`)),
  leave: tool(({url}) => (fetch(url).catch(() => {}), "left")),
  abort: tool(() => (controller.abort(), "aborted")),
}});
"""


@pytest.fixture
def run(project, stack, egress, clock, site, tmp_path):
    async def start(limits=None, **settings):
        (tmp_path / "b.js").write_text(BUNDLE)
        connector = {"bundle": "b.js", "egress": {"private": [site.entry]}} | settings
        folder = project({"b": connector}, mask=False, limits=limits or {})
        gateway = await stack.enter_async_context(folder.run(clock, egress=egress))
        return gateway, await gateway.wire()

    return start


async def test_bytes_and_the_trace_go_through_and_the_gateway_sweeps_the_pool(run, site, clock):
    gateway, wire = await run()
    site.pages["/"] = reply(status=307, location="/echo")
    site.pages["/echo"] = lambda heard: reply(
        gzip.compress(heard.body[::-1]), 201, content_encoding="gzip", x_name=heard.headers["x-name"]
    )
    init = {"method": "PUT", "headers": {"x-name": "café", "traceparent": "forged", "Swarmgate-Delegation": "forged"}}
    arguments, trace = {"url": site.url, "init": init, "bytes": list(range(256))}, "ab" * 16
    result = await wire.call("b__get", arguments, _meta={"traceparent": f"00-{trace}-{'cd' * 8}-01"})
    expected = {"status": 201, "redirected": True, "name": "café", "body": list(range(256))[::-1]}
    assert json.loads(text_of(result)) == expected
    headers = site.heard[-1].headers
    assert headers["traceparent"].startswith(f"00-{trace}-") and "forged" not in str(headers)
    assert site.open
    await clock.skip(56)
    await gateway.sweep()
    await eventually(lambda: not site.open)


async def test_a_refusal_reaches_the_agent_with_advice_unless_it_is_caught(run, site, network):
    _, wire = await run()
    network.names |= {"db.test": ["10.0.0.1"], "far.test": [PUBLIC]}
    result = await wire.call("b__get", {"url": "http://db.test:5432/"})
    assert code_of(result) == "EGRESS_DENIED"
    assert "add db.test:5432 to connectors.b.egress.private" in text_of(result) and "Do not retry" in text_of(result)
    assert text_of(await wire.call("b__catching", {"url": "http://db.test/"})) == "TypeError EGRESS_DENIED"
    assert not network.dialled
    site.pages["/"] = reply(gzip.compress(bytes(11 << 20), 1), content_encoding="gzip")
    for url, said in [("http://far.test/", "far.test cannot be reached"), (site.url, "over 10MB")]:
        result = await wire.call("b__get", {"url": url})
        assert result["isError"] and said in text_of(result) and code_of(result) is None


async def test_with_secrets_it_reaches_only_what_is_listed(run, site, network):
    _, wire = await run(secrets={"KEY": "a-made-up-value"})
    network.names["far.test"], site.pages["/out"] = [PUBLIC], reply(status=302, location="http://far.test/")
    for url in ("http://far.test/", f"{site.url}/out"):
        result = await wire.call("b__get", {"url": url})
        assert code_of(result) == "EGRESS_DENIED" and "given secrets" in text_of(result)
        assert "add far.test to connectors.b.egress.allow" in text_of(result)
    assert text_of(await wire.call("b__catching", {"url": site.url})) == "fetched"
    assert network.looked_up == ["site.test"]


@pytest.mark.parametrize("by", ["its signal", "the agent", "the deadline", "the isolate's end", "the ceiling"])
async def test_a_request_is_aborted(run, site, clock, by):
    gateway, wire = await run({"isolate_idle": "2h"})
    site.pages["/"] = b""
    call = wire.start("b__leave" if by in ("the isolate's end", "the ceiling") else "b__get", {"url": site.url})
    await eventually(lambda: site.heard, 30)
    if by == "its signal":
        await wire.call("b__abort")
        assert "aborted" in text_of(await call)
    elif by == "the agent":
        call.cancel()
    elif by == "the deadline":
        await clock.skip(31)
        assert code_of(await call) == "SANDBOX_TIMEOUT"
    else:
        assert text_of(await call) == "left" and site.open
        await (clock.skip(3601) if by == "the ceiling" else gateway.backends["b"].connector.close())
    await asyncio.wait([call])
    await eventually(lambda: not site.open)


@pytest.mark.parametrize(("method", "code"), [("POST", "OUTCOME_UNKNOWN"), ("GET", "EGRESS_DENIED")])
async def test_a_write_whose_redirect_is_refused_may_have_run(run, site, method, code):
    _, wire = await run()
    site.pages["/"] = reply(status=302, location="http://10.0.0.1/")
    result = await wire.call("b__get", {"url": site.url, "init": {"method": method}})
    assert code_of(result) == code and "egress.private" in text_of(result)
