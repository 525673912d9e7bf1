"""One conversation with an MCP server: the gateway's request ids, and the routing of what comes back."""

import asyncio
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from msgspec import Struct

from swarmgate.config.connectors import UrlConfig
from swarmgate.connectors.base import (
    PING,
    Caller,
    ConnectionLost,
    ConnectorContext,
    ConnectorError,
    ConnectorNotification,
    NotSent,
    Request,
)
from swarmgate.connectors.delegation import delegation_token
from swarmgate.connectors.mcp.transport import HANDSHAKES, RedirectRefused, Transport
from swarmgate.protocol import apps, delegation, eras, jsonrpc
from swarmgate.protocol.headers import NAME_PARAM, encode_value, param_values
from swarmgate.protocol.jsonrpc import INVALID_REQUEST, METHOD_NOT_FOUND, Json, RpcError, is_id, meta_of
from swarmgate.protocol.refusal import Refusal
from swarmgate.tasks import Tasks

_MODERN_META: Json = {
    eras.PROTOCOL_VERSION: eras.MODERN,
    eras.CLIENT_INFO: eras.IMPLEMENTATION,
    eras.CLIENT_CAPABILITIES: {},
}


class _Pending(Struct, eq=False):
    """A request that awaits its response, and the questions that the server has asked about it."""

    request: Request | None  # This is None for the gateway's own requests.
    questions: dict[Any, asyncio.Task[None]] = {}


