"""Sends HTTP requests to one A2A agent.

Only the origin that the operator configured is trusted. Any other origin in the card must pass the egress guard.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import urljoin

from swarmgate.auth.oauth.source import NoToken
from swarmgate.config.connectors import A2aConfig
from swarmgate.config.units import show_size
from swarmgate.connectors.a2a.card import Card, Interface
from swarmgate.connectors.base import ConnectionLost, ConnectorContext, ConnectorError, NotSent, ReplyTooLarge
from swarmgate.connectors.delegation import delegation_token
from swarmgate.connectors.scopes import insufficient_scope
from swarmgate.connectors.urls import filled_url
from swarmgate.egress import (
    CookieStore,
    EgressDenied,
    MakeRoom,
    Reply,
    ReplyStream,
    TooLarge,
    Unanswered,
    Unsendable,
    as_utf8,
)
from swarmgate.errors import SwarmgateError
from swarmgate.protocol import a2a, delegation, jsonrpc, sse
from swarmgate.protocol.jsonrpc import Json, RpcError
from swarmgate.protocol.refusal import Code, Refusal
from swarmgate.protocol.sse import EVENT_STREAM

T = TypeVar("T")
_JSON = "application/json"


@dataclass(frozen=True, slots=True)
class A2aRequest:
    """What one call adds to each request that it makes."""

    headers: dict[str, str] = field(default_factory=dict)
    claims: Json = field(default_factory=dict)
    sending: Callable[[], None] = lambda: None
    make_room: MakeRoom | None = None
    share: str = ""  # This says whose cookies go with the request.
    is_query: bool = False


class RemoteAgent:
    """The client of one agent.

    Its methods raise `ConnectorError`, `Refusal` if the egress guard refuses, and `RpcError` for the agent's own
    errors.
    """

    def __init__(
        self, name: str, config: A2aConfig, context: ConnectorContext, cookies: CookieStore[A2aRequest]
    ) -> None:
        self._cookies = cookies
        self._name = name
        self._config = config
        self._context = context
        self._limits = context.limits
        with self._translate_errors():
            try:
                self.url = filled_url(config.a2a, context.vault)
            except ValueError:
                raise NotSent("has an address that is not valid") from None
            self._headers = {name.lower(): context.vault.fill(value) for name, value in config.headers.items()}
        self.oauth = context.oauth.get(name, config.oauth, self.url) if config.oauth else None

    async def card(self) -> Card:
        url = self.url
        if not url.path.endswith(".json"):
            url = url.with_path(url.raw_path.rstrip("/") + a2a.CARD_PATH, encoded=True, keep_query=True)
        own = A2aRequest(is_query=True)
        async with self._open("GET", str(url), {"accept": _JSON}, None, own) as stream:
            reply = await stream.whole()
        if reply.status != 200:
            raise self._failure(reply, "is the agent's address, or that of its card")
        return self._read(self._decoded(self._body(reply, own)), Card)

    async def call(self, interface: Interface, method: str, params: Json, shape: type[T], a2a_request: A2aRequest) -> T:
        async with aclosing(self.stream(interface, method, params, shape, a2a_request, _JSON)) as answers:
            async for answer in answers:
                return answer
        raise ConnectionLost("ended its stream before answering")

    async def stream(
        self,
        interface: Interface,
        method: str,
        params: Json,
        shape: type[T],
        a2a_request: A2aRequest,
        accept: str = EVENT_STREAM,
    ) -> AsyncGenerator[T]:
        params = params | ({"tenant": interface.tenant} if interface.tenant else {})
        body = jsonrpc.encode(jsonrpc.request(1, method, params))
        async with self._open(
            "POST", interface.url, {"content-type": _JSON, "accept": accept}, body, a2a_request
        ) as stream:
            if stream.status == 200 and (stream.header("content-type") or "").lower().startswith(EVENT_STREAM):
                parser = sse.Parser(self._limits.response_size)
                async for chunk in stream.chunks():
                    for event in parser.feed(chunk):
                        yield self._result(self._cookies.hide(event.data, a2a_request, stream.url), shape)
                    if a2a_request.make_room:
                        await a2a_request.make_room(parser.unfinished, None)
                return
            reply = await stream.whole(a2a_request.make_room)
        if reply.status != 200 and not (reply.status in (400, 404, 500) and b'"jsonrpc"' in reply.body):
            raise self._failure(reply, "leads to a card that names the agent's JSON-RPC endpoint")
        yield self._result(self._body(reply, a2a_request), shape)

    def _body(self, reply: Reply, a2a_request: A2aRequest) -> bytes:
        return self._cookies.hide(as_utf8(reply.body, reply.header("content-type")), a2a_request, reply.url)

    @asynccontextmanager
    async def _open(
        self, method: str, url: str, own: dict[str, str], body: bytes | None, a2a_request: A2aRequest
    ) -> AsyncIterator[ReplyStream]:
        config = self._config
        headers = {**self._headers, **a2a_request.headers, **own, a2a.VERSION_HEADER: a2a.VERSION}
        # A connector that has credentials reaches only the hosts that the operator listed.
        rules = config.egress.only_listed() if config.headers or config.oauth or config.delegation else config.egress

        async def attempt(authorization: dict[str, str]) -> ReplyStream:
            if token := delegation_token(self._context, self._name, a2a_request.claims):
                headers[delegation.HEADER] = token
            a2a_request.sending()
            opening = self._context.egress.stream(
                method,
                url,
                headers | authorization,
                body,
                rules=rules,
                trusted=self.url,
                redirect="manual" if body else "follow",
                cookies=self._cookies,
                call=a2a_request,
            )
            return await stack.enter_async_context(opening)

        with self._translate_errors():
            # The stack also closes a reply that OAuth discards before it tries again.
            async with AsyncExitStack() as stack:
                yield await (self.oauth.send(attempt, lambda _: None) if self.oauth else attempt({}))

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except EgressDenied as denied:
            text = f"The gateway refused to call where the agent {self._name} points: {denied}."
            text += denied.advice(self._name)
            raise Refusal(Code.EGRESS_DENIED, text, "Do not retry. Tell a person.") from None
        except (SwarmgateError, NoToken, Unsendable) as error:
            raise NotSent(f"cannot be called, as {error}") from None
        except Unanswered as error:
            raise (ConnectionLost if error.sent else NotSent)(f"gave no answer, as {error}") from None
        except (TooLarge, sse.EventTooLarge):
            limit = show_size(self._limits.response_size)
            raise ReplyTooLarge(f"sent a reply larger than {limit} (limits.response_size)") from None

    def _failure(self, reply: Reply, advice: str) -> ConnectorError:
        status = reply.status
        if lacking := insufficient_scope(self._name, self._context, status, reply.headers, reply.body):
            return lacking
        answered, settings = f"answered HTTP {status}", f"connectors.{self._name}"
        if 300 <= status < 400 and (location := reply.header("location")):
            with suppress(ValueError):  # The query is left out, as it may hold a credential.
                answered += f", a redirect to {urljoin(str(reply.url), location).partition('?')[0]}"
        if status in (401, 403):
            setting = "oauth" if self.oauth else "headers"
            return NotSent(f"{answered}, refusing the gateway's credentials; check {settings}.{setting}")
        if status in (301, 302):  # Unlike 307 and 308, these two do not promise that nothing ran.
            return ConnectionLost(f"{answered}; check that {settings}.a2a {advice}")
        if status in (307, 308, 404, 405):
            return NotSent(f"{answered}; check that {settings}.a2a {advice}")
        return (NotSent if status in (400, 406, 413, 415, 429) else ConnectionLost)(answered)

    def _decoded(self, data: bytes) -> Any:
        try:
            return jsonrpc.decode(data, self._limits.json_depth)
        except RpcError as error:
            raise ConnectionLost(f"sent a reply that cannot be read ({error.message.rstrip('.')})") from None

    def _result(self, data: bytes, shape: type[T]) -> T:
        match self._decoded(data):
            case {"error": dict(error)}:
                raise RpcError.from_json(error)
            case {"result": result}:
                return self._read(result, shape)
        raise ConnectionLost("sent a reply that is not JSON-RPC")

    def _read(self, value: Any, shape: type[T]) -> T:
        try:
            return a2a.read(value, shape)
        except RpcError as error:
            raise ConnectionLost(f"sent a reply that cannot be used ({error.message.rstrip('.')})") from None
