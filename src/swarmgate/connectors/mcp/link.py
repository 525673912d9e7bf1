"""One conversation with an MCP server: our request ids, and the routing of what it sends back."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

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
from swarmgate.protocol import delegation, eras, jsonrpc
from swarmgate.protocol.headers import NAME_PARAM, encode_value, param_values
from swarmgate.protocol.jsonrpc import INVALID_REQUEST, METHOD_NOT_FOUND, Json, RpcError, is_id, meta_of
from swarmgate.protocol.refusal import Refusal
from swarmgate.tasks import Tasks


@dataclass(slots=True)
class _Sent:
    request: Request | None  # None for the gateway's own requests
    questions: dict[Any, asyncio.Task[None]] = field(default_factory=dict)


class McpLink:
    def __init__(self, name: str, host: ConnectorContext, transport: Transport, passes_roots: bool) -> None:
        self.name = name
        self.transport = transport
        self.passes_roots = passes_roots
        self.share: str | None = None  # None until a caller has used it
        self.modern = False
        self.declares: Json | None = None  # to a legacy server; None for all that can be bridged
        self.hello: Json = {}  # the result of `server/discover` or `initialize`
        self.roots_from: Request | None = None  # whose roots to give when they are asked for outside a call
        self.roots_given = asyncio.Event()
        self.own_resources = False  # its resources have changed since a caller began to use it
        self.acknowledged = asyncio.Event()  # the server has accepted the latest `subscriptions/listen`
        self.missed_changes = False  # there was a gap between two such streams
        self.tasks = Tasks()
        self._host = host
        self._ids = count(1)
        self._sent: dict[int, _Sent] = {}
        self._answering: set[asyncio.Task[None]] = set()
        transport.on_message = self._receive

    @property
    def capabilities(self) -> Json:
        capabilities = self.hello.get("capabilities")
        return capabilities if isinstance(capabilities, dict) else {}

    def bridged(self, declared: Json) -> Json:
        """Of a client's capabilities, those that work through the gateway."""
        if not declared:
            return {}
        names = (name for name in eras.INPUT_METHODS.values() if name != "roots" or self.passes_roots)
        return {name: declared[name] for name in names if declared.get(name) is not None}

    async def call(self, request: Request) -> Json:
        """A caller's request, through as many rounds of input as a modern server asks for."""
        params = request.params
        method = "server/discover" if request.method == PING and self.modern else request.method
        for rounds in range(self._host.config.limits.input_rounds + 1):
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
            kind = result.pop("resultType", "complete")
            if kind == "complete":
                return result
            if kind != "input_required":
                raise ConnectionLost(f"answered with a result of type {kind!r}, which the gateway did not ask for")
            params = {name: value for name, value in params.items() if name not in ("inputResponses", "requestState")}
            if questions := result.get("inputRequests"):
                params["inputResponses"] = await _answers(request.caller, questions)
            else:
                await self._host.clock.sleep(0.1)  # it only wants to be asked again
            if result.get("requestState") is not None:
                params["requestState"] = result["requestState"]
        raise ConnectionLost("kept asking for more input (limits.input_rounds)")

    async def send(self, method: str, params: Json, request: Request | None = None) -> Json:
        """One request and its result. Cancelling this cancels it upstream."""
        request_id = next(self._ids)
        meta, headers = self._envelope(request_id, method, params, request)
        message = jsonrpc.request(request_id, method, {**params, "_meta": meta} if meta else params)
        sent = self._sent[request_id] = _Sent(request)
        try:
            reply = await self.transport.exchange(message, headers, lambda related: self._receive(related, sent))
        except asyncio.CancelledError:
            if method not in HANDSHAKES and not (self.modern and self.transport.over_http):
                self.tasks.spawn(self._tell(jsonrpc.notification(eras.CANCELLED, {"requestId": request_id})))
            raise
        finally:
            del self._sent[request_id]
            for question in sent.questions.values():
                question.cancel()
        if reply.get("error") is not None:
            raise RpcError.from_json(reply["error"])
        if not isinstance(result := reply.get("result"), dict):
            raise ConnectionLost("sent a reply that holds neither a result object nor an error")
        return result

    def _envelope(
        self, request_id: int, method: str, params: Json, request: Request | None
    ) -> tuple[Json, dict[str, str]]:
        meta, headers = dict(meta_of(params)), {}
        if request:
            headers = request.trace.fields()
            meta |= headers
            meta["progressToken"] = request_id  # always asked for, as progress keeps a long call alive
        if request and isinstance(extras := self.capabilities.get("experimental"), dict) and eras.SDK in extras:
            meta[eras.SDK] = self._audience()
        if token := delegation_token(self._host, self.name, request.claims if request else {}):
            if isinstance(self._host.config.connectors[self.name], UrlConfig):
                headers[delegation.HEADER] = token
            else:
                meta[delegation.META] = token
        if self.modern:
            meta[eras.PROTOCOL_VERSION] = eras.MODERN
            meta[eras.CLIENT_INFO] = eras.IMPLEMENTATION
            meta[eras.CLIENT_CAPABILITIES] = self.bridged(request.capabilities) if request else {}
            if request and request.log_level:
                meta[eras.LOG_LEVEL] = request.log_level
        if self.modern and self.transport.over_http:
            headers["mcp-protocol-version"], headers["mcp-method"] = eras.MODERN, method
            if method in NAME_PARAM:
                headers["mcp-name"] = encode_value(params[NAME_PARAM[method]])
            if request and request.param_headers:
                for header, value in param_values(request.param_headers, params.get("arguments")).items():
                    headers[header] = encode_value(value)
        return meta, headers

    def _audience(self) -> Json:
        config = self._host.config
        own = config.connectors[self.name]
        return {
            "prefix": self.name if own.prefix else "",
            "mask": own.mask.over(config.mask).model_dump(exclude_defaults=True, exclude={"round_trip"}),
        }

    async def _tell(self, message: Json) -> None:
        with suppress(ConnectorError, Refusal, TimeoutError):
            async with self._host.clock.timeout(self._host.config.limits.connect_timeout):
                await self.transport.send(message)

    def _receive(self, message: Json, sent: _Sent | None = None) -> None:
        """A server's request or notification. `sent` is the request on whose stream it came, if that is known."""
        method, params = message["method"], message.get("params")
        params = params if isinstance(params, dict) else {}
        if not isinstance(method, str):
            return
        if is_id(message.get("id")):
            self._question(message["id"], method, params, sent)
        elif method == eras.PROGRESS:
            token = params.get("progressToken")
            if type(token) is int and (sent := self._sent.get(token)) and sent.request:
                sent.request.caller.notify(method, params)
        elif method == "notifications/subscriptions/acknowledged":
            self.acknowledged.set()
            if self.missed_changes:  # there is no replay, so look again
                self.missed_changes = False
                self._announce(eras.LIST_CHANGES["toolsListChanged"], {})
        elif method == eras.CANCELLED:
            self._cancelled(params.get("requestId"))
        elif (sent := sent or self._concerned(method)) and sent.request and not _is_change(method):
            sent.request.caller.notify(method, params)
        else:
            self._announce(method, params)

    def _cancelled(self, request_id: Any) -> None:
        if not is_id(request_id):
            return
        if self.modern:  # it has no requests of its own, so this ends one of ours, such as `subscriptions/listen`
            self.transport.abandon(request_id)
        for each in self._sent.values():
            if question := each.questions.get(request_id):
                question.cancel()

    def _announce(self, method: str, params: Json) -> None:
        share = self.share
        if method == eras.LIST_CHANGES["resourcesListChanged"] and share:
            self.own_resources = True
        elif method in eras.LIST_CHANGES.values():
            share = ""
        # What a shared server says outside any call could be about anybody's call, so nobody hears it.
        if share or (share == "" and _is_change(method)):
            self._host.announce(ConnectorNotification(self.name, share, method, params))

    def _concerned(self, method: str) -> _Sent | None:
        """The call that a message on a shared channel is about. It never guesses between tokens."""
        calls = [(sent, sent.request) for sent in self._sent.values() if sent.request]
        if not calls or len({request.agent.token_id for _, request in calls}) > 1:
            return None
        needs = eras.INPUT_METHODS.get(method)
        ranked = [(needs in request.capabilities, not sent.questions, not request.is_query) for sent, request in calls]
        return calls[ranked.index(max(ranked))][0]

    def _question(self, question_id: Any, method: str, params: Json, sent: _Sent | None) -> None:
        """A legacy server's own request."""
        if len(self._answering) >= self._host.config.limits.calls_in_flight:
            return
        sent = sent or self._concerned(method)
        request = sent.request if sent else None
        request = request or (self.roots_from if method == "roots/list" else None)
        task = self.tasks.spawn(self._answer(question_id, method, params, request))
        self._answering.add(task)
        task.add_done_callback(self._answering.discard)
        if sent and sent.request:
            questions = sent.questions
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
            self.roots_given.set()

    async def close(self) -> None:
        await self.tasks.cancel()
        await self.transport.close()


def _is_change(method: str) -> bool:
    return method == eras.RESOURCE_UPDATED or method in eras.LIST_CHANGES.values()


async def _answers(caller: Caller, questions: Any) -> Json:
    well_formed = isinstance(questions, dict) and all(
        isinstance(question, dict) and str(question.get("method")) in eras.INPUT_METHODS
        for question in questions.values()
    )
    if not well_formed:
        raise ConnectionLost("asked for a kind of input that MCP does not define")
    answers = await caller.ask(questions)
    for answer in answers.values():
        if isinstance(answer, RpcError):  # a modern server cannot be sent an error in place of an answer
            raise answer
    return dict(answers)
