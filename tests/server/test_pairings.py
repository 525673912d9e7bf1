"""Each client era with each kind of upstream, through one `swarmgate serve` that the whole file shares."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import pytest
from mcp import types

from swarmgate.protocol import eras, headers
from tests.support.clock import eventually
from tests.support.gateway import MASTER_KEY, Project, Running, messages, text_of, write_config

ROOT = Path(__file__).parents[2]
UPSTREAM = ("-m", "tests.server.upstream")

pytestmark = [
    pytest.mark.parametrize("upstream", ["stdio-modern", "stdio-legacy", "modern", "legacy", "sse"]),
    pytest.mark.xdist_group("pairings"),
]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder, pipe = tmp_path_factory.mktemp("pairings"), subprocess.PIPE
    with subprocess.Popen([sys.executable, *UPSTREAM, "http"], cwd=ROOT, stdin=pipe, stdout=pipe) as http:
        urls = json.loads(http.stdout.readline())
        connectors = {name: {"url": url} for name, url in urls.items()}
        connectors["legacy"]["era"] = "legacy"
        for era in ("modern", "legacy"):
            child = {"command": sys.executable, "args": [*UPSTREAM, "stdio", f"stdio-{era}"], "era": era}
            connectors[f"stdio-{era}"] = child | {"env": {"PYTHONPATH": str(ROOT)}, "concurrent": True}
        write_config(folder, connectors, limits={"list_wait": "60s", "connect_timeout": "30s"})
        with asyncio.Runner() as runner:
            serving = Project(folder).serve(env=os.environ | {"SWARMGATE_MASTER_KEY": MASTER_KEY})
            running = runner.run(serving.__aenter__())
            try:
                yield running, {}
            finally:
                runner.run(serving.__aexit__(None, None, None))
                http.kill()
    assert "Traceback" not in running.log.read_text()


@pytest.fixture
async def gateway(served):
    """All tests use one token, and so one child for each stdio connector."""
    running, kept = served
    async with aiohttp.ClientSession() as http:
        gateway = Running(running.folder, running.url, http)
        gateway.secret = kept["token"] = kept.get("token") or await gateway.token()
        yield gateway


@pytest.fixture
async def wire(gateway, era):
    return await gateway.wire(era, gateway.secret, label=era)


async def test_tools_resources_prompts_and_completion(gateway, era, upstream):
    async with gateway.client(era, gateway.secret, label=era) as client:
        assert f"{upstream}__add" in {tool.name for tool in (await client.list_tools()).tools}
        assert (await client.call_tool(f"{upstream}__add", {"a": 2, "b": 3})).structured_content == {"result": 5}

        motto, template = f"{upstream}://motto", f"{upstream}://items/{{id}}"
        assert motto in {str(each.uri) for each in (await client.list_resources()).resources}
        assert template in {each.uri_template for each in (await client.list_resource_templates()).resource_templates}
        assert (await client.read_resource(motto)).contents[0].text == f"motto of {upstream}"
        assert (await client.read_resource(f"{upstream}://items/7")).contents[0].text == f"item 7 of {upstream}"

        prompt = f"{upstream}__greet"
        assert prompt in {each.name for each in (await client.list_prompts()).prompts}
        assert (await client.get_prompt(prompt, {"who": "Ada"})).messages[0].content.text == "Greet Ada"

        for ref, own_name in (
            (types.PromptReference(type="ref/prompt", name=prompt), "greet"),
            (types.ResourceTemplateReference(type="ref/resource", uri=template), template),
        ):
            assert (await client.complete(ref, {"name": "x", "value": "A"})).completion.values == [f"A in {own_name}"]


async def test_elicitation_and_sampling_are_one_call(gateway, era, upstream):
    async def person(context, params):
        assert params.message == "Who?"
        return types.ElicitResult(action="accept", content={"name": "Ada"})

    async def model(context, params):
        return types.CreateMessageResult(role="assistant", model="m", content=types.TextContent(type="text", text="Hi"))

    before = len(gateway.records(upstream, "call"))
    async with gateway.client(era, gateway.secret, era, elicitation_callback=person, sampling_callback=model) as client:
        assert text_of(await client.call_tool(f"{upstream}__interview", {})) == "Hi, Ada"
    assert len(gateway.records(upstream, "call")) == before + 1


async def test_progress_arrives_event_by_event(wire, era, upstream):
    call, seen = {"name": f"{upstream}__steps", "arguments": {"key": era}, "_meta": {"progressToken": "mine"}}, []
    async with wire.post("tools/call", call) as response:
        async for message in messages(response):
            if message.get("method") == eras.PROGRESS:
                seen.append((message["params"]["progressToken"], message["params"]["message"]))
                await wire.call(f"{upstream}__signal", {"key": f"{era} {len(seen)}"})
    assert seen == [("mine", "step 1"), ("mine", "step 2")]
    assert text_of(message["result"]) == "done"


async def test_logs_come_at_the_callers_level(wire, era, upstream):
    if era == "legacy":
        await wire.request("logging/setLevel", {"level": "warning"})
    await wire.call(f"{upstream}__chatter", _meta={eras.LOG_LEVEL: "warning"} if era == "modern" else {})
    assert [message["params"]["data"] for message in wire.heard] == ["loud"]


async def test_cancellation_reaches_the_upstream(wire, era, upstream):
    call = asyncio.create_task(
        wire.request("tools/call", {"name": f"{upstream}__hang", "arguments": {"key": era}}, id="x")
    )
    await wire.call(f"{upstream}__wait_for", {"key": f"{era} began"})
    if era == "modern":
        call.cancel()
    else:
        await wire.request(eras.CANCELLED, {"requestId": "x"})
        assert await call is None
    async with asyncio.timeout(20):
        assert text_of(await wire.call(f"{upstream}__wait_for", {"key": f"{era} cancelled"})) == "seen"


@asynccontextmanager
async def notifications(wire, uri):
    """Yields a list that fills with what the client's notification stream carries."""

    async def collect():
        async for message in messages(response):
            heard.append(message)

    heard, wanted = [], {"toolsListChanged": True, "resourceSubscriptions": [uri]}
    modern = wire.era == "modern"
    stream = (
        wire.post("subscriptions/listen", {"notifications": wanted}, id="s")
        if modern
        else wire.http.get(wire.url, headers=wire.headers)
    )
    async with stream as response:
        collecting = asyncio.create_task(collect())
        if modern:
            assert (await eventually(lambda: heard))[0]["params"]["notifications"] == wanted
        else:
            assert (await wire.request("resources/subscribe", {"uri": uri}))["result"] == {}
        yield heard
        collecting.cancel()
    assert all(each["params"]["_meta"][eras.SUBSCRIPTION_ID] == "s" for each in heard if modern)


