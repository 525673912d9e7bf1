"""An upstream's URL and credentials, and the sorting of HTTP failures into "not sent" and "may have run"."""

from collections.abc import Awaitable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus

from yarl import URL

from swarmgate.auth.oauth.source import NoToken, TokenSource
from swarmgate.config.connectors import UrlConfig
from swarmgate.connectors.base import ConnectionLost, ConnectorContext, ConnectorError, NotSent, Request
from swarmgate.connectors.delegation import delegation_token
from swarmgate.connectors.mcp.messages import too_large
from swarmgate.connectors.mcp.transport import RedirectRefused, Rejected
from swarmgate.connectors.output import cut
from swarmgate.connectors.scopes import insufficient_scope
from swarmgate.connectors.urls import filled_url
from swarmgate.egress import (
    ConnectFailed,
    CookieStore,
    EgressDenied,
    HttpResponse,
    MakeRoom,
    TooLarge,
    Unanswered,
    as_utf8,
)
from swarmgate.errors import SwarmgateError
from swarmgate.protocol import delegation, sse
from swarmgate.protocol.refusal import Code, Refusal

# A server gives these statuses before it acts on a request. Others, such as 408 and 409, do not promise that.
_NOT_UNDERSTOOD = frozenset({400, 404, 405, 406, 410, 415, 422})
_NOT_TAKEN = frozenset({402, 407, 411, 413, 414, 431})


def is_event_stream(response: HttpResponse) -> bool:
    content_type = response.headers.get(b"content-type", b"")
    return content_type.lower().startswith(b"text/event-stream") and response.status == 200


@contextmanager
def noting_redirect(response: HttpResponse) -> Iterator[None]:
    """A status that says "not run" speaks only for the last address that the request reached."""
    try:
        yield
    except NotSent as error:
        error.was_redirected = response.was_redirected
        raise


class Dropped(ConnectionLost):
    """The connection ended early. A pooled one may simply have been stale."""


class Endpoint:
    """Sends HTTP requests to one MCP server with its credentials, and raises the errors of a connector."""

    def __init__(self, name: str, config: UrlConfig, context: ConnectorContext) -> None:
        self.name = name
        self._context = context
        self.limits, self.replies = context.limits, context.replies
        self._egress = context.egress
        self._sharing = config.sharing or "agent"
        self.has_session = True  # If not, the link is a modern one, which serves every caller.
        self.cookies = CookieStore(self._cookie_share)
        try:
            self.url = filled_url(config.url, context.vault)
            self._headers = {name.lower(): context.vault.fill(value).strip() for name, value in config.headers.items()}
        except SwarmgateError as error:
            raise NotSent(f"cannot be called, as {error}") from None
        except ValueError:
            raise NotSent("has a url that is not valid") from None
        if self.url.scheme not in ("http", "https") or not self.url.host:
            raise NotSent("has a url that does not start with http:// or https:// and a host")
        self.oauth = context.oauth.get(name, config.oauth, self.url, is_mcp=True) if config.oauth else None

    def _cookie_share(self, of: Request | None) -> str:
        """A session has one jar. Without one, each share has its own, and the gateway's own requests have another."""
        return "" if self.has_session or of is None else of.agent.share(self._sharing)

    def open(
        self,
        method: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        of: Request | None = None,
        url: URL | None = None,
    ) -> Awaitable[HttpResponse]:
        """Send a request, and return its response with the body unread. The caller closes the response."""
        if self.oauth is None:
            return self._send(method, url or self.url, {**self._headers, **headers}, body, of)
        return self._send_signed_in(self.oauth, method, url or self.url, {**self._headers, **headers}, body, of)

    def delegation_header(self) -> dict[str, str]:
        """The delegation token for a request that belongs to no call, such as a stream or a notification."""
        token = delegation_token(self._context, self.name, {})
        return {delegation.HEADER: token} if token else {}

    async def _send_signed_in(
        self, oauth: TokenSource, method: str, url: URL, headers: dict[str, str], body: bytes | None, of: Request | None
    ) -> HttpResponse:
        try:
            return await oauth.send(
                lambda bearer: self._send(method, url, headers | bearer, body, of), HttpResponse.close
            )
        except NoToken as error:
            raise NotSent(f"cannot be called, as {error}") from None

    async def _send(
        self, method: str, url: URL, headers: dict[str, str], body: bytes | None, of: Request | None
    ) -> HttpResponse:
        try:
            return await self._egress.request(method, url, headers, body, self.cookies, of)
        except EgressDenied as denied:
            raise self._denied(denied) from None
        except ConnectFailed as error:
            raise (ConnectionLost if error.sent else NotSent)(error.detail) from None
        except ValueError:
            raise NotSent("has a url or a header that HTTP cannot carry, such as one with a line break") from None
        except Unanswered:
            raise Dropped("ended the connection without a valid HTTP reply") from None

    def _denied(self, denied: EgressDenied) -> Refusal:
        message = f"The gateway will not call {self.name}: {denied}."
        recovery = f"Do not retry. Ask a person to correct connectors.{self.name}.url."
        if not denied.sent:
            return Refusal(Code.EGRESS_DENIED, message, recovery)
        refused = RedirectRefused(Code.EGRESS_DENIED, message, recovery)
        refused.reason = str(denied)
        return refused

    async def body(self, response: HttpResponse, of: Request | None = None) -> bytes:
        """Read a whole body, within `limits.response_size`. It is returned in UTF-8, with cookies hidden."""
        try:
            data = await response.read(self.limits.response_size, of.caller.make_room if of else None)
        except TooLarge:
            raise too_large(self.limits) from None
        except Unanswered:
            raise Dropped("ended the connection in the middle of its reply") from None
        if not data.isascii():
            data = as_utf8(data, response.header("content-type"))
        return self.cookies.hide(data, of, self.url) if self.cookies else data

    async def next_events(
        self, response: HttpResponse, parser: sse.Parser, make_room: MakeRoom | None, of: Request | None = None
    ) -> list[sse.SseEvent]:
        """Wait for a stream's next events. The list is empty once the stream has ended, cleanly or not."""
        try:
            while chunk := await response.read_some():
                if events := parser.feed(chunk):
                    if self.cookies:
                        for event in events:
                            if event.name == b"message":
                                event.data = self.cookies.hide(event.data, of, self.url)
                    return events
                if make_room:
                    await make_room(parser.unfinished, None)
        except sse.EventTooLarge:
            raise too_large(self.limits) from None
        except Unanswered:
            pass
        return []

    def parser(self) -> sse.Parser:
        return sse.Parser(self.limits.response_size)

    def failure(self, response: HttpResponse, body: bytes = b"", detail: str = "") -> ConnectorError:
        """The error for an HTTP status that came without a JSON-RPC answer."""
        status = response.status
        if lacking := insufficient_scope(self.name, self._context, status, response.all_headers(), body):
            return lacking
        answered = f"answered HTTP {status}" + (
            f" ({cut(self._context.mask(self.name, detail), 200)})" if detail else ""
        )
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            setting = f"connectors.{self.name}.{'oauth' if self.oauth else 'headers'}"
            return NotSent(f"{answered}, refusing the gateway's credentials; check {setting}")
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            return NotSent(f"{answered}, asking for fewer requests")
        if status in _NOT_TAKEN:
            return NotSent(answered)
        if status in _NOT_UNDERSTOOD:
            return Rejected(f"{answered}; check that connectors.{self.name}.url is its MCP endpoint")
        return ConnectionLost(f"{answered} without a JSON-RPC reply")
