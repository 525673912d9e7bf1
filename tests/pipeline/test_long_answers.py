"""A long answer is encoded once, for both the record and the reply. Neither may differ for it."""

import json

from tests.pipeline.upstream import said

LONG = 'A "quoted" line, é\n' * 1000


async def test_the_reply_is_what_was_masked_and_recorded(start, up, era):
    gateway = await start({"up": up.config}, audit={"bodies": "all"})
    up.answer = lambda request: said(LONG + "ann@example.com", _meta={"kept": 1}, extra=2)
    result = await (await gateway.wire(era)).call("up__read")
    assert result["content"][0]["text"] == LONG + "[REDACTED:email]" and "email" in result["content"][1]["text"]
    assert result["_meta"]["kept"] == 1 and result["extra"] == 2
    recorded = {"content": result["content"], "_meta": {"kept": 1}, "extra": 2}
    size = len(json.dumps(recorded, separators=(",", ":"), ensure_ascii=False).encode())
    assert gateway.records("up", "call")[0]["sizes"]["result"] == size


async def test_a_long_list_without_text_reaches_a_legacy_client_as_text(start, up):
    gateway = await start({"up": up.config})
    up.answer = lambda request: {"result": {"content": [], "structuredContent": [LONG]}}
    result = await (await gateway.wire("legacy")).call("up__read")
    assert json.loads(result["content"][0]["text"]) == [LONG] and "structuredContent" not in result
