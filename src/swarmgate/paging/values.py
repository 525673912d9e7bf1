"""Cutting one JSON value between items, or one text between lines."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import msgspec

SMALL = 256  # A value of up to this many bytes is never cut, so ids, dates and enum values stay whole.
MOST_BY_ITEMS = 1000  # `max_items` may make this many later pages. Past them, a page is as full as its size allows.
_LONGEST_PATH = 1000  # Every part repeats its path, so a value under a longer one is not cut.
encode = msgspec.json.Encoder(decimal_format="number").encode
_decode = msgspec.json.Decoder(float_hook=Decimal).decode  # Decimals keep every digit.
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


def read(text: str) -> Any:
    """A list's items stay unread until one must be cut: no other thread runs while JSON is read. None for prose."""
    start = text.lstrip()[:1]
    return _items(text) if start == "[" else _decode(text) if start == "{" else None


@dataclass(frozen=True, slots=True)
class PagePart:
    path: str  # It is a JSON Pointer.
    value: Any


def lines(text: str, first: int, later: int, as_json: bool = False) -> list[str]:
    """Pieces of at most `first` bytes, then `later`. Only a line that fits no piece is cut within.

    With `as_json`, a piece is measured as a JSON string, whose escapes take room too.
    """
    raw, start, room = text.encode(), 0, first
    pieces: list[str] = []
    while start < len(raw) or not pieces:
        span = room
        while True:
            end = _end_of_piece(raw, start, max(span, 4))
            piece = raw[start:end].decode()
            if not as_json or end - start <= 4 or span <= 4 or (size := len(encode(piece))) <= room:
                break
            span = (end - start) * room // size
        pieces.append(piece)
        start, room = end, later
    return pieces


def _end_of_piece(raw: bytes, start: int, room: int) -> int:
    if len(raw) - start <= room:
        return len(raw)
    end = raw.rfind(b"\n", start, start + room) + 1 or start + room
    while raw[end] & 0xC0 == 0x80:  # This byte is in the middle of a character.
        end -= 1
    return end


def fair_shares(sizes: Sequence[int], room: int) -> list[int]:
    """Each gets an equal share, and what a small one does not need goes to the others."""
    shares = list(sizes)
    for taken, place in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        shares[place] = min(sizes[place], max(room, 0) // (len(sizes) - taken))
        room -= shares[place]
    return shares


def has_long_list(value: Any, max_items: int | None) -> bool:
    """Only outermost lists count: the lists inside an item belong to it."""
    if max_items and isinstance(value, dict):
        return any(has_long_list(member, max_items) for member in value.values())
    return bool(max_items) and isinstance(value, list) and len(value) > (max_items or 0)


@dataclass
class Cutter:
    size: int  # A later page holds this many bytes.
    required: Collection[str] = ()  # An object's head must keep these members.
    parts: list[PagePart] = field(default_factory=list)  # They are to be put back in this order.
    spare: int = MOST_BY_ITEMS  # This many more parts may be as short as `max_items`.

    def head(self, value: Any, path: str, room: int, max_items: int | None) -> Any:
        size = len(encode(value))
        if len(path) > _LONGEST_PATH or (size <= max(room, SMALL) and not has_long_list(value, max_items)):
            return value
        if isinstance(value, msgspec.Raw):
            value = _decode(value)
        if isinstance(value, str):
            return self._string(value, path, room)
        if isinstance(value, list):
            return self._list(value, path, room, max_items)
        return self._object(value, path, room, max_items) if isinstance(value, dict) else value

    def _string(self, text: str, path: str, room: int) -> str:
        first, *rest = lines(text, room, self.size, as_json=True)
        self.parts += (PagePart(path, piece) for piece in rest)
        return first

    def _list(self, items: list[Any], path: str, room: int, max_items: int | None) -> list[Any]:
        groups = []
        for places in self._groups([len(encode(item)) + 1 for item in items], room, max_items):
            groups.append(group := items[places.start : places.stop])
            if len(groups) > 1:
                self.parts.append(PagePart(path, group))
                room, self.spare = self.size, self.spare - 1
            if len(group) == 1:  # An item that is alone may still be too large.
                group[0] = self.head(group[0], f"{path}/{places.start}", room - 2, None)
        return groups[0]

    def _groups(self, sizes: Sequence[int], room: int, most: int | None) -> Iterator[range]:
        start = used = 0
        for at, size in enumerate(sizes):
            fits_the_next = at > start or (room < self.size and size < self.size)
            has_most = at - start == most and (not start or self.spare > 0)
            if (used + size >= room and fits_the_next) or has_most:
                yield range(start, at)
                start, used, room = at, 0, self.size
            used += size
        yield range(start, len(sizes))

    def _object(self, members: dict[str, Any], path: str, room: int, max_items: int | None) -> dict[str, Any]:
        sizes = {key: len(encode(member)) for key, member in members.items()}
        keys = {key: len(encode(key)) + 2 for key in members}
        if sum(keys[key] + min(size, SMALL) for key, size in sizes.items()) <= room:
            return self._shared(members, sizes, path, room - sum(keys.values()), max_items)
        # It is a table more than a record, so it is cut between members like a list.
        names = sorted(members, key=lambda key: key not in self.required)
        must = sum(key in self.required for key in names)
        groups = list(self._groups([keys[key] + sizes[key] for key in names[must:]], 0 if must else room, None))
        chunks = [[names[must + at] for at in group] for group in groups]
        heads = []
        for number, chunk in enumerate([names[:must], *filter(None, chunks)] if must else chunks):
            heads.append(shown := {key: members[key] for key in chunk})
            if number:
                self.parts.append(PagePart(path, shown))
            left = (self.size if number else room) - sum(keys[key] for key in chunk)
            shown |= self._shared(shown, sizes, path, left, max_items)
        return heads[0]

    def _shared(
        self, members: dict[str, Any], sizes: dict[str, int], path: str, room: int, max_items: int | None
    ) -> dict[str, Any]:
        large = [key for key in members if sizes[key] > SMALL]
        room -= 1 + sum(sizes[key] for key in members if sizes[key] <= SMALL)
        shares = dict(zip(large, fair_shares([sizes[key] for key in large], room), strict=True))
        return {
            key: self.head(
                member, f"{path}/{key.replace('~', '~0').replace('/', '~1')}", shares.get(key, SMALL), max_items
            )
            for key, member in members.items()
        }
