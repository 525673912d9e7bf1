"""Relays a modern retry to the replica that holds its call, when the client has sent it to another.

client <-- reply --> this replica --- retry, hang-up --> the holder
                                  <-- notifications, answer --
"""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict

from swarmgate.config.limits import Limits
from swarmgate.fleet.peers import Peers
from swarmgate.protocol.jsonrpc import INVALID_PARAMS, REFUSED, Json, RpcError
from swarmgate.server.mcp.rounds import Respond, Retry, WaitingCalls
from swarmgate.server.reply import HttpReply
from swarmgate.storage.redis import StoreUnavailable

_RETRY, _HANG_UP, _BACK = "round.retry", "round.hang_up", "round.back"
_POLL_INTERVAL = 0.25  # The holder's presence is checked at this interval, in seconds.
_UNKNOWN = "The call may or may not have taken effect. Read the current state before you start it again."


class _RemoteReply:
    """Stands in for a reply that another replica is writing, on the replica that holds the call."""

    def __init__(self, peers: Peers, replica: str, id: str, backlog: int) -> None:
        self.on_disconnect: Callable[[], None] | None = None
        self._peers, self._replica, self._id, self._backlog = peers, replica, id, backlog
        self._in_transit: set[asyncio.Future[int]] = set()
        self._ended = False

    @property
    def ended(self) -> bool:
        return self._ended or self._peers.away or self._replica not in self._peers.present

    def push(self, message: Json) -> None:
        if not self._ended and len(self._in_transit) < self._backlog:
            self._in_transit.add(sent := self._peers.send(self._replica, _BACK, {"id": self._id, "push": message}))
            sent.add_done_callback(self._in_transit.discard)

    def respond(self, answer: Json | RpcError) -> None:
        self._ended = True
        body = {"error": answer.to_json()} if isinstance(answer, RpcError) else {"result": answer}
        self._peers.send(self._replica, _BACK, {"id": self._id, **body})

    def hang_up(self) -> None:
        self._ended = True
        if self.on_disconnect:
            self.on_disconnect()


class RetryRelay:
    """Forwards retries to other replicas, and resumes the calls whose retries were forwarded to this one."""

    def __init__(self, peers: Peers, waiting: WaitingCalls, limits: Limits) -> None:
        self._peers = peers
        self._waiting = waiting
        self._limits = limits
        self._forwarded: dict[str, tuple[HttpReply, Respond, asyncio.Event]] = {}
        self._held: dict[str, _RemoteReply] = {}
        peers.on(_RETRY, self._resume)
        peers.on(_HANG_UP, self._hang_up)
        peers.on(_BACK, self._pass_on)

    async def forward(self, holder: str, retry: Retry, reply: HttpReply, respond: Respond) -> None:
        """Send a retry to `holder`, and relay what comes back. The reply ends even if the holder dies."""
        id, over, peers = secrets.token_hex(8), asyncio.Event(), self._peers
        self._forwarded[id], misses = (reply, respond, over), peers.misses
        reply.on_disconnect = over.set
        try:
            if not await peers.send(holder, _RETRY, {"id": id, "from": peers.name, "retry": asdict(retry)}):
                return respond(RpcError(INVALID_PARAMS, f"The replica that held this call has stopped. {_UNKNOWN}"))
            peers.present |= {holder}
            while not over.is_set() and holder in peers.present and not peers.away and peers.misses == misses:
                with suppress(TimeoutError):
                    await asyncio.wait_for(over.wait(), _POLL_INTERVAL)
        except StoreUnavailable:
            away = "The gateway cannot reach its shared store (Redis). Send the same answers again in a few seconds."
            return respond(RpcError(REFUSED, away))
        finally:
            unanswered = self._forwarded.pop(id, None)
        if unanswered:
            peers.send(holder, _HANG_UP, {"id": id})
            respond(RpcError(REFUSED, f"The replica that holds this call is out of reach. {_UNKNOWN}"))
        return None

    async def _pass_on(self, body: Json) -> None:
        if (forwarded := self._forwarded.get(body["id"])) is None:
            return
        reply, respond, over = forwarded
        if "push" in body:
            reply.push(body["push"])
        else:
            del self._forwarded[body["id"]]
            respond(body["result"] if "result" in body else RpcError.from_json(body["error"]))
            over.set()

    async def _resume(self, body: Json) -> None:
        id, retry = body["id"], Retry(**body["retry"])
        remote = self._held[id] = _RemoteReply(self._peers, body["from"], id, self._limits.stream_backlog)

        def respond(answer: Json | RpcError) -> None:
            self._held.pop(id, None)
            remote.respond(answer)

        try:
            self._waiting.claim(retry).resume(retry, remote, respond)
        except RpcError as error:
            respond(error)

    async def _hang_up(self, body: Json) -> None:
        if remote := self._held.pop(body["id"], None):
            remote.hang_up()
