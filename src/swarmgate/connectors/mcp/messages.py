"""Reading one message from an upstream, and telling whose reply it was when it cannot be read."""

import asyncio
import re
from contextlib import suppress
from itertools import islice

from swarmgate.config.limits import Limits
from swarmgate.config.units import show_size
from swarmgate.connectors.base import ConnectionLost, ConnectorError, ReplyTooLarge
from swarmgate.protocol.jsonrpc import PARSE_ERROR, Json, RpcError, decode
from swarmgate.protocol.large_json import parse

EDGE = 200  # SDKs put a message's id first or last, so it is looked for in this many bytes at each end.

_LARGE = 2**20  # A message of more bytes is read in a thread, so that other callers are answered meanwhile.
_REPLY = re.compile(
    r'\s*\{\s*(?:"jsonrpc":\s*"2\.0",\s*)?(?:"id":\s*(\d+),\s*)?(?:"jsonrpc":\s*"2\.0",\s*)?"(?:result|error)"',
    re.ASCII,
)
_LAST_ID = re.compile(rb'"id":\s*(\d+)(?:,\s*"jsonrpc":\s*"2\.0")?\s*\}\s*$')
_OPENING = re.compile(rb'\{\s*"(?:jsonrpc|id|result|error)"')
_MOST_OPENINGS = 8  # The search for a reply amid other output parses from this many places.


class Unreadable(Exception):
    """A reply that cannot be used. Its call fails at once, instead of waiting for another."""

    def __init__(self, error: ConnectorError, request_id: int | None) -> None:
        self.error = error
        self.request_id = request_id


def too_large(limits: Limits) -> ReplyTooLarge:
    return ReplyTooLarge(f"sent a reply larger than {show_size(limits.response_size)} (limits.response_size)")


async def read_message(data: bytes | bytearray, limits: Limits) -> Json | None:
    """Parse a message. Returns None for text that is not one, such as a banner. Raises `Unreadable`."""
    return await asyncio.to_thread(_read, data, limits) if len(data) > _LARGE else _read(data, limits)


async def reply_after_text(line: bytes | bytearray, limits: Limits) -> Json | None:
    """The reply that ends a line of other output, as it does if a server has printed something with no line break."""
    for opening in islice(_OPENING.finditer(line), _MOST_OPENINGS):
        with suppress(Unreadable):
            message = await read_message(line[opening.start() :], limits)
            if message and "jsonrpc" in message and "method" not in message and type(message.get("id")) is int:
                return message
    return None


def _read(data: bytes | bytearray, limits: Limits) -> Json | None:
    try:
        message = decode(data, limits.json_depth, parse)
    except RpcError as error:
        if error.code == PARSE_ERROR:
            raise_if_reply(data, ConnectionLost("sent a reply that is not valid JSON"))
        else:
            too_deep = f"sent a reply that nests deeper than {limits.json_depth} levels (limits.json_depth)"
            raise_if_reply(data, ReplyTooLarge(too_deep))
        return None
    if not isinstance(message, dict):
        return None
    if "id" not in message or ("result" not in message and "error" not in message):
        return message if "jsonrpc" in message else None
    if type(sent := message["id"]) is str and sent.isdecimal() and len(sent) < 20:
        message["id"] = int(sent)  # The gateway's ids are integers, which some servers hand back as text.
    return message


def raise_if_reply(data: bytes | bytearray, error: ConnectorError) -> None:
    """Raise `Unreadable` if text that could not be parsed begins as a reply does."""
    if start := _REPLY.match(data[:EDGE].decode("utf-8-sig", errors="replace")):
        found = start if start[1] else _LAST_ID.search(data[-EDGE:])
        raise Unreadable(error, int(found[1]) if found else None)
