"""Keeps the cookies that an upstream sets, and returns them only to that origin and only for the same callers."""

import re
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from email.message import Message
from types import SimpleNamespace
from typing import Any, Generic, TypeVar
from urllib.request import Request

from yarl import URL

from swarmgate.egress.connection import HttpResponse

C = TypeVar("C")

# RFC 6265, section 6.1, asks for at least these two.
_COOKIE_SIZE = 4096
_COOKIES = 50
_JAR_SIZE = 16 * 1024  # Few servers accept a longer header.
_JARS = 2048
_REPLACED = 8  # A reply may quote a value that it also replaces, so this many old values are still hidden.
# Shorter values and numbers, such as a language or a time, also occur in ordinary data, and are not hidden.
_is_identifier = re.compile(r"(?![\d.]*$)[\w%+/=.:|~!$*@#&-]{16,}", re.ASCII).fullmatch

# RFC 6265 ignores such an attribute. Over some, the standard library would drop every cookie of the reply.
_UNUSABLE_AGE = re.compile(r"; *max-age *(?:=(?! *-?\d{1,15} *(?:;|$))[^;]*)?(?=;|$)", re.IGNORECASE)


class _Jar:
    """The cookies of one origin for one share. The standard library applies their paths, lifetimes and flags."""

    def __init__(self) -> None:
        from http.cookiejar import CookieJar  # Most upstreams set no cookie, so start-up does not pay for this.

        self._cookies = CookieJar()
        self._ages: dict[tuple[str, str, str], int] = {}  # Each cookie maps to its size, and the oldest is first.
        self._replaced: deque[str] = deque(maxlen=_REPLACED)

    def pairs(self, url: URL) -> list[str]:
        self._cookies.add_cookie_header(request := _request(url))
        return header.split("; ") if (header := request.get_header("Cookie")) else []

    def keep(self, url: URL, lines: list[str]) -> None:
        headers, before = Message(), self._values()
        for line in lines:
            headers["set-cookie"] = _UNUSABLE_AGE.sub("", line)
        response: Any = SimpleNamespace(info=lambda: headers)
        self._cookies.extract_cookies(response, _request(url))
        self._replaced.extend(before - self._values())
        sizes = {(each.domain, each.path, each.name): len(each.name + (each.value or "")) for each in self._cookies}
        self._ages = {key: sizes[key] for key in (*self._ages, *sizes) if key in sizes}
        while len(self._ages) > _COOKIES or sum(self._ages.values()) > _JAR_SIZE:
            self._cookies.clear(*(oldest := next(iter(self._ages))))
            del self._ages[oldest]

    def identifiers(self) -> set[str]:
        return self._values().union(self._replaced)

    def _values(self) -> set[str]:
        return set(filter(_is_identifier, ((each.value or "").strip('"') for each in self._cookies)))


def _request(url: URL) -> Request:
    return Request(str(url.with_user(None)))


class CookieStore(OrderedDict[tuple[str, URL], _Jar], Generic[C]):
    """A jar for each share and origin, of which the longest unused is dropped first. `share_of` names a call's share.

    It is a dict so that a request to an upstream without cookies pays only for a test of whether it is empty.
    """

    def __init__(self, share_of: Callable[[C], str]) -> None:
        super().__init__()
        self._share_of = share_of

    def added_to(self, headers: Mapping[str, str], call: C, url: URL) -> Mapping[str, str]:
        """A request's headers with the cookies that it should return. One that it already names is left as it is."""
        if (jar := self.get(key := (self._share_of(call), url.origin()))) is None:
            return headers
        self.move_to_end(key)
        own = [pair.strip() for pair in headers.get("cookie", "").split(";") if pair.strip()]
        taken = {pair.partition("=")[0] for pair in own}
        kept = [pair for pair in jar.pairs(url) if pair.partition("=")[0] not in taken]
        return {**headers, "cookie": "; ".join(own + kept)} if kept else headers

    def keep(self, response: HttpResponse, call: C, url: URL) -> None:
        """Take the cookies that a response sets, except any that is too large or that HTTP could not carry back."""
        lines = [value for name, value in response.all_headers() if name == "set-cookie"]
        lines = [line for line in lines if len(line) <= _COOKIE_SIZE and line.isascii() and line.isprintable()]
        if (key := (self._share_of(call), url.origin())) not in self:
            self[key] = _Jar()
            if len(self) > _JARS:
                self.popitem(last=False)
        self[key].keep(url, lines[-_COOKIES:])

    def identifiers(self, call: C, url: URL) -> list[str]:
        """The values that could identify a session, and so must be hidden in a reply. The longest is first."""
        jar = self.get((self._share_of(call), url.origin()))
        return sorted(jar.identifiers(), key=len, reverse=True) if jar else []

    def hide(self, data: bytes, call: C, url: URL) -> bytes:
        for value in self.identifiers(call, url):
            data = data.replace(value.encode(), b"[REDACTED:secret]")
        return data

    def release(self, share: str) -> None:
        """Forget the cookies of an agent, or of a token and all of its agents."""
        for key in [key for key in self if share in (key[0], key[0].partition("/")[0])]:
            del self[key]
