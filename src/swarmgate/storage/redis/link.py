"""One replica's line to Redis.

Scripts run in the order in which they were asked for. All that is asked for while a round trip is under way shares
the next one, and so shares Redis's write to disk. After a failure everything fails at once until Redis answers again.
"""

import asyncio
import logging
import secrets
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from pydantic import SecretStr
from redis.asyncio import Redis
from redis.asyncio.client import PubSub
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import MasterDownError, NoScriptError, OutOfMemoryError, ReadOnlyError, RedisError, ResponseError

from swarmgate.clock import Clock
from swarmgate.config.fleet import shown
from swarmgate.config.limits import Limits
from swarmgate.storage.redis import StoreUnavailable
from swarmgate.storage.redis.script import PREFIX, Script, micros
from swarmgate.tasks import Tasks

log = logging.getLogger(__name__)

_RETRY = 0.2  # seconds between attempts to reach Redis again
_UNHURRIED = 0.05  # seconds for which a request that nobody waits on looks for a round trip to share
_MOST_OWED = 10_000
_CANNOT_STORE = ("MISCONF", "BUSY", "NOREPLICAS")  # the driver has no classes for these
_DEMOTED = (ReadOnlyError, MasterDownError)


@dataclass(slots=True)
class _Request:
    script: Script
    operation: str
    arguments: Sequence[object]
    values: Sequence[bytes]
    reply: asyncio.Future[Any]
    owed: bool = False


