"""What servers really put where base64 belongs, as an agent receives it through the gateway."""

import random
from base64 import b64decode, b64encode, encodebytes, urlsafe_b64encode
from urllib.parse import quote
from urllib.request import DataHandler, Request

import pytest

from tests.support.misbehaving import stdio

KEY = "AKIA" + "A1" * 8
TEXT = "Is it so??? ~~~ Write to ada@example.com, café. " * 3 + "!"
MASKED = TEXT.replace("ada@example.com", "[REDACTED:email]")
ENCODED = b64encode(TEXT.encode()).decode()


@pytest.fixture
async def relay(start):
    """`await relay(blob)` gives the blob that arrives, which is the same in the block and in `structuredContent`."""
    wire = await (await start({"up": stdio()}, limits={"result_size": "4MB"})).wire()

    async def send(value, kind="resource"):
        media = {"type": kind, "mimeType": f"{kind}/x", "data": value}
        block = {"type": kind, "resource": {"uri": "a://b", "blob": value}} if kind == "resource" else media
        result = {"content": [block], **({"structuredContent": {"content": [block]}} if kind == "resource" else {})}
        got = await wire.call("up__read", {"result": result})
        if kind != "resource":
            return got["content"][0]["data"]
        assert got["structuredContent"]["content"] == got["content"][:1]
        return got["content"][0]["resource"]["blob"]

    return send


def opened(uri):
    return DataHandler().data_open(Request(uri)).read().decode()


async def test_base64_is_read_however_it_is_written(relay):
    raw = TEXT.encode()
    wrapped, url_safe = encodebytes(raw).decode(), urlsafe_b64encode(raw).decode()
    assert url_safe != ENCODED and ENCODED.endswith("=")
    chunks = b64encode(raw[:31]).decode() + b64encode(raw[31:]).decode()
    for blob in (ENCODED, wrapped, wrapped.replace("\n", "\r\n  "), url_safe, url_safe.rstrip("="), chunks):
        assert b64decode(await relay(blob), validate=True).decode() == MASKED
    assert b"ada@" not in b64decode((await relay(ENCODED[:81] + "...")).removesuffix("..."))


@pytest.mark.parametrize("kind", ["resource", "image", "audio"])
async def test_plain_text_is_masked_as_text(relay, kind):
    for text, expected in {
        TEXT: MASKED,
        f"the key is {KEY} ok": "the key is [REDACTED:api_key] ok",
        "card 4111 1111 1111 1111": "card [REDACTED:credit_card]",
        KEY: "[REDACTED:api_key]",
        "4111111111111111\n" * 400: "[REDACTED:credit_card]\n" * 400,
        "nothing to hide here": "nothing to hide here",
        "": "",
    }.items():
        assert await relay(text, kind) == expected


async def test_a_data_uri_stays_one(relay):
    for head, payload in {
        "data:text/plain;charset=utf-8;base64,": ENCODED,
        "data:;base64,": quote(ENCODED, safe=""),
        "data:text/plain,": quote(TEXT),
    }.items():
        got = await relay(head + payload)
        assert got.startswith(head) and opened(got) == MASKED


async def test_what_has_nothing_to_hide_arrives_as_it_was(relay):
    binary = b"\x89PNG\0" + random.Random(1).randbytes(100_000)
    forms = [encode(binary).decode() for encode in (b64encode, encodebytes, urlsafe_b64encode)]
    for value in (*forms, f"data:image/png;base64,{forms[0]}", "data:,Hello%2C%20you", "aGVsbG8"):
        assert await relay(value) == await relay(value, "image") == value
