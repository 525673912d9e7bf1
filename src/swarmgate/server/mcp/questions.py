"""Asks a legacy client for input. A request goes out on the call's stream, and its answer comes in a new POST."""

import asyncio
import secrets

from msgspec import Struct

from swarmgate.connectors.base import Answers
from swarmgate.fleet.peers import Peers
from swarmgate.protocol import eras, jsonrpc
from swarmgate.protocol.jsonrpc import INVALID_REQUEST, Json, RequestId, RpcError
from swarmgate.server.reply import HttpReply

_ANSWER = "session.answer"
_NO_STREAM = "The client has no open event stream, so it cannot be asked for input."


class Questions:
    """The requests to legacy clients that await an answer."""

    def __init__(self, peers: Peers) -> None:
        self._peers = peers
        peers.on(_ANSWER, lambda notice: self.answer(notice["session"], notice["response"]))
        self._open: dict[tuple[str, RequestId], tuple[HttpReply, asyncio.Future[Json | RpcError]]] = {}

    async def ask(self, session_id: str, reply: HttpReply, request: Json) -> Json | RpcError:
        if reply.ended or not reply.can_stream:
            return RpcError(INVALID_REQUEST, _NO_STREAM)
        question_id, answer = self._peers.mark(secrets.token_hex(8)), asyncio.Future[Json | RpcError]()
        self._open[session_id, question_id] = reply, answer
        reply.on_disconnect = lambda: self._abandon(reply)
        try:
            params = eras.legacy_question(request, question_id)
            reply.push(jsonrpc.request(question_id, request["method"], params), must_arrive=True)
            return await answer
        except asyncio.CancelledError:
            reply.push(jsonrpc.notification(eras.CANCELLED, {"requestId": question_id}))
            raise
        finally:
            del self._open[session_id, question_id]

    async def answer(self, session_id: str, response: Json) -> None:
        """Pass a response to the call that asked. Raises `StoreUnavailable` if its replica cannot be reached."""
        if holder := self._peers.holder(response["id"]):
            await self._peers.send(holder, _ANSWER, {"session": session_id, "response": response})
        _, answer = self._open.get((session_id, response["id"]), (None, None))
        if answer and not answer.done():
            result = response.get("result")
            answer.set_result(result if isinstance(result, dict) else RpcError.from_json(response.get("error")))

    def _abandon(self, reply: HttpReply) -> None:
        """Fail the questions of a closed stream. It cannot be resumed, so the client would never see the result."""
        for asked_on, answer in self._open.values():
            if asked_on is reply and not answer.done():
                answer.set_result(RpcError(INVALID_REQUEST, _NO_STREAM))


class SessionClient(Struct):
    """The `ClientChannel` of a legacy call."""

    _session_id: str
    _reply: HttpReply
    _questions: Questions

    @property
    def present(self) -> bool:
        return not self._reply.ended

    def notify(self, method: str, params: Json) -> None:
        self._reply.push(jsonrpc.notification(method, params))

    async def ask(self, requests: dict[str, Json]) -> Answers:
        return {key: await self._questions.ask(self._session_id, self._reply, each) for key, each in requests.items()}
