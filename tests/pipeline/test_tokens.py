import asyncio
import json

import pytest

from swarmgate.admin import OPERATIONS
from swarmgate.protocol import eras
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of


async def test_scopes_decide_what_is_listed_and_what_is_called(start, up, era):
    running = await start({"up": up.config | {"tools": {"deb*": {"hidden": True}}}})
    for scopes, names in [
        ({}, {"up__read", "up__write"}),
        ({"read_only": True}, {"up__read"}),
        ({"allow": ["up__w*"]}, {"up__write"}),
    ]:
        async with running.client(era, await running.token(**scopes)) as client:
            assert {tool.name for tool in (await client.list_tools()).tools} == names | {"gateway__more"}
            for name in ("up__read", "up__write"):
                assert code_of(await client.call_tool(name, {})) == (None if name in names else "FORBIDDEN")
    assert [call["name"] for call in up.calls] == ["read", "write", "read", "write"]


async def test_a_refusal_does_not_tell_what_exists(start, up):
    running = await start({"up": up.config | {"tools": {"debug": {"hidden": True}}}})
    narrow, wide = await running.wire(token=await running.token(allow=["up__read"])), await running.wire()
    real, invented = text_of(await narrow.call("up__write")), text_of(await narrow.call("up__wrote"))
    assert real == invented.replace("wrote", "write")
    hidden = (await wide.request("tools/call", {"name": "up__debug"}))["error"]["message"]
    assert hidden.startswith("Unknown tool") and hidden.count("debug") == 1
    assert not up.calls


async def test_scopes_cover_prompts_resources_and_completion(start, up, era):
    running = await start({"up": up.config})
    wire = await running.wire(era, await running.token(allow=["up__open", "up__doc:///open/*"]))
    assert [each["name"] for each in (await wire.request("prompts/list"))["result"]["prompts"]] == ["up__open"]
    assert [each["name"] for each in (await wire.request("resources/list"))["result"]["resources"]] == ["open"]
    for name in ("open", "closed"):
        argument = {"argument": {"name": "a", "value": ""}}
        for method, params in [
            ("prompts/get", {"name": f"up__{name}"}),
            ("resources/read", {"uri": f"doc:///{name}/a"}),
            ("completion/complete", {"ref": {"type": "ref/prompt", "name": f"up__{name}"}} | argument),
            ("completion/complete", {"ref": {"type": "ref/resource", "uri": f"doc:///{name}/a"}} | argument),
        ]:
            answer = await wire.request(method, params)
            assert "result" in answer if name == "open" else answer["error"]["data"] == {eras.ERROR: "FORBIDDEN"}
    assert "closed" not in json.dumps([message for _, message in up.requests])


async def test_a_uri_cannot_step_out_of_its_scope(start, up):
    running = await start({"up": up.config})
    narrow = await running.wire("legacy", await running.token(allow=["up__doc:///open/*"]))
    wide = await running.wire("legacy", await running.token(allow=["up__*"]))
    for step in ("../", "%2e%2E/", "..%2f", "..\\", ".\t./"):
        params = {"uri": f"doc:///open/{step}closed/a"}
        assert (await narrow.request("resources/read", params))["error"]["data"] == {eras.ERROR: "FORBIDDEN"}
        assert "result" in await wide.request("resources/read", params)
    assert "result" in await narrow.request("resources/read", {"uri": "doc:///open/a..b"})


@pytest.mark.parametrize("fault", ["revoked", "expired"])
async def test_an_ended_token_loses_its_streams_and_calls_within_a_second(start, up, era, fault):
    running = await start({"up": up.config})
    wire = await running.wire(era, await running.token("alice", expires="1m"))
    other = await running.wire(era)
    read, write = wire.start("up__read", {"hold": True}), wire.start("up__write", {"hold": True})
    await up.reached(2)
    listen = {"notifications": {"toolsListChanged": True}}
    opening = (
        wire.post("subscriptions/listen", listen) if era == "modern" else wire.http.get(wire.url, headers=wire.headers)
    )
    async with opening as stream:
        assert stream.status == 200 and running.gateway.listeners.open
        await (running.perform("tokens/revoke", name="alice") if fault == "revoked" else running.clock.skip(60))
        await running.clock.skip(1)
        await asyncio.wait_for(stream.read(), 10)
    assert (code_of(await read), code_of(await write)) == ("FORBIDDEN", "OUTCOME_UNKNOWN")
    async with wire.post("tools/list") as response:
        assert response.status == 401 and fault in await response.text()
    assert code_of(await other.call("up__read")) is None


