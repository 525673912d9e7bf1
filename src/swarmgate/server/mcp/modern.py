"""Handles requests in MCP revision 2026-07-28, each of which stands alone."""

from functools import partial

from swarmgate.gateway import Gateway
from swarmgate.paging.clients import limit_of, name_in
from swarmgate.pipeline.call import METHODS, SILENT, Call
from swarmgate.protocol import eras, jsonrpc
from swarmgate.protocol.headers import NAME_PARAM, decode_value
from swarmgate.protocol.jsonrpc import HEADER_MISMATCH, INVALID_PARAMS, Json, RpcError, meta_of
from swarmgate.protocol.trace import Trace
from swarmgate.server.inbound import Headers, agent_of
from swarmgate.server.mcp.exchange import Exchange, log_level
from swarmgate.server.mcp.listing import LISTINGS, introduction, listing
from swarmgate.server.mcp.relay import RetryRelay
from swarmgate.server.mcp.rounds import Retry, Rounds, WaitingCalls
from swarmgate.server.mcp.streams import listen

_CACHEABLE = frozenset({"server/discover", "resources/read", *LISTINGS})
_STATUS = {
    jsonrpc.METHOD_NOT_FOUND: 404,
    jsonrpc.HEADER_MISMATCH: 400,
    jsonrpc.MISSING_CAPABILITY: 400,
    jsonrpc.UNSUPPORTED_VERSION: 400,
}
_LEGACY_CODES = {jsonrpc.RESOURCE_NOT_FOUND: INVALID_PARAMS, jsonrpc.URL_ELICITATION_REQUIRED: jsonrpc.REFUSED}


def _mismatch(header: str) -> RpcError:
    return RpcError(HEADER_MISMATCH, f"The {header} header is missing, or differs from the body.")


def _check(headers: Headers, method: str, params: Json) -> None:
    """Check `_meta`, then the headers, then the version. The official SDK reports faults in that order."""
    meta = params.get("_meta") or {}
    version = meta.get(eras.PROTOCOL_VERSION)
    if type(version) is not str or type(meta.get(eras.CLIENT_CAPABILITIES)) is not dict:
        raise RpcError(INVALID_PARAMS, f"params._meta needs {eras.PROTOCOL_VERSION} and {eras.CLIENT_CAPABILITIES}.")
    if headers.get("mcp-protocol-version") != version:
        raise _mismatch("mcp-protocol-version")
    if headers.get("mcp-method") != method:
        raise _mismatch("mcp-method")
    name = params.get(NAME_PARAM[method]) if method in NAME_PARAM else None
    if type(name) is str and ("mcp-name" not in headers or decode_value(headers["mcp-name"]) != name):
        raise _mismatch("mcp-name")
    if version != eras.MODERN:
        data = {"supported": [eras.MODERN], "requested": version}
        raise RpcError(jsonrpc.UNSUPPORTED_VERSION, f"This request needs protocol version {eras.MODERN}.", data)


def _respond(exchange: Exchange, message: Json, answer: Json | RpcError) -> None:
    """End the reply with `answer`, in this revision's form."""
    if isinstance(answer, RpcError):
        answer = RpcError(_LEGACY_CODES.get(answer.code, answer.code), answer.message, answer.data)
        return exchange.reply.end(jsonrpc.response(message["id"], answer), _STATUS.get(answer.code, 200))
    result = {"resultType": "complete", **answer, "_meta": {**meta_of(answer), eras.SERVER_INFO: eras.IMPLEMENTATION}}
    if message["method"] in _CACHEABLE and result["resultType"] == "complete":
        result |= eras.NOT_CACHED
    return exchange.reply.end(jsonrpc.response(message["id"], result))


class ModernHandler:
    """Answers one modern request, which may continue a call that was waiting for input."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._waiting = WaitingCalls(gateway.clock, gateway.limits, gateway.peers.mark)
        self._relay = RetryRelay(gateway.peers, self._waiting, gateway.limits)

    async def post(self, exchange: Exchange, message: Json) -> None:
        """Answer one message. Raises `RpcError` if it is malformed."""
        if "method" not in message or "id" not in message:
            return await self._accept(exchange)
        method, params = message["method"], message.get("params") or {}
        _check(exchange.headers, method, params)
        try:
            if method in METHODS:
                await self._call(exchange, message, params)
            elif method == "subscriptions/listen":
                return await listen(self._gateway, exchange, message, partial(_respond, exchange, message))
            else:
                _respond(exchange, message, await self._describe(exchange, method, params))
        except RpcError as error:
            _respond(exchange, message, error)
        return await exchange.reply.deliver()

    async def _accept(self, exchange: Exchange) -> None:
        """Acknowledge a notification or a response. Neither has any effect in this era."""
        exchange.reply.end()
        await exchange.reply.deliver()

    async def _describe(self, exchange: Exchange, method: str, params: Json) -> Json:
        if method == "server/discover":
            name = name_in(meta_of(params).get(eras.CLIENT_INFO))
            return {"supportedVersions": [eras.MODERN], **await introduction(self._gateway, exchange.token, name)}
        if method in LISTINGS:
            agent, declared = exchange.agent(meta_of(params)), meta_of(params)[eras.CLIENT_CAPABILITIES]
            return await listing(self._gateway, exchange.token, agent, method, params, declared)
        raise RpcError(jsonrpc.METHOD_NOT_FOUND, f"Unknown method: {method[:100]}")

    async def _call(self, exchange: Exchange, message: Json, params: Json) -> None:
        """Run a new call, or pass the answers in a retry to the call that is waiting for them."""
        meta, token, headers = params["_meta"], exchange.token, exchange.headers
        call = Call(
            token,
            agent_of(token, headers, meta),
            message["method"],
            params,
            Trace.received(meta, headers),
            SILENT,
            meta[eras.CLIENT_CAPABILITIES],
            None if (level := meta.get(eras.LOG_LEVEL)) is None else log_level(level),
            headers,
            client_limit=limit_of(name := name_in(meta.get(eras.CLIENT_INFO)), meta),
            client_name=name,
        )
        answers = params.get("inputResponses")
        if answers is not None and not (
            isinstance(answers, dict) and all(type(each) is dict for each in answers.values())
        ):
            raise RpcError(INVALID_PARAMS, "inputResponses must map each key to a result object.")
        respond = partial(_respond, exchange, message)
        if (state := params.get("requestState")) is not None:
            retry = Retry(call.token.id, call.method, params, call.log_level)
            if holder := self._gateway.peers.holder(state):
                self._gateway.tasks.spawn(self._relay.forward(holder, retry, exchange.reply, respond))
            else:
                self._waiting.claim(retry).resume(retry, exchange.reply, respond)
        else:
            rounds = call.client = Rounds(call, params, self._waiting, exchange.reply, respond)
            exchange.reply.on_disconnect = call.cancel  # In this era a client cancels by hanging up.
            with exchange.reply:
                answer = await self._gateway.pipeline.run(call)
            rounds.finish(call.ready_to_encode(answer))
            call.client = SILENT  # This breaks a reference cycle, which would wait for the garbage collector.