async def test_list_changes_and_resource_updates_are_announced(wire, era, upstream):
    uri = f"{upstream}://motto"
    async with notifications(wire, uri) as heard:
        await wire.call(f"{upstream}__grow", {"key": f"new_{era}"})
        await eventually(lambda: any(each["method"] == "notifications/tools/list_changed" for each in heard))
        assert f"{upstream}__new_{era}" in await wire.tools()

        await wire.call(f"{upstream}__touch", {"uri": f"{upstream}://items/1"})
        await wire.call(f"{upstream}__touch", {"uri": uri})
        updates = await eventually(lambda: [each for each in heard if each["method"] == eras.RESOURCE_UPDATED])
        assert [each["params"]["uri"] for each in updates] == [uri]


async def test_the_trace_continues_and_marked_arguments_become_headers(wire, era, upstream):
    trace, parent, region = "ab" * 16, "cd" * 8, headers.encode_value("Zürich")
    sent = {"traceparent": f"00-{trace}-{parent}-01"} | ({"mcp-param-region": region} if era == "modern" else {})
    call = {"name": f"{upstream}__envelope", "arguments": {"region": "Zürich"}}
    seen = json.loads(text_of((await wire.request("tools/call", call, extra_headers=sent))["result"]))
    _, trace_id, span_id, _ = seen["meta"]["traceparent"].split("-")
    assert trace_id == trace and span_id != parent
    assert "authorization" not in seen["headers"]
    assert seen["headers"].get("mcp-param-region") == (region if upstream == "modern" else None)
    if era == "modern":
        async with wire.post("tools/call", call, extra_headers={"mcp-param-region": "Bern"}) as response:
            assert (response.status, (await response.json())["error"]["code"]) == (400, -32020)
