"""Parses megabytes of JSON a piece at a time. In one piece, the parser would hold the GIL and stop all other calls."""

from typing import Any

import msgspec

_PIECE = 2**20  # Parsing this many bytes takes a few milliseconds.
# This many levels are taken apart. Each is one more pass over the text, at a sixth of the cost of parsing it.
_LEVELS = 6
# If values average fewer bytes than this, the pieces would take more memory than the parsed values.
_SMALLEST_VALUE = 12

_whole = msgspec.json.Decoder().decode
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


def parse(data: bytes | bytearray | str) -> Any:
    """Parse JSON, with the same results and errors as `msgspec.json.decode`."""
    if len(data) <= _PIECE:
        return _whole(data)
    data = data.encode() if isinstance(data, str) else data
    commas = sum(data.count(b",", start, start + _PIECE) for start in range(0, len(data), _PIECE))
    return _in_pieces(data, _LEVELS if commas * _SMALLEST_VALUE < len(data) else 0)


def _in_pieces(data: bytes | bytearray | msgspec.Raw, levels: int) -> Any:
    if levels and len(data) > _PIECE:
        if (opening := bytes(memoryview(data)[:1])) == b"{":
            return {name: _in_pieces(each, levels - 1) for name, each in _members(data).items()}
        if opening == b"[":
            return [_in_pieces(each, levels - 1) for each in _items(data)]
    return _whole(data)
