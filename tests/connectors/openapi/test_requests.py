from base64 import b64encode
from email import message_from_bytes
from urllib.parse import unquote

from aiohttp import web

from swarmgate.config.limits import Limits
from swarmgate.egress import Egress
from tests.support.gateway import code_of, text_of

LIST, OBJECT = ["a", "b,c"], {"x": 1, "y": True}
STYLES = [
    ("path", "simple", False, LIST, "/a,b%2Cc"),
    ("path", "simple", False, OBJECT, "/x,1,y,true"),
    ("path", "simple", True, OBJECT, "/x=1,y=true"),
    ("path", "simple", False, 7.0, "/7"),
    ("path", "label", False, LIST, "/.a,b%2Cc"),
    ("path", "label", True, LIST, "/.a.b%2Cc"),
    ("path", "matrix", False, LIST, "/;v=a,b%2Cc"),
    ("path", "matrix", True, LIST, "/;v=a;v=b%2Cc"),
    ("path", "matrix", True, OBJECT, "/;x=1;y=true"),
    ("query", "form", True, LIST, "?v=a&v=b%2Cc"),
    ("query", "form", True, "a&b=c#d", "?v=a%26b%3Dc%23d"),
    ("query", "form", True, None, ""),
    ("query", "form", False, LIST, "?v=a,b%2Cc"),
    ("query", "form", True, OBJECT, "?x=1&y=true"),
    ("query", "form", False, OBJECT, "?v=x,1,y,true"),
    ("query", "spaceDelimited", False, LIST, "?v=a%20b%2Cc"),
    ("query", "pipeDelimited", False, LIST, "?v=a%7Cb%2Cc"),
    ("query", "deepObject", True, OBJECT, "?v%5Bx%5D=1&v%5By%5D=true"),
]


def operation(name, *parameters, method="get", **fields):
    return {method: {"operationId": name, "parameters": list(parameters), **fields}}


def parameter(name, place, **fields):
    return {"name": name, "in": place, **fields}


def posting(name, media_type, **media):
    return operation(name, method="post", requestBody={"content": {media_type: media}})


async def test_every_style(start, spec, api):
    paths = {
        f"/{n}" + ("/{v}" if place == "path" else ""): operation(
            f"o{n}", parameter("v", place, style=style, explode=explode)
        )
        for n, (place, style, explode, _, _) in enumerate(STYLES)
    }
    wire = await (await start({"s": spec({"paths": paths}, base_url=api.url + "/v1/")})).wire()
    for n, (place, _, _, value, target) in enumerate(STYLES):
        await wire.call(f"s__o{n}", {"v": value})
        assert api.last.target == f"/v1/{n}{target}"
        for invalid_argument in ("", "..", "a/b", [], [".."], {"a/b": 1}, None) if place == "path" else ():
            assert code_of(await wire.call(f"s__o{n}", {"v": invalid_argument})) == "VALIDATION_ERROR"
    assert len(api.seen) == len(STYLES)


async def test_an_argument_changes_no_other_header_or_parameter(start, spec, api):
    headers = ("X-Id", "Host", "Authorization", "X-Tenant", "X-HTTP-Method-Override", "traceparent", "Connection")
    parameters = [parameter(name, "header") for name in headers]
    parameters += [parameter("id", "path"), parameter("id", "query"), parameter("theme", "cookie")]
    parameters += [parameter("filter", "query"), parameter("where", "query", content={"application/json": {}})]
    content = {
        "paths": {"/{id}": operation("get", *parameters)},
        "security": [{"key": []}],
        "components": {"securitySchemes": {"key": {"type": "apiKey", "in": "query", "name": "api_key"}}},
    }
    connector = spec(content, headers={"x-tenant": "ours"}, secrets={"key": "k-123456"}, base_url=api.url + "?org=1")
    wire = await (await start({"s": connector})).wire()
    listed = (await wire.tools())["s__get"]["inputSchema"]["properties"]
    assert list(listed) == ["id", "X-Id", "id_query", "theme", "filter", "where"]
    for invalid_argument in (
        {"X-Id": "1\r\nX-Tenant: theirs"},
        {"X-Tenant": "theirs"},
        *({"filter": {k: 1}} for k in ("api_key", "org")),
    ):
        assert code_of(await wire.call("s__get", {"id": 1} | invalid_argument)) == "VALIDATION_ERROR"
    await wire.call("s__get", {"id": "@a?b", "id_query": 2, "X-Id": [1, 2], "theme": "a; admin=1", "where": {"a": [1]}})
    (seen,) = api.seen
    assert unquote(seen.target) == '/@a?b?org=1&api_key=k-123456&id=2&where={"a":[1]}'
    assert [seen.headers[name] for name in ("x-id", "x-tenant", "cookie")] == ["1,2", "ours", "theme=a%3B%20admin%3D1"]


