"""Parsing megabytes of JSON a piece at a time. The parser keeps the interpreter's lock, and stops all other callers."""

from typing import Any

import msgspec

_PIECE = 2**20  # bytes; a few milliseconds
_LEVELS = 6  # that are taken apart; each is one more pass over the text, at a sixth of the cost of parsing it
_SMALLEST_VALUE = 12  # bytes on average; the pieces of a text of smaller ones would take more room than its values

_whole = msgspec.json.Decoder().decode
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


def parse(data: bytes | bytearray | str) -> Any:
    """Gives and raises what `msgspec.json.decode` would."""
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
