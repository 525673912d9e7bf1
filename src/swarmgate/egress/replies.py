"""What a fetch returns: a reply that is still arriving, or a whole one."""

import codecs
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from functools import lru_cache

from yarl import URL

from swarmgate.display import escape_raw_bytes
from swarmgate.egress.connection import HttpResponse, MakeRoom
from swarmgate.egress.errors import TooLarge

_CHARSET = re.compile(r"""; *charset *= *["']?([\w.:+-]{1,40})""", re.ASCII | re.IGNORECASE)
# These can decode to half of a surrogate pair, which no message can carry. Browsers know none of them either.
_ESCAPE_CODECS = ("utf-7", "unicode-escape", "raw-unicode-escape", "punycode", "idna")


@lru_cache(64)
def codec_of(content_type: str | None) -> str:
    """The codec of a body's charset. One that Python does not know, such as utf8mb4, is taken for UTF-8."""
    try:
        codec = codecs.lookup(found[1] if (found := _CHARSET.search(content_type or "")) else "utf-8").name
    except LookupError:
        return "utf-8"
    return "utf-8" if codec in _ESCAPE_CODECS else codec


def as_utf8(body: bytes, content_type: str | None) -> bytes:
    """A text body in UTF-8, whichever charset it declares."""
    if (codec := codec_of(content_type)) in ("utf-8", "ascii"):
        return body
    try:
        return body.decode(codec, "replace").encode()
    except (LookupError, ValueError):
        return body


@dataclass(frozen=True)
class ReplyHead:
    status: int
    url: URL  # This is the URL that answered, after any redirects.
    headers: list[tuple[str, str]]  # They are in the order received, with names in lower case.
    redirected: bool

    def header(self, name: str) -> str | None:
        """The first value of a header, whose name is given in lower case. It is safe to put in a message."""
        return next((escape_raw_bytes(value) for each, value in self.headers if each == name), None)


@dataclass(frozen=True)
class Reply(ReplyHead):
    """A reply with its whole body, decompressed."""

    body: bytes = field(repr=False)


@dataclass(frozen=True)
class ReplyStream(ReplyHead):
    """A reply whose body has not been read yet. Reading it raises `TooLarge` or `Unanswered`."""

    _response: HttpResponse
    _max_size: float

    @classmethod
    def of(cls, response: HttpResponse, url: URL, redirected: bool, max_size: float) -> "ReplyStream":
        headers = response.all_headers()
        if response.is_compressed:  # These two would not be true of the body that the caller gets.
            headers = [each for each in headers if each[0] not in ("content-encoding", "content-length")]
        return cls(response.status, url.with_user(None), headers, redirected, response, max_size)

    async def chunks(self) -> AsyncIterator[bytes]:
        """The body, decompressed, as it arrives."""
        self._refuse_declared_excess()
        size = 0
        while chunk := await self._response.read_some():
            if (size := size + len(chunk)) > self._max_size:
                raise TooLarge
            yield chunk

    async def whole(self, make_room: MakeRoom | None = None) -> Reply:
        self._refuse_declared_excess()
        body = await self._response.read(self._max_size, make_room)
        return Reply(self.status, self.url, self.headers, self.redirected, body)

    def _refuse_declared_excess(self) -> None:
        """Refuse a body that is still to come by its declared length. A reply to HEAD may declare any length."""
        length = self.header("content-length") or ""
        if not self._response.is_complete and length.isdecimal() and float(length) > self._max_size:
            raise TooLarge