async def test_bodies_and_replies(start, spec, api):
    fields = {"properties": {"a": {}, "meta": {}}}
    paths = {
        "/1": posting(
            "form", "application/x-www-form-urlencoded", schema=fields, encoding={"meta": {"style": "deepObject"}}
        ),
        "/2": posting("parts", "multipart/form-data", schema=fields),
        "/3": posting("patch", "application/merge-patch+json; charset=utf-8", schema={"type": "array"}),
        "/4": posting("text", "text/plain"),
    }
    wire = await (await start({"s": spec({"paths": paths})})).wire()
    await wire.call("s__form", {"a": ["x&y", 2], "meta": {"k": "v"}})
    assert api.last.body == b"a=x%26y&a=2&meta%5Bk%5D=v"
    await wire.call("s__parts", {"a": "x\r\n--"})
    form = message_from_bytes(f"content-type: {api.last.headers['content-type']}\r\n\r\n".encode() + api.last.body)
    assert [
        (each.get_param("name", header="content-disposition"), each.get_payload()) for each in form.get_payload()
    ] == [("a", "x\r\n--")]
    await wire.call("s__patch", {"body": [2**70, None]})
    assert (api.last.headers["content-type"], api.last.json) == ("application/merge-patch+json", [2**70, None])
    api.replies += [web.Response(status=204), web.Response(body=b"\x89PNG", content_type="image/png")]
    api.replies += [web.Response(text="café", charset="latin-1")]
    assert text_of(await wire.call("s__text", {"body": "é"})) == "HTTP 204 No Content"
    assert api.last.body == "é".encode()
    assert (await wire.call("s__text"))["content"] == [{"type": "image", "data": "iVBORw==", "mimeType": "image/png"}]
    assert text_of(await wire.call("s__text")) == "café"


async def test_each_operation_gets_only_the_credentials_that_it_asks_for(start, spec, api):
    schemes = {
        "basic": {"type": "http", "scheme": "Basic"},
        "oauth": {"type": "oauth2"},
        "key": {"type": "apiKey", "in": "header", "name": "X-Key"},
        "session": {"type": "apiKey", "in": "cookie", "name": "sid"},
        "unset": {"type": "http", "scheme": "bearer"},
    }
    paths = {
        "/1": operation("default"),
        "/2": operation("either", security=[{"unset": []}, {}, {"basic": []}]),
        "/3": operation("both", security=[{"key": [], "session": []}]),
        "/4": operation("open", security=[]),
        "/5": operation("lacking", security=[{"unset": []}]),
    }
    secrets = {"basic": "me:password", "oauth": "access-1", "key": "key-0001", "session": "sid-0001"}
    content = {"paths": paths, "security": [{"oauth": []}], "components": {"securitySchemes": schemes}}
    running = await start({"s": spec(content, secrets=secrets)})
    wire = await running.wire()
    for name, sent in {
        "default": {"authorization": "Bearer access-1"},
        "either": {"authorization": "Basic " + b64encode(b"me:password").decode()},
        "both": {"x-key": "key-0001", "cookie": "sid=sid-0001"},
        "open": {},
    }.items():
        await wire.call(f"s__{name}")
        assert {k: v for k, v in api.last.headers.items() if k in ("authorization", "x-key", "cookie")} == sent
    surface = running.backends["s"].listing
    assert surface.credentials == ("basic", "key", "oauth", "session", "unset")
    assert [problem[:25] for problem in surface.problems] == ["requires the secret unset"]


async def test_a_redirected_write_may_have_run(start, spec, api):
    wire = await (await start({"s": spec({"paths": {"/": operation("add", method="post")}})})).wire()
    api.reply({}, 302, location="/9")
    assert (code_of(await wire.call("s__add")), len(api.seen)) == ("OUTCOME_UNKNOWN", 1)


class NoNames:
    async def resolve(self, host, port):
        raise OSError


async def test_a_server_that_a_spec_names_is_not_trusted(project, stack, spec, api):
    content = {"servers": [{"url": api.url}], "paths": {"/": operation("get")}}
    named = {"servers": [{"url": "https://pets.example"}], "paths": content["paths"]}
    folder = project(
        {
            "found": spec(content, base_url=None),
            "second": spec(
                {"servers": [{"url": api.url}]}
                | {
                    "paths": {
                        "/a": {"get": {}},
                        "/b": {"get": {"operationId": "get", "servers": [{"url": "https://up.example"}]}},
                    }
                }
            ),
            "listed": spec(content, base_url=None, egress={"private": [api.url]}),
            "keyed": spec(named, base_url=None, headers={"X-Key": "key-0001"}),
        }
    )
    running = await stack.enter_async_context(folder.run(egress=Egress(Limits(), NoNames())))
    wire = await running.wire()
    assert "connectors.found.egress.private" in text_of(await wire.call("found__get"))
    assert "add up.example to connectors.second.egress.allow" in text_of(await wire.call("second__get"))
    assert "add pets.example to connectors.keyed.egress.allow" in text_of(await wire.call("keyed__get"))
    assert api.seen == []
    assert text_of(await wire.call("listed__get")) == "{}"
    assert running.backends["keyed"].listing.hosts == ("pets.example",)
