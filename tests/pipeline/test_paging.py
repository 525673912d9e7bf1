import argparse
import json
from copy import deepcopy
from itertools import count
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swarmgate.paging import Sizes, paginate
from tests.pipeline.upstream import READS, said, tool
from tests.support.gateway import code_of, text_of

MORE, NOTICE, PAGE = "gateway__more", "gateway__notice", "dev.swarmgate/page"
CLAUDE_CODE_LIMIT = 50_000
SMALL = {"result_size": "2KB"}
ROWS = [{"id": n, "email": f"row{n}@example.com", "tags": ["a", "b", "c", "d"]} for n in range(100)]
MASKED_ROWS = [row | {"email": "[REDACTED:email]"} for row in ROWS]


def extended(whole, path, more):
    if not path:
        return whole | more if isinstance(whole, dict) else whole + more
    _, step, *rest = path.split("/")
    step = int(step) if isinstance(whole, list) else step.replace("~1", "/").replace("~0", "~")
    whole[step] = extended(whole[step], "/".join(["", *rest]), more)
    return whole


def joined(pages):
    """The text of each block, or its JSON if it was cut as JSON, and the structured content, as the docs say."""
    first, *later = deepcopy(pages)
    blocks = [block["text"] for block in first["content"] if not block["text"].startswith(("[Page ", "[The gateway"))]
    structured = first.get("structuredContent")
    if structured:
        structured.pop(NOTICE, None)
    for page in later:
        for place, block in zip(page["_meta"][PAGE]["continues"], page["content"], strict=False):
            at = place["block"]
            if at == len(blocks):
                blocks.append(block["text"])
            elif "path" in place:
                so_far = json.loads(blocks[at]) if isinstance(blocks[at], str) else blocks[at]
                blocks[at] = extended(so_far, place["path"], json.loads(block["text"]))
            else:
                blocks[at] += block["text"]
        for part in page.get("structuredContent", {}).get("parts", ()):
            structured = extended(structured, part["path"], part["value"])
    return blocks, structured


async def follow(call, first):
    pages = [first]
    while cursor := pages[-1]["_meta"][PAGE].get("cursor"):
        assert any(cursor in block["text"] for block in pages[-1]["content"])
        pages.append(await call(MORE, {"cursor": cursor}))
    return pages


async def test_structured_pages_stay_valid_and_add_up_to_the_masked_whole(start, up, era):
    rows = {"type": "array", "minItems": 100, "items": {"type": "object", "required": ["id", "email"]}}
    schema = {"properties": {"rows": rows, "total": {"type": "integer"}}, "required": ["rows", "total"]}
    up.tools = [tool("read", outputSchema={"type": "object", "additionalProperties": False, **schema}, **READS)]
    whole = {"rows": ROWS, "total": 100}
    up.answer = lambda request: said(json.dumps(whole, indent=2), structuredContent=whole)
    running = await start({"up": up.config}, limits=SMALL)
    async with running.client(era) as client:

        async def call(*args):  # the official client checks the output schema
            return (await client.call_tool(*args)).model_dump(by_alias=True, exclude_none=True)

        assert MORE in [each.name for each in (await client.list_tools()).tools]
        pages = await follow(call, await call("up__read"))
    masked = {"rows": MASKED_ROWS, "total": 100}
    assert joined(pages) == ([masked], masked) and len(pages) > 3 and len(up.calls) == 1
    assert json.loads(text_of(pages[0]))["total"] == 100 and "bytes are left" in pages[0]["structuredContent"][NOTICE]
    estimates = [each["estimate"] for each in running.records(event="call")]
    assert estimates[0]["saved_tokens"] > 1000 and sum(each["saved_tokens"] for each in estimates) == 0


async def test_text_is_cut_between_lines_and_comes_back_byte_for_byte(start, up):
    text = "".join(f"zeile {n} größer\r\n" for n in range(600)) + "é" * 3000
    up.answer = lambda request: said(text)
    wire = await (await start({"up": up.config}, limits=SMALL)).wire()
    pages = await follow(wire.call, await wire.call("up__read"))
    assert joined(pages) == ([text], None) and text_of(pages[0]).endswith("\r\n")
    assert max(len(text_of(page).encode()) for page in pages) <= 2048


