"""A `python:` connector, as the official client meets it through the gateway."""

import asyncio
import json
from pathlib import Path

from starlette.requests import Request
from starlette.responses import JSONResponse

from tests.support.gateway import code_of, text_of
from tests.support.servers import asgi_server

SHOP = {"python": Path(__file__).parent / "shop.py"}


def texts(result):
    return [block.text for block in result.content]


async def test_only_declared_and_unredacted_data_reaches_the_agent(start, era):
    running = await start({"store": SHOP})
    async with running.client(era) as client:
        one = await client.call_tool("store__get_invoice", {"id": "7"})
        many = await client.call_tool("store__list_invoices", {})
        others = [await client.call_tool("store__get_invoice", {"id": id}) for id in ("cached", "crash", "mistyped")]
        others += [await client.call_tool(f"store__{tool}", {}) for tool in ("from_database", "unpresented", "seen")]
        resource = await client.read_resource("shop://invoices/a%20b")
        await client.call_tool("store__get_invoice", {"id": "crash"})
        died = await client.call_tool("store__issue_receipt", {"id": "exit"})
    assert "exited with status 3" in text_of(died)
    for result in (one, many, *others, resource, died):
        assert "LEAK" not in result.model_dump_json()
        assert "1980" not in result.model_dump_json(), "the gateway masks it by its key, which a block has lost"
    assert json.loads(text_of(one)) == {
        "id": "7",
        "cents": 250,
        "date_of_birth": "[REDACTED:date_of_birth]",
        "buyer": {"name": "Ann | <b>", "tax_code": "[REDACTED:custom]"},
        "lines": [{"sku": "A"}],
    }
    kinds = [text.partition("\n")[0] for text in texts(one)[1:-1]]
    blocks = [f'<ui_passthrough type="{kind}">' for kind in ("summary", "markdown", "mermaid", "echarts", "summary")]
    assert kinds == [*blocks, "<domain_rules>", "<action_suggestions>"]
    assert "Ann \\| &lt;b>" in texts(one)[2]
    assert "- Never round an amount.\n- cents: In cents; divide by 100 to show it.\n" in texts(one)[-3]
    assert "- store__pay: Settle 7\n- bank__transfer: Or wire it\n" in texts(one)[-2]
    assert "Showing the first 2 of 3 items" in texts(many)[1]
    cached, crash, mistyped, row, unpresented, seen = others
    assert json.loads(text_of(cached))["id"] == "from-middleware"
    assert all('code="INTERNAL_ERROR"' in text_of(each) for each in (crash, mistyped, unpresented))
    assert json.loads(text_of(row)) == [{"sku": "A"}]
    assert set(text_of(seen).split()) == {"get_invoice", "list_invoices", "from_database", "unpresented", "seen"}
    assert json.loads(resource.contents[0].text)["id"] == "a b"


