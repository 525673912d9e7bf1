"""What arrives as bytes: JSON-RPC, event streams, and a worker's frames."""

import asyncio
import json
import re
import struct

from httpx2._sse import _SSEEventDecoder

from swarmgate.config.limits import Limits
from swarmgate.connectors.mcp.messages import Unreadable, read_message
from swarmgate.protocol import jsonrpc, sse
from swarmgate.protocol.trace import Trace
from swarmgate.sandbox.faults import SandboxFault
from swarmgate.sandbox.frames import FrameReader, frame
from tests.fuzz.chance import chances, cut, damaged, damaged_bytes

MESSAGES = [
    rb'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"\ud83d\ude00\\ud83d","_meta":{"a":[1.5e3]}}}',
    rb'{"jsonrpc":"2.0","id":"7","result":{"content":[{"text":"cut \ud83d"}]}}',
    rb'{"error":{"code":-32700,"message":"\u00e9"},"jsonrpc":"2.0","id":null}',
]
JSON_PIECES = [
    r"\ud83d",
    r"\ude00",
    r"\u",
    "\\\\",
    "1e999",
    r"\ud8zz",
    "9" * 5000,
    "[" * 9,
    "null",
    '"id":',
    '"method":',
]


def whole(value):
    """The standard library's reading, with U+FFFD for half a surrogate pair."""
    return json.loads(re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(value, ensure_ascii=False)))


async def test_json_is_read_as_the_standard_library_reads_it_or_is_refused():
    limits, accepted = Limits(), 0
    for chance in chances(4000):
        data = damaged_bytes(chance, chance.choice(MESSAGES), JSON_PIECES)
        try:
            assert isinstance(await read_message(data, limits), dict | None)
        except Unreadable as reply:
            assert str(reply.error).startswith("sent a reply")
        try:
            value = jsonrpc.decode(data, 8)
            assert value == whole(json.loads(data)), data
            message = jsonrpc.check_message(value)
        except jsonrpc.RpcError as error:
            assert error.code in (jsonrpc.PARSE_ERROR, jsonrpc.INVALID_REQUEST)
            assert jsonrpc.encode(jsonrpc.response(None, error))
        else:
            accepted += 1
            assert jsonrpc.decode(jsonrpc.encode(message), 8) == message
    assert accepted > 1000


def test_events_are_those_of_another_parser():
    good = "id: 1\nevent: a\ndata: {}\n\n: note\r\ndata:x\r\ndata\r\ndata:  y\r\n\r\nretry: 5\rid\rdata: z\r\r"
    for chance in chances(3000):
        text = damaged(chance, good, ["data:", "event:", "id:", "\n\n", "\x0b", "\x0c", "\x1c"])
        other, expected = _SSEEventDecoder(), []
        for line in re.split("\r\n|\r|\n", text.removeprefix("\ufeff"))[:-1]:
            if (event := other.decode(line)) and event.data:
                expected.append((event.event, event.data))
        parser = sse.Parser(1000)
        events = [event for chunk in cut(chance, text.encode()) for event in parser.feed(chunk)]
        assert [(event.name.decode(), event.data.decode()) for event in events] == expected, text


async def test_a_damaged_pipe_gives_the_frames_before_the_damage_and_then_a_fault():
    sent = [({"type": "log", "id": 1}, b""), ({"type": "result", "headers": [["a", "b"]]}, b"\0\xff{}")] * 2
    frames = [frame(*each) for each in sent]
    lengths = [struct.pack(">I", size).decode("latin-1") for size in (0, 1, 2**31, 2**32 - 1)]
    for chance in chances(1500):
        sound, stream = chance.randrange(len(sent)), asyncio.StreamReader()
        stream.feed_data(b"".join(frames[:sound]) + damaged_bytes(chance, b"".join(frames[sound:]), lengths))
        stream.feed_eof()
        reader, got = FrameReader(stream, 16), []
        try:
            while True:
                got.append(await reader.read())
        except (SandboxFault, asyncio.IncompleteReadError):
            assert got[:sound] == sent[:sound]
            assert all(isinstance(head["type"], str) and len(payload) <= 16 for head, payload in got)


def test_any_trace_context_leaves_as_headers_that_http_can_carry():
    for chance in chances(1500):
        given = {"traceparent": f"00-{'a1' * 16}-{'b2' * 8}-01", "tracestate": "a=1,b=2"}
        sent = Trace.received({name: damaged(chance, text) for name, text in given.items()}, {}).fields()
        assert re.fullmatch("00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}", sent["traceparent"])
        assert re.fullmatch("[\t -~]*", sent.get("tracestate", ""))