@pytest.mark.parametrize("as_blocks", [False, True])
async def test_max_items_cuts_the_outermost_list(start, up, as_blocks):
    blocks = [{"type": "text", "text": json.dumps(each)} for each in (ROWS[:7] if as_blocks else [ROWS[:7]])]
    up.answer = lambda request: {"result": {"content": blocks, "structuredContent": {"result": ROWS[:7]}}}
    wire = await (await start({"up": up.config | {"max_items": 3}})).wire()
    pages = await follow(wire.call, await wire.call("up__read"))
    texts, structured = joined(pages)
    assert len(pages) == 3 and pages[0]["structuredContent"]["result"] == MASKED_ROWS[:3]
    assert (list(map(json.loads, texts)) if as_blocks else texts[0]) == structured["result"] == MASKED_ROWS[:7]


async def test_pages_belong_to_their_caller_and_expire(start, up):
    running = await start({"up": up.config}, limits=SMALL)
    wire = await running.wire(label="one")
    asked = {"cursor": (await wire.call("up__read", {"say": "line\n" * 1000}))["_meta"][PAGE]["cursor"]}
    for other in (await running.wire(label="one"), await running.wire(token=wire.token, label="two")):
        assert code_of(await other.call(MORE, asked)) == "VALIDATION_ERROR"
    assert text_of(await wire.call(MORE, asked)) == text_of(await wire.call(MORE, asked)) == "line\n" * 409
    await running.clock.skip(901)
    assert code_of(await wire.call(MORE, asked)) == "VALIDATION_ERROR"


async def test_a_token_that_fills_the_store_loses_its_own_pages(start, up):
    running = await start({"up": up.config}, limits=SMALL | {"stored_pages": "40KB"})
    modest, greedy = await running.wire(), await running.wire()
    firsts = [await wire.call("up__read", {"say": "line\n" * 1000}) for wire in [modest] + [greedy] * 20]
    asked = [{"cursor": each["_meta"][PAGE]["cursor"]} for each in firsts]
    assert code_of(await modest.call(MORE, asked[0])) is code_of(await greedy.call(MORE, asked[-1])) is None
    assert code_of(await greedy.call(MORE, asked[1])) == "VALIDATION_ERROR"


async def test_a_cut_read_counts_only_once_it_is_paged_through_and_as_of_its_call(start, up):
    tools = {"read": {"reads": ["item"]}, "write": {"writes": ["item"]}}
    running = await start({"up": up.config | {"tools": tools}}, limits=SMALL)
    wire, other, long = await running.wire(), await running.wire(), {"say": "line\n" * 1000}
    first = await wire.call("up__read", long)
    await wire.call(MORE, {"cursor": first["_meta"][PAGE]["cursor"]})
    assert code_of(await wire.call("up__write")) == "READ_FIRST"
    await follow(other.call, await other.call("up__read", long))
    assert code_of(await other.call("up__write")) is None
    await follow(wire.call, first)
    assert code_of(await wire.call("up__write")) == "STALE_STATE"


def characters_shown(page):
    """The longer of the two forms in which a client may show a page to a model."""
    text = "\n".join(block["text"] for block in page["content"])
    return max(len(text), len(json.dumps(page.get("structuredContent"), separators=(",", ":"), ensure_ascii=False)))


def long_result(shape):
    source = Path(argparse.__file__).read_text() + '"\\\n' * 30_000 + "Ask ada@example.com.\n"
    rows = [{"id": n, "email": f"row{n}@example.com", "dob": "1990-01-02", "note": "x" * (n % 90)} for n in range(1500)]
    return {
        "text": said(source),
        "file": said(source, structuredContent={"content": source}),
        "rows": said(json.dumps(rows, indent=2), structuredContent={"result": rows}),
        "files": said("", structuredContent={f"src/{n}.py": source[n * 9000 :][:9000] for n in range(20)}),
        "table": said("", structuredContent={f"key-{n}": n for n in range(20_000)}),
    }[shape]


@pytest.mark.parametrize("shape", ["text", "file", "rows", "files", "table"])
async def test_a_default_page_with_all_its_notices_is_within_what_claude_code_accepts(start, up, shape):
    tools = {"read": {"reads": ["file:{name}"]}, "write": {"writes": ["file:{name}"]}}
    running = await start(
        {
            "up": up.config | {"tools": tools, "mask": {"round_trip": True}},
            "long": up.config | {"mask": {"round_trip": True}},
        }
    )
    wire, other = await running.wire(), await running.wire()
    names = [{"name": f"{'folder-' * 9}{n}"} for n in range(20)]
    for name in names:
        for caller, called in ((wire, "up__read"), (other, "up__read")):
            await caller.call(called, name)
    for name in names:
        await other.call("up__write", name)
    reply = long_result(shape)
    up.answer = lambda request: reply
    pages = await follow(wire.call, await wire.call("long__read"))
    assert "<cache_invalidation" in pages[0]["content"][-1]["text"] and len(pages) > 2
    assert 40_000 < max(map(characters_shown, pages)) <= CLAUDE_CODE_LIMIT


