"""Two servers with the same URIs, and resources that neither lists."""

import pytest
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.resources import TextResource
from mcp.types import ResourceLink

from swarmgate.protocol import eras
from tests.apps.upstream import PAGE, tool
from tests.server.test_pairings import notifications
from tests.server.upstream import build
from tests.support.clock import eventually


async def source(client, uri):
    """Which server answered a read, and the URI that it was asked for."""
    (contents,) = (await client.read_resource(uri)).contents
    assert contents.uri == uri
    return contents.text.split()[:2]


async def test_each_servers_resources_are_read_from_that_server(start, a, b, era):
    running = await start({"a": a.config, "b": b.config})
    async with running.client(era) as client:
        listed = [each.uri for each in (await client.list_resources()).resources]
        assert listed == ["swarmgate://a/file:///readme", "swarmgate://b/file:///readme"]
        templates = (await client.list_resource_templates()).resource_templates
        tools = {each.name: each for each in (await client.list_tools()).tools}
        for name, readme, template in zip("ab", listed, templates, strict=True):
            assert await source(client, readme) == [name, "file:///readme"]
            assert await source(client, template.uri_template.format(id=7)) == [name, "note://7"]
            page = tools[f"{name}__show"].meta["ui"]["resourceUri"]
            assert page.startswith("ui://") and await source(client, page) == [name, PAGE]
            link = (await client.call_tool(f"{name}__show", {})).content[1]
            assert await source(client, link.uri) == [name, "report://today"]


async def test_a_qualified_uri_keeps_to_scopes_and_projects(start, a, b, tmp_path):
    running = await start({"a": a.config, "b": b.config, "c": b.config | {"projects": [str(tmp_path)]}})
    wire = await running.wire(token=await running.token(deny=["b__note://*"]))
    assert "result" in await wire.request("resources/read", {"uri": "swarmgate://b/file:///readme"})
    for uri in ("swarmgate://b/note://7", "swarmgate://c/file:///readme", "swarmgate://d/file:///readme"):
        assert "error" in await wire.request("resources/read", {"uri": uri})


async def test_an_update_comes_under_the_uri_that_was_subscribed_to(start, sdk_server, era):
    running = await start({name: await sdk_server(build("twin")) | {"era": "legacy"} for name in "ab"})
    wire, uri = await running.wire(era), "swarmgate://b/twin://motto"
    async with notifications(wire, uri) as heard:
        await wire.call("b__touch", {"uri": "twin://motto"})
        updates = await eventually(lambda: [each for each in heard if each["method"] == eras.RESOURCE_UPDATED])
    assert [each["params"]["uri"] for each in updates] == [uri]


async def test_a_uri_in_an_apps_code_is_never_read_from_another_server(start, a, b):
    a.tools = [tool("plain")]
    running = await start({"a": a.config, "b": b.config})
    wire, only_a = await running.wire(), await running.wire(token=await running.token(allow=["a__*"]))
    for uri in ("file:///readme", "note://7"):
        assert "Several connectors have" in (await wire.request("resources/read", {"uri": uri}))["error"]["message"]
        assert (await only_a.request("resources/read", {"uri": uri}))["result"]["contents"][0]["text"].startswith("a ")


async def test_a_resource_whose_uri_is_masked_is_read_by_the_listed_one(start, sdk_server, era):
    server, people = MCPServer("crm"), {"ann@example.com": "gold", "bo@example.com": "free"}
    for address, plan in people.items():
        server.add_resource(TextResource(uri=f"crm://people/{address}", name=address, text=plan))
    running = await start({"crm": await sdk_server(server)})
    async with running.client(era) as client:
        listed = (await client.list_resources()).resources
        assert "example.com" not in str(listed)
        assert [await source(client, each.uri) for each in listed] == [["gold"], ["free"]]
    denied = await running.wire(token=await running.token(deny=["crm__crm://people/ann*"]))
    answers = [await denied.request("resources/read", {"uri": uri}) for uri in (listed[0].uri, listed[1].uri[:-3])]
    assert all("error" in each and "example.com" not in str(each) for each in answers)


@pytest.mark.parametrize("names", [["crm"], ["crm", "copy"]])
async def test_a_link_whose_uri_is_masked_can_be_read(start, sdk_server, names):
    server, uris = MCPServer("crm"), ["crm://people/ann@example.com", "https://crm.example/ann@example.com"]

    @server.resource("crm://people/{address}")
    def person(address: str) -> str:
        return "gold" if address == "ann@example.com" else "nobody"

    @server.tool(structured_output=False)
    def find():
        return [ResourceLink(type="resource_link", uri=uri, name="Ann") for uri in uris]

    @server.prompt()
    def about():
        return [{"role": "user", "content": ResourceLink(type="resource_link", uri=uris[0], name="Ann")}]

    running = await start(dict.fromkeys(names, await sdk_server(server)))
    async with running.client("modern") as client:
        result, prompt = await client.call_tool("crm__find", {}), await client.get_prompt("crm__about")
        own, web = result.content[:2]
        assert "example.com" not in f"{result}{prompt}" and web.uri.startswith("https://crm.example/[REDACTED:email")
        assert await source(client, own.uri) == await source(client, prompt.messages[0].content.uri) == ["gold"]


async def test_an_update_comes_under_an_encrypted_uri(start, sdk_server, era):
    running = await start({"a": await sdk_server(build("twin")) | {"era": "legacy"}}, mask={"patterns": {"x": "motto"}})
    wire = await running.wire(era)
    listed = (await wire.request("resources/list"))["result"]["resources"]
    (uri,) = (each["uri"] for each in listed if "encrypted:" in each["uri"])
    async with notifications(wire, uri) as heard:
        await wire.call("a__touch", {"uri": "twin://motto"})
        updates = await eventually(lambda: [each for each in heard if each["method"] == eras.RESOURCE_UPDATED])
    assert [each["params"]["uri"] for each in updates] == [uri]
