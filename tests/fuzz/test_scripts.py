"""A script's source in the forms that models send, and the messages between a script's worker and the gateway."""

import json

from swarmgate.protocol.jsonrpc import decode
from swarmgate.protocol.refusal import envelope, text_block
from swarmgate.scripts.script import Script
from swarmgate.scripts.values import error_for_script, for_script
from tests.fuzz.chance import chances, damaged, damaged_bytes, damaged_value
from tests.scripts.test_running import serve, shop  # noqa: F401
from tests.support.gateway import code_of, text_of

FORMS = [
    "return %s",
    "async () => { return %s }; ",
    "async function main() {\n  return %s;\n}",
    "(async () => %s)();",
    "const a = 1;\nexport default async function () { return %s }",
    "export default %s // done",
]
FENCES = ["%s", "```js\n%s\n```", "\n```\r\n%s\r\n```\r\n", "\ufeff%s"]


async def test_a_script_gives_the_same_value_in_any_wrapping(start):
    wire = await (await start({}, scripts=True)).wire()
    for chance in chances(12):
        value = {"text": damaged(chance, "a", ["```", "export default", "$1", "$&", "})", "//", ";"])}
        code = chance.choice(FENCES) % (chance.choice(FORMS) % f"({json.dumps(value, ensure_ascii=False)})")
        assert (await wire.call("gateway__run", {"code": code})).get("structuredContent") == value, code


def test_a_script_is_told_what_a_refusal_said():
    for chance in chances(1000):
        message, recovery, key, value = (
            damaged(chance, "a", ["</message>", "&lt;", "<recovery>", '">']) for _ in range(4)
        )
        text = envelope("STALE_STATE", message, recovery, details={key: value})
        told = error_for_script({"content": [text_block(text)], "isError": True}, False)
        assert told == {
            "code": "STALE_STATE",
            "message": message or text,
            "recovery": recovery,
            "details": {key: value},
        }


def test_any_result_can_be_handed_to_a_script():
    good = {"content": [text_block('<tool_error code="A"><message>b</message>')], "structuredContent": {"a": 1}}
    for chance in chances(1000):
        result = damaged_value(chance, good)
        if result.get("structuredContent") is not None:
            assert decode(for_script(result), 9) == result["structuredContent"]
        assert {type(error_for_script(result, True)[name]) for name in ("code", "message")} == {str}


async def test_a_damaged_message_of_the_worker_ends_only_its_script_and_no_call_goes_unrecorded(
    serve,  # noqa: F811
    shop,  # noqa: F811
    monkeypatch,
    caplog,
):
    def take_damaged(script, head, payload):
        if chance.random() < 0.5:
            odd = damaged_value(chance, head)
            head = odd | {"id": head["id"]} if "id" in head else odd  # With another id, the script would only wait.
        take(script, head, damaged_bytes(chance, payload) if chance.random() < 0.2 else payload)

    take, gateway, codes = Script._take, await serve(), set()
    monkeypatch.setattr(Script, "_take", take_damaged)
    wire = await gateway.wire()
    code = "return retryStale(() => retryStale(() => tools.shop__save({value: 1})))"
    for chance in chances(12):  # noqa: B007
        result = await wire.call("gateway__run", {"code": code})
        codes.add(code_of(result))
        assert result.get("isError") or text_of(result) == "saved"
    recorded = [each for each in gateway.records(event="call") if each.get("tool") == "shop__save"]
    assert len(shop.saved) == sum(each["outcome"] == "ok" for each in recorded) > 0
    assert {None, "SCRIPT_ERROR"} <= codes <= {None, "SCRIPT_ERROR", "VALIDATION_ERROR", "UNKNOWN_TOOL"}
    assert not [each for each in caplog.records if each.exc_info]
