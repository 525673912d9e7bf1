"""What a client may be asked, by the parts of its capabilities."""

from mcp import types

from tests.server.plain import QUESTION as FORM
from tests.support.gateway import text_of

URL = {"method": "elicitation/create", "params": {"mode": "url", "message": "Sign in", "url": "https://a.example"}}
TOOLS = {"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 1, "tools": [{"name": "a"}]}}


async def test_a_client_is_not_asked_in_a_mode_that_it_has_not_declared(start_plain, era):
    gateway = await start_plain()
    for question, declared, needed in [
        (URL, {"elicitation": {}}, {"elicitation": {"url": {}}}),
        (URL, {}, {"elicitation": {"url": {}}}),
        (FORM, {"elicitation": {"url": {}}}, {"elicitation": {"form": {}}}),
        (TOOLS, {"sampling": {}}, {"sampling": {"tools": {}}}),
    ]:
        wire = await gateway.wire(era, capabilities=declared)
        response = await wire.request("tools/call", {"name": "plain__confirm", "arguments": {"ask": question}})
        assert (response["error"]["data"], wire.heard) == ({"requiredCapabilities": needed}, [])


async def test_a_modern_servers_url_reaches_the_official_client_of_either_era(start_plain, era):
    asked = []

    async def on_elicit(context, params):
        asked.append((params.url, bool(params.elicitation_id)))
        return types.ElicitResult(action="accept")

    async with (await start_plain()).client(era, elicitation_callback=on_elicit) as client:
        assert text_of(await client.call_tool("plain__confirm", {"ask": URL})) == "ok"
    assert asked == [("https://a.example", era == "legacy")]
