"""Decides which of a spec's servers each operation is sent to. It does no I/O."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urljoin, urlsplit

from swarmgate.connectors.openapi.document import Document, UnsupportedOperation, field_of
from swarmgate.connectors.openapi.operation import VARIABLE
from swarmgate.connectors.rest.request import origin_in
from swarmgate.protocol.jsonrpc import Json

# This is what comes before the path in a server's URL, also where the scheme is missing or the host is a variable.
_HOST = re.compile(r"^(?:[^/]*//[^/]*|\{[^/]*|[^/.]+[.:][^/]*)/?")


def _host_of(url: str) -> str:
    found = _HOST.match(url)
    return found[0].rpartition("//")[2].rstrip("/").lower() if found else ""


class Servers:
    """The servers of the chosen operations, each of which is given with its path item.

    A `base_url` stands for one server. That is the one that it names, or else the spec's main one, or else the one
    that most of the operations use.
    """

    def __init__(
        self, document: Document, address: str | None, base_url: str | None, chosen: Iterable[tuple[Json, Json]]
    ) -> None:
        self._document = document
        self._address = address
        self._base_url = (base_url or "").strip().partition("?")[0]
        self._has_path = bool(origin_in(self._base_url) and urlsplit(self._base_url).path.strip("/"))
        self._main_host = ""
        main: list[str] = []
        used: Counter[str] = Counter()
        # A broken server is reported by the operations that use it.
        with suppress(UnsupportedOperation, ValueError):
            self._main_host = _host_of(self._urls()[0])
            main = [self._identity(self._urls()[0])]
        for nearest in chosen:
            with suppress(UnsupportedOperation, ValueError):
                used.update(map(self._identity, self._urls(*nearest)))
        named = [self._identity(self._base_url)] if origin_in(self._base_url) else []
        candidates = [*named, *main, *(each for each, _ in used.most_common(1))]
        self._replaced = next((each for each in candidates if each in used), None)
        self._is_named = self._replaced in named

    def _urls(self, *nearest: Json) -> list[str]:
        """Return the URLs of the nearest list of servers, with the defaults of their variables filled in."""
        lists = (field_of(node, "servers", list) for node in (*nearest, self._document.root))
        return [self._url(each) for each in next(filter(None, lists), [{"url": "/"}])]

    def _url(self, declared: Json) -> str:
        server = self._document.resolved(declared, "a server")
        variables = field_of(server, "variables", dict)

        def default(match: re.Match[str]) -> str:
            value = field_of(variables, match[1], dict).get("default")
            return match[0] if value is None else str(value)

        return VARIABLE.sub(default, field_of(server, "url", str).strip())

    def _path_of(self, url: str) -> str:
        return urlsplit(urljoin(self._address or "/", _HOST.sub("/", url))).path

    def _identity(self, url: str) -> str:
        """Return the part of a server's URL that `base_url` would replace."""
        return (_host_of(url) or self._main_host) + (self._path_of(url).rstrip("/") if self._has_path else "")

    def declared(self, *nearest: Json) -> list[str]:
        """Return the paths of an operation's servers, after the first one's host if that is not the spec's main host.

        This does not depend on `base_url`. The main host is left out, because many frameworks write into their spec the
        host under which they were reached.
        """
        urls = self._urls(*nearest)
        host = _host_of(urls[0])
        paths = dict.fromkeys(self._path_of(url).rstrip("/") for url in urls)
        return ["" if host == self._main_host else host, *paths]

    def of(self, *nearest: Json) -> tuple[str, str | None]:
        """Return the URL of an operation's server or, if `base_url` replaces that, the server's path."""
        urls = self._urls(*nearest)
        if self._base_url:
            for url in urls:
                if self._identity(url) == self._replaced:
                    return "", None if VARIABLE.search(path := self._path_of(url)) else path
            # A `base_url` that leads to a test system must not leave some calls going to the real one.
            if not self._is_named or VARIABLE.search(urls[0]) or not origin_in(urls[0]):
                raise UnsupportedOperation(
                    f"its server, {urls[0]}, is not the one that base_url replaces; "
                    "choose it under operations in a connector with a base_url of its own"
                )
        if unset := VARIABLE.search(urls[0]):
            raise UnsupportedOperation(f"the server's variable {unset[1]} has no default; set base_url")
        if origin_in(url := urljoin(self._address or "", urls[0])) is None:
            raise UnsupportedOperation("the spec names no http:// or https:// server for it; set base_url")
        return url, ""
