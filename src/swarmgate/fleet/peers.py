"""Messages between this replica and the others. They are encrypted, so Redis can neither read nor forge them."""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field

from swarmgate.auth.vault import decrypt, encrypt
from swarmgate.config.limits import Limits
from swarmgate.errors import SwarmgateError
from swarmgate.fleet.broadcast import Broadcast
from swarmgate.protocol import jsonrpc
from swarmgate.protocol.jsonrpc import Json
from swarmgate.storage.redis import StoreUnavailable
from swarmgate.tasks import Tasks

log = logging.getLogger(__name__)

Handler = Callable[[Json], Awaitable[Json | None]]

_PURPOSE = "broadcast"
_ANSWER, _MISSED = "answer", "missed"
_ENVELOPE = 8  # A message adds at most this many levels of nesting around a client's own JSON.
_MOST_OFFERED = 100  # This many offered messages may be on their way to Redis.
_LARGEST_OFFER = 16 * 1024  # An offered message may have this many bytes.


@dataclass
class BroadcastResult:
    """What came of asking the others."""

    sent: bool = True
    answers: list[Json] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    silent: int = 0

    def warnings(self, otherwise: str = "as soon as they next read the database") -> list[str]:
        if not self.sent:
            return [f"Redis is unavailable, so the other replicas were not told. They follow {otherwise}."]
        found = [f"Another replica could not follow: {each}" for each in dict.fromkeys(self.failures)]
        if self.silent:
            found.append(f"{self.silent} other replica(s) did not confirm. If they still run, they follow {otherwise}.")
        return found


@dataclass
class _Question:
    answers: dict[str, Json] = field(default_factory=dict)  # They are keyed by replica.
    news: asyncio.Event = field(default_factory=asyncio.Event)


