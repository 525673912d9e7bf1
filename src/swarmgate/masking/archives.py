"""Unpacks gzip and zip files in memory, within a fixed amount of work, so that an upload can be searched for markers.

A compressed stream is found by its header, wherever it stands. That also reads a zip inside a `.tar.gz`, and a file
that is cut short. `zipfile` is not used, because it needs the whole archive, builds its whole directory before a limit
can apply, and unpacks some methods without a bound. A stored member needs no unpacking, so it is seen where it stands.
"""

import re
import zlib
from collections import deque
from collections.abc import Iterable, Iterator

MOST_UNPACKED = 32 * 1024 * 1024

_STEP = 4096  # Input is read in steps of this size. Each counts as at least this many bytes, so empty files add up too.
# This is the start of a gzip member, or the local header of a zip member that is deflated (method 8).
_HEADER = re.compile(rb"\x1f\x8b\x08|PK\x03\x04.{4}\x08\x00.{16}(?P<name_length>..)(?P<extra_length>..)", re.DOTALL)
_GZIP, _BARE_DEFLATE = 16 + zlib.MAX_WBITS, -zlib.MAX_WBITS


class TooLarge(Exception):
    """The files unpack to more than `MOST_UNPACKED` bytes."""


def unpacked(files: Iterable[bytes]) -> Iterator[bytes]:
    """Each file, and then the content of each compressed stream in one, at any depth. They share one limit."""
    waiting, left = deque(files), MOST_UNPACKED
    while waiting:
        yield (packed := waiting.popleft())
        at = 0
        while header := _HEADER.search(packed, at):
            if header["name_length"] is None:
                start, window = header.start(), _GZIP
            else:
                name_and_extra = sum(int.from_bytes(length, "little") for length in header.groups())
                start, window = header.end() + name_and_extra, _BARE_DEFLATE
            content, end, cost = _inflate(packed, start, window, left)
            waiting.append(content)
            at, left = end or header.end(), left - cost


def _inflate(packed: bytes, start: int, window: int, limit: int) -> tuple[bytes, int | None, int]:
    """Return a stream's content as far as it can be read, its end if it is whole, and how much of `limit` it took."""
    stream, cost = zlib.decompressobj(window), 0
    pieces: list[bytes] = []
    while not stream.eof:
        step = packed[start : start + _STEP]
        try:
            piece = stream.decompress(step, limit - cost + 1)
        except zlib.error:  # The stream is damaged or encrypted, or other bytes only looked like a header.
            step = piece = b""
        if (cost := cost + max(len(piece), _STEP)) > limit:
            raise TooLarge
        if not step:
            return b"".join(pieces), None, cost
        pieces.append(piece)
        start += len(step)
    return b"".join(pieces), start - len(stream.unused_data), cost
