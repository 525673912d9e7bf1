import json
from base64 import b64encode
from pathlib import Path
from random import Random
from urllib.parse import parse_qsl, unquote

import pytest
from aiohttp import web

from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of
from tests.support.recording_api import HANG_UP, STALL, recording_api

SHOP = Path(__file__).with_name("shop.yaml").read_text()
TOKEN = "a-token-for-the-shop"
ORDER = {"sku": "tea", "quantity": 2}


@pytest.fixture
async def api(stack):
    return await stack.enter_async_context(recording_api())


@pytest.fixture
def serve(start, api, tmp_path):
    """`await serve(name=text)` runs a gateway with those manifests."""

    async def serve(settings=None, **manifests):
        connectors = {}
        for name, text in manifests.items():
            (tmp_path / f"{name}.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
            connectors[name] = {"manifest": f"{name}.yaml", "secrets": {"URL": api.url, "TOKEN": TOKEN}}
            connectors[name] |= settings or {}
        return await start(connectors)

    return serve


def texts(result):
    return [block["text"] for block in result["content"]]


def manifest(api, connection=None, **parts):
    connections = {"api": {"type": "rest", "base_url": api.url, **(connection or {})}}
    return json.dumps({"version": "1.0", "server": {"name": "x"}, "connections": connections, **parts})


def tool(method="GET", **fields):
    return {"name": "it", "description": "", "execute": {"connection": "api", "method": method, "path": "/"}, **fields}


async def test_tools_and_prompts_work_through_the_official_client(serve, api, era):
    running = await serve(shop=SHOP)
    async with running.client(era) as client:
        tools = {each.name: each for each in (await client.list_tools()).tools}
        assert tools["shop__list_orders"].annotations.read_only_hint
        assert not tools["shop__place_order"].annotations.read_only_hint
        assert tools["shop__place_order"].description == "Place an order.\n\nConfirm the quantity first."

        api.reply({"data": {"orders": [{"id": n, "margin": 9, "buyer": {"city": "Oslo"}} for n in range(3)]}})
        result = await client.call_tool("shop__list_orders", {"customer": "c 1"})
        assert (api.last.method, api.last.target) == ("GET", "/v1/customers/c%201/orders?limit=20")
        assert api.last.headers["authorization"] == f"Bearer {TOKEN}"
        assert "x-note" not in api.last.headers
        assert [block.text for block in result.content] == [
            '[{"id":0,"city":"Oslo"},{"id":1,"city":"Oslo"}]',
            "Only the first 2 of 3 items in the list are shown. Narrow the request.",
            "<domain_rules>\n- Never round a total.\n</domain_rules>",
        ]

        await client.call_tool("shop__place_order", ORDER)
        body = api.last.json
        assert abs(body.pop("at") - running.clock.now()) < 60
        assert body == {
            "lines": [ORDER],
            "label": "2 of tea",
            "priority": 3,
            "branch": "3",
            "code": "007",
            "gift": False,
        }

        prompt = await client.get_prompt("shop__review", {"customer": "c1"})
        assert prompt.messages[0].content.text == "Review the orders of c1."
    surface = running.backends["shop"].listing
    assert (surface.credentials, surface.hosts, surface.problems) == (("TOKEN", "URL"), ("${SECRETS.URL}",), [])


async def test_the_example_in_the_manual_works(serve, api):
    page = (Path(__file__).parents[3] / "docs/manifests.md").read_text()
    example = page.partition("```yml\n")[2].partition("```")[0]
    wire = await (await serve(shop=example.replace("https://shop.example", api.url))).wire()
    api.reply({"orders": [{"id": 7, "total": 250, "margin": 0.4}]})
    assert texts(await wire.call("shop__list_orders", {"customer": "c 1"})) == ['[{"id":7,"total":250}]']
    assert api.last.target == "/v1/customers/c%201/orders?limit=20"
    assert api.last.headers["authorization"] == f"Bearer {TOKEN}"


async def test_an_argument_is_refused_or_arrives_as_one_value(serve, api):
    wire = await (await serve(shop=SHOP)).wire()
    for customer in ("", ".", "..", "../admin", "a/b", "a\\b", "..;x", " "):
        assert code_of(await wire.call("shop__list_orders", {"customer": customer})) == "VALIDATION_ERROR"
    for invalid_argument in ({"note": "a\r\nX-Admin: 1"}, {"state": "lost"}, {"limit": "x"}, {"other": 1}):
        assert code_of(await wire.call("shop__list_orders", {"customer": "c"} | invalid_argument)) == "VALIDATION_ERROR"
    assert api.seen == []

    random, bits = Random(5), [*'?#&=%.@:; é\n"', "%2F", "%2e%2e", "{{limit}}", "${SECRETS.TOKEN}"]
    for _ in range(40):
        value = "c" + "".join(random.choices(bits, k=3))
        await wire.call("shop__list_orders", {"customer": value})
        path, _, query = api.last.target.partition("?")
        assert [unquote(step) for step in path.split("/")] == ["", "v1", "customers", value, "orders"]
        assert query == "limit=20"
    await wire.call("shop__place_order", {"sku": '${SECRETS.TOKEN}", "x": "{{quantity}}', "quantity": 1})
    assert api.last.json["label"] == '1 of ${SECRETS.TOKEN}", "x": "{{quantity}}'


async def test_slashes_can_be_allowed_but_never_climb(serve, api):
    wire = await (await serve({"encoded_slashes": True}, shop=SHOP)).wire()
    assert code_of(await wire.call("shop__list_orders", {"customer": "a/../b"})) == "VALIDATION_ERROR"
    await wire.call("shop__list_orders", {"customer": "a/b"})
    assert [each.target for each in api.seen] == ["/v1/customers/a%2Fb/orders?limit=20"]


async def test_a_query_is_retried_and_carries_the_trace(serve, api):
    wire = await (await serve(shop=SHOP)).wire()
    api.replies += [web.Response(status=503), HANG_UP]
    result = await wire.call(
        "shop__list_orders", {"customer": "c"}, _meta={"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
    )
    assert not result.get("isError")
    assert [each.headers["traceparent"][3:35] for each in api.seen] == ["a" * 32] * 3


async def test_a_write_is_sent_once_whatever_happens(serve, api):
    running = await serve(shop=SHOP)
    wire = await running.wire()
    for count, (reply, told) in enumerate(
        [
            (web.Response(status=503), "It may have taken effect"),
            (HANG_UP, "OUTCOME_UNKNOWN"),
            (web.Response(status=307, headers={"location": "/v1/orders/"}), "not followed"),
            (web.Response(status=504), "OUTCOME_UNKNOWN"),
            (web.Response(status=303, headers={"location": "/v1/orders/9"}), "HTTP 303 See Other, at /v1/orders/9"),
        ],
        1,
    ):
        api.replies.append(reply)
        assert told in text_of(await wire.call("shop__place_order", ORDER))
        assert len(api.seen) == count
    api.replies.append(STALL)
    call = wire.start("shop__place_order", ORDER)
    await eventually(lambda: len(api.seen) == 6)
    await running.clock.skip(31)
    assert (code_of(await call), len(api.seen)) == ("OUTCOME_UNKNOWN", 6)


@pytest.mark.parametrize("status", [301, 302, 307, 308])
async def test_a_redirected_write_may_have_run(serve, api, status):
    wire = await (await serve(shop=SHOP)).wire()
    api.reply({}, status, location="/v1/orders/9")
    assert (code_of(await wire.call("shop__place_order", ORDER)), len(api.seen)) == ("OUTCOME_UNKNOWN", 1)


async def test_errors_say_what_to_do_and_hold_no_secret(serve, api):
    wire = await (await serve(shop=SHOP)).wire()
    api.reply({"detail": f"{TOKEN} has ended", "password": "swordfish"}, 401)
    result = await wire.call("shop__place_order", ORDER)
    assert result["isError"] and 'code="HTTP_401"' in text_of(result) and "Do not retry" in text_of(result)
    assert json.loads(texts(result)[1]) == {"detail": "[REDACTED:secret] has ended", "password": "[REDACTED:password]"}
    api.reply({}, 429, **{"Retry-After": "7"})
    assert "<retry_after>7 seconds" in text_of(await wire.call("shop__list_orders", {"customer": "c"}))
    api.replies.append(web.Response(text="<html>all of it</html>"))
    assert "nothing could be extracted" in text_of(await wire.call("shop__list_orders", {"customer": "c"}))


async def test_no_reply_gets_past_extract_or_the_size_limit_by_its_encoding(serve, api):
    narrow = manifest(api, tools=[tool(response={"extract": ["id"]})])
    small = manifest(api, tools=[tool()], settings={"finops": {"enabled": True, "max_payload_bytes": 10}})
    wire = await (await serve(narrow=narrow, small=small)).wire()
    for kind in ("application/json; charset=utf8mb4", "application/octet-stream", "image/png"):
        api.replies.append(web.Response(body=b'{"id": 1, "margin": "\xff"}', headers={"content-type": kind}))
    assert texts(await wire.call("narrow__it")) == ["1"]
    assert texts(await wire.call("narrow__it")) == [
        "The API's reply is not JSON, so nothing could be extracted from it."
    ]
    assert code_of(await wire.call("small__it")) == "RESPONSE_TOO_LARGE"


async def test_a_location_does_not_give_a_credential_away(serve, api):
    auth = {"auth": {"type": "custom_header", "header_value": "typed-in-the-file"}}
    wire = await (await serve(shop=manifest(api, auth, tools=[tool("POST")]))).wire()
    api.replies.append(web.Response(status=201, headers={"location": "/9?k=typed-in-the-file"}))
    assert text_of(await wire.call("shop__it")) == "HTTP 201 Created, at /9?k=[REDACTED:secret]"


async def test_a_redirect_to_an_unlisted_private_host_is_refused(serve, api, stack):
    other = await stack.enter_async_context(recording_api())
    wire = await (await serve(shop=SHOP)).wire()
    api.reply({}, 302, location=other.url)
    assert (code_of(await wire.call("shop__list_orders", {"customer": "c"})), other.seen) == ("EGRESS_DENIED", [])


async def test_basic_and_custom_auth_and_forms(serve, api):
    form = tool("POST", parameters={"a": {"type": "string", "required": True}})
    form["execute"]["body"] = {"a": "{{a}}", "n": 1}
    custom = {
        "auth": {"type": "custom_header", "header_value": "key-1234"},
        "headers": {"Content-Type": "application/x-www-form-urlencoded"},
    }
    basic = {"auth": {"type": "basic", "username": "me", "password": "pa:ss word"}}
    wire = await (await serve(b=manifest(api, basic, tools=[tool()]), c=manifest(api, custom, tools=[form]))).wire()
    sent = b64encode(b"me:pa:ss word").decode()
    api.reply(f"you sent {sent}")
    assert text_of(await wire.call("b__it")) == '"you sent [REDACTED:secret]"'
    assert api.last.headers["authorization"] == f"Basic {sent}"
    await wire.call("c__it", {"a": "x&n=2"})
    assert api.last.headers["x-api-key"] == "key-1234"
    assert parse_qsl(api.last.body.decode()) == [("a", "x&n=2"), ("n", "1")]


async def test_resources(serve, api):
    resources = [
        {"name": "a", "uri": "shop://terms", "execute": {"type": "static", "content": "No refunds."}},
        {
            "name": "b",
            "uri": "shop://items/{id}",
            "cache": {"ttl_seconds": 60},
            "response": {"extract": ["a.0", "b"]},
            "execute": {"type": "connection", "connection": "api", "path": "/items/{{id}}"},
        },
        {"name": "c", "uri": "shop://pages/{id}", "execute": {"type": "fetch", "url": api.url + "/p/{id}?v=1"}},
    ]
    running = await serve(shop=manifest(api, resources=resources))
    async with running.client() as client:

        async def read(uri):
            return (await client.read_resource(uri)).contents[0].text

        assert await read("shop://terms") == "No refunds."
        api.reply({"a": [5], "b": 6, "c": 7})
        assert [await read("shop://items/4") for _ in range(2)] == ['{"a_0":5,"b":6}'] * 2
        await running.clock.skip(61)
        await read("shop://items/4")
        await read("shop://pages/a%20b")
        with pytest.raises(Exception, match="cannot hold a slash"):
            await read("shop://pages/..%2Fadmin")
    assert [each.target for each in api.seen] == ["/items/4", "/items/4", "/p/a%20b?v=1"]


async def test_settings_tighten_and_never_loosen(serve, api):
    tight = {
        "dlp": {"enabled": True, "patterns": ["*.salary"]},
        "finops": {"enabled": True, "max_array_items": 1, "max_payload_bytes": 200},
        "circuit_breaker": {"enabled": True, "threshold": 2, "reset_seconds": 30},
    }
    running = await serve(
        tight=manifest(api, tools=[tool(response={"rename": {"salary": "pay"}})], settings=tight),
        loose=manifest(api, tools=[tool()], settings={"dlp": {"enabled": False}}),
    )
    wire = await running.wire()
    api.reply({"password": "swordfish"})
    assert "swordfish" not in text_of(await wire.call("loose__it"))
    api.reply([{"salary": 91000}, {"salary": 92000}])
    data, notice = texts(await wire.call("tight__it"))
    assert json.loads(data)[0]["pay"].startswith("[REDACTED") and "1 of 2" in notice
    api.reply("word " * 50)
    assert code_of(await wire.call("tight__it")) == "RESPONSE_TOO_LARGE"
    api.replies += [web.Response(status=500), web.Response(status=500)]
    assert [code_of(await wire.call("tight__it")) for _ in range(3)] == [None, None, "UPSTREAM_UNAVAILABLE"]
    await running.clock.skip(31)
    assert text_of(await wire.call("tight__it")) == "{}"


MISTAKES = [
    ("method: POST", "methd: POST", ":43: tools[1].execute.methd: unknown key; did you mean 'method'?"),
    ("default: 20", "default: many", ":22: tools[0].parameters.limit: its default and each value of its enum must be"),
    ("${SECRETS.URL}/v1", "https://{{shop}}.example", ":9: connections.api: an argument cannot be part of a host"),
    ("${SECRETS.TOKEN}", "${SECRETS.TOKN}", ":9: connections.api: ${SECRETS.TOKN} is not declared"),
    ("${SECRETS.TOKEN}", "${TOKEN}", ":9: connections.api: a secret is written ${SECRETS.KEY}"),
    ('{state: "{{state}}"}', "{state: {{state}}}", ":29: tools[0].execute.query.state: a key must be plain text"),
    ("{{sku}}", "{{skew}}", ":34: tools[1]: place_order is left out: {{skew}} names no parameter"),
    ("/{{customer}}/", "/{customer}/", ":17: tools[0]: list_orders is left out: a parameter in its path is written"),
    ("/{{customer}}/", "/{{state}}/", "list_orders is left out: {{state}} is in its path, so it must be required"),
    ("name: place_order", "name: list_orders", ":34: tools[1]: list_orders is left out: an earlier one has"),
    ("connection: api", "connection: apo", "there is no connection apo; there are: api"),
    ("secrets:", "secrets:\n  MORE: {label: Key, type: x, required: true}", "add it to connectors.m11.secrets"),
]


async def test_a_mistake_has_its_place_and_costs_no_other_connector(serve):
    broken = {f"m{n}": SHOP.replace(right, wrong) for n, (right, wrong, _) in enumerate(MISTAKES)}
    running = await serve(shop=SHOP, **broken)
    wire = await running.wire()
    assert {"shop__place_order", "m6__list_orders"} <= (tools := await wire.tools()).keys()
    assert "m6__place_order" not in tools
    for name, (_, _, told) in zip(broken, MISTAKES, strict=True):
        backend = running.backends[name]
        assert told in (backend.health.last_error or "\n".join(backend.entries.problems))
    assert text_of(await wire.call("shop__place_order", ORDER)) == "{}"


async def test_a_file_as_people_save_it_reads_the_same(serve):
    typed = "# mine\n" + SHOP.replace("GET", "get").replace("{{customer}}", "{{ customer }}")
    running = await serve(a=SHOP, b=typed.replace("\n", "\r\n").encode("utf-8-sig"), c=SHOP.encode("utf-16"))
    await running.settle()
    first, *others = (each.listing for each in running.backends.values())
    assert len(first.tools) == 2 and others == [first, first]


async def test_capabilities_are_accepted_and_no_empty_value_widens_a_write(serve, api):
    drop = tool("DELETE", parameters={"id": {"type": "string", "required": True}})
    drop["execute"]["query"] = {"id": "{{id}}"}
    server = {"name": "x", "capabilities": {"tools": True, "prompts": False, "sampling": False, "elicitation": True}}
    wire = await (await serve(m=manifest(api, server=server, tools=[drop]))).wire()
    for arguments in ({}, {"id": None}, {"id": []}, {"id": ""}, {"id": " "}):
        assert code_of(await wire.call("m__it", arguments)) == "VALIDATION_ERROR", arguments
    assert code_of(await wire.call("m__it", {"id": "0"})) is None
    assert [each.target for each in api.seen] == ["/?id=0"]


async def test_headers_that_page_are_relayed_without_credentials(serve, api):
    wire = await (await serve(shop=SHOP)).wire()
    api.reply({"data": {"orders": []}}, link=f"</v1?page=2&key={TOKEN}>; rel=next")
    result = await wire.call("shop__list_orders", {"customer": "c"})
    assert texts(result)[1] == "Response headers:\nlink: </v1?page=2&key=[REDACTED:secret]>; rel=next"


async def test_a_renamed_or_extracted_field_is_masked_by_its_own_key(serve, api):
    responses = {
        "bare": {"extract": ["user.password"]},
        "renamed": {"extract": ["user"], "rename": {"ssn": "n", "password": "p", "dob": "d"}},
        "inner": {"extract": ["pay.base"]},
        "harmless": {"extract": ["user.id"]},
    }
    tools = [tool(name=name, response=response) for name, response in responses.items()]
    tools.append(tool("POST", name="book", parameters={"dob": {"type": "string", "required": True}}))
    tools[-1]["execute"]["body"] = {"dob": "{{dob}}"}
    read = {"type": "connection", "connection": "api", "path": "/"}
    cached = {"name": "n", "uri": "x://n", "execute": read, "response": {"extract": ["user.ssn"]}}
    text = manifest(api, tools=tools, resources=[cached | {"cache": {"ttl_seconds": 60}}])
    running = await serve({"mask": {"keys": ["pay"], "round_trip": True}}, x=text)
    wire, trusted = await running.wire(), await running.wire(token=await running.token(reveal=["ssn"]))

    async def call(name, by=wire):
        api.reply(
            {"user": {"id": 7, "password": "sunshine", "ssn": 123456789, "dob": "1980-02-03"}, "pay": {"base": 9}}
        )
        if name == "x://n":
            return (await by.request("resources/read", {"uri": name}))["result"]["contents"][0]["text"]
        return texts(await by.call(f"x__{name}"))

    value, notice = await call("bare")
    assert value == '"[REDACTED:password]"' and "kinds of data: password." in notice
    assert (await call("inner"))[0] == '"[REDACTED:custom]"' and await call("harmless") == ["7"]
    assert json.loads((await call("renamed", trusted))[0])["n"] == 123456789
    value, notice = await call("renamed")
    assert [each[:13] for each in list(json.loads(value).values())[1:]] == [
        f"[REDACTED:{k}" for k in ("pas", "ssn", "dat")
    ]
    assert "You may pass a marker" in notice
    await wire.call("x__book", {"dob": json.loads(value)["d"]})
    assert api.last.json == {"dob": "1980-02-03"}
    assert await call("x://n", trusted) == "123456789" and (await call("x://n")).startswith('"[REDACTED:ssn')