class Peers:
    def __init__(self, broadcast: Broadcast, key: bytes, limits: Limits) -> None:
        self.name = broadcast.replica  # It is empty on a single gateway.
        self.present: frozenset[str] = frozenset()
        self.away = False  # Redis is out of reach.
        self.misses = 0  # Messages may have been lost this many times.
        self.on_missed: list[Callable[[], Coroutine[None, None, None]]] = []
        self._broadcast = broadcast
        self._key = key
        self._limits = limits
        self._tasks = Tasks()
        self._handlers: dict[str, Handler] = {_MISSED: self._missed}
        self._questions: dict[str, _Question] = {}
        self._offered: set[asyncio.Future[list[bytes]]] = set()
        self._joined = self._unsent = False

    def on(self, topic: str, handler: Handler) -> None:
        """Handlers begin in the order of their messages, and none waits for an earlier one to end."""
        self._handlers[topic] = handler

    def mark(self, handle: str) -> str:
        """Put this replica's name in front of the handle of something that only it holds, so others can find it."""
        return f"{self.name}.{handle}" if self.name else handle

    def holder(self, handle: object) -> str | None:
        """The other replica that marked this handle, if one did."""
        name, dot, _ = handle.partition(".") if isinstance(handle, str) else ("", "", "")
        is_a_name = len(name) == len(self.name) and name.isalnum()
        return name if dot and is_a_name and name != self.name else None

    def _pack(self, topic: str, body: Json, question: str | None = None) -> bytes:
        return encrypt(self._key, jsonrpc.encode([self.name, topic, body, question]), _PURPOSE)

    def _post(self, message: bytes) -> asyncio.Future[list[bytes]]:
        posted = self._broadcast.post(message)
        posted.add_done_callback(self._note_failure)
        return posted

    def _note_failure(self, sending: asyncio.Future[list[bytes]] | asyncio.Future[int]) -> None:
        self._unsent |= sending.cancelled() or sending.exception() is not None

    def tell(self, topic: str, body: Json) -> None:
        if self.name:
            self._post(self._pack(topic, body))

    def offer(self, topic: str, body: Json) -> None:
        """Like `tell`, but drop a message that is large or finds Redis behind. An upstream can send any number."""
        if self.name and len(self._offered) < _MOST_OFFERED:
            message = self._pack(topic, body)
            if len(message) <= _LARGEST_OFFER:
                self._offered.add(posted := self._post(message))
                posted.add_done_callback(self._offered.discard)

    def send(self, replica: str, topic: str, body: Json) -> asyncio.Future[int]:
        """Send to one replica. The reply is 0 if it has stopped, and may raise `StoreUnavailable`."""
        sent = self._broadcast.send(replica, self._pack(topic, body))
        sent.add_done_callback(self._note_failure)
        return sent

    async def ask(self, topic: str, body: Json, timeout: float | None = None) -> BroadcastResult:
        """Tell all, and wait until each has done its part or has gone."""
        if not self.name:
            return BroadcastResult()
        id, question, asked = secrets.token_hex(8), _Question(), None
        self._questions[id] = question
        try:
            asked = {each.decode() for each in await self._post(self._pack(topic, body, id))}
            self.present |= asked
            async with asyncio.timeout(timeout or self._limits.redis_timeout):
                while (asked & self.present) - question.answers.keys() and not self.away:
                    question.news.clear()
                    await question.news.wait()
        except (StoreUnavailable, TimeoutError):
            pass
        finally:
            del self._questions[id]
        if asked is None:
            return BroadcastResult(sent=False)
        answers = question.answers.values()
        return BroadcastResult(
            answers=[each["done"] for each in answers if "done" in each],
            failures=[each["failed"] for each in answers if "failed" in each],
            silent=len(asked - question.answers.keys()),
        )

    async def join(self) -> None:
        """Begin to listen. Once this returns, every later message either arrives or causes a call of `on_missed`."""
        if self.name:
            self._joined = True
            await self._read()
            self._tasks.spawn(self._listen())

    async def leave(self) -> None:
        await self._tasks.cancel()
        if self._joined:
            await self._broadcast.leave()

    async def _listen(self) -> None:
        while True:
            await self._read()

    async def _read(self) -> None:
        try:
            news = await self._broadcast.read()
        except Exception as error:
            if not self.away and not isinstance(error, StoreUnavailable):
                log.error("The other replicas cannot be heard. %s", error)
            self.away = True
        else:
            was_away, self.away, self.present = self.away, False, news.present
            if self._unsent:
                self._unsent = False
                self.tell(_MISSED, {})
            for message in news.messages:
                self._hear(message)
            if was_away or news.gap:
                self._tasks.spawn(self._missed({}))
        for question in self._questions.values():
            question.news.set()

    async def _missed(self, _: Json) -> None:
        self.misses += 1
        for catch_up in self.on_missed:
            self._tasks.spawn(catch_up())

    def _hear(self, message: bytes) -> None:
        try:
            plain = decrypt(self._key, message, _PURPOSE)
            sender, topic, body, question = jsonrpc.decode(plain, self._limits.json_depth + _ENVELOPE)
        except (SwarmgateError, jsonrpc.RpcError):
            log.error("A message in Redis is not from a replica with this master key, and is ignored.")
            return
        if topic != _ANSWER:
            self._tasks.spawn(self._answer(sender, topic, body, question))
        elif asked := self._questions.get(body["question"]):
            asked.answers[sender] = body

    async def _answer(self, sender: str, topic: str, body: Json, question: str | None) -> None:
        answer: Json = {"done": {}}
        try:
            if handler := self._handlers.get(topic):  # A command serves no clients, and a later release may add topics.
                answer = {"done": await handler(body) or {}}
        except SwarmgateError as error:
            answer = {"failed": str(error)}
        except Exception:
            log.exception("Word from another replica could not be followed")
            answer = {"failed": "it failed, and its log says why"}
        if question:
            with suppress(StoreUnavailable):
                await self.send(sender, _ANSWER, answer | {"question": question})