class McpLink:
    """Sends requests over one transport, and passes the server's own messages to the callers that they concern."""

    def __init__(self, name: str, context: ConnectorContext, transport: Transport, passes_roots: bool) -> None:
        self.name = name
        self.transport = transport
        self.passes_roots = passes_roots
        self.share: str | None = None  # This is None until a caller has used the link.
        self.modern = False
        self.declares: Json | None = None  # A legacy server is told these capabilities, or all if this is None.
        self.hello: Json = {}  # This is the result of `server/discover` or `initialize`.
        self.capabilities: Json = {}
        self.roots_from: Request | None = None  # This caller supplies the roots that are asked for outside a call.
        self.roots_given = asyncio.Event()
        self.roots: Json | None = None  # This is the last answer that the server was given.
        self.own_resources = False  # The server's resources have changed since a caller began to use the link.
        self.acknowledged = asyncio.Event()  # The server has accepted the latest `subscriptions/listen`.
        self.missed_changes = False  # There was a gap between two `subscriptions/listen` streams.
        self._serves_sdk = False  # The server is written on Swarmgate's SDK.
        self.tasks = Tasks()
        self._context = context
        self._ids = count(1)
        self._pending: dict[int, _Pending] = {}
        self._answering: set[asyncio.Task[None]] = set()
        transport.on_message = self._receive

    def use_hello(self, hello: Json) -> None:
        """Note what the server said about itself in the handshake."""
        self.hello = hello
        self.capabilities = capabilities if isinstance(capabilities := hello.get("capabilities"), dict) else {}
        extras = self.capabilities.get("experimental")
        self._serves_sdk = isinstance(extras, dict) and eras.SDK in extras

    def bridged(self, declared: Json) -> Json:
        """Those of a client's capabilities that work through the gateway."""
        names = (name for name in eras.INPUT_METHODS.values() if name != "roots" or self.passes_roots)
        return {name: declared[name] for name in names if declared.get(name) is not None}

    @property
    def callers(self) -> list[Caller]:
        """The callers whose requests the server has yet to answer."""
        return [pending.request.caller for pending in self._pending.values() if pending.request]

    async def ping(self) -> None:
        """Return once the server has answered. An error is an answer too."""
        with suppress(RpcError):
            await self.send("server/discover" if self.modern else PING, {})

    async def call(self, request: Request) -> Json:
        """Send a caller's request, through as many rounds of input as a modern server asks for."""
        params, rounds = request.params, 0
        method = "server/discover" if request.method == PING and self.modern else request.method
        while True:
            try:
                result = await self.send(method, params, request)
            except RedirectRefused as refused:
                if request.is_query:
                    raise
                raise ConnectionLost(f"gave no answer, as {refused.reason}") from None
            except NotSent as error:
                if rounds and not request.is_query:  # An earlier round did run.
                    raise ConnectionLost(str(error)) from None
                raise
            if (kind := result.pop("resultType", "complete")) == "complete":
                return result
            if kind != "input_required":
                raise ConnectionLost(f"answered with a result of type {kind!r}, which the gateway did not ask for")
            params = await self._with_input(params, result, request.caller)
            if (rounds := rounds + 1) > self._context.config.limits.input_rounds:
                raise ConnectionLost("kept asking for more input (limits.input_rounds)")

    async def _with_input(self, params: Json, result: Json, caller: Caller) -> Json:
        """The parameters of the next round, with the caller's answers to what `result` asks."""
        params = {name: value for name, value in params.items() if name not in ("inputResponses", "requestState")}
        if questions := result.get("inputRequests"):
            params["inputResponses"] = await _answers(caller, questions)
        else:
            await self._context.clock.sleep(0.1)  # The server only wants to be asked again.
        if result.get("requestState") is not None:
            params["requestState"] = result["requestState"]
        return params

    async def send(self, method: str, params: Json, request: Request | None = None) -> Json:
        """Send one request, and return its result. Cancelling this cancels the request upstream."""
        request_id = next(self._ids)
        meta, headers = self._envelope(request_id, method, params, request)
        message = jsonrpc.request(request_id, method, {**params, "_meta": meta} if meta else params)
        pending = self._pending[request_id] = _Pending(request)
        try:
            reply = await self.transport.exchange(message, headers, partial(self._receive, pending=pending), request)
        except asyncio.CancelledError:
            if method not in HANDSHAKES and not (self.modern and self.transport.over_http):
                self.tasks.spawn(self._tell(jsonrpc.notification(eras.CANCELLED, {"requestId": request_id})))
            raise
        finally:
            del self._pending[request_id]
            for question in pending.questions.values():
                question.cancel()
        if reply.get("error") is not None:
            raise RpcError.from_json(reply["error"])
        if not isinstance(result := reply.get("result"), dict):
            raise ConnectionLost("sent a reply that holds neither a result object nor an error")
        return result

    def _envelope(
        self, request_id: int, method: str, params: Json, request: Request | None
    ) -> tuple[Json, dict[str, str]]:
        """The `_meta` and the HTTP headers that go with a request."""
        if request:
            headers = request.trace.fields()
            # Progress is always asked for, because it keeps a long call alive.
            meta = {**meta_of(params), **headers, "progressToken": request_id}
            if self._serves_sdk:
                meta[eras.SDK] = self._audience()
        else:
            meta, headers = dict(meta_of(params)), {}
        if token := delegation_token(self._context, self.name, request.claims if request else {}):
            if isinstance(self._context.config.connectors[self.name], UrlConfig):
                headers[delegation.HEADER] = token
            else:
                meta[delegation.META] = token
        if not self.modern:
            return meta, headers
        meta |= _MODERN_META
        if self.transport.over_http:
            headers["mcp-protocol-version"], headers["mcp-method"] = eras.MODERN, method
            if named_by := NAME_PARAM.get(method):
                headers["mcp-name"] = encode_value(params[named_by])
        if request:
            if request.capabilities:
                extension = apps.CAPABILITY if apps.shows_apps(request.capabilities) else {}
                meta[eras.CLIENT_CAPABILITIES] = self.bridged(request.capabilities) | extension
            if request.log_level:
                meta[eras.LOG_LEVEL] = request.log_level
            if request.param_headers and self.transport.over_http:
                for header, value in param_values(request.param_headers, params.get("arguments")).items():
                    headers[header] = encode_value(value)
        else:  # A server may list its apps only to a client that can show them.
            meta[eras.CLIENT_CAPABILITIES] = apps.CAPABILITY
        return meta, headers

    def _audience(self) -> Json:
        """What a server on the SDK needs to know about how its results will be shown."""
        config = self._context.config
        own = config.connectors[self.name]
        return {
            "prefix": self.name if own.prefix else "",
            "mask": own.mask.over(config.mask).model_dump(exclude_defaults=True, exclude={"round_trip"}),
        }

    async def _tell(self, message: Json) -> None:
        """Send a message that gets no response. Nobody waits for it, so a failure is ignored."""
        with suppress(ConnectorError, Refusal, TimeoutError):
            async with self._context.clock.timeout(self._context.config.limits.connect_timeout):
                await self.transport.send(message)

    def _receive(self, message: Json, pending: _Pending | None = None) -> None:
        """Route a server's request or notification. `pending` is the request on whose stream it came, if known."""
        method, params = message["method"], message.get("params")
        params = params if isinstance(params, dict) else {}
        if not isinstance(method, str):
            return
        if is_id(message.get("id")):
            self._question(message["id"], method, params, pending)
        elif method == eras.PROGRESS:
            token = params.get("progressToken")
            if type(token) is int and (pending := self._pending.get(token)) and pending.request:
                pending.request.caller.notify(method, params)
        elif method == "notifications/subscriptions/acknowledged":
            self.acknowledged.set()
            if self.missed_changes:  # Missed changes are not replayed, so the lists must be read again.
                self.missed_changes = False
                self._announce(eras.LIST_CHANGES["toolsListChanged"], {})
        elif method == eras.CANCELLED:
            self._cancelled(params.get("requestId"))
        elif (pending := pending or self._concerned(method)) and pending.request and not _is_change(method):
            pending.request.caller.notify(method, params)
        else:
            self._announce(method, params)

    def _cancelled(self, request_id: Any) -> None:
        if not is_id(request_id):
            return
        if self.modern:  # A modern server sends no requests, so this ends one of the gateway's.
            self.transport.abandon(request_id)
        for each in self._pending.values():
            if question := each.questions.get(request_id):
                question.cancel()

    def _announce(self, method: str, params: Json) -> None:
        """Pass on a notification that belongs to no call, to the agents that may hear it."""
        share = self.share
        if method == eras.LIST_CHANGES["resourcesListChanged"] and share:
            self.own_resources = True
        elif method in eras.LIST_CHANGES.values():
            share = ""
        # What a shared server says outside any call could be about anybody's call, so nobody hears it.
        if share or (share == "" and _is_change(method)):
            self._context.announce(ConnectorNotification(self.name, share, method, params))

    def _concerned(self, method: str) -> _Pending | None:
        """The call that a message on a shared channel is about. It never guesses between tokens."""
        calls = [(pending, pending.request) for pending in self._pending.values() if pending.request]
        if not calls or len({request.agent.token_id for _, request in calls}) > 1:
            return None
        needs = eras.INPUT_METHODS.get(method)
        ranked = [
            (needs in request.capabilities, not pending.questions, not request.is_query) for pending, request in calls
        ]
        return calls[ranked.index(max(ranked))][0]

    def _question(self, question_id: Any, method: str, params: Json, pending: _Pending | None) -> None:
        """Start to answer a legacy server's own request."""
        if len(self._answering) >= self._context.config.limits.calls_in_flight:
            return
        pending = pending or self._concerned(method)
        request = pending.request if pending else None
        request = request or (self.roots_from if method == "roots/list" else None)
        task = self.tasks.spawn(self._answer(question_id, method, params, request))
        self._answering.add(task)
        task.add_done_callback(self._answering.discard)
        if pending and pending.request:
            questions = pending.questions
            questions[question_id] = task
            task.add_done_callback(lambda _: questions.pop(question_id, None))

    async def _answer(self, question_id: Any, method: str, params: Json, request: Request | None) -> None:
        answer: Json | RpcError
        if method == "ping":
            answer = {}
        elif method not in eras.INPUT_METHODS or (method == "roots/list" and not self.passes_roots):
            answer = RpcError(METHOD_NOT_FOUND, f"The gateway does not pass on {method}.")
        elif request is None:
            answer = RpcError(INVALID_REQUEST, "The gateway cannot tell which caller this request is for.")
        else:
            try:
                answer = (await request.caller.ask({"input": {"method": method, "params": params}}))["input"]
            except RpcError as error:
                answer = RpcError(INVALID_REQUEST, error.message)
        await self._tell(jsonrpc.response(question_id, answer))
        if method == "roots/list":
            self.roots = answer if isinstance(answer, dict) else self.roots
            self.roots_given.set()

    async def close(self) -> None:
        await self.tasks.cancel()
        await self.transport.close()


def _is_change(method: str) -> bool:
    return method == eras.RESOURCE_UPDATED or method in eras.LIST_CHANGES.values()


async def _answers(caller: Caller, questions: Any) -> Json:
    """Put a modern server's input requests to the caller."""
    well_formed = isinstance(questions, dict) and all(
        isinstance(question, dict) and str(question.get("method")) in eras.INPUT_METHODS
        for question in questions.values()
    )
    if not well_formed:
        raise ConnectionLost("asked for a kind of input that MCP does not define")
    answers = await caller.ask(questions)
    for answer in answers.values():
        if isinstance(answer, RpcError):  # A modern server cannot be sent an error in place of an answer.
            raise answer
    return dict(answers)
