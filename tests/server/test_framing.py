"""Properties of the SSE parser and of header values."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmgate.protocol import headers, sse
from swarmgate.protocol.jsonrpc import RpcError

lines = st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), min_size=1, max_size=8).map(str.encode)
cuts = st.lists(st.integers(0, 200), max_size=30)


def parse(stream, at=(), max_event=10_000):
    parser, edges = sse.Parser(max_event), [0, *sorted(each % (len(stream) + 1) for each in at), len(stream)]
    events = [event for start, end in pairwise(edges) for event in parser.feed(stream[start:end])]
    return [(event.name, event.data) for event in events], parser.last_id, parser.retry


@given(
    st.lists(st.tuples(lines, st.lists(lines, min_size=1, max_size=3)), max_size=4),
    st.sampled_from([b"\n", b"\r", b"\r\n"]),
    st.sampled_from([b"", b"\xef\xbb\xbf"]),
    cuts,
)
def test_events_come_out_as_they_went_in(events, newline, mark, at):
    written = []
    for name, data in events:
        written += [b"event: " + name, b": comment", *(b"data: " + line for line in data), b""]
    stream = mark + b"".join(line + newline for line in written) + b"data: unfinished"
    assert parse(stream, at)[0] == [(name, b"\n".join(data)) for name, data in events]


@given(st.lists(st.sampled_from([b"data", b"id:", b"retry:", b"event", b":", b" ", b"\r", b"\n", b"7", b"\xff"])), cuts)
def test_any_stream_parses_the_same_however_it_is_cut(pieces, at):
    stream = b"".join(pieces)
    assert parse(stream, at) == parse(stream) == parse(stream, range(len(stream)))


@pytest.mark.parametrize("stream", [b"data: " + b"x" * 200, b"data: x\n" * 50, b":" * 200])
def test_an_event_past_the_limit_is_refused_before_it_ends(stream):
    with pytest.raises(sse.EventTooLarge):
        parse(stream, range(len(stream)), max_event=100)


@given(st.text() | st.text().map("=?base64?{}?=".format))
def test_any_text_travels_in_a_header(text):
    value = headers.encode_value(text)
    assert value.isascii() and value.isprintable() and value == value.strip()
    assert headers.decode_value(value) == text


def test_a_mirrored_integer_is_compared_as_a_number_and_a_string_is_not():
    marked, sent = {"mcp-param-n": ("n",)}, {"mcp-param-n": "42.0"}
    for same in (42, 42.0, "42.0"):
        headers.check_params(marked, {"n": same}, sent)
    for other in (420, "42", None):
        with pytest.raises(RpcError, match="does not match"):
            headers.check_params(marked, {"n": other}, sent)