async def test_a_queued_call_is_not_sent_once_its_token_is_revoked(start, child):
    running = await start({"kid": child()})
    first = (await running.wire()).start("kid__show", {"until": "go"})
    await eventually((running.folder / "child.json").exists)
    queued = (await running.wire(token=await running.token("bob"))).start("kid__show")
    await eventually(lambda: len(running.records("kid", "intent")) == 2)
    await running.perform("tokens/revoke", name="bob")
    assert code_of(await queued) == "FORBIDDEN"
    (running.folder / "go").touch()
    assert code_of(await first) is None


async def test_a_token_is_neither_stored_nor_listed_nor_sent_upstream(project, up, era):
    folder = project({"up": up.config})
    async with folder.run() as running:
        token, gone = await running.token(read_only=True), await running.token("gone")
        await running.perform("tokens/revoke", name="gone")
        await (await running.wire(era, token)).call("up__read")
        assert token not in json.dumps(await running.perform("tokens/list"))
    assert token not in repr([(dict(request.headers), message) for request, message in up.requests])
    assert not [path for path in (folder.folder / ".swarmgate").iterdir() if token.encode() in path.read_bytes()]
    async with folder.run() as running:
        assert list(await (await running.wire(era, token)).tools()) == ["up__read"]
        async with (await running.wire(token=gone)).post("tools/list") as response:
            assert response.status == 401


@pytest.mark.parametrize("anonymous", [True, False])
async def test_only_an_admin_token_reaches_the_api(start, up, anonymous):
    running = await start({"up": up.config}, auth={"anonymous": anonymous})
    nobody, wrong = await running.wire(), await running.wire(token="sg_wrong")
    agent = {"authorization": nobody.headers.pop("authorization")}
    for wire, status in [(nobody, 200 if anonymous else 401), (wrong, 401)]:
        async with wire.post("tools/list") as response:
            assert response.status == status
    for operation in OPERATIONS:
        for headers, status in [(agent, 403), ({}, 403 if anonymous else 401)]:
            async with running.http.post(f"{running.url}/api/{operation}", json={}, headers=headers) as response:
                assert response.status == status
    admin = {"authorization": f"Bearer {await running.token('root', is_admin=True)}"}
    for arguments, cause in [
        ({"name": "root"}, "exists"),
        ({"name": "cli"}, "reserved"),
        ({"name": "a\nb"}, "printable"),
        ({"name": "a", "expires": "soon"}, "not a duration"),
        ({"name": "a", "expires": "999999999d"}, "at most"),
        ({"name": "a", "allow": ["up"]}, "'up__*'"),
        ({"name": "a", "reveal": ["all"]}, "The kinds are"),
        ({"name": "a", "readonly": True}, "readonly"),
        ([], "arguments"),
    ]:
        async with running.http.post(f"{running.url}/api/tokens/create", json=arguments, headers=admin) as response:
            assert response.status == 400 and cause in (await response.json())["error"]


async def test_reveal_is_for_one_token_alone(start, up):
    running = await start({"up": up.config}, audit={"bodies": "all"}, traps={"secrets": False})
    address = "ada@lovelace.org"
    seeing, other = await running.wire(token=await running.token(reveal=["Email", "secret"])), await running.wire()
    assert text_of(await seeing.call("up__read", {"say": address})) == address
    await running.perform("secrets/set", name="key", value="plum-tree")
    assert text_of(await seeing.call("up__read", {"say": "plum-tree"})) == "[REDACTED:secret]"
    assert text_of(await other.call("up__read", {"say": address})) == "[REDACTED:email]"
    assert not [path for path in (running.folder / ".swarmgate").iterdir() if address.encode() in path.read_bytes()]