async def test_names_errors_prompts_and_context(start, stack, monkeypatch):
    async def echo(scope, receive, send):
        if scope["type"] == "http":
            request = Request(scope, receive)
            heard = [request.query_params["q"], await request.json(), request.headers["traceparent"][3:35]]
            await JSONResponse(heard)(scope, receive, send)

    listed, unlisted = [await stack.enter_async_context(asgi_server(echo)) for _ in range(2)]
    monkeypatch.setenv("THE_KEY", "0123456789")
    own = {"secrets": {"SHOP_KEY": "${env:THE_KEY}"}, "egress": {"private": [listed]}}
    running = await start({"store": SHOP | own, "bare": SHOP | {"prefix": False}})
    wire, trace = await running.wire(), {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
    tools = await wire.tools()
    assert tools["store__get_invoice"]["inputSchema"]["properties"] == {
        "id": {"type": "string", "description": "The invoice's number."}
    }
    verbs = [tools[f"store__{name}"]["annotations"] for name in ("get_price", "pay", "set_price")]
    assert [verbs[0]["readOnlyHint"], verbs[1]["destructiveHint"], verbs[2]["destructiveHint"]] == [True, False, True]
    for prefix in ("store__", ""):
        spoof = {"dev.swarmgate/sdk": {"prefix": "other"}}
        said = text_of(await wire.call(f"{prefix}get_invoice", {"id": "absent"}, _meta=spoof))
        assert 'code="NOT_FOUND"' in said and "No &lt;such>" in said
        assert f"<action>{prefix}list_invoices</action>" in said
    assert "ab" * 16 in text_of(await wire.call("store__work", _meta={"progressToken": "p", **trace}))
    assert [each["params"]["message"] for each in wire.heard] == ["halfway"]
    assert text_of(await wire.call("store__secret_length", {"name": "SHOP_KEY"})) == "10"
    assert "MISSING_SECRET" in text_of(await wire.call("store__secret_length", {"name": "ABSENT"}))
    assert (await wire.call("store__secret_length", {"name": "PATH"}))["isError"]
    fetched = await wire.call("store__fetch", {"url": listed}, _meta=trace)
    assert json.loads(text_of(fetched)) == ["a&b", {"n": 1}, "ab" * 16]
    assert 'code="EGRESS_DENIED"' in text_of(await wire.call("store__fetch", {"url": unlisted}))
    prompt = await wire.request("prompts/get", {"name": "store__chase", "arguments": {"id": "7"}})
    assert prompt["result"]["messages"][0]["content"]["text"] == "Write a kind reminder for 7."
    met = await asyncio.gather(*(wire.call("store__meet") for _ in range(3)))
    assert sorted(map(text_of, met)) == ["0", "1", "2"]


async def test_keys_marks_and_gates_need_no_yaml(start):
    running = await start({"store": SHOP})
    ann, bob = await running.wire(), await running.wire()
    change = {"sku": "A", "price": 2}
    assert code_of(await ann.call("store__set_price", change)) == "READ_FIRST"
    for agent in (ann, bob):
        await agent.call("store__get_price", {"sku": "A"})
    assert [code_of(await agent.call("store__set_price", change)) for agent in (ann, bob)] == [None, "STALE_STATE"]
    receipts = [code_of(await agent.call("store__issue_receipt", {"id": "1"})) for agent in (ann, bob)]
    assert receipts == [None, "IMMUTABLE_STATE"]
    assert text_of(await ann.call("store__pay")) == "paid"
    assert text_of(await ann.call("store__ship")) == "shipped"
    early = await bob.call("store__ship")
    assert code_of(early) == "FORBIDDEN" and "store__pay" in text_of(early)
    assert text_of(await bob.call("store__pay")) == "paid"


async def test_a_tool_asks_for_a_handoff_and_the_specialist_verifies_it(start):
    specialist = SHOP | {"expose": "handoff", "delegation": {"secret": "s" * 32}}
    wire = await (await start({"store": SHOP, "billing": specialist})).wire()
    opened = await wire.call("store__escalate")
    handle = next(json.loads(b["text"])["handle"] for b in opened["content"] if b["text"].startswith("{"))
    said = await wire.call("gateway__call", {"handle": handle, "tool": "billing__intent", "arguments": {}})
    assert text_of(said) == "A refund {'invoice': '7'}"


async def test_a_mistake_is_reported_with_its_place_and_the_others_serve_on(start, tmp_path):
    opening = "from swarmgate.sdk import *\nconnector = Connector('c')\n"
    files = {
        "syntax": opening + "def broken(:\n",
        "key": opening + "\n@connector.query(reads=['a.{sku}'])\ndef get(id: str): ...\n",
        "open": opening + "class M(Model):\n  rest: dict\n@connector.query(returns=M)\ndef get(): ...\n",
        "none": "x = 1\n",
        "saved": "\ufeff" + (opening + "@connector.query\ndef hello(): return 'hé'\n").replace("\n", "\r\n"),
    }
    for name, source in files.items():
        (tmp_path / f"{name}.py").write_bytes(source.encode())
    running = await start({name: {"python": f"{name}.py"} for name in (*files, "absent")})
    await running.settle(fully=True)
    said = json.dumps((await running.perform("tools/list"))["unavailable"])
    assert "syntax.py:3: SyntaxError" in said
    assert "key.py:4: TypeError: the key a.{sku} names no argument of get" in said
    assert "open.py:5: TypeError: M.rest can hold anything" in said
    assert "none.py: it must define exactly one" in said
    assert "absent.py: FileNotFoundError" in said
    assert "hé" in text_of(await (await running.wire()).call("saved__hello"))
