"""What a fetch gives: a reply that is still arriving, or a whole one."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from yarl import URL

from swarmgate.egress.errors import TooLarge
from swarmgate.egress.exchange import HttpResponse
from swarmgate.egress.failures import explained


@dataclass(frozen=True)
class ReplyHead:
    status: int
    url: URL  # after redirects
    headers: list[tuple[str, str]]  # in the order received, with names in lower case
    redirected: bool

    def header(self, name: str) -> str | None:
        """The first value under a name, which is given in lower case."""
        return next((value for each, value in self.headers if each == name), None)


@dataclass(frozen=True)
class Reply(ReplyHead):
    body: bytes = field(repr=False)  # decompressed


@dataclass(frozen=True)
class ReplyStream(ReplyHead):
    _response: HttpResponse
    _max_size: float

    @classmethod
    def of(cls, response: HttpResponse, url: URL, redirected: bool, max_size: float) -> "ReplyStream":
        untrue = ("content-encoding", "content-length") if response.compressed else ()  # once it is decompressed
        headers = [(name.lower(), value) for name, value in response.headers.items() if name.lower() not in untrue]
        return cls(response.status, url.with_user(None), headers, redirected, response, max_size)

    async def chunks(self) -> AsyncIterator[bytes]:
        """The body, decompressed, as it arrives. Raises `TooLarge` or `Unanswered`."""
        content, length = self._response.content, self.header("content-length") or ""
        if length.isdecimal() and float(length) > self._max_size and not content.at_eof():  # HEAD has a length too
            raise TooLarge
        with explained(self.url, sent=True):
            while chunk := await content.readany():
                if content.total_bytes > self._max_size:
                    raise TooLarge
                yield chunk

    async def whole(self) -> Reply:
        body = bytearray()  # a list of chunks would be far larger than a body that arrives a byte at a time
        async for chunk in self.chunks():
            body += chunk
        return Reply(self.status, self.url, self.headers, self.redirected, bytes(body))