class RedisLink:
    def __init__(self, url: SecretStr, clock: Clock, limits: Limits) -> None:
        self.client = Redis.from_url(  # for what is no script: blocking reads and subscriptions
            url.get_secret_value(),
            socket_timeout=limits.redis_timeout,
            socket_connect_timeout=limits.redis_timeout,
            socket_keepalive=True,
            retry=Retry(NoBackoff(), 0),  # a script whose answer was lost must not run twice
            protocol=2,
        )
        self.clock = clock
        self.address = shown(url)
        self.replica = secrets.token_hex(8)
        self.failure: str | None = None  # why Redis is out of reach, while it is
        self.round_trips = 0
        self.tasks = Tasks()
        self.hearing = False  # whether other replicas' rings arrive
        self.on_ring: list[Callable[[str], None]] = []
        self.on_missed: list[Callable[[], None]] = []  # rings may have been lost
        # Channels are not kept apart by database, as keys are.
        self._channel = f"{PREFIX}rings:{self.client.connection_pool.connection_kwargs.get('db', 0)}"
        self._limits = limits
        self._queue: list[_Request] = []
        self._owed: deque[_Request] = deque(maxlen=_MOST_OWED)
        self._is_due = False  # whether the queue holds anything that must not wait
        self._sender: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self.tasks.spawn(self._listen())

    def run(
        self, script: Script, operation: str, *arguments: object, values: Sequence[bytes] = (), hurry: bool = True
    ) -> asyncio.Future[Any]:
        """Call `op[operation]`. It runs whether or not the reply is awaited, which may raise `StoreUnavailable`.

        Redis's MessagePack has no bytes, so those go in `values`. An absent argument is False, as None ends a list.
        """
        return self._ask(_Request(script, operation, arguments, values, _reply()), hurry)

    def owe(
        self, script: Script, operation: str, *arguments: object, values: Sequence[bytes] = ()
    ) -> asyncio.Future[Any]:
        """For what is safe to repeat: on a failure the reply is None, and it runs first when Redis is back."""
        return self._ask(_Request(script, operation, arguments, values, _reply(), owed=True), True)

    def _ask(self, request: _Request, hurry: bool) -> asyncio.Future[Any]:
        if self.failure:
            self._refuse(request)
            return request.reply
        self._queue.append(request)
        if hurry:
            self._send_soon()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_UNHURRIED, self._stop_waiting)
        return request.reply

    def _stop_waiting(self) -> None:
        self._timer = None
        self._send_soon()

    def _send_soon(self) -> None:
        self._is_due = bool(self._queue)
        if self._sender is None and self._is_due:
            self._sender = self.tasks.spawn(self._send())

    async def _send(self) -> None:
        while self._is_due:
            batch, self._queue, self._is_due = self._queue, [], False
            if self._timer:
                self._timer.cancel()
                self._timer = None
            try:
                unknown = await self._exchange(batch, by_hash=True)
                await self._exchange(unknown, by_hash=False)
            except Exception as error:
                self._fail(error, [each for each in batch if each.owed or not each.reply.done()])
        self._sender = None

    async def _exchange(self, batch: list[_Request], by_hash: bool) -> list[_Request]:
        """Settles requests and takes them off the batch. Returns the rest, whose scripts Redis does not have."""
        if not batch:
            return batch
        time = self.clock.store_time()
        now = False if time is None else micros(time)  # With False, the script reads Redis's own clock.
        pipeline = self.client.pipeline(transaction=False)
        for each in batch:
            head = msgspec.msgpack.encode((PREFIX, self._channel, self.replica, now, each.operation, each.arguments))
            command = ("EVALSHA", each.script.sha) if by_hash else ("EVAL", each.script.text)
            pipeline.execute_command(*command, 0, head, *each.values)
        self.round_trips += 1
        replies = list(zip(batch, await pipeline.execute(raise_on_error=False), strict=True))
        batch[:] = [each for each, reply in replies if not self._settle(each, reply)]
        if outage := next((reply for _, reply in replies if _is_outage(reply)), None):
            raise outage
        return batch

    def _settle(self, request: _Request, reply: Any) -> bool:
        if isinstance(reply, NoScriptError) or _is_outage(reply):
            return False
        if isinstance(reply, Exception):
            log.error("Redis refused %s: %s", request.operation, reply)
            if not request.reply.done():
                request.reply.set_exception(reply)
            return True
        self._ring([name.decode() for name in reply[0]])
        if not request.reply.done():
            request.reply.set_result(reply[1])
        return True

    def _refuse(self, request: _Request) -> None:
        if request.owed:
            self._owed.append(request)
        if request.reply.done():
            return
        if request.owed:
            request.reply.set_result(None)
        else:
            request.reply.set_exception(StoreUnavailable(f"Redis at {self.address} is unavailable: {self.failure}"))

    def _fail(self, error: Exception, unsettled: list[_Request]) -> None:
        self.failure = str(error) or type(error).__name__
        log.error(
            "Redis at %s is unavailable (%s). Until it is back this replica counts budgets alone, and refuses guarded "
            "writes, workflow steps, handoffs and new sessions.",
            self.address,
            self.failure,
        )
        unsettled, self._queue = unsettled + self._queue, []
        for request in unsettled:
            self._refuse(request)
        self._missed()
        self.tasks.spawn(self._recover())

    async def _recover(self) -> None:
        while self.failure:
            await asyncio.sleep(_RETRY)
            try:
                await self.client.set(f"{PREFIX}probe", self.replica)  # a full or read-only Redis still answers PING
            except _DEMOTED:  # the driver would stay with that server, although the address may now name another
                with suppress(RedisError, OSError):
                    await self.client.connection_pool.disconnect(inuse_connections=False)
            except (RedisError, OSError):
                pass
            else:
                self.failure = None
        log.warning("Redis at %s is back.", self.address)
        self._queue += self._owed
        self._owed.clear()
        self._send_soon()

    async def _listen(self) -> None:
        while True:
            try:
                async with self.client.pubsub() as subscription:
                    await subscription.subscribe(self._channel)
                    while True:
                        self._hear(await self._next_message(subscription))
            except (RedisError, OSError):
                self.hearing = False
                self._missed()
                await asyncio.sleep(_RETRY)

    async def _next_message(self, subscription: PubSub) -> dict[str, Any]:
        """A subscription only reads, so it would never learn that a failover or a firewall has cut it."""
        if (message := await subscription.get_message(timeout=self._limits.replica_lease)) is None:
            await subscription.ping()
            if (message := await subscription.get_message(timeout=self._limits.redis_timeout)) is None:
                raise TimeoutError
        return dict(message)

    def _hear(self, message: dict[str, Any]) -> None:
        if message["type"] == "subscribe":
            self.hearing = True
            self._missed()
        elif message["type"] == "message":
            replica, names = msgspec.msgpack.decode(message["data"])
            if replica != self.replica:  # its own came with the reply
                self._ring(names)

    def _ring(self, names: list[str]) -> None:
        for name in names:
            for hear in self.on_ring:
                hear(name)

    def _missed(self) -> None:
        for hear in self.on_missed:
            hear()

    async def flush(self) -> bool:
        """Wait until all that was asked for is settled. Returns whether there was anything."""
        self._send_soon()
        if sender := self._sender:
            await asyncio.wait([sender])
        return sender is not None

    async def close(self) -> None:
        await self.flush()
        if self._timer:
            self._timer.cancel()
        await self.tasks.cancel()
        self.failure = "the gateway has shut down"
        await self.client.aclose()


def _reply() -> asyncio.Future[Any]:
    reply = asyncio.get_running_loop().create_future()
    reply.add_done_callback(lambda done: done.cancelled() or done.exception())  # failures are logged by the link
    return reply


def _is_outage(reply: object) -> bool:
    if not isinstance(reply, ResponseError):
        return isinstance(reply, Exception)
    return isinstance(reply, (OutOfMemoryError, *_DEMOTED)) or str(reply).startswith(_CANNOT_STORE)