async def test_the_largest_reply_can_be_paged_to_its_end_with_default_settings(start, up):
    text = "".join(f"{n:0>7} {'word ' * 18}\n" for n in range(103_000))
    up.answer = lambda request: said(text)
    wire = await (await start({"up": up.config})).wire()
    pages = await follow(wire.call, await wire.call("up__read"))
    assert len(text) > 10**7 and len(pages) > 200 and "".join(map(text_of, pages)) == text


async def test_the_record_estimates_tokens_and_cost(start, up):
    running = await start({"up": up.config | {"tools": {"read": {"price": 0.5}}}}, prices={"input": 1e4, "output": 1e5})
    await (await running.wire()).call("up__read", {"say": "x" * 390})
    assert running.records("up", "call")[0]["estimate"] == {"argument_tokens": 100, "result_tokens": 98, "cost": 11.48}


texts = st.text('ab é\n"😀', max_size=9) | st.builds(str.__mul__, st.text("x\né\\", max_size=5), st.integers(0, 900))
tables = st.builds(
    lambda size, value: {f"k/~{n}": value for n in range(size)}, st.integers(0, 150), texts | st.integers()
)
values = st.recursive(
    texts | st.integers() | st.none() | tables,
    lambda inner: st.lists(inner, max_size=8) | st.dictionaries(st.text("ab/~", max_size=3), inner, max_size=5),
    max_leaves=12,
)


@settings(max_examples=150)
@given(values, st.lists(texts, max_size=20), st.sampled_from([1024, 4096]), st.none() | st.integers(1, 4))
def test_any_result_is_paged_within_its_size_and_comes_back_whole(value, prose, size, max_items):
    whole = {"value": value, "kept": 1}
    sent = [json.dumps(whole), *prose]
    result = {"content": [{"type": "text", "text": text} for text in sent], "structuredContent": whole}
    before, cursors = deepcopy(result), map(str, count(1))
    pages = paginate(result, Sizes(size, max_items), {"required": ["kept"]}, cursors.__next__)
    results = [page.result for page in pages] if pages else [result]
    (first, *rest), structured = joined(json.loads(json.dumps(results)))
    assert (json.loads(first) if isinstance(first, str) else first) == structured == whole
    assert rest == prose and result == before and results[0]["structuredContent"]["kept"] == 1
    for page in results:
        text = [block["text"] for block in page["content"]][: -1 if pages else None]
        assert len("".join(text).encode()) <= 1.5 * size


def pages_of(texts, max_items=None, size=2**16, **fields):
    result = {"content": [{"type": "text", "text": text} for text in texts], **fields}
    return [page.result for page in paginate(result, Sizes(size, max_items), None, map(str, count(1)).__next__)]


@pytest.mark.parametrize("shape", ["list", "lists", "blocks"])
def test_a_tiny_max_items_makes_a_bounded_number_of_pages(shape):
    numbers = list(range(3000))
    whole = {f"k{n}": numbers[:60] for n in range(50)} if shape == "lists" else {"result": numbers}
    sent = numbers if shape == "blocks" else [whole]
    pages = pages_of(map(json.dumps, sent), 1, structuredContent=whole)
    texts, structured = joined(pages)
    assert 900 < len(pages) < 1010 and structured == whole
    assert texts == (list(map(str, numbers)) if shape == "blocks" else sent)
    assert {len(each) for key, each in pages[0]["structuredContent"].items() if key != NOTICE} == {1}


def test_paths_count_toward_the_size_of_a_page():
    whole = {f"{'key' * 20}{n}": [1, 2] for n in range(2000)}
    pages = pages_of([json.dumps(whole)], 1, size=2**15)
    assert joined(pages) == ([whole], None) and max(len(json.dumps(page)) for page in pages) < 2**16
    long = {"k" * 2000: [1] * 100, "short": [1, 2]}
    assert len(pages := pages_of([json.dumps(long)], 1)) == 2 and joined(pages) == ([long], None)


@pytest.mark.parametrize(
    ("opening", "closing"),
    [('{"a":' * 150 + "[" * 750, "]" * 750 + "}" * 150), ('{"a":1e' + "9" * 30 + ',"b":', "}")],
    ids=["deep", "exponent"],
)
def test_json_that_cannot_be_cut_as_json_is_cut_as_text(opening, closing):
    text = f'{opening}"{"x" * 70_000}"{closing}'
    assert joined(pages_of([text])) == ([text], None)
